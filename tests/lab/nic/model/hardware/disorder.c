/*
 * Seeded delays, within a pass. They are counted in turns, which go by whether or not the program does
 * anything: one for each step(), and otherwise by the clock. So whatever is put off falls due.
 */
#include "tests/lab/nic/model/model.h"

enum {
    TURN_NS = 20000,
    SHORT_DELAY_TURNS = 4,
};

static uint64_t turn, next_turn_ns;
static bool waiting;

void disorder_begin_pass(const struct pass *pass)
{
    waiting = false;
    if (!pass->expires_timers && pass->now_ns < next_turn_ns)
        return;
    turn++;
    next_turn_ns = pass->now_ns + TURN_NS;
}

/* Whether this pass has left something for a later turn. */
bool disorder_is_waiting(void)
{
    return waiting;
}

/* SplitMix64. Each queue pair has a sequence of its own, which traffic on the others does not disturb. */
uint64_t disorder_draw(uint32_t sequence, uint64_t *draws)
{
    uint64_t bits =
        ((uint64_t)nic.settings.disorder << 32 | sequence) + ++*draws * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

static uint64_t draw(struct qp *qp)
{
    return disorder_draw(qp->object.handle, &qp->draws);
}

bool disorder_tosses_heads(struct qp *qp)
{
    return nic.settings.disorder && draw(qp) % 2;
}

uint64_t disorder_turn_after(uint64_t turns)
{
    return turn + turns;
}

/* Half are due at once, since it takes a prompt request to overtake a late one. One in eight may be very
 * late. */
uint64_t disorder_draw_turn(struct qp *qp)
{
    if (!disorder_tosses_heads(qp))
        return turn;
    uint64_t longest = draw(qp) % 4 ? SHORT_DELAY_TURNS : NIC_LONGEST_DELAY_STEPS;
    return turn + 1 + draw(qp) % longest;
}

bool disorder_is_due(uint64_t due_turn)
{
    waiting |= due_turn > turn;
    return due_turn <= turn;
}
