/* Masked atomics of each size, alone and contended. The verbs provider has none, and must say so. */
#include "tests/support/masked.h"
#include "tests/conformance/scene.h"

enum {
    TARGET_BYTES = 128,
    /* Each contender adds to one target of each size, at an offset equal to that size. */
    ROUNDS = 150,
    EXAMPLE_OFFSET = 64,
};

#define each_size(size) \
    size_t size = 8;    \
    (size) <= 32;       \
    (size) *= 2

static void skip_on_verbs(void)
{
    if (test_provider() == PEAL_PROVIDER_VERBS)
        cr_skip_test("the verbs provider has no masked atomics");
}

TestSuite(masked, .init = skip_on_verbs);

PAIR_TEST(masked_refusals, a_bad_one_is_refused_at_submit_and_the_channel_goes_on)
{
    NEEDS_ATOMICS();
    const struct memory target = end_alloc(b, 48, PEAL_REMOTE_ATOMIC);
    const struct peal_remote remote = end_import(a, target);
    const struct peal_remote no_right = end_import(a, end_alloc(b, 8, PEAL_REMOTE_WRITE));
    const struct peal_masked ones = {.operand = {1, 1, 1, 1}, .mask = {1, 1, 1, 1}};
    const bool on_verbs = test_provider() == PEAL_PROVIDER_VERBS;

    CHECK_EQ(end_info(a).masked_atomic_sizes, on_verbs ? 0 : 8 + 16 + 32);
    CHECK_REFUSED(peal_masked_fetch_add(a->queue, remote, 0, &ones, 24, 0, 0), EINVAL, "8, 16 or 32");
    CHECK_EQ(peal_masked_compare_swap(a->queue, remote, 0, &ones, 0, 0, 0), -EINVAL);
    CHECK_EQ(peal_masked_fetch_add(a->queue, remote, 0, NULL, 8, 0, 0), -EINVAL);
    CHECK_EQ(peal_masked_fetch_add(a->queue, no_right, 0, &ones, 8, 0, 0), -EACCES);
    for (each_size(size)) {
        const int error = on_verbs ? EOPNOTSUPP : EINVAL;
        const char *cause = on_verbs ? "the verbs provider has none" : "aligned";

        CHECK_REFUSED(peal_masked_fetch_add(a->queue, remote, size / 2, &ones, size, 0, 0), error, cause);
        CHECK_REFUSED(peal_masked_compare_swap(a->queue, remote, size / 2, &ones, size, 0, 0), error, cause);
    }
    CHECK_EQ(peal_masked_fetch_add(a->queue, remote, 32, &ones, 32, 0, 0), on_verbs ? -EOPNOTSUPP : -ERANGE);
    CHECK_DELIVERS(a);
    CHECK_FILLED(target.bytes, target.length, 0);
}

PAIR_TEST(masked, every_size_agrees_with_the_reference_and_touches_only_its_target, .a.send_depth = 16)
{
    for (each_sharing(sharing)) {
        for (each_size(size)) {
            const struct memory target = end_alloc(b, TARGET_BYTES, PEAL_REMOTE_ATOMIC | sharing);

            CHECK_MASKED(a, end_import(a, target), size, target.bytes + size, size, 200);
            CHECK_FILLED(target.bytes, size, 0);
            CHECK_FILLED(target.bytes + 2 * size, target.length - 2 * size, 0);
        }
    }
}

PAIR_TEST(masked, they_reach_extents_and_grants_and_fail_once_revoked, .no_events = true)
{
    const struct scattered target = end_scatter(b, 3, 32, PEAL_REMOTE_ATOMIC);
    const struct granted granted = end_import_grant(a, slice(target.memory, 32, 64), PEAL_REMOTE_ATOMIC);
    const struct peal_masked ones = {.operand = {1, 1, 1, 1}};

    CHECK_MASKED(a, end_import(a, target.memory), 32, scattered_at(&target, 32), 32, 10);
    CHECK_MASKED(a, granted.remote, 48, scattered_at(&target, 80), 16, 10);
    end_revoke(b, granted.grant);
    scattered_fill(&target, 0, 0, 0);
    CHECK_EQ(WAIT(a, peal_masked_fetch_add(a->queue, granted.remote, 0, &ones, 32, 0, 0)).status, -EACCES);
    CHECK_SCATTERED(&target, 0, 0, 0);
}

/* Every word of a target counts the same additions, so a torn reply has words that differ. */
static uint64_t count_in(struct peal_completion reply)
{
    for (size_t i = 1; i < reply.length / 8; i++)
        CHECK_EQ(reply.values[i], reply.values[0]);
    return reply.value;
}

/* Adds to each target twice a round, the second time by a compare-swap that a rival may spoil. */
static void contend(struct end *end, struct peal_remote remote)
{
    const struct peal_masked ones = {.operand = {1, 1, 1, 1}};

    for (int round = 0; round < ROUNDS; round++) {
        for (each_size(size)) {
            uint64_t seen =
                count_in(DONE(end, peal_masked_fetch_add(end->queue, remote, size, &ones, size, 0, 0))) + 1;

            for (uint64_t expected = 0; expected != seen;) {
                struct peal_masked swap;

                expected = seen;
                for (size_t i = 0; i < COUNT_OF(swap.operand); i++) {
                    swap.operand[i] = expected + 1;
                    swap.expected[i] = expected;
                    swap.mask[i] = swap.compare_mask[i] = UINT64_MAX;
                }
                seen = count_in(
                    DONE(end, peal_masked_compare_swap(end->queue, remote, size, &swap, size, 0, 0)));
            }
        }
    }
}

