/* Closing a domain: refused while it is in use, and afterwards its number is as new. */
#include "tests/conformance/common.h"

#include "tests/support/process/census.h"

enum {
    SECOND = 2,
};

#define BRISK .config.close_timeout_ns = GLANCE_NS, .config.pool_buffers = 8

static void needs_domains(void)
{
    NEEDS(test_on_nic(), "only a NIC has domains");
}

TestSuite(domains, .init = needs_domains);

static struct memory alloc_in_second(struct end *end)
{
    return end_open_region(
        end, PEAL_REGION_OPTIONS(.flags = REMOTE_ALL, .domains = PEAL_DOMAIN_BIT(SECOND), .allocate = KIB));
}

/* `far` is in b's second domain, on its pool if the device has pools. */
static void connect_to_second(struct pair *pair, struct end *near, struct end *far)
{
    pair_add_channel(pair,
                     PAIR_OPTIONS(.listened = true, .b.domain = SECOND,
                                  .b.flags = test_has_pools() ? PEAL_SHARED_POOL : 0),
                     near, far);
}

static void disconnect(struct end *near, struct end *far)
{
    OK(peal_disconnect(near->runtime, near->channel, PATIENCE_NS));
    CHECK_EQ(NEXT(near).kind, PEAL_CLOSED);
    CHECK_EQ(NEXT(far).kind, PEAL_CLOSED);
}

static uint32_t highest_domain(const struct end *end)
{
    struct peal_runtime_info info = {.size = sizeof info};

    OK(peal_runtime_info(end->runtime, &info));
    return info.domains;
}

PAIR_TEST(lacks, a_domain_that_cannot_be_closed_is_refused_by_name)
{
    CHECK_REFUSED(peal_domain_close(a->runtime, 0, 0), EINVAL, "not open");
    CHECK_REFUSED(peal_domain_close(a->runtime, SECOND, 0), EINVAL, "not open");
    CHECK_REFUSED(peal_domain_close(a->runtime, UINT32_MAX, 0), EINVAL, "not open");
    if (!test_on_nic())
        CHECK_REFUSED(peal_domain_close(a->runtime, 1, 0), EINVAL, "has 0");
    else
        CHECK_REFUSED(peal_domain_close(a->runtime, 1, 0), EBUSY, "default");
    CHECK_DELIVERS(a);
}

PAIR_TEST(domains, one_in_use_is_refused_with_what_uses_it_and_goes_on_working, BRISK)
{
    struct peal_listener *listener;
    struct end near, far;

    CHECK_EQ(peal_domain_open(b->runtime, NULL), SECOND);
    const struct memory memory = alloc_in_second(b);
    CHECK_REFUSED(peal_domain_close(b->runtime, SECOND, PEAL_FOREVER), EBUSY, "and 1 regions");
    end_deregister(b, memory.region);

    OK(peal_listen(b->runtime, test_address(), PEAL_CHANNEL_OPTIONS(.domain = SECOND), &listener));
    CHECK_REFUSED(peal_domain_close(b->runtime, SECOND, PEAL_FOREVER), EBUSY, "1 listeners");
    peal_listener_close(listener);

    connect_to_second(pair, &near, &far);
    CHECK_REFUSED(peal_domain_close(b->runtime, SECOND, PEAL_FOREVER), EBUSY, "has 1 channels");
    OK(send_number(&near, 7, PEAL_QUIET));
    const struct peal_completion held = EXPECT(&far, PEAL_MESSAGE, 0);
    disconnect(&near, &far);
    CHECK_REFUSED(peal_domain_close(b->runtime, SECOND, pair->variant.spin ? PEAL_FOREVER : 0),
                  pair->variant.spin ? EBUSY : ETIME,
                  pair->variant.spin ? "release their messages" : "ending");
    CHECK_EQ(number_at(held.data), 7);
    OK(peal_release(b->queue, &held));
    peal_flush(b->queue);
    OK(peal_domain_close(b->runtime, SECOND, PATIENCE_NS));
    CHECK_DELIVERS(a);
}

