/* The device's time on completions. */
#include "tests/unit/support/lab.h"

enum {
    BATCH = 8
};

static uint64_t device_now_ns(const struct end *end)
{
    uint64_t now_ns;

    /* The software NIC's clock can be read only as of its latest turn. */
    nic->settle();
    OK(peal_domain_clock(end->runtime, 1, &now_ns));
    return now_ns;
}

static uint64_t stamp_of(struct peal_completion completion)
{
    CHECK(completion.flags & PEAL_HAS_TIMESTAMP);
    return completion.timestamp_ns;
}

NIC_TEST(timestamps, every_kind_of_completion_has_one_between_two_readings_of_the_clock)
{
    const struct variant variants[] = {DIRECT, RING};

    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        pair_reopen(
            pair, variants[i],
            PAIR_OPTIONS(.config = {.flags = PEAL_TIMESTAMPS, .max_sge = 2}, .a.flags = PEAL_OWN_RECEIVES));
        const struct memory local = end_scatter(a, 5, 8, 0).memory;
        const struct peal_remote remote = end_import(a, end_alloc(b, 40, REMOTE_ALL));
        uint64_t times[9];

        OK(peal_receive(a->queue, a->channel, slice(local, 0, 8), 0, 0));
        times[0] = device_now_ns(a);
        times[1] = stamp_of(DONE(a, peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0)));
        times[2] = stamp_of(DONE(a, peal_read(a->queue, remote, 0, whole(local), 0, 0)));
        times[3] = stamp_of(DONE(a, peal_fetch_add(a->queue, remote, 0, 1, 0, 0)));
        OK(peal_send_copy(a->queue, a->channel, "x", 1, 0, PEAL_QUIET));
        times[4] = stamp_of(EXPECT(b, PEAL_MESSAGE, 0));
        times[5] = stamp_of(DONE(b, peal_send_copy(b->queue, b->channel, "x", 1, 0, 0)));
        EXPECT(a, PEAL_RECEIVE, 0);
        OK(peal_receive(a->queue, a->channel, slice(local, 0, 8), 0, 0));
        OK(peal_send_copy(b->queue, b->channel, "x", 1, 0, PEAL_QUIET));
        times[6] = stamp_of(EXPECT(a, PEAL_RECEIVE, 0));
        times[7] = stamp_of(DONE(a, peal_send_copy(a->queue, a->channel, "x", 1, 0, 0)));
        times[8] = device_now_ns(a);
        for (size_t j = 1; j < COUNT_OF(times); j++)
            CHECK(times[j] >= times[j - 1]);
    }
}

NIC_TEST(timestamps, they_count_nanoseconds_whatever_the_devices_frequency)
{
    const uint32_t frequencies_khz[] = {78125, 156250, 1000000};

    for (size_t i = 0; i < COUNT_OF(frequencies_khz); i++) {
        int64_t before[2];
        int64_t stamps[2];
        int64_t after[2];

        CONFIGURE(clock_khz, frequencies_khz[i]);
        pair_reopen(pair, DIRECT, PAIR_OPTIONS(.config.flags = PEAL_TIMESTAMPS));
        for (size_t j = 0; j < 2; j++) {
            test_sleep(GLANCE_NS);
            before[j] = test_now_ns();
            stamps[j] = (int64_t)stamp_of(DONE(a, peal_send_copy(a->queue, a->channel, "x", 1, 0, 0)));
            after[j] = test_now_ns();
        }
        /* The margin is for rounding, and for a host whose clock is being slewed. */
        CHECK(stamps[1] - stamps[0] > (before[1] - after[0]) * 99 / 100);
        CHECK(stamps[1] - stamps[0] < (after[1] - before[0]) * 101 / 100);
    }
}

