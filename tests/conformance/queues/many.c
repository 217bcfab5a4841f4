/* One call on many channels, and one wait for many tickets. */
#include "tests/conformance/common.h"

enum {
    SUBSCRIBERS = 8,
    LAGGARD = 3,
    CAP = 8,
    MESSAGES = 4 * CAP,
};

PAIR_TEST(many, a_subscriber_that_stops_is_named_and_delays_no_other, .queue.channel_cap = CAP)
{
    struct peal_channel channels[SUBSCRIBERS];
    struct end subscribers[SUBSCRIBERS];
    int64_t results[SUBSCRIBERS];

    for (int i = 0; i < SUBSCRIBERS; i++) {
        struct end publisher;
        /* The laggard never posts a receive. */
        pair_add_channel(pair,
                         PAIR_OPTIONS(.b.flags = i == LAGGARD ? PEAL_OWN_RECEIVES : 0, .b.receive_depth = 4),
                         &publisher, &subscribers[i]);
        channels[i] = publisher.channel;
    }
    for (uint64_t number = 0; number < MESSAGES; number++) {
        const struct peal_op send = {.kind = PEAL_SEND, .data = &number, .length = sizeof number};
        CHECK_EQ(peal_multicast(a->queue, &send, channels, SUBSCRIBERS, results),
                 SUBSCRIBERS - (number >= CAP));
        CHECK(number < CAP ? results[LAGGARD] > 0 : results[LAGGARD] == -EAGAIN);

        uint32_t heard = 0;
        for (int i = 0; i < SUBSCRIBERS - 1; i++) {
            const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
            CHECK_EQ(number_at(message.data), number);
            for (int who = 0; who < SUBSCRIBERS; who++)
                heard |= (uint32_t)(subscribers[who].channel.id == message.channel.id) << who;
            OK(peal_release(b->queue, &message));
        }
        CHECK_EQ(heard, (1 << SUBSCRIBERS) - 1 - (1 << LAGGARD));
        for (int i = 0; i < SUBSCRIBERS; i++)
            if (i != LAGGARD)
                DONE(a, results[i]);
    }
    OK(peal_disconnect(a->runtime, channels[LAGGARD], 0));
    for (int i = 0; i < CAP; i++)
        CHECK_EQ(EXPECT(a, PEAL_SEND, -ECANCELED).flags, PEAL_NEVER_SENT);
}

PAIR_TEST(many, a_gather_reports_each_operation_and_is_waited_for_as_a_set)
{
    const struct memory source = end_alloc(b, 16, PEAL_REMOTE_READ);
    const struct memory landing = end_alloc(a, 16, 0);
    const struct peal_remote remote = end_import(a, source);
    const struct peal_slice halves[] = {slice(landing, 0, 8), slice(landing, 8, 8)};
    const struct peal_op ops[] = {
        {.kind = PEAL_READ, .tag = 1, .remote = remote, .offset = 0, .slices = &halves[0], .slice_count = 1},
        {.kind = PEAL_READ, .tag = 2, .remote = remote, .offset = 9, .slices = &halves[1], .slice_count = 1},
        {.kind = PEAL_READ, .tag = 3, .remote = remote, .offset = 8, .slices = &halves[1], .slice_count = 1},
    };
    struct peal_completion completions[COUNT_OF(ops)];
    int64_t results[COUNT_OF(ops)];
    int failures;

    pattern_fill(source.bytes, source.length, 1);
    CHECK_EQ(peal_submit_each(a->queue, ops, COUNT_OF(ops), results), 2);
    AWAIT((failures = peal_wait_all(a->queue, results, COUNT_OF(ops), completions, PEAL_MILLISECOND)) !=
              -ETIME,
          end_step(a));
    CHECK_EQ(failures, 1);
    CHECK(completions[0].tag == 1 && completions[0].status == 0 && completions[2].tag == 3 &&
          completions[2].status == 0);
    CHECK(completions[1].status == -ERANGE && completions[1].flags == PEAL_NEVER_SENT);
    CHECK(memcmp(landing.bytes, source.bytes, source.length) == 0);
    CHECK_REFUSED(peal_wait_all(a->queue, results, COUNT_OF(ops), NULL, 0), ENOENT, "ticket");
}

PAIR_TEST(many, a_set_that_times_out_loses_no_completion, .a.flags = PEAL_OWN_RECEIVES)
{
    const int64_t tickets[] = {OK(send_number(a, 7, 0)),
                               OK(peal_receive(a->queue, a->channel, whole(end_alloc(a, 8, 0)), 0, 0))};

    EXPECT_NUMBER(b, 7);
    CHECK_EQ(peal_wait_all(a->queue, tickets, 2, NULL, GLANCE_NS), -ETIME);
    DONE(a, tickets[0]);
    DONE(b, send_number(b, 8, 0));
    DONE(a, tickets[1]);
    CHECK_REFUSED(peal_multicast(a->queue, &(struct peal_op){.kind = PEAL_READ}, &a->channel, 1, NULL),
                  EINVAL, "PEAL_SEND");
    CHECK_REFUSED(peal_submit_each(a->queue, NULL, 1, NULL), EINVAL, "NULL");
}
