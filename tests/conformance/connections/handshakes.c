/* What channels made through an address agree on, cost, and keep apart. */
#include "tests/conformance/listening.h"
#include "tests/support/process/census.h"

PAIR_TEST(handshakes, the_ends_agree_on_the_mtu_and_each_read_depth, .prepared = true)
{
    if (test_on_rc() && !test_has_own_qp()) {
        CHECK_REFUSED(peal_prepare(a->runtime, PEAL_CHANNEL_OPTIONS(.transport.path_mtu = 512), &a->channel),
                      EINVAL, "path_mtu");
        CHECK_REFUSED(
            peal_prepare(a->runtime, PEAL_CHANNEL_OPTIONS(.transport.responder_depth = 2), &a->channel),
            EINVAL, "responder_depth");
        return;
    }

    struct peal_listener *listener =
        LISTEN(b, .queue = b->queue, .transport = {.read_depth = 8, .responder_depth = 2});
    const bool on_nic = test_on_nic();

    DIAL(a, listener, .transport = {.path_mtu = 512, .read_depth = 4, .responder_depth = 4});
    EXPECT(a, PEAL_CONNECTED, 0);
    b->channel = EXPECT(b, PEAL_ACCEPTED, 0).channel;
    CHECK_EQ(end_info(a).mtu, on_nic ? 512 : 0);
    CHECK_EQ(end_info(b).mtu, on_nic ? 512 : 0);
    CHECK(!test_on_rc() || (end_info(a).read_depth == 2 && end_info(b).read_depth == 4));

    const struct memory near = end_alloc(a, 8 * KIB, REMOTE_ALL);
    const struct memory far = end_alloc(b, 8 * KIB, REMOTE_ALL);
    pattern_fill(far.bytes, far.length, 1);
    DONE(a, peal_read(a->queue, end_import(a, far), 0, whole(near), 0, 0));
    CHECK_PATTERN(near.bytes, near.length, 1);
    pattern_fill(near.bytes, near.length, 2);
    DONE(b, peal_read(b->queue, end_import(b, near), 0, whole(far), 0, 0));
    CHECK_PATTERN(far.bytes, far.length, 2);
}

PAIR_TEST(handshakes, credits_flow_both_ways, .prepared = true)
{
    connect_through(a, b, LISTEN(b, .queue = b->queue, .receive_depth = 2));
    for (uint64_t i = 0; i < 100; i++)
        OK(send_number(a, i, PEAL_QUIET));
    for (uint64_t i = 0; i < 100; i++) {
        EXPECT_NUMBER(b, i);
        OK(send_number(b, i, PEAL_QUIET));
    }
    for (uint64_t i = 0; i < 100; i++)
        EXPECT_NUMBER(a, i);
}

PAIR_TEST(handshakes, further_channels_to_a_peer_take_no_descriptors_and_end_alone, .prepared = true)
{
    struct peal_listener *listener = LISTEN(b, .queue = b->queue, .receive_depth = 2);
    struct peal_channel near[24];
    struct peal_channel far[COUNT_OF(near)];

    /* A round trip, so that both halves of a shm link exist. */
    connect_through(a, b, listener);
    CHECK_DELIVERS(a);
    CHECK_DELIVERS(b);

    const struct peal_channel first = a->channel;
    const int64_t before = census_descriptors();
    for (uint8_t i = 0; i < (uint8_t)COUNT_OF(near); i++) {
        DIAL(a, listener, .receive_depth = 2, .private_data = &i, .private_length = 1);
        near[i] = a->channel;
    }
    for (size_t i = 0; i < COUNT_OF(near); i++) {
        const struct peal_channel accepted = EXPECT(b, PEAL_ACCEPTED, 0).channel;
        uint8_t index;
        CHECK_EQ(peal_private_data(b->runtime, accepted, &index, 1), 1);
        far[index] = accepted;
        EXPECT(a, PEAL_CONNECTED, 0);
    }
    AWAIT(census_descriptors() <= before, end_step(a));

    /* The channel that was there first has no special part. */
    OK(peal_disconnect(a->runtime, first, 0));
    EXPECT(a, PEAL_CLOSED, 0);
    CHECK_EQ(EXPECT(b, PEAL_CLOSED, -ESHUTDOWN).channel.id, b->channel.id);
    for (size_t i = 0; i < COUNT_OF(near); i++) {
        struct end *closer = i % 2 ? a : b;
        a->channel = near[i];
        b->channel = far[i];
        CHECK_DELIVERS(a);
        OK(peal_disconnect(closer->runtime, closer->channel, 0));
        EXPECT(closer, PEAL_CLOSED, 0);
        CHECK_EQ(EXPECT(closer->peer, PEAL_CLOSED, -ESHUTDOWN).channel.id, closer->peer->channel.id);
    }
}

/* Reaps up to the channel's PEAL_CLOSED. */
static void discard_the_rest(struct end *end)
{
    for (struct peal_completion event; (event = NEXT(end)).kind != PEAL_CLOSED;)
        if (event.kind == PEAL_MESSAGE)
            OK(peal_release(end->queue, &event));
}

/* With so few slots, each new channel has that of an old one. */
PAIR_TEST(handshakes, a_new_connection_never_receives_the_old_ones_traffic, .prepared = true,
          .config.max_channels = 4)
{
    struct peal_listener *listener = LISTEN(b, .queue = b->queue, .receive_depth = 8);

    for (uint64_t round = 0; round < 6; round++) {
        const struct end old = *a;
        int result;

        AWAIT((result = end_connect(a, peal_listener_address(listener), (struct peal_channel_options){0})) !=
                      -ENOSPC &&
                  result != -ECONNREFUSED,
              end_step(a));
        OK(result);
        b->channel = EXPECT(b, PEAL_ACCEPTED, 0).channel;
        CHECK(round == 0 || peal_send_copy(old.queue, old.channel, "x", 1, 0, 0) == -ENOTCONN);
        for (uint64_t i = 0; i < 32; i++)
            OK(send_number(a, 100 * round + i, PEAL_QUIET));
        for (uint64_t i = 0; i < 4; i++)
            EXPECT_NUMBER(b, 100 * round + i);

        struct end *closer = round % 2 ? a : b;
        OK(peal_disconnect(closer->runtime, closer->channel, 0));
        discard_the_rest(a);
        discard_the_rest(b);
    }
}
