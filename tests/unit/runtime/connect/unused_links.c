/* What joins two runtimes is given back once no channel uses it, and never from under a channel. */
#include "runtime/control/state.h"
#include "tests/support/process/census.h"
#include "tests/unit/runtime/connect/server.h"
#include "verbs/shm/link_table.h"

enum {
    PEERS = 10,
    RACES = 300,
};

static void disconnect(struct end *end)
{
    OK(peal_disconnect(end->runtime, end->channel, PATIENCE_NS));
    EXPECT(end, PEAL_CLOSED, 0);
    EXPECT(end->peer, PEAL_CLOSED, -ESHUTDOWN);
}

static void skip_unless_shm(void)
{
    if (test_provider() != PEAL_PROVIDER_SHM)
        cr_skip_test("only shm has links");
}

Test(unused_links, peers_that_disconnect_and_stay_alive_leave_nothing_at_either_end)
{
    struct server server = start_server(0);
    struct end clients[PEERS];
    struct peal_channel idle;

    /* A poller's first channel on a NIC makes its completion queue, whose descriptor stays. */
    OK(peal_prepare(server.end.runtime, NULL, &idle));
    for (size_t i = 0; i < PEERS; i++) {
        clients[i] = (struct end){.runtime = RUNTIME(), .peer = &server.end};
        OK(peal_queue_open(clients[i].runtime, NULL, &clients[i].queue));
        OK(peal_prepare(clients[i].runtime, NULL, &idle));
    }

    const size_t descriptors = open_descriptors().count;
    const int64_t mappings = census_peal_mappings();
    for (size_t i = 0; i < PEERS; i++) {
        CHECK_EQ(end_connect(&clients[i], server.address, (struct peal_channel_options){0}), 0);
        EXPECT(&server.end, PEAL_ACCEPTED, 0);
        CHECK_DELIVERS(&clients[i]);
        CHECK(open_descriptors().count > descriptors);
        CHECK(census_peal_mappings() > mappings || test_provider() != PEAL_PROVIDER_SHM);
        disconnect(&clients[i]);
    }
    AWAIT(open_descriptors().count == descriptors && census_peal_mappings() == mappings,
          end_step(&server.end));
    for (size_t i = 0; i < PEERS; i++)
        peal_close(clients[i].runtime);
    peal_close(server.end.runtime);
}

/* Within one runtime, that is a poller's link to itself or a link between two direct pollers. */
Test(unused_links, a_link_within_one_runtime_is_given_back)
{
    skip_unless_shm();
    for (int direct = 0; direct < 2; direct++) {
        struct pair pair;

        pair_open(&pair, (struct variant){"", direct, .one_runtime = true}, PAIR_OPTIONS(.prepared = true));

        const int64_t mappings = census_peal_mappings();
        end_handshake(&pair.a, &pair.b);
        CHECK_DELIVERS(&pair.a);
        CHECK(census_peal_mappings() > mappings);
        OK(peal_disconnect(pair.a.runtime, pair.a.channel, PATIENCE_NS));
        EXPECT(&pair.a, PEAL_CLOSED, 0);
        EXPECT(&pair.b, PEAL_CLOSED, -ESHUTDOWN);
        AWAIT(census_peal_mappings() == mappings, end_step(&pair.a));
        pair_close(&pair);
    }
}

static void expire_retire_timer(void *argument)
{
    struct peal_runtime *runtime = argument;
    struct timer *timer = &link_table_of(&runtime->set.domains.all[DOMAIN_SHM])->retire_timer;

    if (timer->expire)
        timer_start(&runtime->loop, timer, 0, timer->expire);
}

/* Has both runtimes take their next step towards retiring a link now. */
static void hurry(struct pair *pair)
{
    loop_call(&pair->a.runtime->loop, expire_retire_timer, pair->a.runtime);
    loop_call(&pair->b.runtime->loop, expire_retire_timer, pair->b.runtime);
}

static int shake_hands(struct end *end)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];
    const int length = peal_endpoint(end->peer->runtime, end->peer->channel, bytes, sizeof bytes);

    return peal_handshake(end->runtime, end->channel, bytes, OK(length));
}

/* Which runtime leads depends on their random IDs, so each takes both parts. */
Test(unused_links, a_poller_that_is_late_still_gets_the_message_and_the_close)
{
    skip_unless_shm();

    struct pair pair;
    pair_open(&pair, (struct variant){"", .direct = true}, PAIR_OPTIONS(.prepared = true));

    const int64_t mappings = census_peal_mappings();
    for (int turn = 0; turn < 2; turn++) {
        struct end ends[2];
        pair_add_channel(&pair, PAIR_OPTIONS(.prepared = true), &ends[turn], &ends[!turn]);

        struct end *early = &ends[0];
        struct end *late = &ends[1];
        uint8_t endpoint[PEAL_ENDPOINT_MAX];
        const size_t length = OK(peal_endpoint(early->runtime, early->channel, endpoint, sizeof endpoint));
        OK(shake_hands(early));
        early->peer = NULL;
        DONE(early, peal_send_copy(early->queue, early->channel, "x", 1, 0, 0));
        OK(peal_disconnect(early->runtime, early->channel, PATIENCE_NS));
        EXPECT(early, PEAL_CLOSED, 0);
        for (int i = 0; i < 10; i++) {
            hurry(&pair);
            end_idle(early, PEAL_MILLISECOND);
        }

        OK(peal_handshake(late->runtime, late->channel, endpoint, length));
        const struct peal_completion message = EXPECT(late, PEAL_MESSAGE, 0);
        OK(peal_release(late->queue, &message));
        EXPECT(late, PEAL_CLOSED, -ESHUTDOWN);
        AWAIT(census_peal_mappings() == mappings, end_step(late));
    }
    pair_close(&pair);
}

struct race {
    struct pair pair;
    atomic_bool is_over;
};

static void keep_hurrying(void *argument)
{
    for (struct race *race = argument; !race->is_over; test_sleep(20 * PEAL_MICROSECOND))
        hurry(&race->pair);
}

/* The pauses run from none to more than a hurried link takes to retire. */
Test(unused_links, new_channels_race_the_retirement_of_their_link)
{
    skip_unless_shm();
    for (int kind = 0; kind < 3; kind++) {
        struct race race = {0};
        struct pair *pair = &race.pair;
        struct worker worker;

        pair_open(pair, (struct variant){"", .direct = kind > 0, .one_runtime = kind == 2}, NULL);
        worker_start(&worker, keep_hurrying, &race);
        for (int64_t i = 0; i < RACES; i++) {
            disconnect(i % 3 ? &pair->a : &pair->b);
            end_idle(&pair->a, i % 50 * 20 * PEAL_MICROSECOND);
            pair_add_channel(pair, PAIR_OPTIONS(.listened = i / 50 % 2), &pair->a, &pair->b);
            CHECK_DELIVERS(&pair->a);
            end_idle(&pair->a, i % 7 * 50 * PEAL_MICROSECOND);
            CHECK_DELIVERS(&pair->b);
        }
        race.is_over = true;
        worker_join(&worker, NULL);
        pair_close(pair);
    }
}
