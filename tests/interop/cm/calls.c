/* What only cm:// has: plain peers, and a path that the kernel chooses. It runs in a Soft-RoCE guest. */
#include "tests/conformance/listening.h"

#include <stdio.h>

#define GUEST "cm://192.0.2.1"

static struct peal_listener *listen_at(struct end *end, const char *address,
                                       const struct peal_channel_options *options)
{
    struct peal_listener *listener;

    OK(peal_listen(end->runtime, address, options, &listener));
    return listener;
}

PAIR_TEST(calls, plain_peers_have_bare_private_data_and_no_credits, .prepared = true)
{
    struct peal_listener *listener = listen_at(b, GUEST ":0", PEAL_CHANNEL_OPTIONS(.flags = PEAL_PLAIN_PEER));

    DIAL(a, listener, .flags = PEAL_PLAIN_PEER, SAYS("first"));
    struct peal_request request = next_request(listener);
    CHECK(strcmp((const char *)request.private_data, "first") == 0);
    OK(peal_reject(listener, &request, LONGEST_TEXT, sizeof LONGEST_TEXT));
    EXPECT(a, PEAL_CLOSED, -ECONNREFUSED);
    CHECK_HEARD(a, LONGEST_TEXT);

    DIAL(a, listener, .flags = PEAL_PLAIN_PEER);
    request = next_request(listener);
    ACCEPT(b, listener, &request, SAYS(LONGEST_TEXT));
    EXPECT(a, PEAL_CONNECTED, 0);
    EXPECT(b, PEAL_ACCEPTED, 0);
    CHECK_HEARD(a, LONGEST_TEXT);
    for (int i = 0; i < 80; i++)
        CHECK_DELIVERS(a);
    CHECK_EQ(end_info(b).work_requests, 0);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    EXPECT(b, PEAL_CLOSED, -ESHUTDOWN);
}

PAIR_TEST(calls, plain_peers_share_a_pool, .prepared = true, .config.pool_buffers = 8,
          .config.receive_depth = 2)
{
    struct peal_listener *listener = listen_at(
        b, GUEST ":0", PEAL_CHANNEL_OPTIONS(.flags = PEAL_PLAIN_PEER | PEAL_SHARED_POOL, .queue = b->queue));

    for (int peer = 0; peer < 2; peer++) {
        DIAL(a, listener, .flags = PEAL_PLAIN_PEER);
        EXPECT(a, PEAL_CONNECTED, 0);
        b->channel = EXPECT(b, PEAL_ACCEPTED, 0).channel;
        for (int i = 0; i < 10; i++)
            CHECK_DELIVERS(a);
    }
}

/* The client sends a later handshake over the control QP that it has, whatever the listener's domain. */
PAIR_TEST(calls, a_domain_that_carries_the_heartbeats_of_another_stays_open, .prepared = true)
{
    const uint32_t domain = OK(peal_domain_open(b->runtime, NULL));
    struct end near[2], far[2];

    pair_add_channel(pair, PAIR_OPTIONS(.listened = true, .b.domain = domain), &near[0], &far[0]);
    pair_add_channel(pair, PAIR_OPTIONS(.listened = true), &near[1], &far[1]);
    for (size_t i = 0; i < COUNT_OF(near); i++) {
        CHECK_REFUSED(peal_domain_close(b->runtime, domain, PATIENCE_NS), EBUSY, "heartbeats of 1 channels");
        CHECK_DELIVERS(&near[1]);
        OK(peal_disconnect(a->runtime, near[i].channel, 0));
        EXPECT(a, PEAL_CLOSED, 0);
        EXPECT(b, PEAL_CLOSED, -ESHUTDOWN);
    }
    OK(peal_domain_close(b->runtime, domain, PATIENCE_NS));
}

static void check_heard_all(const struct end *end, const uint8_t *sent, size_t length)
{
    uint8_t heard[PEAL_PLAIN_ACCEPT_MAX];

    CHECK_EQ(peal_private_data(end->runtime, end->channel, heard, sizeof heard), length);
    CHECK(memcmp(heard, sent, length) == 0);
    CHECK_REFUSED(peal_private_data(end->runtime, end->channel, heard, PEAL_PRIVATE_MAX), ENOSPC, "takes");
}

