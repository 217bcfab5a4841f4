/*
 * The least that a message can cost: a ring in shared memory each way, a copy in and a copy out, in a turn's
 * processes. Both ends know the size, and with one message in flight a ring needs no flow control.
 */
#include "perf/bench/shm/plays.h"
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
    struct mail mail;
    struct tally tally;
};

static struct side side_of(const struct turn *turn, enum layout layout)
{
    struct line *rings = (void *)turn->stage->memory;
    const struct mail mail = mail_open(turn);
    const size_t lines = layout == STAMPED_LINES ? (mail.bytes - 1) / sizeof rings->bytes + 1
                                                 : (sizeof rings->stamp + mail.bytes - 1) / LINE_BYTES + 1;

    return (struct side){rings + RING_LINES * turn->responds, rings + RING_LINES * !turn->responds, lines,
                         .mail = mail};
}

TIGHT void put(const struct side *side, enum layout layout, const char *message)
{
    struct line *first = &side->out[side->at];

    if (layout == ONE_HEADER)
        memcpy((char *)first + sizeof first->stamp, message, side->mail.bytes);
    for (size_t i = 0; i < (layout == ONE_HEADER ? 1 : side->lines); i++) {
        if (layout == STAMPED_LINES)
            memcpy(first[i].bytes, message + i * sizeof first->bytes, sizeof first->bytes);
        atomic_store_explicit(&first[i].stamp, side->tally.count + 1, memory_order_release);
    }
}

/* Copies the message out if all of it has come. */
TIGHT bool get(const struct side *side, enum layout layout)
{
    const struct line *first = &side->in[side->at];
    uint64_t missing = 0;

    for (size_t i = 0; i < (layout == ONE_HEADER ? 1 : side->lines); i++)
        missing |= atomic_load_explicit(&first[i].stamp, memory_order_acquire) ^ (side->tally.count + 1);
    if (missing)
        return false;
    if (layout == ONE_HEADER)
        mail_copy_out(&side->mail, (const char *)first + sizeof first->stamp, side->mail.bytes);
    for (size_t i = 0; layout == STAMPED_LINES && i < side->lines; i++)
        memcpy(side->mail.inbox + i * sizeof first->bytes, first[i].bytes, sizeof first->bytes);
    return true;
}

TIGHT void advance(struct side *side)
{
    tally_take_inbox(&side->tally, &side->mail);
    side->at = side->at + 2 * side->lines > RING_LINES ? 0 : side->at + side->lines;
}

TIGHT void call(struct side *side, enum layout layout)
{
    put(side, layout, mail_write(&side->mail, 0, side->tally.count));
    while (!get(side, layout))
        continue;
    advance(side);
}

TIGHT void echo(struct side *side, enum layout layout)
{
    if (get(side, layout)) {
        put(side, layout, side->mail.inbox);
        advance(side);
    }
}

TIGHT void play(struct turn *turn, enum layout layout, void (*trip)(void *state), void (*serve)(void *state))
{
    struct side side = side_of(turn, layout);

    if (turn->responds) {
        take_all(turn, &side.tally, serve, &side);
    } else {
        time_round_trips(turn, trip, &side);
        tally_check(turn, &side.tally);
        finish_sending(turn, side.tally.count, NULL, NULL);
    }
}

#define DEFINE_PLAY(name, layout)                      \
    TIGHT void name##_trip(void *state)                \
    {                                                  \
        call(state, layout);                           \
    }                                                  \
    TIGHT void name##_serve(void *state)               \
    {                                                  \
        echo(state, layout);                           \
    }                                                  \
    static void name##_play(struct turn *turn)         \
    {                                                  \
        play(turn, layout, name##_trip, name##_serve); \
    }                                                  \
    const struct play name = {name##_play, name##_play}

DEFINE_PLAY(stamped_echo, STAMPED_LINES);
DEFINE_PLAY(header_echo, ONE_HEADER);
