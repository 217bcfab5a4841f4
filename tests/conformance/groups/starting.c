/* Forming a group, and what is refused. */
#include "tests/conformance/groups/tour.h"
#include "tests/conformance/groups/world.h"
#include "tests/support/suite.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void take_tour_on(struct rank *rank, enum peal_provider provider)
{
    for (uint32_t other = 0; other < rank->ranks; other++)
        if (other != rank->options.rank)
            CHECK_EQ(provider_to(rank->runtime, rank->group, other), provider);
    tour(rank->runtime, rank->queue, rank->group, TAG_BASE);
}

static void take_tour(struct rank *rank)
{
    take_tour_on(rank, test_provider());
}

static void take_tour_on_shm(struct rank *rank)
{
    take_tour_on(rank, PEAL_PROVIDER_SHM);
}

Test(starting, from_a_host_list)
{
    static const uint32_t sizes[] = {1, 2, 3, 5, 8};

    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        world_run((struct world){sizes[i], .body = take_tour});
}

Test(starting, from_a_callback)
{
    world_run((struct world){1, .by_callback = true, .body = take_tour});
    world_run((struct world){3, .mode = MODE_RING, .by_callback = true, .body = take_tour});
    world_run((struct world){5, .mode = MODE_DIRECT, .by_callback = true, .body = take_tour});
}

Test(starting, many_ranks_dial_at_once)
{
    world_run(
        (struct world){test_provider() == PEAL_PROVIDER_SHM ? 16 : 10, .mode = MODE_RING, .body = take_tour});
}

static void use_the_shared_pool(struct rank *rank)
{
    rank->channel = *PEAL_CHANNEL_OPTIONS(.flags = PEAL_SHARED_POOL, .queue = rank->queue, .tag = TAG_BASE);
}

Test(starting, channels_may_use_the_shared_pool)
{
    world_run((struct world){3, .before = use_the_shared_pool, .body = take_tour});
}

static void start_from_the_last(struct rank *rank)
{
    board_await(&rank->board->count, rank->ranks - 1 - rank->number);
    test_sleep(GLANCE_NS);
    rank->board->count++;
}

Test(starting, ranks_may_start_before_those_that_they_dial)
{
    world_run((struct world){4, .before = start_from_the_last, .body = take_tour});
}

Test(starting, neighbours_use_shm_when_the_provider_is_auto)
{
    world_run((struct world){4, .automatic = true, .before = start_from_the_last, .body = take_tour_on_shm});
    world_run((struct world){4, .automatic = true, .by_callback = true, .body = take_tour_on_shm});
}

static void name_shm_addresses(struct rank *rank)
{
    static char hosts[128];

    snprintf(hosts, sizeof hosts, " shm://peal-test-%d-a\n\tshm://peal-test-%d-b\n", getppid(), getppid());
    rank->options.hosts = hosts;
}

Test(starting, a_list_may_name_shm_addresses)
{
    world_run((struct world){2, .before = name_shm_addresses, .body = take_tour_on_shm});
}

static void form_thrice(struct rank *rank)
{
    rank->channel.queue = NULL;
    for (int i = 0; i < 3; i++) {
        struct peal_group *earlier = rank->group;
        rank_join(rank);
        OK(peal_group_barrier(rank->group, NULL, 0, PATIENCE_NS));
        peal_group_close(earlier);
    }
}

Test(starting, one_list_serves_again_while_its_last_group_is_open)
{
    world_run((struct world){3, .instead = form_thrice});
}

static void count_greeting(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct rank *rank = context;

    (void)local;
    if (event->kind != PEAL_MESSAGE)
        return;
    CHECK_EQ(*(const uint32_t *)event->data, event->tag - TAG_BASE);
    CHECK_REFUSED(peal_group_barrier(rank->group, NULL, 0, 0), EDEADLK, "handler");
    rank->board->marks[rank->number]++;
}

static void name_a_handler(struct rank *rank)
{
    rank->channel.queue = NULL;
    rank->channel.handler = count_greeting;
    rank->channel.context = rank;
}

