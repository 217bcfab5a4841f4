/* The shared pool of plain peers, which have no credits. A channel that was told so stands in for one. */
#include "tests/conformance/common.h"

enum {
    DEPTH = 4,
    BUFFERS = 4 * DEPTH,
    PLAIN_POOL = PEAL_SHARED_POOL | PEAL_PLAIN_PEER,
};

#define SMALL_POOL \
    .config.pool_buffers = BUFFERS, .config.receive_depth = DEPTH, .config.close_timeout_ns = GLANCE_NS

static void needs_plain_peers(void)
{
    NEEDS_POOLS();
    NEEDS(test_has_own_qp(), "only a QP has plain peers");
}

TestSuite(plain_pool, .init = needs_plain_peers);

struct plain {
    struct end sender, receiver;
};

static struct peal_verbs_endpoint endpoint_of(const struct end *end)
{
    struct peal_verbs_endpoint endpoint = {.size = sizeof endpoint};

    OK(peal_endpoint_verbs(end->runtime, end->channel, &endpoint));
    return endpoint;
}

/* The sender's channel has no events. The ends point at each other, so `plain` must not move. */
static void plain_open_in(struct plain *plain, const struct pair *pair, uint32_t receive_depth,
                          uint32_t domain)
{
    *plain = (struct plain){pair->a, pair->b};
    plain->sender.peer = &plain->receiver;
    plain->receiver.peer = &plain->sender;
    OK(peal_prepare(pair->a.runtime, NULL, &plain->sender.channel));
    OK(peal_prepare(pair->b.runtime,
                    PEAL_CHANNEL_OPTIONS(.flags = PLAIN_POOL, .queue = pair->b.queue,
                                         .receive_depth = receive_depth, .domain = domain),
                    &plain->receiver.channel));

    const struct peal_verbs_endpoint ends[] = {endpoint_of(&plain->sender), endpoint_of(&plain->receiver)};
    OK(peal_handshake_verbs(pair->a.runtime, plain->sender.channel, &ends[1]));
    OK(peal_handshake_verbs(pair->b.runtime, plain->receiver.channel, &ends[0]));
}

static void plain_open(struct plain *plain, const struct pair *pair, uint32_t receive_depth)
{
    plain_open_in(plain, pair, receive_depth, 0);
}

/* Sends as many messages as the channel may have unreleased, and takes them. */
static void hold_all(struct plain *plain, struct peal_completion held[DEPTH])
{
    for (uint64_t i = 0; i < DEPTH; i++)
        OK(send_number(&plain->sender, i, PEAL_QUIET));
    for (uint64_t i = 0; i < DEPTH; i++) {
        held[i] = EXPECT(&plain->receiver, PEAL_MESSAGE, 0);
        CHECK_EQ(held[i].channel.id, plain->receiver.channel.id);
        CHECK_EQ(number_at(held[i].data), i);
    }
}

static void release_all(struct plain *plain, const struct peal_completion held[DEPTH])
{
    for (size_t i = 0; i < DEPTH; i++)
        OK(peal_release(plain->receiver.queue, &held[i]));
    /* As an answer does, this write follows the releases to the poller. */
    struct peal_remote nothing;
    OK(peal_import_verbs(plain->receiver.runtime, plain->receiver.channel, 0, 0, 0, &nothing));
    DONE(&plain->receiver, peal_write_copy(plain->receiver.queue, nothing, 0, NULL, 0, 0, 0));
}

PAIR_TEST(plain_pool, more_peers_than_buffers_take_turns_and_each_may_fill_its_depth, SMALL_POOL)
{
    struct plain plains[BUFFERS + 1];
    struct peal_completion held[DEPTH];

    for (size_t i = 0; i < COUNT_OF(plains); i++)
        plain_open(&plains[i], pair, DEPTH);
    for (size_t i = 0; i < 2 * COUNT_OF(plains); i++) {
        hold_all(&plains[i / 2], held);
        release_all(&plains[i / 2], held);
    }
}

PAIR_TEST(plain_pool, a_peer_that_floods_loses_its_channel_and_the_pool_loses_nothing, SMALL_POOL)
{
    struct plain flooder, others[BUFFERS / DEPTH];
    struct peal_completion held[DEPTH];

    for (size_t i = 0; i < COUNT_OF(others); i++)
        plain_open(&others[i], pair, DEPTH);
    plain_open(&flooder, pair, DEPTH);
    hold_all(&flooder, held);
    for (uint64_t i = 0; i < BUFFERS - DEPTH; i++)
        OK(send_number(&flooder.sender, i, PEAL_QUIET));
    CHECK_EQ(EXPECT(b, PEAL_CLOSED, -EOVERFLOW).channel.id, flooder.receiver.channel.id);
    for (uint64_t i = 0; i < DEPTH; i++) {
        CHECK_EQ(number_at(held[i].data), i);
        OK(peal_release(b->queue, &held[i]));
    }
    peal_disconnect(a->runtime, flooder.sender.channel, 0);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        hold_all(&others[i], held);
}

