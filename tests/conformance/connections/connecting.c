/* Making channels: in two steps over a side channel, through a listener, and as plain verbs peers. */
#include "tests/conformance/common.h"

#include <stdio.h>

PAIR_TEST(connecting, operations_on_a_prepared_channel_wait_for_the_handshake, .prepared = true,
          .a.flags = PEAL_OWN_RECEIVES)
{
    const struct memory inbox = post_number_receives(a, 1);
    const int64_t early = OK(send_number(a, 1, 0));

    EXPECT_NOTHING(a);
    CHECK_EQ(end_info(a).state, PEAL_CHANNEL_PREPARED);
    end_handshake(b, a);
    CHECK_EQ(end_info(a).state, PEAL_CHANNEL_CONNECTED);

    EXPECT_NUMBER(b, 1);
    DONE(a, early);
    DONE(b, send_number(b, 2, 0));
    EXPECT(a, PEAL_RECEIVE, 0);
    CHECK_EQ(number_at(inbox.bytes), 2);
}

PAIR_TEST(connecting, an_early_send_that_proves_too_large_fails, .prepared = true, .no_events = true)
{
    struct end near;
    struct end far;

    pair_add_channel(pair, PAIR_OPTIONS(.prepared = true, .b.receive_size = 64), &near, &far);
    const int64_t early = peal_send(a->queue, near.channel, whole(end_alloc(a, 65, 0)), 0, 0);
    end_handshake(&far, &near);

    const int status = WAIT(&near, early).status;
    CHECK(status == -EMSGSIZE || status == -EREMOTEIO);
    CHECK_EQ(EXPECT(&near, PEAL_CLOSED, status).channel.id, near.channel.id);
}

PAIR_TEST(connecting, a_prepared_channel_can_be_given_up, .prepared = true)
{
    uint8_t endpoint[PEAL_ENDPOINT_MAX];
    const size_t length = OK(peal_endpoint(b->runtime, b->channel, endpoint, sizeof endpoint));
    const int64_t early = OK(send_number(a, 1, 0));

    peal_flush(a->queue);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    const struct peal_completion failure = WAIT(a, early);
    CHECK_EQ(failure.status, -ECANCELED);
    CHECK_EQ(failure.flags, PEAL_NEVER_SENT);
    EXPECT(a, PEAL_CLOSED, -ECANCELED);
    CHECK_EQ(peal_handshake(a->runtime, a->channel, endpoint, length), -ENOTCONN);
    CHECK_EQ(peal_endpoint(a->runtime, a->channel, endpoint, sizeof endpoint), -ENOTCONN);
}

PAIR_TEST(connecting, a_second_handshake_is_refused, .prepared = true)
{
    uint8_t endpoint[PEAL_ENDPOINT_MAX];
    const size_t length = OK(peal_endpoint(b->runtime, b->channel, endpoint, sizeof endpoint));

    end_handshake(a, b);
    CHECK(peal_handshake(a->runtime, a->channel, endpoint, length) < 0);
    CHECK_DELIVERS(a);
}

PAIR_TEST(connecting, the_ends_agree_on_their_limits, .a.receive_size = 1000, .b.flags = PEAL_OWN_RECEIVES)
{
    const struct peal_channel_info near = end_info(a);
    const struct peal_channel_info far = end_info(b);

    CHECK_EQ(far.max_send, 1000);
    CHECK(test_has_own_buffers() ? near.max_send >= MIB : near.max_send == DEFAULT_RECEIVE_SIZE);
    CHECK_EQ(near.mtu, far.mtu);
    CHECK_EQ(near.mtu == 0, !test_on_nic());
    CHECK_EQ(near.status, 0);
    CHECK(!near.blueflame || test_provider() == PEAL_PROVIDER_MLX5);
}