static void greet_handlers(struct rank *rank)
{
    OK(peal_group_barrier(rank->group, NULL, 0, PATIENCE_NS));
    for (uint32_t other = 0; other < rank->ranks; other++)
        if (other != rank->number)
            OK(peal_send_copy(rank->queue, peal_group_channel(rank->group, other), &rank->number,
                              sizeof rank->number, 0, PEAL_QUIET));
    peal_flush(rank->queue);
    AWAIT(rank->board->marks[rank->number] == rank->ranks - 1, peal_reap(rank->queue, NULL, 0, 0));
    OK(peal_group_barrier(rank->group, NULL, 0, PATIENCE_NS));
}

Test(starting, a_handler_knows_the_rank_by_the_tag)
{
    world_run((struct world){3, .before = name_a_handler, .body = greet_handlers});
}

static const char *network_scheme(void)
{
    return test_provider() == PEAL_PROVIDER_TCP ? "tcp" : "rdma";
}

static void miss_the_other(struct rank *rank)
{
    struct peal_completion event;
    char missed[64];

    snprintf(missed, sizeof missed, "rank %u, at %s://127.0.0.1", 1 - rank->number, network_scheme());
    /* They take turns, and so never meet. */
    board_await(&rank->board->step, rank->number);
    rank->options.timeout_ns = 10 * GLANCE_NS;
    CHECK_REFUSED(peal_group_open(rank->runtime, &rank->options, &rank->group), ETIMEDOUT, missed);
    CHECK_EQ(peal_reap(rank->queue, &event, 1, GLANCE_NS), 0);
    rank->board->step++;
}

Test(starting, a_missing_rank_is_named_and_leaves_no_event)
{
    world_run((struct world){2, .instead = miss_the_other});
}

/* Rank 0 waits, while rank 1 calls as everything that it is not. Then the group forms all the same. */
static void call_under_false_names(struct rank *rank)
{
    struct peal_group_options other = rank->options;
    char hosts[128];

    if (rank->number == 1) {
        other.name = "another";
        CHECK_REFUSED(peal_group_open(rank->runtime, &other, &rank->group), ECONNREFUSED, "different groups");

        snprintf(hosts, sizeof hosts, "%s 127.0.0.1:1", rank->options.hosts);
        other = rank->options;
        other.hosts = hosts;
        CHECK_REFUSED(peal_group_open(rank->runtime, &other, &rank->group), ECONNREFUSED, "by rank 0 of 2");
        CHECK(strstr(peal_error(), "differ in size"));
    }
    if (rank->number == 1 && test_provider() != PEAL_PROVIDER_SHM) {
        struct peal_channel channel;
        snprintf(hosts, sizeof hosts, "%s://%.*s", network_scheme(), (int)strcspn(rank->options.hosts, ","),
                 rank->options.hosts);
        CHECK_REFUSED(peal_connect(rank->runtime, hosts, NULL, &channel), ECONNREFUSED, "rejected");
    }
    rank_join(rank);
    take_tour(rank);
}

Test(starting, strangers_and_other_groups_are_turned_away)
{
    world_run((struct world){2, .instead = call_under_false_names});
}

static void claim_one_rank_twice(struct rank *rank)
{
    const bool is_twin = rank->number == 1 || rank->number == 3;

    /* Rank 2 comes when one of the twins has found its address taken. */
    if (rank->number == 2)
        board_await(&rank->board->step, 1);
    rank->options.rank = is_twin ? 1 : rank->number;

    const int result = peal_group_open(rank->runtime, &rank->options, &rank->group);
    if (result == 0) {
        take_tour(rank);
        return;
    }
    CHECK(is_twin);
    CHECK_REFUSED(result, EADDRINUSE, "rank 1 cannot take its address");
    rank->board->step++;
}

Test(starting, only_one_process_gets_a_rank)
{
    world_run((struct world){3, .extras = 1, .instead = claim_one_rank_twice});
}

static void dial_a_plain_listener(struct rank *rank)
{
    struct peal_listener *listener;
    char hosts[256];

    OK(peal_listen(rank->runtime, test_address(), &rank->channel, &listener));
    snprintf(hosts, sizeof hosts, "%s,%s", peal_listener_address(listener), rank->options.hosts);
    CHECK_REFUSED(peal_group_open(rank->runtime, PEAL_GROUP_OPTIONS(.rank = 1, .hosts = hosts), &rank->group),
                  ECONNREFUSED, "is not rank 0");
}