NIC_TEST(timestamps, a_batch_shares_one_unless_every_request_is_signalled)
{
    for (enum peal_signal signal = PEAL_SIGNAL_BATCH; signal <= PEAL_SIGNAL_ALL; signal++) {
        pair_reopen(pair, DIRECT,
                    PAIR_OPTIONS(.config.flags = PEAL_TIMESTAMPS, .a.transport.signal = signal));
        const struct peal_remote remote = end_import(a, end_alloc(b, 8, PEAL_REMOTE_WRITE));

        end_settle(a);
        nic->pause();
        for (int i = 0; i < BATCH; i++)
            OK(peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0));
        peal_flush(a->queue);
        while (nic->step(1))
            test_sleep(PEAL_MILLISECOND);

        uint64_t previous = stamp_of(EXPECT(a, PEAL_WRITE, 0));
        for (int i = 1; i < BATCH; i++) {
            const uint64_t stamp = stamp_of(EXPECT(a, PEAL_WRITE, 0));
            CHECK(signal == PEAL_SIGNAL_ALL ? stamp > previous : stamp == previous);
            previous = stamp;
        }
    }
}

NIC_TEST(timestamps, failures_have_none_and_on_shm_only_messages_have_one)
{
    struct end near;
    struct end far;

    pair_open(pair, DIRECT, PAIR_OPTIONS(.config = {.flags = PEAL_TIMESTAMPS, .queue_depth = 16}));
    pair_add_channel(pair, PAIR_OPTIONS(.a.flags = PEAL_SAME_HOST, .b.flags = PEAL_SAME_HOST), &near, &far);
    /* Every request of the queue has had a stamp before. */
    for (int i = 0; i < 32; i++)
        CHECK_DELIVERS(a);
    CHECK_EQ(DONE(&near, peal_send_copy(a->queue, near.channel, "x", 1, 0, 0)).flags, 0);
    CHECK_EQ(EXPECT(&far, PEAL_MESSAGE, 0).flags, PEAL_HAS_TIMESTAMP);

    const struct memory target = end_alloc(b, 8, PEAL_REMOTE_WRITE);
    const struct peal_remote remote = end_import(a, target);
    end_deregister(b, target.region);
    CHECK_EQ(WAIT(a, peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0)).flags, PEAL_MAY_ARRIVE);
}

NIC_TEST(timestamps, they_are_opt_in_and_refused_by_name_where_the_device_has_none)
{
    const struct peal_config config = test_config((struct peal_config){.flags = PEAL_TIMESTAMPS});
    const uint32_t flags[] = {0, PEAL_EXTENDED_CQ, PEAL_TIMESTAMPS};
    struct peal_runtime *runtime;

    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        const bool asked = flags[i] == PEAL_TIMESTAMPS;
        struct nic_cq_info cq;
        uint64_t now_ns;

        pair_reopen(pair, DIRECT, PAIR_OPTIONS(.config.flags = flags[i]));
        OK(nic->describe_cq(qp_info_of(a).send_cq_number, &cq));
        CHECK_EQ(cq.timestamps, asked);
        CHECK_EQ(DONE(a, peal_send_copy(a->queue, a->channel, "x", 1, 0, 0)).flags,
                 asked ? PEAL_HAS_TIMESTAMP : 0);
        CHECK_EQ(peal_domain_clock(a->runtime, 1, &now_ns), asked ? 0 : -EOPNOTSUPP);
        CHECK_EQ(peal_domain_clock(a->runtime, 2, &now_ns), -EINVAL);
    }
    CONFIGURE(timestamps, false);
    CHECK_REFUSED(peal_open(&config, &runtime), EOPNOTSUPP, "timestamps");
}

VERBS_TEST(timestamps, a_device_may_put_them_in_the_place_of_the_lid)
{
    CONFIGURE(timestamps_hide_lids, true);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.config.flags = PEAL_TIMESTAMPS));
    CHECK(stamp_of(DONE(a, peal_send_copy(a->queue, a->channel, "x", 1, 0, 0))) > 0);
    CHECK(stamp_of(EXPECT(b, PEAL_MESSAGE, 0)) > 0);
}
