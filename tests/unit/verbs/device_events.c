/* Port and device events reach the channels that they affect, and no others. */
#include "tests/unit/support/lab.h"

#include <stdlib.h>

#define TIMEOUT_NS (400 * PEAL_MILLISECOND)

/* A channel on shm beside the one on the NIC, which no event of the device may touch. */
static void add_bystander(struct pair *pair, struct end *a, struct end *b)
{
    pair_add_channel(pair, PAIR_OPTIONS(.a.flags = PEAL_SAME_HOST, .b.flags = PEAL_SAME_HOST), a, b);
}

NIC_TEST(device_events, by_default_a_request_outlasts_a_link_that_is_down_for_a_second)
{
    pair_open(pair, RING, PAIR_OPTIONS(.listened = true));
    CHECK_EQ(nic->raise_event(NIC_ALL, IBV_EVENT_PORT_ERR), 0);

    const int64_t ticket = OK(peal_send_copy(a->queue, a->channel, "late", 4, 0, 0));
    AWAIT(nic_counters_of(NIC_ALL).timeouts > 0, end_step(a));
    end_idle(a, 800 * PEAL_MILLISECOND);
    CHECK_EQ(nic->raise_event(NIC_ALL, IBV_EVENT_PORT_ACTIVE), 0);
    DONE(a, ticket);
    CHECK_EQ(EXPECT(b, PEAL_MESSAGE, 0).length, 4);
    CHECK_DELIVERS(b);
}

NIC_TEST(device_events, a_flap_that_is_over_ends_no_channel_later)
{
    pair_open(pair, RING, PAIR_OPTIONS(.config.peer_timeout_ns = TIMEOUT_NS));
    CHECK_EQ(nic->raise_event(NIC_ALL, IBV_EVENT_PORT_ERR), 0);
    CHECK_EQ(nic->raise_event(NIC_ALL, IBV_EVENT_PORT_ACTIVE), 0);
    end_idle(a, 2 * TIMEOUT_NS);
    CHECK_DELIVERS(a);
}

NIC_TEST(device_events, retries_that_run_out_while_the_port_is_down_blame_the_port)
{
    pair_open(pair, RING, PAIR_OPTIONS(.a.transport.ack_timeout_ns = PEAL_MILLISECOND));
    CHECK_EQ(nic->raise_event(NIC_ALL, IBV_EVENT_PORT_ERR), 0);
    CHECK_EQ(WAIT(a, peal_send_copy(a->queue, a->channel, "lost", 4, 0, 0)).status, -ETIMEDOUT);
    EXPECT(a, PEAL_CLOSED, -ENETDOWN);
}

NIC_TEST(device_events, a_port_that_stays_down_ends_its_idle_channels_and_serves_new_ones_when_it_returns)
{
    struct end near;
    struct end far;

    /* No probe is sent to a peer that has never been heard from. */
    pair_open(pair, RING,
              PAIR_OPTIONS(.config = {.peer_timeout_ns = TIMEOUT_NS, .connect_timeout_ns = 2 * PATIENCE_NS}));
    add_bystander(pair, &near, &far);

    const int64_t down_ns = test_now_ns();
    CHECK_EQ(nic->raise_event(NIC_ALL, IBV_EVENT_PORT_ERR), 0);
    EXPECT(a, PEAL_CLOSED, -ENETDOWN);
    CHECK(test_now_ns() - down_ns >= TIMEOUT_NS);
    EXPECT(b, PEAL_CLOSED, -ENETDOWN);
    CHECK_DELIVERS(&near);
    CHECK_REFUSED(peal_prepare(a->runtime, NULL, &near.channel), ENETDOWN, "is down");

    CHECK_EQ(nic->raise_event(NIC_ALL, IBV_EVENT_PORT_ACTIVE), 0);
    pair_add_channel(pair, NULL, &near, &far);
    CHECK_DELIVERS(&near);
}