PAIR_TEST(domains, a_bounce_buffer_is_registered_in_those_that_open_later, BRISK)
{
    static uint8_t bytes[65 * KIB];
    struct pair roomy = *pair;

    roomy.a = END(.receive_size = sizeof bytes, .receive_depth = 2);
    for (uint64_t round = 0; round < 2; round++) {
        struct end near, far;

        CHECK_EQ(peal_domain_open(b->runtime, NULL), SECOND);
        pair_add_channel(&roomy, PAIR_OPTIONS(.listened = true, .b.domain = SECOND), &near, &far);
        pattern_fill(bytes, sizeof bytes, round);
        DONE(&far, peal_send_copy(far.queue, far.channel, bytes, sizeof bytes, 0, 0));

        const struct peal_completion message = EXPECT(&near, PEAL_MESSAGE, 0);
        CHECK_PATTERN(message.data, sizeof bytes, round);
        OK(peal_release(near.queue, &message));
        disconnect(&near, &far);
        OK(peal_domain_close(b->runtime, SECOND, PATIENCE_NS));
    }
    peal_close(roomy.a.runtime);
}

PAIR_TEST(domains, a_closed_one_leaves_nothing_behind_and_its_number_serves_again, BRISK)
{
    struct peal_domain_info info = {.size = sizeof info};
    struct peal_channel channel;
    struct peal_region region;
    uint8_t bytes[PEAL_COPY_MAX];
    int64_t descriptors = 0;

    CHECK_EQ(peal_domain_open(b->runtime, NULL), SECOND);
    CHECK_EQ(peal_domain_open(b->runtime, NULL), SECOND + 1);
    for (uint64_t round = 0; round < 3; round++) {
        struct end near, far;
        connect_to_second(pair, &near, &far);
        CHECK_DELIVERS(&near);
        /* So long a copy goes through the queue's own memory, which the new domain must have registered. */
        pattern_fill(bytes, sizeof bytes, round);
        DONE(&far, peal_send_copy(far.queue, far.channel, bytes, sizeof bytes, 0, 0));
        const struct peal_completion message = EXPECT(&near, PEAL_MESSAGE, 0);
        CHECK_PATTERN(message.data, sizeof bytes, round);
        OK(peal_release(near.queue, &message));
        disconnect(&near, &far);
        peal_queue_close(with_new_queue(b).queue);

        OK(peal_domain_close(b->runtime, SECOND, PATIENCE_NS));
        CHECK_REFUSED(peal_domain_info(b->runtime, SECOND, &info), EINVAL, "not open");
        CHECK_REFUSED(peal_prepare(b->runtime, PEAL_CHANNEL_OPTIONS(.domain = SECOND), &channel), EINVAL,
                      "not open");
        CHECK_REFUSED(peal_region_open(b->runtime,
                                       PEAL_REGION_OPTIONS(.domains = PEAL_DOMAIN_BIT(SECOND), .allocate = 8),
                                       &region),
                      EINVAL, "domains");
        CHECK_DELIVERS(a);
        descriptors = round == 0 ? census_descriptors() : descriptors;
        AWAIT(census_descriptors() <= descriptors, end_step(a));
        CHECK_EQ(highest_domain(b), SECOND + 1);
        CHECK_EQ(peal_domain_open(b->runtime, NULL), SECOND);
    }
    OK(peal_domain_close(b->runtime, SECOND + 1, PATIENCE_NS));
    CHECK_EQ(highest_domain(b), SECOND);
}

PAIR_TEST(domains, stale_handles_and_descriptors_reach_nothing_in_the_next_of_its_number, BRISK)
{
    uint8_t *bytes = test_map(KIB);
    const struct peal_region_options *options =
        PEAL_REGION_OPTIONS(.flags = REMOTE_ALL, .domains = PEAL_DOMAIN_BIT(SECOND), .extent_count = 1,
                            .extents = &(struct peal_extent){.address = bytes, .length = KIB});
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    struct peal_remote remote;
    struct end near, far;

    OK(peal_domain_open(b->runtime, NULL));
    connect_to_second(pair, &near, &far);
    const struct memory old = end_open_region(b, options);
    const size_t length = OK(peal_export(b->runtime, old.region, descriptor, sizeof descriptor));
    const struct peal_remote old_remote = end_import(&far, end_alloc(a, 8, REMOTE_ALL));
    const struct end old_far = far;
    disconnect(&near, &far);
    end_deregister(b, old.region);
    OK(peal_domain_close(b->runtime, SECOND, PATIENCE_NS));

    CHECK_EQ(peal_domain_open(b->runtime, NULL), SECOND);
    connect_to_second(pair, &near, &far);
    end_open_region(b, options);
    CHECK_EQ(end_info(&old_far).state, PEAL_CHANNEL_CLOSED);
    CHECK_EQ(peal_send_copy(b->queue, old_far.channel, "x", 1, 0, 0), -ENOTCONN);
    CHECK_EQ(peal_send(b->queue, far.channel, whole(old), 0, 0), -ESTALE);
    CHECK_ENDED(peal_write_copy(b->queue, old_remote, 0, "x", 1, 0, 0));
    OK(peal_import(a->runtime, near.channel, descriptor, length, &remote));
    CHECK_EQ(WAIT(&near, peal_write_copy(a->queue, remote, 0, "stale", 5, 0, 0)).status, -EACCES);
    CHECK_FILLED(bytes, KIB, 0);
}