static void check_no_addition_was_lost(struct memory target, size_t contenders)
{
    for (size_t offset = 8; offset < 64; offset += 8)
        CHECK_EQ(number_at(target.bytes + offset), contenders * 2 * ROUNDS);
}

static void set_example_up(struct memory target)
{
    memcpy(target.bytes + EXAMPLE_OFFSET, (uint64_t[]){0x11, 0x01}, 16);
}

static void add_example(struct end *end, struct peal_remote remote)
{
    const struct peal_masked addend = {.operand = {0xcc, 0x01}};
    const struct peal_completion reply =
        DONE(end, peal_masked_fetch_add(end->queue, remote, EXAMPLE_OFFSET, &addend, 16, 0, 0));

    CHECK(reply.values[0] == 0x11 && reply.values[1] == 0x01);
}

static void check_example(struct memory target)
{
    CHECK_EQ(number_at(target.bytes + EXAMPLE_OFFSET), 0xdd);
    CHECK_EQ(number_at(target.bytes + EXAMPLE_OFFSET + 8), 0x02);
}

struct contender {
    struct worker worker;
    struct end end;
    struct peal_remote remote;
    void (*act)(struct end *end, struct peal_remote remote);
};

static void run_contender(void *argument)
{
    struct contender *self = argument;
    struct end end = with_new_queue(&self->end);

    self->act(&end, self->remote);
    peal_queue_close(end.queue);
}

PAIR_TEST(masked, another_thread_adds_two_words_at_once)
{
    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, TARGET_BYTES, PEAL_REMOTE_ATOMIC | sharing);
        struct contender adder = {.end = alone(a), .remote = end_import(a, target), .act = add_example};

        set_example_up(target);
        worker_start(&adder.worker, run_contender, &adder);
        worker_join(&adder.worker, a);
        check_example(target);
    }
}

/* On shm, two pollers work on mappings of a shared region, while two more serve it through a grant. */
Test(masked, threads_on_several_pollers_lose_and_tear_nothing)
{
    struct contender contenders[4];
    struct pair pair;

    pair_open(&pair, (struct variant){0}, PAIR_OPTIONS(.config.ring_pollers = 2));
    const struct memory target = end_alloc(&pair.b, TARGET_BYTES, PEAL_REMOTE_ATOMIC | PEAL_SHARED);
    for (uint32_t i = 0; i < COUNT_OF(contenders); i++) {
        struct end near;
        struct end far;

        pair_add_channel(&pair, PAIR_OPTIONS(.a.poller = 1 + i % 2, .b.poller = 1 + i % 2), &near, &far);
        contenders[i] = (struct contender){
            .end = alone(&near),
            .remote = i < 2 ? end_import(&near, target)
                            : end_import_grant(&near, whole(target), PEAL_REMOTE_ATOMIC).remote,
            .act = contend};
    }
    for (size_t i = 0; i < COUNT_OF(contenders); i++)
        worker_start(&contenders[i].worker, run_contender, &contenders[i]);
    for (size_t i = 0; i < COUNT_OF(contenders); i++)
        worker_join(&contenders[i].worker, NULL);
    check_no_addition_was_lost(target, COUNT_OF(contenders));
    pair_close(&pair);
}

/* Acts on each region that is offered, and answers when it has. */
static void take_offers(struct end *end, void (*act)(struct end *end, struct peal_remote remote))
{
    for (each_sharing(sharing)) {
        const struct peal_completion offer = EXPECT(end, PEAL_MESSAGE, 0);
        struct peal_remote remote;

        OK(peal_import(end->runtime, end->channel, offer.data, offer.length, &remote));
        act(end, remote);
        OK(send_number(end, 0, PEAL_QUIET));
    }
    AWAIT_CLOSED(end);
}

static void offer(struct end *ends, size_t count, struct memory target)
{
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    const size_t length = OK(peal_export(ends->runtime, target.region, descriptor, sizeof descriptor));

    for (size_t i = 0; i < count; i++)
        OK(peal_send_copy(ends->queue, ends[i].channel, descriptor, length, 0, PEAL_QUIET));
    for (size_t i = 0; i < count; i++)
        EXPECT(ends, PEAL_MESSAGE, 0);
}

static void add_example_to_offers(struct end *end)
{
    take_offers(end, add_example);
}

static void offer_example(struct end *end, const pid_t *server)
{
    (void)server;
    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(end, TARGET_BYTES, PEAL_REMOTE_ATOMIC | sharing);

        set_example_up(target);
        offer(end, 1, target);
        check_example(target);
    }
}

Test(masked, another_process_adds_two_words_at_once)
{
    scene_play((struct scene){.server = add_example_to_offers, .client = offer_example});
}

static void contend_for_offers(struct end *end)
{
    take_offers(end, contend);
}

static void offer_to_contenders(struct end *ends, const pid_t *servers)
{
    (void)servers;
    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(ends, TARGET_BYTES, PEAL_REMOTE_ATOMIC | sharing);

        offer(ends, SERVERS_MAX, target);
        check_no_addition_was_lost(target, SERVERS_MAX);
    }
}

Test(masked, processes_lose_and_tear_nothing)
{
    scene_play((struct scene){
        .server = contend_for_offers, .client = offer_to_contenders, .server_count = SERVERS_MAX});
}
