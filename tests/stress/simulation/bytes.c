/* What operations carry, and the state of their buffers. Any fiber. */
#include "tests/stress/simulation/model.h"

enum {
    STARTS = 4096,
    STREAM_MASK = 7,
    MARK = 8, /* set in every byte of the noise, and in neither zero nor POISON */
};

/* The low bits of each byte are those of its position, so a message's first byte can name its stream. */
static uint8_t noise[STARTS * (STREAM_MASK + 1) + LONGEST_OP];

void contents_init(void)
{
    uint64_t bits = 0;

    for (size_t i = 0; i < sizeof noise; i++, bits >>= 4) {
        bits = i % 16 ? bits : chance_next();
        noise[i] = (uint8_t)(bits << 4 | MARK | (i & STREAM_MASK));
    }
}

const uint8_t *contents_for(const struct op *op)
{
    return noise + (size_t)(op->id % STARTS) * (STREAM_MASK + 1) + (op->stream - op->stream->end->streams);
}

const uint8_t *contents_blank(void)
{
    static uint8_t blank[LONGEST_OP];

    return blank;
}

uint32_t stream_named_by(uint8_t first_byte)
{
    return first_byte & STREAM_MASK;
}

bool is_all(const uint8_t *bytes, size_t length, uint8_t value)
{
    return length == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, length - 1) == 0);
}

void buffer_fill(const struct op *op)
{
    uint8_t *buffer = op->arena->bytes + op->buffer;
    const uint32_t first = op->length - op->rotation;

    memcpy(buffer + op->rotation, op->contents, first);
    memcpy(buffer, op->contents + first, op->rotation);
}

void buffer_read(const struct op *op, uint8_t *bytes)
{
    const uint8_t *buffer = (op->arena->last_seen ? op->arena->last_seen : op->arena->bytes) + op->buffer;
    const uint32_t first = op->length - op->rotation;

    memcpy(bytes, buffer + op->rotation, first);
    memcpy(bytes + first, buffer, op->rotation);
}

/* If the library still reads the buffer, its peer gets poison. If it still writes it, the audit sees that. */
void buffer_poison(const struct op *op)
{
    if (op->arena && op->arena->stage != STAGE_ENDED)
        memset(op->arena->bytes + op->buffer, POISON, op->length);
}

bool write_is_whole(const struct op *op)
{
    const uint8_t *bytes = op->stream->end->peer->window->bytes + op->offset;

    return op->is_consumed ? is_all(bytes, op->length, POISON) : memcmp(bytes, op->contents, op->length) == 0;
}
