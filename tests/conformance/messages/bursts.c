/* Short sends and completions, which shm packs several to a cache line, arrive one by one and in order. */
#include <sched.h>
#include <stdatomic.h>

#include "tests/support/suite.h"

enum {
    MESSAGES = 600,
    LONGEST = 44,
};

/* Runs of one length, some longer than a cache line holds. */
static size_t length_of(uint32_t number)
{
    static const size_t lengths[] = {8, 8, 0, 1, 13, 20, 21, 40, LONGEST};

    return lengths[number / 7 % COUNT_OF(lengths)];
}

static bool is_message(const struct peal_completion *message, uint32_t number)
{
    uint8_t expected[LONGEST];

    pattern_fill(expected, sizeof expected, number);
    return message->length == length_of(number) && memcmp(message->data, expected, message->length) == 0;
}

static void send_some(struct end *a, uint32_t first, uint32_t count)
{
    for (uint32_t number = first; number < first + count; number++) {
        uint8_t bytes[LONGEST];

        pattern_fill(bytes, sizeof bytes, number);
        OK(peal_send_copy(a->queue, a->channel, bytes, length_of(number), 0, PEAL_QUIET));
    }
    peal_flush(a->queue);
}

PAIR_TEST(bursts, reach_a_queue, .b.receive_depth = 16)
{
    for (uint32_t first = 0; first < MESSAGES; first += 24) {
        send_some(a, first, 24);
        for (uint32_t number = first; number < first + 24; number++) {
            const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
            CHECK(is_message(&message, number));
            OK(peal_release(b->queue, &message));
        }
    }
}

static struct {
    _Atomic uint32_t count;
    uint32_t kept_number;
    struct peal_completion kept;
} keeper;

/* A kept message must outlast those that came in the same line. */
static void keep_every_third(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    const uint32_t number = keeper.count;

    (void)context;
    if (event->kind != PEAL_MESSAGE)
        return;
    CHECK(is_message(event, number));
    if (number % 3 == 0) {
        if (number > 0) {
            CHECK(is_message(&keeper.kept, keeper.kept_number));
            OK(peal_release(local, &keeper.kept));
        }
        OK(peal_keep(local, event));
        keeper.kept = *event;
        keeper.kept_number = number;
    }
    if (++keeper.count % 24 == 0)
        OK(peal_send_copy(local, event->channel, "", 0, 0, PEAL_QUIET));
}

PAIR_TEST(bursts, reach_a_handler_that_keeps_some, .b.receive_depth = 16, .b.handler = keep_every_third)
{
    keeper.count = 0;
    for (uint32_t first = 0; first < MESSAGES; first += 24) {
        send_some(a, first, 24);
        const struct peal_completion answer = EXPECT(a, PEAL_MESSAGE, 0);
        CHECK_EQ(keeper.count, first + 24);
        OK(peal_release(a->queue, &answer));
    }
}

PAIR_TEST(bursts, of_writes_complete_in_order_through_an_array_of_any_size)
{
    const struct memory target = end_alloc(b, sizeof(uint64_t), PEAL_REMOTE_WRITE | PEAL_SHARED);
    const struct peal_remote remote = end_import(a, target);
    const bool must_step_target =
        test_provider() != PEAL_PROVIDER_SHM && !test_on_rc() && pair->variant.direct;
    struct peal_completion completions[12];

    for (size_t capacity = 1; capacity < COUNT_OF(completions); capacity++) {
        uint64_t expected = 0;

        /* Every fifth is abandoned, and the last is not. */
        for (uint64_t tag = 0; tag < 33; tag++) {
            const int64_t ticket = OK(peal_write_copy(a->queue, remote, 0, &tag, sizeof tag, tag, 0));
            if (tag % 5 == 4)
                OK(peal_abandon(a->queue, ticket));
        }
        /* Not by reaping, which would move them to the cache. */
        peal_flush(a->queue);
        AWAIT(end_poller_info(a).operations == capacity * 33, sched_yield());
        while (expected < 33) {
            int count = 0;

            completions[capacity].tag = UINT64_MAX;
            AWAIT((count = (int)OK(
                       peal_reap(a->queue, completions, capacity, must_step_target ? 0 : PATIENCE_NS))) > 0,
                  OK(peal_reap(b->queue, NULL, 0, 0)));
            CHECK(completions[capacity].tag == UINT64_MAX);
            for (int i = 0; i < count; i++, expected += expected % 5 == 3 ? 2 : 1) {
                CHECK_EQ(completions[i].tag, expected);
                CHECK(completions[i].kind == PEAL_WRITE && completions[i].status == 0);
                CHECK(completions[i].flags == 0 && completions[i].immediate == 0);
            }
        }
    }
    EXPECT_NOTHING(a);
}
