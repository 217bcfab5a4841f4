/* What a shared pool has lent, seen from inside, with both ends stepped by the test. */
#include "tests/unit/pollers/stepper.h"
#include "tests/unit/support/lab.h"

static void burst(struct end *sender, struct end *receiver)
{
    for (uint64_t i = 0; i < 200; i++)
        OK(peal_send_copy(sender->queue, sender->channel, &i, sizeof i, 0, PEAL_QUIET));
    for (uint64_t i = 0; i < 200; i++) {
        const struct peal_completion message = EXPECT(receiver, PEAL_MESSAGE, 0);
        CHECK_EQ(*(const uint64_t *)message.data, i);
        OK(peal_release(receiver->queue, &message));
    }
}

/* Each is told its own length only if both ends still agree on how many receives have been used. */
static void check_split_writes(struct end *sender, struct end *receiver, struct peal_remote remote)
{
    static const uint8_t bytes[100];
    const struct peal_op write = {PEAL_WRITE, PEAL_IMMEDIATE | PEAL_QUIET, .remote = remote, .data = bytes,
                                  .length = sizeof bytes};

    for (int i = 0; i < 2; i++) {
        OK(peal_submit(sender->queue, &write, 1, NULL));

        const struct peal_completion event = EXPECT(receiver, PEAL_MESSAGE, 0);
        CHECK_EQ(event.length, sizeof bytes);
        OK(peal_release(receiver->queue, &event));
    }
}

Test(pool, a_channel_that_falls_silent_gives_its_credits_back_and_can_earn_them_again)
{
    struct pair pair;
    struct end *a = &pair.a, *b = &pair.b;

    pair_open(
        &pair, DIRECT,
        PAIR_OPTIONS(.config = {.pool_buffers = 64, .pool_channels = 16, .peer_timeout_ns = PEAL_SECOND},
                     .b.flags = PEAL_SHARED_POOL));

    const struct peal_remote remote = end_import(a, end_scatter(b, 2, 64, PEAL_REMOTE_WRITE).memory);
    for (int lap = 0; lap < 2; lap++) {
        /* A fifth of the 48 spare buffers: it gets so many only if the others came back. */
        AWAIT(inside_credits_out(b->queue, b->channel) >= 9, burst(a, b));
        AWAIT(inside_credits_out(b->queue, b->channel) == 1, end_step(a));
        check_split_writes(a, b, remote);
    }
    pair_close(&pair);
}
