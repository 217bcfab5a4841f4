/* Single passes of a direct poller, fed through rings as a ring poller is; and the numbering of its work. */
#include "ring/base/compiler.h"
#include "tests/unit/pollers/stepper.h"
#include "tests/unit/support/lab.h"

enum {
    DEEP = 1 << 16,
    SAMPLES = 8,
    PER_PASS = 64, /* from one ring */
};

static struct pair pair;
static struct end *const a = &pair.a;
static struct end *const b = &pair.b;

Test(pass, a_batch_of_any_size_rings_once_in_the_pass_that_finds_it_and_is_counted)
{
    const uint32_t sizes[] = {1, 2, 3, 4, 15, 16, 32, 64, 127, 128};
    const uint32_t buckets[] = {0, 1, 1, 2, 3, 4, 5, 6, 6, 7};

    pair_open(&pair, DIRECT, PAIR_OPTIONS(.b.receive_depth = 512));
    const struct end ringed = end_with_rings(a);

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct end submitter = sizes[i] <= PER_PASS ? ringed : *a;
        end_settle(a);
        struct peal_poller_info expected = end_poller_info(a);
        for (uint32_t j = 0; j < sizes[i]; j++)
            OK(peal_send_copy(submitter.queue, a->channel, &j, sizeof j, j, 0));
        peal_flush(submitter.queue);
        inside_step(a->queue);

        const struct peal_poller_info after = end_poller_info(a);
        CHECK_EQ(after.doorbells, expected.doorbells + 1);
        CHECK_EQ(after.work_requests, expected.work_requests + sizes[i]);
        expected.batches[buckets[i]]++;
        for (size_t bucket = 0; bucket < PEAL_BATCH_BUCKETS; bucket++)
            CHECK_EQ(after.batches[bucket], expected.batches[bucket]);
        end_settle(a);
        for (uint32_t j = 0; j < sizes[i]; j++)
            CHECK_EQ(EXPECT(&submitter, PEAL_SEND, 0).tag, j);
    }
    pair_close(&pair);
}

Test(pass, operations_that_several_queues_flush_share_each_channels_doorbell)
{
    struct end submitters[4], near, far;

    pair_open(&pair, DIRECT, NULL);
    pair_add_channel(&pair, NULL, &near, &far);
    for (size_t i = 0; i < COUNT_OF(submitters); i++)
        submitters[i] = end_with_rings(a);
    end_settle(a);
    for (size_t i = 0; i < COUNT_OF(submitters); i++) {
        OK(peal_send_copy(submitters[i].queue, a->channel, "x", 1, 0, 0));
        OK(peal_send_copy(submitters[i].queue, near.channel, "x", 1, 0, 0));
        peal_flush(submitters[i].queue);
    }
    inside_step(a->queue);
    CHECK_EQ(end_poller_info(a).work_requests, 2 * COUNT_OF(submitters));
    CHECK_EQ(end_info(a).doorbells, 1);
    CHECK_EQ(end_info(&near).doorbells, 1);
    pair_close(&pair);
}

/* Messages that wait behind the ring fill it again before the second half of the sends is taken in. */
Test(pass, completions_wait_their_turn_behind_a_completion_ring_that_is_full_of_messages)
{
    enum {
        DEPTH = 2 * PER_PASS,
        MESSAGES = 16 * DEPTH
    };
    struct end near, far;
    uint64_t seen[2] = {0};

    pair_open(&pair, DIRECT, PAIR_OPTIONS(.config = {.queue_depth = DEPTH, .channel_cap = DEPTH}));
    struct end ringed = end_with_rings(a);
    pair_add_channel(
        &pair,
        PAIR_OPTIONS(.a = {.queue = ringed.queue, .receive_depth = MESSAGES}, .b.receive_depth = DEPTH),
        &near, &far);
    for (uint64_t i = 0; i < MESSAGES; i++)
        DONE(b, peal_send_copy(b->queue, far.channel, &i, sizeof i, 0, 0));
    AWAIT(inside_overflows(ringed.queue, a->poller), end_settle(a));
    for (uint64_t i = 0; i < DEPTH; i++)
        OK(peal_send_copy(ringed.queue, near.channel, "x", 1, i, 0));
    peal_flush(ringed.queue);
    end_settle(a);

    while (seen[0] + seen[1] < DEPTH + MESSAGES) {
        struct peal_completion next;
        AWAIT(OK(peal_reap(ringed.queue, &next, 1, 0)) == 1, end_step(a));
        const bool is_message = next.kind == PEAL_MESSAGE;
        CHECK_EQ(next.status, 0);
        CHECK_EQ(is_message ? *(const uint64_t *)next.data : next.tag, seen[is_message]++);
    }
    pair_close(&pair);
}

