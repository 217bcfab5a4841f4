/* Channels and regions end under threads that are using them. */
#include "tests/stress/race/race.h"

#include "tests/support/regions.h"

#include <sched.h>
#include <string.h>

enum {
    WINDOW = 32,
    USERS = 2,
};

/* Threads that write from whichever region to whichever remote is current. */
struct traffic {
    struct peal_runtime *runtime;
    bool may_fail;
    _Atomic uint64_t remote;
    _Atomic uint64_t region;
    _Atomic uint64_t successes;
    atomic_bool stop;
    struct worker workers[USERS];
};

static uint64_t rounds_for(uint64_t count)
{
    const uint64_t rounds = 5 + count / 2000;

    return rounds < 300 ? rounds : 300;
}

static void write_until_stopped(void *argument)
{
    struct traffic *traffic = argument;
    struct end end = {.runtime = traffic->runtime};

    OK(peal_queue_open(end.runtime, NULL, &end.queue));
    while (!traffic->stop) {
        int64_t tickets[WINDOW];
        size_t accepted = 0;

        for (; accepted < WINDOW; accepted++) {
            const struct peal_slice source = {{traffic->region}, 0, 300};

            tickets[accepted] =
                peal_write(end.queue, (struct peal_remote){traffic->remote}, 0, source, accepted, 0);
            if (tickets[accepted] < 0)
                break;
        }
        if (accepted < WINDOW) {
            CHECK(traffic->may_fail && (tickets[accepted] == -ENOTCONN || tickets[accepted] == -ESTALE));
            sched_yield();
        }
        for (size_t i = 0; i < accepted; i++) {
            const struct peal_completion completion = NEXT(&end);

            CHECK(completion.tag < accepted);
            CHECK_EQ(completion.ticket, tickets[completion.tag]);
            CHECK(completion.status == 0 || traffic->may_fail);
            tickets[completion.tag] = 0;
            traffic->successes += completion.status == 0;
        }
    }
    EXPECT_NOTHING(&end);
    peal_queue_close(end.queue);
}

static void traffic_start(struct traffic *traffic)
{
    for (size_t i = 0; i < USERS; i++)
        worker_start(&traffic->workers[i], write_until_stopped, traffic);
}

/* To a target that lasts, so that no write may fail. */
static void traffic_start_steady(struct traffic *traffic, struct pair *pair)
{
    *traffic = (struct traffic){.runtime = pair->a.runtime};
    traffic->region = end_alloc(&pair->a, 300, 0).region.id;
    traffic->remote = end_import(&pair->a, end_alloc(&pair->b, 300, PEAL_REMOTE_WRITE)).id;
    traffic_start(traffic);
}

static void traffic_await_progress(struct traffic *traffic, struct end *end)
{
    const uint64_t before = traffic->successes;

    AWAIT(traffic->successes > before + WINDOW, end_step(end));
}

static void traffic_stop(struct traffic *traffic, struct end *end)
{
    traffic->stop = true;
    for (size_t i = 0; i < USERS; i++)
        worker_join(&traffic->workers[i], end);
}

/* Few slots, so that a late operation finds another channel, region or remote in the place of its own. */
void race_close_against_submit(struct variant variant, uint64_t count)
{
    struct pair pair;

    pair_open(&pair, variant, PAIR_OPTIONS(.config = {.max_channels = 16, .max_regions = 16}));
    struct traffic traffic = {.runtime = pair.a.runtime, .may_fail = true};
    const struct memory targets[] = {end_alloc(&pair.b, 300, PEAL_REMOTE_WRITE),
                                     end_alloc(&pair.b, 300, PEAL_REMOTE_WRITE | PEAL_SHARED)};

    traffic_start(&traffic);
    for (uint64_t round = 0; round < rounds_for(count); round++) {
        const struct peal_region source = end_alloc(&pair.a, 300, 0).region;
        struct end ends[2];
        int result;

        pair_add_channel(&pair, PAIR_OPTIONS(.no_events = true), &ends[0], &ends[1]);
        traffic.region = source.id;
        traffic.remote = end_import(&ends[0], targets[round / 5 % 2]).id;
        traffic_await_progress(&traffic, &pair.a);

        /* Either end closes, gently or not; or the source goes first. Its pages are then unmapped. */
        struct end *closer = &ends[round % 2];
        if (round % 5 != 4)
            OK(peal_disconnect(closer->runtime, closer->channel, round % 5 < 2 ? 0 : PATIENCE_NS));
        AWAIT((result = peal_deregister(pair.a.runtime, source, PEAL_MILLISECOND)) != -ETIME,
              end_step(&pair.a));
        OK(result);
        for (size_t i = 0; i < COUNT_OF(ends); i++) {
            peal_disconnect(ends[i].runtime, ends[i].channel, 0);
            AWAIT_CLOSED(&ends[i]);
        }
    }
    traffic_stop(&traffic, &pair.a);
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
}

