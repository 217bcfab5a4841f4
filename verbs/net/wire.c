/* Encodes and checks frames. Any thread. */
#include "verbs/net/wire.h"

#include <endian.h>
#include <string.h>

#include "verbs/base/error.h"

enum {
    CHECKSUM_BYTES = 4,
};

static const uint8_t magic[4] = {'p', 'e', 'a', 'l'};

static const char *type_name(enum wire_type type)
{
    return type == WIRE_ENDPOINT ? "endpoint" : type == WIRE_DESCRIPTOR ? "descriptor" : "handshake";
}

static uint32_t checksum(const uint8_t *bytes, size_t length)
{
    uint32_t crc = UINT32_MAX;

    for (size_t i = 0; i < length; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? UINT32_C(0xedb88320) : 0);
    }
    return ~crc;
}

void wire_start_encoding(struct wire *wire, enum wire_type type)
{
    *wire =
        (struct wire){.position = WIRE_HEADER_BYTES, .end = WIRE_MAX_BYTES - CHECKSUM_BYTES, .type = type};
}

size_t wire_finish_encoding(struct wire *wire)
{
    const size_t length = wire->position + CHECKSUM_BYTES;

    memcpy(wire->bytes, magic, sizeof magic);
    wire->bytes[4] = (uint8_t)wire->type;
    wire->bytes[5] = WIRE_VERSION;
    wire->bytes[6] = (uint8_t)(length >> 8);
    wire->bytes[7] = (uint8_t)length;
    const uint32_t sum = htobe32(checksum(wire->bytes, wire->position));
    memcpy(wire->bytes + wire->position, &sum, sizeof sum);
    return length;
}

int wire_finish_into(struct wire *wire, void *buffer, size_t capacity)
{
    const size_t length = wire_finish_encoding(wire);

    if (!buffer && capacity == 0)
        return (int)length;
    if (length > capacity)
        return refuse(ENOSPC, "the %s takes %zu bytes, and the buffer has %zu", type_name(wire->type), length,
                      capacity);
    if (!buffer)
        return refuse(EINVAL, "the buffer for the %s is NULL", type_name(wire->type));
    memcpy(buffer, wire->bytes, length);
    return (int)length;
}

static int refuse_type(enum wire_type type)
{
    return refuse(EBADMSG, "these bytes are not a peal %s", type_name(type));
}

int wire_check_type(const struct wire *wire, enum wire_type type)
{
    return wire->type == type ? 0 : refuse_type(type);
}

int wire_frame_length(const uint8_t header[WIRE_HEADER_BYTES], enum wire_type type)
{
    const int length = header[6] << 8 | header[7];

    if (memcmp(header, magic, sizeof magic) != 0 || (type != WIRE_ANY && header[4] != type))
        return refuse_type(type);
    if (header[5] != WIRE_VERSION)
        return refuse(EPROTONOSUPPORT, "the %s is of version %u, and this peal reads version %u",
                      type_name(type), header[5], WIRE_VERSION);
    if (length < WIRE_HEADER_BYTES + CHECKSUM_BYTES || length > WIRE_MAX_BYTES)
        return refuse(EBADMSG, "the %s is damaged: it claims a length of %d", type_name(type), length);
    return length;
}

int wire_start_decoding(struct wire *wire, enum wire_type type, const void *frame, size_t length)
{
    if (!frame || length < WIRE_HEADER_BYTES)
        return refuse(EBADMSG, "the %s is cut short: it has %zu bytes", type_name(type), frame ? length : 0);

    const int claimed = wire_frame_length(frame, type);
    if (claimed < 0)
        return claimed;
    if ((size_t)claimed > length)
        return refuse(EBADMSG, "the %s is cut short: it has %zu of %d bytes", type_name(type), length,
                      claimed);

    uint32_t sum;
    memmove(wire->bytes, frame, (size_t)claimed);
    wire->position = WIRE_HEADER_BYTES;
    wire->end = (size_t)claimed - CHECKSUM_BYTES;
    wire->type = wire->bytes[4];
    wire->decoding = true;
    wire->overrun = false;
    memcpy(&sum, wire->bytes + wire->end, sizeof sum);
    if (be32toh(sum) != checksum(wire->bytes, wire->end))
        return refuse(EBADMSG, "the %s is damaged: its checksum does not match", type_name(type));
    return 0;
}

int wire_finish_decoding(const struct wire *wire)
{
    return wire->overrun
               ? refuse(EBADMSG, "the %s is damaged: its fields do not fit it", type_name(wire->type))
               : 0;
}

/* Leaves `bytes` alone: clearing them would cost more than a short record does. */
static void start_bare(struct wire *wire, size_t end, bool decoding)
{
    wire->position = 0;
    wire->end = end;
    wire->type = WIRE_ANY;
    wire->decoding = decoding;
    wire->overrun = false;
}

void wire_start_encoding_bare(struct wire *wire)
{
    start_bare(wire, WIRE_MAX_BYTES, false);
}

void wire_start_decoding_bare(struct wire *wire, const void *record, size_t length)
{
    start_bare(wire, MIN(length, WIRE_MAX_BYTES), true);
    memcpy(wire->bytes, record, wire->end);
}

void wire_bytes(struct wire *wire, void *bytes, size_t length)
{
    if (wire->overrun || length > wire->end - wire->position) {
        wire->overrun = true;
        return;
    }
    if (wire->decoding)
        memcpy(bytes, wire->bytes + wire->position, length);
    else
        memcpy(wire->bytes + wire->position, bytes, length);
    wire->position += length;
}

void wire_u8(struct wire *wire, uint8_t *value)
{
    if (wire->decoding)
        *value = 0;
    wire_bytes(wire, value, sizeof *value);
}

void wire_u16(struct wire *wire, uint16_t *value)
{
    uint16_t encoded = wire->decoding ? 0 : htobe16(*value);

    wire_bytes(wire, &encoded, sizeof encoded);
    *value = be16toh(encoded);
}

void wire_u32(struct wire *wire, uint32_t *value)
{
    uint32_t encoded = wire->decoding ? 0 : htobe32(*value);

    wire_bytes(wire, &encoded, sizeof encoded);
    *value = be32toh(encoded);
}

void wire_u64(struct wire *wire, uint64_t *value)
{
    uint64_t encoded = wire->decoding ? 0 : htobe64(*value);

    wire_bytes(wire, &encoded, sizeof encoded);
    *value = be64toh(encoded);
}

void wire_blob(struct wire *wire, void *bytes, uint32_t *length, size_t capacity)
{
    wire_u32(wire, length);
    if (*length > capacity) {
        *length = 0;
        wire->overrun = true;
    }
    wire_bytes(wire, bytes, *length);
}
