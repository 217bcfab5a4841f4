/* Credit updates that ask for no CQE hold up nothing that comes after them. */
#include "tests/unit/support/lab.h"

enum {
    PIECE_BYTES = 4096,
    QUIET_UPDATES = 7, /* the most in a row */
};

/* With one buffer, `b` posts an update for each message. */
static void leave_quiet_updates(struct pair *pair)
{
    pair_open(
        pair, DIRECT,
        PAIR_OPTIONS(.listened = true, .b.receive_depth = 1, .config.peer_timeout_ns = 3600 * PEAL_SECOND));
    end_settle(&pair->a);

    const struct nic_counters before = nic_counters_of(qp_of(&pair->b));
    for (int i = 0; i < QUIET_UPDATES; i++) {
        CHECK_DELIVERS(&pair->a);
        end_settle(&pair->a);
    }

    const struct nic_counters after = nic_counters_of(qp_of(&pair->b));
    CHECK_EQ(after.work_requests - before.work_requests, QUIET_UPDATES);
    CHECK_EQ(after.send_cqes, before.send_cqes);
}

MLX5_TEST(credits, a_split_write_finds_a_piece_behind_them)
{
    CONFIGURE(max_msg_sz, PIECE_BYTES);
    leave_quiet_updates(pair);

    const struct memory local = end_alloc(b, 20 * PIECE_BYTES, 0);
    const struct memory target = end_alloc(a, local.length, PEAL_REMOTE_WRITE);
    memset(local.bytes, 3, local.length);
    DONE(b, peal_write(b->queue, end_import(b, target), 0, whole(local), 0, 0));
    CHECK_FILLED(target.bytes, target.length, 3);
}

MLX5_TEST(credits, a_close_behind_them_is_orderly_with_or_without_a_drain)
{
    for (int drains = 0; drains < 2; drains++) {
        leave_quiet_updates(pair);
        OK(peal_disconnect(b->runtime, b->channel, drains ? PEAL_FOREVER : 0));
        EXPECT(b, PEAL_CLOSED, 0);
        EXPECT(a, PEAL_CLOSED, -ESHUTDOWN);
        pair_close(pair);
        *pair = (struct pair){0};
    }
}

/* The write takes the CQE that the drain asks for, and the update goes behind it. */
MLX5_TEST(credits, one_that_is_posted_during_a_drain_does_not_hold_it_up)
{
    leave_quiet_updates(pair);

    const struct peal_remote remote = end_import(b, end_alloc(a, 8, PEAL_REMOTE_WRITE));
    DONE(b, peal_write_copy(b->queue, remote, 0, "a", 1, 0, 0));
    DONE(a, peal_send_copy(a->queue, a->channel, "m", 1, 0, 0));

    const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
    OK(peal_write_copy(b->queue, remote, 0, "b", 1, 0, 0));
    OK(peal_release(b->queue, &message));
    OK(peal_disconnect(b->runtime, b->channel, PEAL_FOREVER));
    EXPECT(b, PEAL_WRITE, 0);
    EXPECT(b, PEAL_CLOSED, 0);
}