PAIR_TEST(calls, plain_peers_have_all_the_private_data_that_rdma_cm_carries, .prepared = true)
{
    struct peal_listener *listener = listen_at(b, GUEST ":0", PEAL_CHANNEL_OPTIONS(.flags = PEAL_PLAIN_PEER));
    uint8_t sent[197];

    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (uint8_t)(i + 1);
    CHECK_REFUSED(peal_connect(a->runtime, peal_listener_address(listener),
                               PEAL_CHANNEL_OPTIONS(.flags = PEAL_PLAIN_PEER, .private_data = sent,
                                                    .private_length = 57),
                               &a->channel),
                  EINVAL, "(56)");
    DIAL(a, listener, .flags = PEAL_PLAIN_PEER, .private_data = sent, .private_length = 56);
    struct peal_request request = next_request(listener);
    CHECK(request.plain_length == 56 && memcmp(request.plain_data, sent, 56) == 0);
    CHECK_EQ(request.private_length, sizeof request.private_data);
    CHECK_REFUSED(peal_reject(listener, &request, sent, 149), EINVAL, "(148)");
    OK(peal_reject(listener, &request, sent, 148));
    EXPECT(a, PEAL_CLOSED, -ECONNREFUSED);
    check_heard_all(a, sent, 148);

    DIAL(a, listener, .flags = PEAL_PLAIN_PEER, .private_data = sent, .private_length = 56);
    request = next_request(listener);
    CHECK_REFUSED(peal_accept(listener, &request,
                              PEAL_CHANNEL_OPTIONS(.private_data = sent, .private_length = 197), &b->channel),
                  EINVAL, "(196)");
    ACCEPT(b, listener, &request, .private_data = sent, .private_length = 196);
    EXPECT(a, PEAL_CONNECTED, 0);
    EXPECT(b, PEAL_ACCEPTED, 0);
    check_heard_all(a, sent, 196);
    check_heard_all(b, sent, 56);
}

PAIR_TEST(calls, a_foreign_client_or_server_is_told_apart, .prepared = true)
{
    struct peal_listener *listener = listen_at(b, GUEST ":0", PEAL_CHANNEL_OPTIONS(.queue = b->queue));

    DIAL(a, listener, .flags = PEAL_PLAIN_PEER, SAYS("not a hello"));
    EXPECT(a, PEAL_CLOSED, -ECONNREFUSED);
    EXPECT_NOTHING(b);
    connect_through(a, b, listener);
    CHECK_DELIVERS(a);

    listener = listen_at(b, GUEST ":0", PEAL_CHANNEL_OPTIONS(.flags = PEAL_PLAIN_PEER, .queue = b->queue));
    CHECK_REFUSED(peal_connect(a->runtime, peal_listener_address(listener), NULL, &a->channel), EBADMSG,
                  "PEAL_PLAIN_PEER");
}

PAIR_TEST(calls, a_listener_has_only_its_own_address, .prepared = true)
{
    const struct peal_channel_options *accepting = PEAL_CHANNEL_OPTIONS(.queue = b->queue);
    struct peal_listener *listener = listen_at(b, "cm://127.0.0.1:0", accepting);
    char other[64];

    snprintf(other, sizeof other, GUEST "%s", strrchr(peal_listener_address(listener), ':'));
    CHECK_REFUSED(peal_connect(a->runtime, other, NULL, &a->channel), ECONNREFUSED, other);
    peal_listener_close(listener);
    CHECK_REFUSED(peal_connect(a->runtime, other, NULL, &a->channel), ECONNREFUSED, "nobody");
    listen_at(b, other, accepting);
    CHECK_REFUSED(peal_listen(b->runtime, other, accepting, NULL), EADDRINUSE, other);
    EXPECT_NOTHING(b);
}

PAIR_TEST(calls, settings_that_the_path_overrules_are_refused, .prepared = true)
{
    struct peal_listener *listener = listen_at(b, GUEST ":0", PEAL_CHANNEL_OPTIONS(.queue = b->queue));
    const char *address = peal_listener_address(listener);

    CHECK_REFUSED(
        peal_connect(a->runtime, address, PEAL_CHANNEL_OPTIONS(.transport.send_psn = 5), &a->channel), EINVAL,
        "send_psn");
    CHECK_REFUSED(peal_connect(a->runtime, address, PEAL_CHANNEL_OPTIONS(.transport.gid_index = PEAL_ZERO),
                               &a->channel),
                  EINVAL, "gid_index");
    CHECK_REFUSED(peal_listen(b->runtime, "rdma://192.0.2.1:0",
                              PEAL_CHANNEL_OPTIONS(.flags = PEAL_PLAIN_PEER), &listener),
                  EINVAL, "cm://");
    EXPECT_NOTHING(b);
}
