/* Several pollers in one runtime. In the direct variants these runtimes mix both modes. */
#include "tests/conformance/common.h"

PAIR_TEST(pollers, one_queue_reaches_the_channels_of_all, .config.ring_pollers = 2)
{
    struct end near[3] = {*a};
    struct end far[3] = {*b};
    uint64_t next[3] = {0};

    for (uint32_t i = 1; i <= 2; i++) {
        pair_add_channel(pair, PAIR_OPTIONS(.a.poller = i, .b.poller = 3 - i), &near[i], &far[i]);
        CHECK_EQ(end_info(&near[i]).poller, i);
    }
    for (uint64_t i = 0; i < 90; i++)
        OK(send_number(&near[i % 3], i, 0));
    for (uint64_t i = 0; i < 90; i++) {
        const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
        const uint64_t number = number_at(message.data);
        CHECK_EQ(message.channel.id, far[number % 3].channel.id);
        CHECK_EQ(number / 3, next[number % 3]++);
        OK(peal_release(b->queue, &message));
    }
    for (uint64_t i = 0; i < 90; i++) {
        const struct peal_completion sent = EXPECT(a, PEAL_SEND, 0);
        CHECK_EQ(sent.channel.id, near[sent.tag % 3].channel.id);
        CHECK_EQ(sent.tag / 3, 30 - next[sent.tag % 3]--);
    }
    for (size_t i = 0; i < COUNT_OF(near); i++)
        AWAIT(end_poller_info(&near[i]).work_requests >= 30, end_step(a));
}

PAIR_TEST(pollers, a_channel_goes_to_this_threads_poller_or_else_the_least_loaded, .config.ring_pollers = 2,
          .prepared = true)
{
    unsigned channels_on[5] = {0};
    struct end end = *a;

    for (int i = 0; i < 7; i++) {
        OK(peal_prepare(a->runtime, NULL, &end.channel));
        channels_on[end_info(&end).poller]++;
    }
    if (pair->variant.direct)
        CHECK_EQ(channels_on[3] + channels_on[4], 7);
    else
        CHECK(channels_on[1] >= 3 && channels_on[2] >= 3);
}

PAIR_TEST(pollers, deregistration_waits_for_every_poller, .config.ring_pollers = 2, .no_events = true)
{
    const struct memory source = end_alloc(a, 8, 0);
    struct end near[2];
    struct end far[2];

    for (uint32_t i = 0; i < 2; i++) {
        pair_add_channel(pair, PAIR_OPTIONS(.no_events = true, .a.poller = i + 1), &near[i], &far[i]);
        OK(peal_send(a->queue, near[i].channel, whole(source), 0, 0));
    }
    peal_flush(a->queue);
    for (size_t i = 0; i < 2; i++) {
        CHECK_EQ(peal_deregister(a->runtime, source.region, GLANCE_NS), -ETIME);
        post_number_receives(&far[i], 1);
        EXPECT(a, PEAL_SEND, 0);
    }
    end_deregister(a, source.region);
}

PAIR_TEST(pollers, counters_outlive_their_channel)
{
    for (int i = 0; i < 5; i++)
        CHECK_DELIVERS(a);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    EXPECT(a, PEAL_CLOSED, 0);

    const struct peal_poller_info info = end_poller_info(a);
    uint64_t batches = 0;
    for (size_t i = 0; i < PEAL_BATCH_BUCKETS; i++)
        batches += info.batches[i];
    CHECK_EQ(batches, info.doorbells);
    CHECK(info.work_requests >= info.doorbells && info.doorbells >= 5 && info.cqes >= 5);
    CHECK_EQ(info.cpu < 0, pair->variant.direct);
}
