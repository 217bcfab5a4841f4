/* Doorbells and CQEs as the NIC itself counts them, and the ways of ringing. */
#include <stdlib.h>

#include "tests/support/concurrent.h"
#include "tests/unit/support/lab.h"

enum {
    BATCH = 16,
    BATCHES = 100,
    THREADS = 4,
};

static bool counters_agree(const struct end *end)
{
    const struct nic_counters seen = nic_counters_of(qp_of(end));
    const struct peal_channel_info channel = end_info(end);
    const struct peal_poller_info poller = end_poller_info(end);

    return channel.work_requests == seen.work_requests && poller.work_requests == seen.work_requests &&
           channel.doorbells == seen.doorbells && poller.doorbells == seen.doorbells &&
           channel.cqes == seen.send_cqes && poller.cqes == seen.send_cqes;
}

static void check_batched(const struct end *end)
{
    const struct nic_counters seen = nic_counters_of(qp_of(end));

    CHECK_EQ(seen.work_requests, BATCH * BATCHES);
    CHECK(seen.work_requests >= 8 * seen.doorbells);
    CHECK(seen.work_requests >= 8 * seen.send_cqes);
    AWAIT(counters_agree(end) && counters_agree(end->peer), continue);
}

NIC_TEST(doorbells, sends_in_batches_of_16_share_doorbells_and_cqes_in_ring_mode)
{
    trap_doorbells();
    pair_open(pair, RING, NULL);
    for (uint64_t first = 0; first < BATCH * BATCHES; first += BATCH) {
        for (uint64_t i = first; i < first + BATCH; i++)
            OK(peal_send_copy(a->queue, a->channel, &i, sizeof i, i, 0));
        for (uint64_t i = first; i < first + BATCH; i++) {
            CHECK_EQ(EXPECT(a, PEAL_SEND, 0).tag, i);
            const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
            CHECK_EQ(*(const uint64_t *)message.data, i);
            OK(peal_release(b->queue, &message));
        }
    }
    check_batched(a);
}

NIC_TEST(doorbells, one_sided_batches_of_16_do_too_with_several_in_flight)
{
    trap_doorbells();
    pair_open(pair, RING, NULL);
    const struct memory local = end_alloc(a, 64, 0);
    const struct peal_remote remote = end_import(a, end_alloc(b, 64, REMOTE_ALL));

    for (uint64_t batch = 0; batch < BATCHES + 3; batch++) {
        for (uint64_t i = 0; batch < BATCHES && i < BATCH; i += 4) {
            OK(peal_write_copy(a->queue, remote, 0, &i, sizeof i, 0, 0));
            OK(peal_read(a->queue, remote, 0, whole(local), 0, 0));
            OK(peal_fetch_add(a->queue, remote, 8, 1, 0, 0));
            OK(peal_compare_swap(a->queue, remote, 16, 0, 1, 0, 0));
        }
        peal_flush(a->queue);
        for (uint64_t i = 0; batch >= 3 && i < BATCH; i++)
            CHECK_EQ(NEXT(a).status, 0);
    }
    check_batched(a);
}

static struct {
    atomic_bool entered, open;
} gate;

static void wait_at_gate(struct peal_queue *local, const struct peal_completion *completion, void *context)
{
    (void)local, (void)context;
    if (completion->kind != PEAL_MESSAGE)
        return;
    gate.entered = true;
    AWAIT(gate.open, continue);
}

static void flush_one_send(void *argument)
{
    const struct end *end = argument;

    OK(peal_send_copy(end->queue, end->channel, "one", 3, 0, 0));
    peal_flush(end->queue);
}

NIC_TEST(doorbells, single_operations_flushed_by_different_threads_share_one)
{
    struct end gated, opener, submitters[THREADS];
    struct worker workers[THREADS];

    trap_doorbells();
    pair_open(pair, RING, NULL);
    pair_add_channel(pair, PAIR_OPTIONS(.a.handler = wait_at_gate), &gated, &opener);
    for (size_t i = 0; i < THREADS; i++)
        submitters[i] = end_with_rings(a);

    /* A handler keeps the poller busy while the threads flush. */
    gate.entered = gate.open = false;
    flush_one_send(&opener);
    AWAIT(gate.entered, continue);
    for (size_t i = 0; i < THREADS; i++)
        worker_start(&workers[i], flush_one_send, &submitters[i]);
    for (size_t i = 0; i < THREADS; i++)
        worker_join(&workers[i], NULL);
    gate.open = true;
    for (size_t i = 0; i < THREADS; i++)
        EXPECT(&submitters[i], PEAL_SEND, 0);

    const struct nic_counters seen = nic_counters_of(qp_of(a));
    CHECK_EQ(seen.work_requests, THREADS);
    CHECK_EQ(seen.doorbells, 1);
    CHECK_EQ(seen.send_cqes, 1);
}