PAIR_TEST(plain_pool, when_it_is_empty_plain_peers_wait_and_peal_peers_go_on, SMALL_POOL,
          .b.flags = PEAL_SHARED_POOL)
{
    struct plain late, hoarders[BUFFERS / DEPTH];
    struct peal_completion held[DEPTH];

    plain_open(&late, pair, DEPTH);
    for (size_t i = 0; i < COUNT_OF(hoarders); i++) {
        plain_open(&hoarders[i], pair, DEPTH);
        hold_all(&hoarders[i], held);
    }
    OK(send_number(&late.sender, 7, PEAL_QUIET));
    for (size_t i = 0; i < 2 * BUFFERS; i++)
        CHECK_DELIVERS(a);
    EXPECT_NOTHING(b);
    OK(peal_release(b->queue, &held[0]));
    EXPECT_NUMBER(&late.receiver, 7);
}

PAIR_TEST(plain_pool, it_ends_with_its_domain_and_the_next_of_that_number_gets_a_new_one, SMALL_POOL)
{
    struct peal_completion held[DEPTH];
    struct plain plain;

    for (int round = 0; round < 2; round++) {
        const uint32_t domain = (uint32_t)OK(peal_domain_open(b->runtime, NULL));
        CHECK_EQ(domain, 2);
        plain_open_in(&plain, pair, DEPTH, domain);
        hold_all(&plain, held);
        release_all(&plain, held);
        OK(peal_disconnect(b->runtime, plain.receiver.channel, 0));
        CHECK_EQ(NEXT(&plain.receiver).kind, PEAL_CLOSED);
        OK(peal_domain_close(b->runtime, domain, PATIENCE_NS));
    }
}

PAIR_TEST(plain_pool, a_channel_meets_only_the_kind_of_peer_that_its_pool_is_for, SMALL_POOL,
          .b.flags = PEAL_SHARED_POOL, .prepared = true)
{
    const struct peal_verbs_endpoint plain = endpoint_of(a);
    uint8_t endpoint[PEAL_ENDPOINT_MAX];
    const size_t length = OK(peal_endpoint(a->runtime, a->channel, endpoint, sizeof endpoint));
    struct peal_channel channel;

    CHECK_REFUSED(peal_handshake_verbs(b->runtime, b->channel, &plain), EINVAL, "PEAL_PLAIN_PEER");
    OK(peal_prepare(b->runtime, PEAL_CHANNEL_OPTIONS(.flags = PLAIN_POOL, .queue = b->queue), &channel));
    CHECK_REFUSED(peal_handshake(b->runtime, channel, endpoint, length), EINVAL, "PEAL_PLAIN_PEER");
    end_handshake(a, b);
    CHECK_DELIVERS(a);
}

PAIR_TEST(plain_pool, what_would_let_one_peer_take_too_much_is_refused_by_name, SMALL_POOL,
          .config.cq_entries = 64, .config.send_depth = 8)
{
    const struct peal_channel_options usual = *PEAL_CHANNEL_OPTIONS(.flags = PLAIN_POOL, .queue = b->queue);
    struct peal_channel_options options = usual;
    struct peal_channel channel;

    options.receive_depth = DEPTH + 1;
    CHECK_REFUSED(peal_prepare(b->runtime, &options, &channel), EINVAL, "a quarter of pool_buffers");
    CHECK_REFUSED(peal_listen(b->runtime, "cm://127.0.0.1:0", &options, NULL), EINVAL, "a quarter");
    options = usual;
    options.receive_size = 64;
    CHECK_REFUSED(peal_prepare(b->runtime, &options, &channel), EINVAL, "receive_size");
    options = usual;
    options.send_depth = 64 - DEPTH - BUFFERS + 1;
    CHECK_REFUSED(peal_prepare(b->runtime, &options, &channel), EINVAL, "cq_entries");
}

PAIR_TEST(lacks, shm_refuses_a_pool_for_plain_peers_by_name)
{
    struct peal_channel channel;

    CHECK_REFUSED(peal_prepare(b->runtime,
                               PEAL_CHANNEL_OPTIONS(.flags = PLAIN_POOL | PEAL_SAME_HOST, .queue = b->queue),
                               &channel),
                  EOPNOTSUPP, "shm has no plain peers");
}