NIC_TEST(device_events, another_ports_failure_is_not_taken_for_its_own)
{
    pair_open(
        pair, RING,
        PAIR_OPTIONS(.config = {.port = 2, .peer_timeout_ns = TIMEOUT_NS}, .a.flags = PEAL_OWN_RECEIVES));
    CHECK_EQ(nic->raise_event(NIC_ALL, IBV_EVENT_PORT_ERR), 0);
    end_idle(a, 2 * TIMEOUT_NS);
    CHECK_EQ(nic->raise_event(qp_of(a), IBV_EVENT_QP_FATAL), 0);
    EXPECT(a, PEAL_CLOSED, -ECONNABORTED);
    CHECK_EQ(nic->raise_event(NIC_ALL, IBV_EVENT_PORT_ACTIVE), 0);
}

NIC_TEST(device_events, a_gid_change_ends_only_the_channels_whose_gid_went)
{
    const struct peal_channel_options on_first = {.transport.gid_index = PEAL_ZERO};
    struct nic_settings settings;
    struct end near;
    struct end far;

    pair_open(pair, RING, NULL);
    pair_add_channel(pair, PAIR_OPTIONS(.a = on_first, .b = on_first), &near, &far);
    CHECK_EQ(end_info(a).gid_index, 1);
    nic->get_settings(&settings);
    const struct nic_gid moved = settings.gids[1];
    CONFIGURE(gids[1], (struct nic_gid){0});
    CONFIGURE(gids[5], moved);
    CHECK_EQ(nic->raise_event(NIC_ALL, IBV_EVENT_GID_CHANGE), 0);
    EXPECT(a, PEAL_CLOSED, -EADDRNOTAVAIL);
    EXPECT(b, PEAL_CLOSED, -EADDRNOTAVAIL);
    CHECK_DELIVERS(&near);

    pair_add_channel(pair, NULL, &near, &far);
    CHECK_EQ(end_info(&near).gid_index, 5);
    CHECK_DELIVERS(&near);
}

NIC_TEST(device_events, a_queue_pairs_event_ends_that_channel_alone)
{
    struct end near;
    struct end far;

    /* With no receive posted, no flush could tell of it. */
    pair_open(pair, RING, PAIR_OPTIONS(.a.flags = PEAL_OWN_RECEIVES));
    pair_add_channel(pair, NULL, &near, &far);
    CHECK_EQ(nic->raise_event(qp_of(a), IBV_EVENT_QP_FATAL), 0);
    EXPECT(a, PEAL_CLOSED, -ECONNABORTED);
    CHECK_DELIVERS(&near);
}

/* A dead device frees nothing, so this is not a NIC_TEST, and libibverbs is told to let go of its own. */
static void survive_a_fatal_error(enum peal_provider provider)
{
    struct pair pair;

    setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 1);
    setenv("PEAL_TEST_PROVIDER", peal_provider_name(provider), 1);
    pair_open(&pair, RING, PAIR_OPTIONS(.config.close_timeout_ns = 10 * PEAL_MILLISECOND));
    CHECK_EQ(nic_control()->hold(NIC_ALL, NIC_HOLD_WORK), 0);
    const int64_t ticket = OK(peal_send_copy(pair.a.queue, pair.a.channel, "lost", 4, 0, 0));
    AWAIT(end_info(&pair.a).work_requests == 1, end_step(&pair.a));
    CHECK_EQ(nic_control()->raise_event(NIC_ALL, IBV_EVENT_DEVICE_FATAL), 0);

    const struct peal_completion failure = WAIT(&pair.a, ticket);
    CHECK_EQ(failure.status, -ECANCELED);
    CHECK_EQ(failure.flags, PEAL_MAY_ARRIVE);
    EXPECT(&pair.a, PEAL_CLOSED, -ENODEV);
    EXPECT(&pair.b, PEAL_CLOSED, -ENODEV);
    pair_close(&pair);
}

Test(device_events, a_fatal_error_completes_everything_and_the_runtime_closes_on_verbs)
{
    survive_a_fatal_error(PEAL_PROVIDER_VERBS);
}

Test(device_events, a_fatal_error_completes_everything_and_the_runtime_closes_on_mlx5)
{
    survive_a_fatal_error(PEAL_PROVIDER_MLX5);
}