NIC_TEST(doorbells, a_lone_operation_rings_in_the_pass_that_finds_it_and_32_ring_once)
{
    trap_doorbells();
    pair_open(pair, DIRECT, NULL);
    struct end submitter = end_with_rings(a);

    end_settle(a);
    flush_one_send(&submitter);
    CHECK_EQ(nic_counters_of(qp_of(a)).doorbells, 0);
    OK(peal_reap(a->queue, NULL, 0, 0));
    CHECK_EQ(nic_counters_of(qp_of(a)).doorbells, 1);

    for (int i = 0; i < 32; i++)
        flush_one_send(&submitter);
    OK(peal_reap(a->queue, NULL, 0, 0));
    end_settle(a);
    CHECK_EQ(nic_counters_of(qp_of(a)).doorbells, 2);
    CHECK_EQ(nic_counters_of(qp_of(a)).work_requests, 33);
    CHECK(counters_agree(a));
}

/* Sends lone writes of every size, then a batch, and returns how many went by BlueFlame. */
static uint64_t count_blueflames(struct end *a)
{
    const struct memory target = end_alloc(a->peer, PEAL_COPY_MAX, REMOTE_ALL);
    const struct peal_remote remote = end_import(a, target);
    uint8_t bytes[PEAL_COPY_MAX];

    for (size_t length = 1; length <= sizeof bytes; length++) {
        pattern_fill(bytes, length, length);
        OK(peal_write_copy(a->queue, remote, 0, bytes, length, 0, 0));
        end_settle(a);
        EXPECT(a, PEAL_WRITE, 0);
        CHECK_PATTERN(target.bytes, length, length);
    }
    OK(peal_write_copy(a->queue, remote, 0, bytes, 1, 0, PEAL_QUIET));
    DONE(a, peal_write_copy(a->queue, remote, 0, bytes, 1, 0, 0));
    CHECK_EQ(nic_counters_of(qp_of(a)).doorbells, sizeof bytes + 1);
    return nic_counters_of(qp_of(a)).blueflame_doorbells;
}

MLX5_TEST(doorbells, blueflame_carries_exactly_the_lone_requests_that_fit_it)
{
    const uint32_t write_header_bytes = 36;

    trap_doorbells();
    for (uint32_t bytes = 64; bytes <= 256; bytes *= 2) {
        CONFIGURE(blueflame_bytes, bytes);
        pair_reopen(pair, DIRECT, PAIR_OPTIONS(.a.send_depth = 2));
        CHECK_EQ(end_info(a).blueflame, 1);
        /* A copy too long to go inline is one block again. */
        CHECK_EQ(count_blueflames(a), bytes - write_header_bytes + PEAL_COPY_MAX - end_info(a).max_inline);
    }
}

static void check_plain_doorbells(struct end *a)
{
    CHECK_EQ(end_info(a).blueflame, 0);
    CHECK_EQ(count_blueflames(a), 0);
    CHECK_DELIVERS(a);
}

MLX5_TEST(doorbells, without_blueflame_plain_ones_do_the_same_work_and_the_mode_is_reported)
{
    trap_doorbells();
    pair_open(pair, DIRECT, PAIR_OPTIONS(.config.flags = PEAL_NO_BLUEFLAME));
    check_plain_doorbells(a);

    CHECK_EQ(setenv("MLX5_SHUT_UP_BF", "1", 1), 0);
    pair_reopen(pair, DIRECT, NULL);
    check_plain_doorbells(a);
    CHECK_EQ(unsetenv("MLX5_SHUT_UP_BF"), 0);

    CONFIGURE(blueflame_bytes, 0);
    pair_reopen(pair, DIRECT, NULL);
    check_plain_doorbells(a);
}

MLX5_TEST(doorbells, each_poller_has_a_register_of_its_own_whose_halves_its_channels_alternate)
{
    struct end near[8], far[8];

    trap_doorbells();
    pair_open(pair, (struct variant){.direct = true, .spin = true, .one_runtime = true}, NULL);
    for (size_t i = 0; i < COUNT_OF(near); i++)
        pair_add_channel(pair, NULL, &near[i], &far[i]);

    const struct mlx5_view of_a = inside_mlx5(a->queue, a->channel);
    const struct mlx5_view of_b = inside_mlx5(b->queue, b->channel);
    CHECK(of_a.thread_domain && of_b.thread_domain);
    CHECK(of_a.thread_domain != of_b.thread_domain);
    CHECK(of_a.doorbell != of_b.doorbell);
    /* The NIC reports a violation if one half is written twice running. */
    for (size_t i = 0; i < COUNT_OF(near); i++) {
        CHECK(inside_mlx5(a->queue, near[i].channel).doorbell == of_a.doorbell);
        CHECK(inside_mlx5(b->queue, far[i].channel).doorbell == of_b.doorbell);
        CHECK_DELIVERS(&near[i]);
        CHECK_DELIVERS(&far[i]);
        CHECK_EQ(nic_counters_of(qp_of(&near[i])).blueflame_doorbells, 1);
    }
}
