/* Atomics of different sizes on the same bytes, by every route that reaches them. None may be lost. */
#include "tests/conformance/scene.h"

enum {
    WORDS = 4,
    BATCH = 32,
    SWAP_BATCHES = 400,
};

enum route {
    MAPPED,
    SERVED_BY_ANOTHER_POLLER,
    SERVED_BY_ANOTHER_RUNTIME,
    OWN_CPU,
};

struct adder {
    struct worker worker;
    struct end end;
    struct peal_remote remote;
    _Atomic uint64_t *words;
    size_t word_count;
    _Atomic uint64_t added[WORDS];
    atomic_bool stop;
};

static void skip_on_a_nic(void)
{
    if (test_on_rc())
        cr_skip_test("on a NIC, it is the device that keeps atomics apart");
}

TestSuite(mixed_atomics, .init = skip_on_a_nic);

static void add_remotely(void *argument)
{
    struct adder *self = argument;
    struct end end = with_new_queue(&self->end);

    while (!self->stop) {
        for (size_t i = 0; i < BATCH; i++)
            OK(peal_fetch_add(end.queue, self->remote, i % self->word_count * 8, 1, i % self->word_count, 0));
        for (size_t i = 0; i < BATCH; i++)
            self->added[EXPECT(&end, PEAL_FETCH_ADD, 0).tag]++;
    }
    peal_queue_close(end.queue);
}

/* On the last word, which a swap of 32 bytes reaches when it has changed the first two already. */
static void add_locally(void *argument)
{
    struct adder *self = argument;

    while (!self->stop) {
        self->words[self->word_count - 1]++;
        self->added[self->word_count - 1]++;
    }
}

/* Sets every word to 2 whenever the last is even, and adds what that changed to `gained`. */
static void swap(struct end *end, struct peal_remote remote, size_t word_count, uint64_t gained[WORDS])
{
    struct peal_masked reset = {.operand = {2, 2, 2, 2},
                                .mask = {UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX}};

    for (int batch = 0; batch < SWAP_BATCHES; batch++) {
        /* Every other batch compares nothing, so that an adder cannot keep all swaps from happening. */
        const uint64_t compared = reset.compare_mask[word_count - 1] = (uint64_t)batch % 2;
        for (int i = 0; i < BATCH; i++)
            OK(peal_masked_compare_swap(end->queue, remote, 0, &reset, word_count * 8, 0, 0));
        for (int i = 0; i < BATCH; i++) {
            const struct peal_completion reply = EXPECT(end, PEAL_MASKED_COMPARE_SWAP, 0);
            for (size_t word = 0; word < word_count && !(reply.values[word_count - 1] & compared); word++)
                gained[word] += 2 - reply.values[word];
        }
    }
}

static void mix(enum route route, size_t swap_bytes, bool swaps_through_grant)
{
    struct pair pair, other;
    struct end near, far;
    uint64_t gained[WORDS] = {0};

    pair_open(&pair, (struct variant){0},
              PAIR_OPTIONS(.config.ring_pollers = 2, .a.poller = 1, .b.poller = 1));
    pair_open(&other, (struct variant){0},
              PAIR_OPTIONS(.config.ring_pollers = 2, .a.poller = 2, .b.poller = 2));
    pair_add_channel(&pair, PAIR_OPTIONS(.a.poller = 2, .b.poller = route == MAPPED ? 1 : 2), &near, &far);

    const struct memory target =
        end_alloc(&pair.b, sizeof gained, PEAL_REMOTE_ATOMIC | (route == MAPPED ? PEAL_SHARED : 0));
    struct adder adder = {.end = alone(&near),
                          .remote = end_import(&near, target),
                          .words = (void *)target.bytes,
                          .word_count = swap_bytes / 8};
    if (route == SERVED_BY_ANOTHER_RUNTIME) {
        adder.end = alone(&other.a);
        adder.remote =
            end_import(&other.a, end_register(&other.b, target.bytes, target.length, PEAL_REMOTE_ATOMIC));
    }
    worker_start(&adder.worker, route == OWN_CPU ? add_locally : add_remotely, &adder);
    AWAIT(adder.added[adder.word_count - 1] > 0, (void)0);
    swap(&pair.a,
         swaps_through_grant ? end_import_grant(&pair.a, whole(target), PEAL_REMOTE_ATOMIC).remote
                             : end_import(&pair.a, target),
         adder.word_count, gained);
    adder.stop = true;
    worker_join(&adder.worker, NULL);
    for (size_t word = 0; word < WORDS; word++)
        CHECK_EQ(adder.words[word], adder.added[word] + gained[word]);
    pair_close(&other);
    pair_close(&pair);
}

static void mix_both_sizes(enum route route)
{
    mix(route, 16, false);
    mix(route, 32, false);
}

Test(mixed_atomics, swaps_lose_no_add_to_a_mapping)
{
    mix_both_sizes(MAPPED);
    mix(MAPPED, 32, true);
}

Test(mixed_atomics, swaps_lose_no_add_that_another_poller_serves)
{
    mix_both_sizes(SERVED_BY_ANOTHER_POLLER);
}

Test(mixed_atomics, swaps_lose_no_add_that_another_runtime_serves)
{
    mix_both_sizes(SERVED_BY_ANOTHER_RUNTIME);
}

Test(mixed_atomics, swaps_lose_no_add_by_the_owners_own_thread)
{
    mix_both_sizes(OWN_CPU);
}

/* The owner's direct poller is stepped only where the test says so. */
Test(mixed_atomics, mapped_adds_go_to_the_owner_only_once_a_region_has_had_one_of_32_bytes)
{
    const struct peal_masked ones = {.operand = {1, 1, 1, 1}};
    struct pair pair;

    if (test_provider() != PEAL_PROVIDER_SHM)
        cr_skip_test("only shm maps a region");
    pair_open(&pair, (struct variant){.direct = true}, NULL);
    struct end *a = &pair.a;
    struct end unaided = alone(a);
    const struct peal_remote remote = end_import(a, end_alloc(&pair.b, 32, PEAL_REMOTE_ATOMIC | PEAL_SHARED));

    DONE(a, peal_masked_fetch_add(a->queue, remote, 0, &ones, 16, 0, 0));
    CHECK_EQ(DONE(&unaided, peal_fetch_add(a->queue, remote, 0, 1, 0, 0)).value, 1);
    DONE(a, peal_masked_fetch_add(a->queue, remote, 0, &ones, 32, 0, 0));
    const int64_t ticket = OK(peal_fetch_add(a->queue, remote, 0, 1, 0, 0));
    EXPECT_NOTHING(&unaided);
    CHECK_EQ(DONE(a, ticket).value, 3);
    pair_close(&pair);
}