Test(starting, a_listener_that_is_no_rank_is_not_taken_for_one)
{
    world_run((struct world){1, .instead = dial_a_plain_listener});
}

static void fail_to_listen(struct rank *rank)
{
    if (rank->number == 1)
        rank->options.address = "nowhere";

    const int result = peal_group_open(rank->runtime, &rank->options, &rank->group);
    if (rank->number == 1)
        CHECK_REFUSED(result, EINVAL, "nowhere");
    else
        CHECK_REFUSED(result, ECONNREFUSED, "rank 1 cannot listen");
}

Test(starting, a_rank_that_cannot_listen_tells_the_others_through_the_callback)
{
    world_run((struct world){3, .by_callback = true, .instead = fail_to_listen});
}

static int gather_badly(const void *mine, void *all, size_t length, int64_t timeout_ns, void *context)
{
    const char *way = context;

    (void)timeout_ns;
    for (size_t i = 0; strcmp(way, "twice") == 0 && i < 2; i++)
        memcpy((uint8_t *)all + i * length, mine, length);
    return strcmp(way, "fail") == 0 ? peal_set_error(-EPIPE, "the store is down") : 0;
}

static void give_bad_options(struct rank *rank)
{
    const char *one = rank->options.hosts;
    char twice[64];

#define REFUSED(error, cause, ...) \
    CHECK_REFUSED(peal_group_open(rank->runtime, PEAL_GROUP_OPTIONS(__VA_ARGS__), &rank->group), error, cause)
#define GATHERING(way) .ranks = 2, .address = "127.0.0.1:0", .allgather = gather_badly, .context = way
    snprintf(twice, sizeof twice, "%s%s", one, one);
    REFUSED(EINVAL, "exactly one", .ranks = 2);
    REFUSED(EINVAL, "exactly one", .hosts = one, .allgather = gather_badly);
    REFUSED(EINVAL, "not 0", .hosts = " ,");
    REFUSED(EINVAL, "not 1025", .ranks = PEAL_RANKS_MAX + 1, .allgather = gather_badly);
    REFUSED(EINVAL, "hosts names 1", .hosts = one, .ranks = 2);
    REFUSED(EINVAL, "rank is 1", .hosts = one, .rank = 1);
    REFUSED(EINVAL, "wrong for rank 1", .hosts = "127.0.0.1:1 127.0.0.1");
    REFUSED(EINVAL, "port 0", .hosts = "127.0.0.1:0");
    REFUSED(EINVAL, "both rank 0 and rank 1", .hosts = twice);
    REFUSED(EINVAL, "address goes with", .hosts = one, .address = "127.0.0.1:0");
    REFUSED(EINVAL, "reserved", .hosts = one, .reserved = 1);
    REFUSED(EINVAL, "flags", .hosts = one, .channel = PEAL_CHANNEL_OPTIONS(.flags = 1U << 31));
    REFUSED(EINVAL, "private", .hosts = one,
            .channel = PEAL_CHANNEL_OPTIONS(.private_data = "x", .private_length = 1));
    REFUSED(EPIPE, "the store is down", GATHERING("fail"));
    REFUSED(EBADMSG, "rank 0", GATHERING("nothing"));
    REFUSED(EINVAL, "in the place of rank 1", GATHERING("twice"));
    CHECK_REFUSED(peal_group_open(rank->runtime, NULL, &rank->group), EINVAL, "options");
    CHECK_REFUSED(peal_group_open(rank->runtime, &rank->options, NULL), EINVAL, "NULL");
    CHECK_REFUSED(peal_group_open(NULL, &rank->options, &rank->group), EINVAL, "NULL");
    peal_queue_close(rank->queue);
    REFUSED(EINVAL, "only direct pollers", .hosts = one);
}

Test(starting, bad_options_are_refused_by_name)
{
    world_run((struct world){1, .mode = MODE_DIRECT, .instead = give_bad_options});
}
