/* Compares a target's memory and messages with the script. */
#include "tests/support/rig/script.h"

#include <inttypes.h>
#include <string.h>

enum effect {
    NONE,
    PART,
    WHOLE
};

size_t script_length(uint64_t number, uint32_t longest)
{
    static const uint32_t limits[ROUND] = {
        [SHORT_SEND] = 40,           [LONG_WRITE] = SLOT_BYTES,     [LONG_READ] = SLOT_BYTES,
        [LONG_SEND] = MESSAGE_BYTES, [SHORT_WRITE] = PEAL_COPY_MAX, [NOTIFYING_WRITE] = SLOT_BYTES};
    const uint32_t limit = limits[act_of(number)];
    const uint64_t mixed = (number + 1) * UINT64_C(0x9e3779b97f4a7c15);

    return limit ? 1 + (mixed >> 33) % (limit < longest ? limit : longest) : sizeof(uint64_t);
}

void ledger_reset(struct ledger *ledger, uint32_t longest)
{
    ledger->added = ledger->swapped = 0;
    ledger->heard = 0;
    ledger->closed = false;
    ledger->longest = longest;
    for (uint64_t slot = 0; slot < WINDOW; slot++) {
        if (act_of(slot) == LONG_READ)
            pattern_fill(ledger->slots[slot], longest, slot);
        else if (act_writes(act_of(slot)))
            memset(ledger->slots[slot], 0, longest + GUARD_BYTES);
    }
}

static void check_write(const struct ledger *ledger, uint64_t number)
{
    const size_t length = script_length(number, ledger->longest);

    CHECK_PATTERN(ledger->slots[number % WINDOW], length, number);
    CHECK_FILLED(ledger->slots[number % WINDOW] + length, GUARD_BYTES, 0);
}

void ledger_hear(struct ledger *ledger, const struct peal_completion *message)
{
    const uint64_t first = ledger->heard;
    uint64_t last = first;

    while (!act_notifies(act_of(last)))
        last++;
    CHECK_EQ(message->status, 0);
    CHECK_EQ(message->length, script_length(last, ledger->longest));
    CHECK_EQ(!!(message->flags & PEAL_WRITTEN), act_of(last) == NOTIFYING_WRITE);
    if (act_of(last) == NOTIFYING_WRITE)
        CHECK_EQ(message->immediate, (uint32_t)last);
    else
        CHECK_PATTERN(message->data, message->length, last);

    for (uint64_t number = first; number <= last; number++)
        if (act_writes(act_of(number)))
            check_write(ledger, number);
    /* Before the wiping, so that a target killed between the two has lost nothing. */
    ledger->heard = last + 1;
    for (uint64_t number = first; number <= last; number++)
        if (act_writes(act_of(number)))
            memset(ledger->slots[number % WINDOW], 0, script_length(number, ledger->longest));
}

static enum effect effect_of_write(const struct ledger *ledger, uint64_t number)
{
    const size_t length = script_length(number, ledger->longest);
    const uint8_t *slot = ledger->slots[number % WINDOW];
    uint8_t expected[SLOT_BYTES];
    size_t placed = 0;

    pattern_fill(expected, length, number);
    for (size_t i = 0; i < length; i++) {
        if (slot[i] != 0 && slot[i] != expected[i])
            FAIL("byte %zu of write %" PRIu64 " is %#x, which nobody sent", i, number, slot[i]);
        placed += slot[i] != 0;
    }
    CHECK_FILLED(slot + length, GUARD_BYTES, 0);
    return placed == 0 ? NONE : placed < length ? PART : WHOLE;
}

static enum effect effect_of(const struct ledger *ledger, uint64_t number)
{
    const enum act act = act_of(number);

    if (act == FETCH_ADD || act == COMPARE_SWAP)
        return (act == FETCH_ADD ? ledger->added : ledger->swapped) > number / ROUND ? WHOLE : NONE;
    if (number < ledger->heard)
        return WHOLE;
    return act_writes(act) ? effect_of_write(ledger, number) : NONE;
}

void ledger_check(const struct ledger *ledger)
{
    const uint64_t round = ledger->heard / ROUND;

    for (uint64_t number = ledger->heard; number < round * ROUND + WINDOW; number++)
        (void)effect_of(ledger, number);
    CHECK(ledger->added <= round + WINDOW / ROUND &&
          (ledger->swapped <= ledger->added || ledger->may_lack_atomics));
}

/* How many of the first `count` operations are this act. */
static uint64_t times(enum act act, uint64_t count)
{
    return (count + ROUND - 1 - act) / ROUND;
}

struct verdict ledger_judge(const struct ledger *ledger, const struct account *account, bool listened)
{
    const uint64_t count = account->submitted;
    struct verdict verdict = {0};

    CHECK(ledger->heard <= count && ledger->heard + WINDOW >= count);
    CHECK(ledger->added <= times(FETCH_ADD, count) && ledger->swapped <= times(COMPARE_SWAP, count));
    for (uint64_t number = count > WINDOW ? count - WINDOW : 0; number < count; number++) {
        const enum act act = act_of(number);
        const enum effect effect = effect_of(ledger, number);

        if ((act == FETCH_ADD || act == COMPARE_SWAP) && account->unknown_atomics > 0)
            continue;
        const enum outcome_kind outcome = account->outcomes[number % WINDOW];

        if (outcome == NEVER_SENT && effect != NONE)
            FAIL("operation %" PRIu64 " was never sent, and the peer has it", number);
        if (outcome == SUCCEEDED && (act_writes(act) || act == FETCH_ADD || act == COMPARE_SWAP) &&
            effect != WHOLE)
            FAIL("operation %" PRIu64 " succeeded, and the peer's memory lacks it", number);
        if (outcome == SUCCEEDED && listened && act_notifies(act) && number >= ledger->heard)
            FAIL("message %" PRIu64 " succeeded, and the peer never heard it", number);
        verdict.never_sent += outcome == NEVER_SENT;
        if (outcome == MAY_ARRIVE && act != LONG_READ)
            ++*(effect == NONE ? &verdict.lost : effect == PART ? &verdict.partial : &verdict.arrived);
    }
    return verdict;
}
