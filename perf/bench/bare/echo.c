/*
 * The least that a message can cost: a ring in shared memory each way, a copy in and a copy out, in a trial's
 * processes. Both ends know the size, and with one message in flight a ring needs no flow control.
 */
#include "perf/bench/trial/drivers.h"
#include "perf/bench/trial/loops.h"

enum {
    RING_LINES = 4096,
};

/* A stamp is its message's number plus 1, stored with release after the bytes that it stands for. */
struct line {
    _Atomic uint64_t stamp;
    char bytes[LINE_BYTES - sizeof(uint64_t)];
};

enum layout {
    STAMPED_LINES, /* the reader waits for all of a message's lines at once */
    ONE_HEADER,    /* only the first line has a stamp, and one plain copy follows it */
};

struct side {
    struct line *out, *in;
    size_t lines; /* in a message */
    size_t at;    /* the first line of this round trip's message, in both rings */
    struct buffers buffers;
    struct sequence sequence;
};

static struct side side_of(enum layout layout)
{
    struct line *rings = (void *)trial.shared->memory;
    const struct buffers buffers = buffers_open();
    const size_t lines = layout == STAMPED_LINES ? (buffers.bytes - 1) / sizeof rings->bytes + 1
                                                 : (sizeof rings->stamp + buffers.bytes - 1) / LINE_BYTES + 1;

    return (struct side){rings + RING_LINES * trial.responds, rings + RING_LINES * !trial.responds, lines,
                         .buffers = buffers};
}

static ALWAYS_INLINE void put(const struct side *side, enum layout layout, const char *message)
{
    struct line *first = &side->out[side->at];

    if (layout == ONE_HEADER)
        memcpy((char *)first + sizeof first->stamp, message, side->buffers.bytes);
    for (size_t i = 0; i < (layout == ONE_HEADER ? 1 : side->lines); i++) {
        if (layout == STAMPED_LINES)
            memcpy(first[i].bytes, message + i * sizeof first->bytes, sizeof first->bytes);
        atomic_store_explicit(&first[i].stamp, side->sequence.count + 1, memory_order_release);
    }
}

/* Copies the message out if all of it has come. */
static ALWAYS_INLINE bool get(const struct side *side, enum layout layout)
{
    const struct line *first = &side->in[side->at];
    uint64_t missing = 0;

    for (size_t i = 0; i < (layout == ONE_HEADER ? 1 : side->lines); i++)
        missing |= atomic_load_explicit(&first[i].stamp, memory_order_acquire) ^ (side->sequence.count + 1);
    if (missing)
        return false;
    if (layout == ONE_HEADER)
        buffers_copy_out(&side->buffers, (const char *)first + sizeof first->stamp, side->buffers.bytes);
    for (size_t i = 0; layout == STAMPED_LINES && i < side->lines; i++)
        memcpy(side->buffers.inbox + i * sizeof first->bytes, first[i].bytes, sizeof first->bytes);
    return true;
}

static ALWAYS_INLINE void advance(struct side *side)
{
    sequence_take_inbox(&side->sequence, &side->buffers);
    side->at = side->at + 2 * side->lines > RING_LINES ? 0 : side->at + side->lines;
}

static ALWAYS_INLINE void call(struct side *side, enum layout layout)
{
    put(side, layout, buffers_write(&side->buffers, 0, side->sequence.count));
    while (!get(side, layout))
        continue;
    advance(side);
}

static ALWAYS_INLINE void echo(struct side *side, enum layout layout)
{
    if (get(side, layout)) {
        put(side, layout, side->buffers.inbox);
        advance(side);
    }
}

static ALWAYS_INLINE void drive(enum layout layout)
{
    struct side side = side_of(layout);

    if (trial.responds) {
        RECEIVE_ALL(&side.sequence, echo(&side, layout));
    } else {
        TIME_ROUND_TRIPS(call(&side, layout));
        sequence_check(&side.sequence);
        finish_sending(side.sequence.count);
    }
}

DRIVER(stamped_echo, drive(STAMPED_LINES), true);
DRIVER(header_echo, drive(ONE_HEADER), true);
