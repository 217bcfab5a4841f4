/* Channels with work take turns, and a wait costs no more than it must. Counted in bytes and in passes. */
#include "tests/conformance/common.h"

enum {
    STREAMS = 2,
    STREAM_WINDOW = 4, /* long transfers that each stream keeps going */
    LONG_TRANSFERS = STREAMS * STREAM_WINDOW,
    SHORT_TAG = STREAMS,
};

static void submit_all(struct end *end, const struct peal_op *op, int count)
{
    for (int i = 0; i < count; i++)
        OK(peal_submit(end->queue, op, 1, NULL));
}

/* Submits `short_op`, and renews each long transfer that finishes. At most `limit` may finish before it. */
static void race(struct end *end, const struct peal_op *streams, const struct peal_op *short_op, int limit)
{
    struct peal_completion done[LONG_TRANSFERS + 1];
    bool finished = false;
    int ahead = 0;

    submit_all(end, short_op, 1);
    AWAIT(finished, {
        end_step(end);
        const int count = OK(peal_reap(end->queue, done, COUNT_OF(done), 0));
        for (int i = 0; i < count; i++) {
            CHECK_EQ(done[i].status, 0);
            finished |= done[i].tag == SHORT_TAG;
            ahead += !finished;
            if (done[i].tag != SHORT_TAG)
                submit_all(end, &streams[done[i].tag], 1);
        }
        if (ahead > limit)
            FAIL("a short operation of kind %u still waits after %d long ones", short_op->kind, ahead);
    });
}

static void race_long_transfers(struct pair *pair, enum peal_kind kind, uint32_t sharing)
{
    const bool is_shm = test_provider() == PEAL_PROVIDER_SHM;
    /* A poller's thread may have finished all that were submitted, and a NIC sets its own turns. */
    const int limit = !is_shm ? 256 : pair->variant.direct ? 4 : LONG_TRANSFERS + 4;
    struct end *a = &pair->a;
    const struct memory local = end_alloc(a, is_shm ? MIB : 64 * KIB, 0);
    const struct memory target = end_alloc(&pair->b, local.length, REMOTE_ALL | sharing);
    const struct peal_slice all = whole(local), page = whole(end_alloc(a, 4 * KIB, 0));
    const struct peal_remote remote = end_import(a, end_alloc(&pair->b, 4 * KIB, REMOTE_ALL | sharing));
    const struct peal_op short_ops[] = {
        {PEAL_READ, 0, SHORT_TAG, .remote = remote, .slices = &page, .slice_count = 1},
        {PEAL_WRITE, 0, SHORT_TAG, .remote = remote, .slices = &page, .slice_count = 1},
        {PEAL_SEND, 0, SHORT_TAG, .channel = a->channel, .slices = &page, .slice_count = 1},
        {PEAL_SEND, 0, SHORT_TAG, .channel = a->channel, .data = "short", .length = 5},
        {PEAL_FETCH_ADD, 0, SHORT_TAG, .remote = remote},
    };
    const size_t kinds = COUNT_OF(short_ops) - !test_has_atomics();
    struct peal_op streams[STREAMS];

    for (uint64_t i = 0; i < STREAMS; i++) {
        struct end near, far;

        pair_add_channel(pair, NULL, &near, &far);
        streams[i] = (struct peal_op){
            kind, 0, i, .remote = end_import(&near, target), .slices = &all, .slice_count = 1};
    }
    for (size_t i = 0; i < STREAMS; i++)
        submit_all(a, &streams[i], STREAM_WINDOW);
    for (size_t i = 0; i < 3 * kinds; i++)
        race(a, streams, &short_ops[i % kinds], limit);
    for (int i = 0; i < LONG_TRANSFERS; i++)
        EXPECT(a, kind, 0);
}

PAIR_TEST(fairness, short_operations_get_their_turn_among_long_reads)
{
    for (each_sharing(sharing))
        race_long_transfers(pair, PEAL_READ, sharing);
}

PAIR_TEST(fairness, short_operations_get_their_turn_among_long_writes)
{
    for (each_sharing(sharing))
        race_long_transfers(pair, PEAL_WRITE, sharing);
}

static uint64_t passes_of(const struct end *end)
{
    const struct peal_poller_info info = end_poller_info(end);

    return info.busy_passes + info.idle_passes;
}

static uint64_t passes_to_write(struct end *end, struct peal_remote remote, struct memory source)
{
    const uint64_t before = passes_of(end);

    DONE(end, peal_write(end->queue, remote, 0, whole(source), 0, 0));
    return passes_of(end) - before;
}

PAIR_TEST(fairness, channels_that_wait_for_credit_cost_another_no_passes_and_all_wake)
{
    static struct end near[1000], far[1000];
    const bool is_shm = test_provider() == PEAL_PROVIDER_SHM;
    const size_t count = test_on_nic() ? 24 : COUNT_OF(near);
    const struct peal_channel_options small = {.send_depth = 2, .receive_depth = 1};
    const struct memory source = end_alloc(a, MIB, 0), target = end_alloc(b, MIB, REMOTE_ALL);
    const struct peal_remote remote = end_import(a, target);

    CHECK_DELIVERS(a);
    const uint64_t passes_alone = passes_to_write(a, remote, source);
    const uint64_t operations = end_poller_info(a).operations;
    for (size_t i = 0; i < count; i++)
        pair_add_channel(pair, PAIR_OPTIONS(.a = small, .b = small, .no_events = true), &near[i], &far[i]);
    for (size_t i = 0; i < count; i++)
        OK(send_number(&near[i], i, 0));
    AWAIT(end_poller_info(a).operations == operations + count, end_step(a));
    EXPECT_NOTHING(a);

    /* Where another thread or a device takes part, the number of passes is a matter of speed. */
    const uint64_t passes = passes_to_write(a, remote, source);
    if (is_shm && pair->variant.direct && passes > 2 * passes_alone)
        FAIL("the write took %d passes, and %d with none waiting", (int)passes, (int)passes_alone);

    for (size_t i = 0; i < count; i++)
        OK(peal_receive(b->queue, far[i].channel, slice(target, 8 * i, 8), i, 0));
    for (size_t i = 0; i < count; i++) {
        EXPECT(a, PEAL_SEND, 0);
        const uint64_t number = EXPECT(b, PEAL_RECEIVE, 0).tag;
        CHECK_EQ(number_at(target.bytes + 8 * number), number);
    }
}

/* Only a direct poller's passes are the waiting thread's own. A slower machine makes fewer. */
PAIR_TEST(fairness, a_short_timeout_ends_within_a_few_passes, .no_events = true)
{
    struct peal_completion completion;

    if (!pair->variant.direct)
        return;
    const int64_t ticket = OK(send_number(a, 0, 0));
    end_idle(a, GLANCE_NS);
    for (int i = 0; i < 20; i++) {
        const uint64_t before = passes_of(a);
        if (i % 2)
            CHECK_EQ(peal_wait(a->queue, ticket, NULL, PEAL_MICROSECOND), -ETIME);
        else
            CHECK_EQ(peal_reap(a->queue, &completion, 1, PEAL_MICROSECOND), 0);

        const uint64_t passes = passes_of(a) - before;
        if (passes > 64)
            FAIL("a wait of a microsecond made %d passes", (int)passes);
    }
    drop_stuck_sends(a);
}