static int count_pass(struct peal_queue *local, void *passes)
{
    (void)local;
    ++*(_Atomic uint64_t *)passes;
    return 0;
}

PAIR_TEST(domains, one_closes_after_an_open_window_and_an_indirect_key_while_a_task_goes_on, BRISK)
{
    NEEDS_WINDOWS();
    static _Atomic uint64_t passes;
    const struct peal_extent extents[] = {{.address = test_map(KIB), .length = KIB},
                                          {.address = test_map(KIB), .length = KIB}};
    struct peal_window window;
    struct peal_task task;
    struct end near, far;

    OK(peal_task_start(b->runtime,
                       PEAL_TASK_OPTIONS(.function = count_pass, .context = &passes, .flags = PEAL_EVERY_PASS,
                                         .period_ns = PEAL_MILLISECOND),
                       &task));
    OK(peal_domain_open(b->runtime, NULL));
    connect_to_second(pair, &near, &far);
    const struct memory memory = end_open_region(
        b, PEAL_REGION_OPTIONS(.flags = PEAL_REMOTE_READ | PEAL_WINDOWS, .domains = PEAL_DOMAIN_BIT(SECOND),
                               .extent_count = COUNT_OF(extents), .extents = extents));
    CHECK(end_region_info(b, memory.region).keyed_length >= KIB);
    OK(peal_window_alloc(b->runtime, far.channel, &window, 1));
    DONE(&far, peal_window_open(b->queue, &window, slice(memory, KIB, KIB), PEAL_REMOTE_WRITE, 0, 0));
    CHECK_EQ(peal_deregister(b->runtime, memory.region, 0), -ETIME);
    CHECK_REFUSED(peal_domain_close(b->runtime, SECOND, 0), EBUSY, "and 1 regions");
    disconnect(&near, &far);
    end_deregister(b, memory.region);
    OK(peal_domain_close(b->runtime, SECOND, PATIENCE_NS));

    const uint64_t before = passes;
    AWAIT(passes > before, end_step(b));
    OK(peal_task_stop(b->runtime, task, PATIENCE_NS));
    CHECK_DELIVERS(a);
}

struct attempt {
    struct peal_runtime *runtime;
    int64_t timeout_ns;
    int result;
};

static void try_to_close(void *argument)
{
    struct attempt *attempt = argument;

    attempt->result = peal_domain_close(attempt->runtime, SECOND, attempt->timeout_ns);
}

static int close_on_another_thread(struct peal_runtime *runtime, int64_t timeout_ns, struct end *stepped)
{
    struct attempt attempt = {runtime, timeout_ns, 0};
    struct worker worker;

    worker_start(&worker, try_to_close, &attempt);
    worker_join(&worker, stepped);
    return attempt.result;
}

static bool has_second(const struct end *end)
{
    return peal_domain_regions(end->runtime, SECOND, NULL, 0) == 0;
}

Test(domains, another_threads_direct_poller_must_make_a_pass_or_be_given_up)
{
    for (int way = 0; way < 3; way++) {
        struct end near, far;
        struct pair pair;

        pair_open(&pair, (struct variant){"direct", .direct = true}, PAIR_OPTIONS(BRISK));
        OK(peal_domain_open(pair.b.runtime, NULL));
        connect_to_second(&pair, &near, &far);
        disconnect(&near, &far);
        AWAIT(!has_second(&pair.b), {
            end_step(&pair.b);
            CHECK_EQ(close_on_another_thread(pair.b.runtime, 0, NULL), -ETIME);
        });
        CHECK_EQ(peal_domain_open(pair.b.runtime, NULL), SECOND + 1);
        if (way == 0) {
            OK(close_on_another_thread(pair.b.runtime, PATIENCE_NS, &pair.b));
            CHECK_DELIVERS(&pair.a);
        } else if (way == 1) {
            peal_queue_close(pair.b.queue);
            OK(close_on_another_thread(pair.b.runtime, 0, NULL));
        }
        /* Otherwise the runtime closes it. */
        pair_close(&pair);
    }
}