struct registrar {
    struct worker worker;
    struct end near, far;
    uint64_t rounds;
};

static void register_use_and_deregister(void *argument)
{
    enum {
        AT_ONCE = 24,
        SIZE = 1000
    };
    struct registrar *self = argument;
    struct end *near = &self->near;

    near->peer = &self->far;
    OK(peal_queue_open(near->runtime, NULL, &near->queue));
    for (uint64_t round = 0; round < self->rounds; round += 5) {
        struct memory locals[AT_ONCE];
        struct memory targets[AT_ONCE];

        for (size_t i = 0; i < AT_ONCE; i++) {
            locals[i] = end_alloc(near, 2 * SIZE, 0);
            targets[i] = end_alloc(&self->far, SIZE, REMOTE_ALL | (i % 2 ? PEAL_SHARED : 0));
        }
        for (size_t i = 0; i < AT_ONCE; i++) {
            const struct peal_remote remote = end_import(near, targets[i]);

            pattern_fill(locals[i].bytes, SIZE, round + i);
            OK(peal_write(near->queue, remote, 0, slice(locals[i], 0, SIZE), 0, PEAL_QUIET));
            const int64_t read = peal_read(near->queue, remote, 0, slice(locals[i], SIZE, SIZE), 0, 0);
            peal_flush(near->queue);
            OK(peal_unimport(near->runtime, remote));
            DONE(near, read);
            CHECK_PATTERN(locals[i].bytes + SIZE, SIZE, round + i);
            OK(peal_deregister(near->runtime, locals[i].region, PATIENCE_NS));
            OK(peal_deregister(self->far.runtime, targets[i].region, PATIENCE_NS));
        }
    }
    peal_queue_close(near->queue);
}

void race_registration_against_traffic(struct variant variant, uint64_t count)
{
    struct registrar registrars[USERS];
    struct pair pair;

    pair_open(&pair, variant, NULL);
    struct traffic traffic;

    traffic_start_steady(&traffic, &pair);
    for (size_t i = 0; i < USERS; i++) {
        registrars[i] = (struct registrar){.near = {.runtime = pair.a.runtime, .channel = pair.a.channel},
                                           .far.runtime = pair.b.runtime,
                                           .rounds = rounds_for(count) / 4};
        worker_start(&registrars[i].worker, register_use_and_deregister, &registrars[i]);
    }
    for (size_t i = 0; i < USERS; i++) {
        while (!registrars[i].worker.finished)
            traffic_await_progress(&traffic, &pair.a);
        worker_join(&registrars[i].worker, NULL);
    }
    traffic_stop(&traffic, &pair.a);
    pair_close(&pair);
}

enum {
    DOMAINS_EACH = 4
};

struct founder {
    struct worker worker;
    struct peal_runtime *runtime;
    uint32_t domains; /* those that it has opened */
};

/* Opens a domain if there is a NIC, and a channel to itself there, over which it uses a grant. */
static void found_and_use_domains(void *argument)
{
    struct founder *self = argument;

    for (uint64_t round = 0; round < DOMAINS_EACH; round++) {
        struct end near = {.runtime = self->runtime};
        struct end far = {.runtime = self->runtime};
        const uint32_t domain = !test_on_nic() ? 0 : OK(peal_domain_open(near.runtime, NULL));

        self->domains |= PEAL_DOMAIN_BIT(domain);
        near.peer = &far;
        OK(peal_queue_open(near.runtime, NULL, &near.queue));
        OK(peal_prepare(near.runtime, PEAL_CHANNEL_OPTIONS(.domain = domain), &near.channel));
        OK(peal_prepare(far.runtime, PEAL_CHANNEL_OPTIONS(.domain = domain), &far.channel));
        end_handshake(&near, &far);

        const struct memory parent =
            end_open_region(&far, PEAL_REGION_OPTIONS(.domains = PEAL_DOMAIN_BIT(domain), .allocate = 64));
        const struct granted granted = end_import_grant(&near, slice(parent, 8, 8), PEAL_REMOTE_ATOMIC);
        for (uint64_t i = 0; i < WINDOW; i++)
            CHECK_EQ(DONE(&near, peal_fetch_add(near.queue, granted.remote, 0, 1, 0, 0)).value, i);
        if (domain)
            CHECK_EQ(peal_domain_regions(near.runtime, domain, NULL, 0), 1);
        OK(peal_revoke(far.runtime, granted.grant, PATIENCE_NS));
        OK(peal_deregister(far.runtime, parent.region, PATIENCE_NS));
        peal_queue_close(near.queue);
    }
}