PAIR_TEST(connecting, same_host_channels_share_a_poller_and_regions_with_the_nic)
{
    const struct peal_channel_options local = {.flags = PEAL_SAME_HOST};
    const struct memory target = end_alloc(b, KIB, REMOTE_ALL | PEAL_SHARED);
    const struct memory buffer = end_alloc(a, KIB, 0);
    struct end shm_a;
    struct end shm_b;

    pair_add_channel(pair, PAIR_OPTIONS(.a = local, .b = local), &shm_a, &shm_b);
    CHECK_DELIVERS(&shm_a);
    CHECK_DELIVERS(a);
    DONE(&shm_a, peal_write_copy(a->queue, end_import(&shm_a, target), 0, "shared", 7, 0, 0));
    DONE(a, peal_read(a->queue, end_import(a, target), 0, whole(buffer), 0, 0));
    CHECK(strcmp((const char *)buffer.bytes, "shared") == 0);
}

/* Such a channel has no credits, so this end is to its peer what any verbs program would be. */
PAIR_TEST(connecting, plain_verbs_endpoints_and_keys_work_on_a_nic_only, .prepared = true)
{
    struct peal_verbs_endpoint of_a = {.size = sizeof of_a};
    struct peal_verbs_endpoint of_b = {.size = sizeof of_b};
    const struct memory target = end_alloc(b, 8, REMOTE_ALL);
    struct peal_region_info info = {.size = sizeof info};
    struct peal_remote remote;

    if (!test_has_own_qp()) {
        CHECK_REFUSED(peal_endpoint_verbs(a->runtime, a->channel, &of_a), EINVAL,
                      test_on_rc() ? "qp_type" : peal_provider_name(test_provider()));
        CHECK_EQ(peal_handshake_verbs(a->runtime, a->channel, &of_b), -EINVAL);
        return;
    }
    OK(peal_endpoint_verbs(a->runtime, a->channel, &of_a));
    OK(peal_endpoint_verbs(b->runtime, b->channel, &of_b));
    OK(peal_handshake_verbs(a->runtime, a->channel, &of_b));
    OK(peal_handshake_verbs(b->runtime, b->channel, &of_a));
    end_step(a);
    for (int i = 0; i < 80; i++)
        CHECK_DELIVERS(a);
    CHECK_EQ(end_info(b).work_requests, 0);

    OK(peal_region_info(b->runtime, target.region, &info));
    OK(peal_import_verbs(a->runtime, a->channel, (uintptr_t)info.address, info.length, info.rkey, &remote));
    DONE(a, test_has_atomics() ? peal_fetch_add(a->queue, remote, 0, 9, 0, 0)
                               : peal_write_copy(a->queue, remote, 0, &(uint64_t){9}, 8, 0, 0));
    CHECK_EQ(number_at(target.bytes), 9);
}

PAIR_TEST(connecting, a_listener_accepts_until_closed_and_its_channels_go_on, .prepared = true)
{
    struct peal_listener *listener;
    struct end near[2] = {*a, *a};
    struct end far[2] = {*b, *b};
    const struct peal_channel_options defaults = {0};
    char address[128];

    OK(peal_listen(b->runtime, test_address(),
                   PEAL_CHANNEL_OPTIONS(.queue = b->queue, .tag = 3, .receive_size = 512), &listener));
    snprintf(address, sizeof address, "%s", peal_listener_address(listener));
    for (size_t i = 0; i < COUNT_OF(near); i++) {
        near[i].peer = &far[i];
        far[i].peer = &near[i];
        CHECK_EQ(end_connect(&near[i], address, defaults), 0);
        CHECK_EQ(end_info(&near[i]).provider, test_provider());
        CHECK_EQ(end_info(&near[i]).max_send, 512);
        DONE(&near[i], send_number(&near[i], i, 0));

        const struct peal_completion accepted = EXPECT(b, PEAL_ACCEPTED, 0);
        CHECK_EQ(accepted.tag, 3);
        far[i].channel = accepted.channel;
        EXPECT_NUMBER(&far[i], i);
    }

    peal_listener_close(listener);
    CHECK_EQ(end_connect(a, address, defaults), -ECONNREFUSED);
    CHECK_DELIVERS(&near[0]);
    CHECK_DELIVERS(&far[1]);
    OK(peal_disconnect(b->runtime, far[0].channel, 0));
    CHECK_EQ(EXPECT(a, PEAL_CLOSED, -ESHUTDOWN).channel.id, near[0].channel.id);
    CHECK_DELIVERS(&far[1]);
}