Test(pass, two_channels_use_the_same_ids_and_cross_their_wrap_with_no_mix_up)
{
    enum {
        BURST = 37,
        BURSTS = 20
    };
    struct end near[2], far[2];
    struct peal_remote remotes[2];

    pair_open(&pair, DIRECT, NULL);
    struct end submitter = end_with_rings(a);
    const struct memory words = end_alloc(b, 2 * sizeof(uint64_t), REMOTE_ALL);
    for (size_t i = 0; i < 2; i++) {
        pair_add_channel(&pair, NULL, &near[i], &far[i]);
        remotes[i] = end_import(&near[i], words);
        CHECK_EQ(inside_next_send_id(a->queue, near[i].channel), COUNTER_ORIGIN);
    }

    uint64_t completed[2] = {0};
    for (uint64_t first = 0; first < BURST * BURSTS; first += BURST) {
        for (uint64_t number = first; number < first + BURST; number++)
            for (uint64_t i = 0; i < 2; i++)
                OK(peal_fetch_add(submitter.queue, remotes[i], i * sizeof i, 1 + 1000 * i, number, 0));
        peal_flush(submitter.queue);
        end_settle(a);
        CHECK_EQ(inside_next_send_id(a->queue, near[0].channel),
                 inside_next_send_id(a->queue, near[1].channel));
        for (int left = 2 * BURST; left > 0; left--) {
            const struct peal_completion completion = EXPECT(&submitter, PEAL_FETCH_ADD, 0);
            const uint64_t i = completion.channel.id == near[1].channel.id;
            CHECK_EQ(completion.tag, completed[i]);
            CHECK_EQ(completion.value, completed[i]++ * (1 + 1000 * i));
        }
    }
    CHECK(inside_next_send_id(a->queue, near[0].channel) < COUNTER_ORIGIN);
    pair_close(&pair);
}

struct flow {
    struct end *end;
    uint64_t submitted, completed, received;
};

/* Keeps a hundred sends going, and says whether this end has sent and received `count`. */
static bool advance(struct flow *flow, uint64_t count)
{
    struct peal_queue *queue = flow->end->queue;
    struct peal_completion next;

    for (uint64_t *number = &flow->submitted; *number < MIN(count, flow->completed + 100); ++*number)
        OK(peal_send_copy(queue, flow->end->channel, number, sizeof *number, *number, 0));
    while (OK(peal_reap(queue, &next, 1, 0)) == 1) {
        CHECK_EQ(next.status, 0);
        if (next.kind == PEAL_SEND) {
            CHECK_EQ(next.tag, flow->completed++);
        } else {
            CHECK_EQ(*(const uint64_t *)next.data, flow->received++);
            OK(peal_release(queue, &next));
        }
    }
    return flow->completed == count && flow->received == count;
}

/* Positions, IDs and credits all start just short of 2^32, and so of 2^24 and 2^16. */
Test(pass, messages_both_ways_keep_their_order_as_every_counter_wraps)
{
    const uint64_t count = 5 * (uint64_t)-COUNTER_ORIGIN;

    for (each_variant(variant)) {
        struct flow flows[] = {{.end = a}, {.end = b}};
        pair_open(&pair, *variant,
                  PAIR_OPTIONS(.a.receive_depth = 13, .b = {.receive_depth = 48, .send_depth = 9}));
        AWAIT(advance(&flows[0], count) + advance(&flows[1], count) == 2, continue);
        pair_close(&pair);
    }
}

static int64_t tickets[DEEP + SAMPLES];
static int64_t awaited;

static void wait_for_ticket(void)
{
    CHECK_EQ(peal_wait(b->queue, awaited, NULL, 0), 0);
}

static uint64_t cost_of_waiting_for(int64_t ticket)
{
    awaited = ticket;
    return count_instructions(wait_for_ticket);
}

/* A first round trip shows that the control threads have finished linking the two ends. */
static struct peal_remote open_deep_pair(void)
{
    pair_open(&pair, DIRECT,
              PAIR_OPTIONS(.config.queue_depth = DEEP + SAMPLES, .queue.channel_cap = DEEP + SAMPLES,
                           .b.receive_depth = 1 << 15, .no_events = true));
    const struct peal_remote remote = end_import(b, end_alloc(a, 8, REMOTE_ALL));

    DONE(b, peal_write_copy(b->queue, remote, 0, "x", 1, 0, 0));
    if (nic)
        nic->pause();
    return remote;
}

static void close_deep_pair(void)
{
    if (nic)
        nic->resume();
    pair_close(&pair);
}

/* The instructions from a completion's arrival to its return, with that many receives posted. */
static uint64_t cost_with_outstanding(uint32_t count)
{
    uint64_t cost = 0;
    uint32_t posted = 0;

    open_deep_pair();
    for (uint32_t i = 0; i < SAMPLES; i++) {
        for (; posted < count + i; posted++)
            tickets[posted] = OK(peal_receive(b->queue, b->channel, (struct peal_slice){0}, 0, 0));
        end_settle(a);
        OK(peal_send_copy(a->queue, a->channel, NULL, 0, 0, PEAL_QUIET));
        peal_flush(a->queue);
        if (nic)
            nic->settle();
        cost += cost_of_waiting_for(tickets[i]);
    }
    close_deep_pair();
    return cost;
}

/* The instructions to pick a ticket from the middle of that many cached completions. */
static uint64_t cost_with_cached(uint32_t count)
{
    const struct peal_remote remote = open_deep_pair();

    for (uint32_t i = 0; i < count; i++)
        tickets[i] = OK(peal_write_copy(b->queue, remote, 0, &i, sizeof i, 0, 0));
    end_settle(a);

    const uint64_t cost = cost_of_waiting_for(tickets[count / 2]);
    close_deep_pair();
    return cost;
}

Test(pass, a_completion_costs_the_same_instructions_with_one_outstanding_as_with_64k)
{
    uint64_t (*const measures[])(uint32_t) = {cost_with_outstanding, cost_with_cached};

    for (size_t i = 0; i < COUNT_OF(measures); i++) {
        const uint64_t shallow = measures[i](1);
        const uint64_t deep = measures[i](DEEP);
        /* A deep queue does a little more: it moves a waiting receive up, and posts it. */
        if (shallow < 20 || deep > shallow * 3 / 2)
            FAIL("measure %zu: %lu instructions with one, and %lu with %d", i, shallow, deep, DEEP);
    }
}