/* A runtime has few domains, so this takes a new one for each round. */
void race_domains_and_grants_against_traffic(struct variant variant, uint64_t count)
{
    for (uint64_t round = 0; round < rounds_for(count); round += 15) {
        struct founder founders[USERS];
        struct pair pair;

        pair_open(&pair, variant, NULL);
        struct traffic traffic;

        traffic_start_steady(&traffic, &pair);
        for (size_t i = 0; i < USERS; i++) {
            founders[i] = (struct founder){.runtime = pair.a.runtime};
            worker_start(&founders[i].worker, found_and_use_domains, &founders[i]);
        }
        for (size_t i = 0; i < USERS; i++) {
            while (!founders[i].worker.finished)
                traffic_await_progress(&traffic, &pair.a);
            worker_join(&founders[i].worker, NULL);
        }
        if (test_on_nic())
            CHECK_EQ(__builtin_popcount(founders[0].domains | founders[1].domains), USERS * DOMAINS_EACH);
        traffic_stop(&traffic, &pair.a);
        pair_close(&pair);
    }
}

struct tenant {
    struct worker worker;
    struct peal_runtime *runtime;
    uint64_t rounds;
    atomic_bool stop;
};

static bool finds_domain(int result)
{
    CHECK(result == 0 || result == -EINVAL);
    return result == 0;
}

/* Domain 2 may be closed at any moment, but never under a channel or a region. */
static void use_second_domain(void *argument)
{
    struct tenant *self = argument;
    const struct peal_channel_options *options = PEAL_CHANNEL_OPTIONS(.domain = 2);
    struct end near = {.runtime = self->runtime};
    struct end far = {.runtime = self->runtime};
    struct peal_domain_info info = {.size = sizeof info};

    near.peer = &far;
    OK(peal_queue_open(near.runtime, NULL, &near.queue));
    for (; !self->stop; test_sleep(2 * PEAL_MILLISECOND)) {
        CHECK(!finds_domain(peal_domain_info(near.runtime, 2, &info)) || info.pd);
        if (!finds_domain(peal_prepare(near.runtime, options, &near.channel)))
            continue;
        OK(peal_prepare(far.runtime, options, &far.channel));
        end_handshake(&near, &far);

        const struct memory target = end_open_region(
            &far, PEAL_REGION_OPTIONS(.flags = REMOTE_ALL, .domains = PEAL_DOMAIN_BIT(2), .allocate = 8));
        DONE(&near, peal_write_copy(near.queue, end_import(&near, target), 0, "x", 1, 0, 0));
        OK(peal_disconnect(near.runtime, near.channel, 0));
        (void)peal_disconnect(far.runtime, far.channel, 0);
        OK(peal_deregister(far.runtime, target.region, PATIENCE_NS));
        /* Leaves the closing thread a gap. */
        AWAIT(end_info(&near).state == PEAL_CHANNEL_CLOSED && end_info(&far).state == PEAL_CHANNEL_CLOSED,
              end_step(&near));
    }
    peal_queue_close(near.queue);
}

static void reopen_second_domain(void *argument)
{
    struct tenant *self = argument;

    for (uint64_t round = 0; round < self->rounds; round++) {
        int result;

        CHECK_EQ(peal_domain_open(self->runtime, NULL), 2);
        test_sleep((int64_t)(round % 4) * PEAL_MILLISECOND);
        AWAIT((result = peal_domain_close(self->runtime, 2, PEAL_MILLISECOND)) == 0,
              CHECK(result == -EBUSY || result == -ETIME));
    }
}

void race_domain_close_against_users(struct variant variant, uint64_t count)
{
    struct traffic traffic;
    struct pair pair;

    pair_open(&pair, variant, NULL);
    traffic_start_steady(&traffic, &pair);

    struct tenant user = {.runtime = pair.a.runtime};
    struct tenant closer = {.runtime = pair.a.runtime, .rounds = rounds_for(count) / 2};
    worker_start(&user.worker, use_second_domain, &user);
    worker_start(&closer.worker, reopen_second_domain, &closer);
    while (!closer.worker.finished)
        traffic_await_progress(&traffic, &pair.a);
    user.stop = true;
    worker_join(&closer.worker, NULL);
    worker_join(&user.worker, &pair.a);
    traffic_stop(&traffic, &pair.a);
    pair_close(&pair);
}
