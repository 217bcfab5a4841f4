/* UD and UC channels. Each test keeps fewer messages in flight than there are receives, so none is lost. */
#include "tests/conformance/common.h"

#include <infiniband/verbs.h>

enum {
    OTHER_QKEY = 0x5eed,
    ROUNDS = 150, /* more than a channel has receives, or places in its send queue */
};

/* Asks libibverbs, and not peal. */
static bool device_has(const struct end *end, uint32_t flag)
{
    struct peal_domain_info domain = {.size = sizeof domain};

    if (!test_on_rc())
        return false;
    OK(peal_domain_info(end->runtime, 1, &domain));

    struct ibv_cq *cq = ibv_create_cq(domain.context, 2, NULL, NULL, 0);
    CHECK(cq);
    struct ibv_qp *qp = ibv_create_qp(
        domain.pd, &(struct ibv_qp_init_attr){.send_cq = cq,
                                              .recv_cq = cq,
                                              .cap = {1, 1, 1, 1},
                                              .qp_type = flag == PEAL_DATAGRAMS ? IBV_QPT_UD : IBV_QPT_UC});
    const bool has = qp;
    CHECK(!qp || ibv_destroy_qp(qp) == 0);
    CHECK_EQ(ibv_destroy_cq(cq), 0);
    return has;
}

/* Gives the end a new channel. Where the device has no such QP, that must be refused by name. */
static bool reopen(struct end *end, struct peal_channel_options options)
{
    options.size = sizeof options;
    options.queue = options.handler ? NULL : end->queue;
    if (device_has(end, options.flags))
        return OK(peal_prepare(end->runtime, &options, &end->channel)) == 0;
    CHECK_REFUSED(peal_prepare(end->runtime, &options, &(struct peal_channel){0}), EOPNOTSUPP,
                  options.flags == PEAL_DATAGRAMS ? "PEAL_DATAGRAMS" : "PEAL_UNRELIABLE");
    return false;
}

#define OPEN_UD(end, ...) reopen(end, (struct peal_channel_options){.flags = PEAL_DATAGRAMS, __VA_ARGS__})

static struct peal_verbs_endpoint endpoint_of(const struct end *end)
{
    struct peal_verbs_endpoint endpoint = {.size = sizeof endpoint};

    OK(peal_endpoint_verbs(end->runtime, end->channel, &endpoint));
    return endpoint;
}

static struct peal_datagram_address address_of(const struct end *end)
{
    const struct peal_verbs_endpoint endpoint = endpoint_of(end);
    struct peal_datagram_address address = {.qp_number = endpoint.qp_number, .lid = endpoint.lid};

    memcpy(address.gid, endpoint.gid, sizeof address.gid);
    return address;
}

static int64_t send_to(const struct end *end, struct peal_datagram_address to, struct peal_op op)
{
    op.kind = PEAL_SEND;
    op.channel = end->channel;
    op.to = &to;
    return peal_submit(end->queue, &op, 1, NULL);
}

#define SEND_TO(end, to, ...) send_to(end, to, (struct peal_op){__VA_ARGS__})
#define SEND_NUMBER_TO(end, to, number) \
    SEND_TO(end, to, .data = &(uint64_t){number}, .length = sizeof(uint64_t))

PAIR_TEST(datagrams, every_size_up_to_the_mtu_arrives_bare_and_can_be_answered)
{
    if (!OPEN_UD(a) || !OPEN_UD(b, .receive_size = 64, .receive_alignment = 512))
        return;

    const uint32_t mtu = end_info(a).mtu;
    const struct memory bytes = end_alloc(a, mtu + 1, 0);
    const struct peal_slice too_long = whole(bytes);
    CHECK_EQ(end_info(a).max_send, mtu);
    CHECK_REFUSED(SEND_TO(a, address_of(b), .slices = &too_long, .slice_count = 1), EMSGSIZE, "MTU");
    for (each_boundary(boundary, mtu)) {
        const size_t size = boundary % (mtu + 1);
        const struct peal_slice source = slice(bytes, 0, size);
        const bool has_immediate = size % 3 == 1;
        const bool is_copied = size % 5 != 0;
        pattern_fill(bytes.bytes, size, size);
        CHECK_EQ(DONE(a, SEND_TO(a, address_of(b), .flags = has_immediate ? PEAL_IMMEDIATE : 0,
                                 .immediate = has_immediate ? 0x01020304 : 0,
                                 .data = is_copied ? bytes.bytes : NULL, .length = is_copied ? size : 0,
                                 .slices = &source, .slice_count = !is_copied))
                     .kind,
                 PEAL_SEND);

        const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
        CHECK_EQ(message.flags, PEAL_HAS_SOURCE | (has_immediate ? PEAL_HAS_IMMEDIATE : 0));
        CHECK(!has_immediate || message.immediate == 0x01020304);
        CHECK_EQ(message.length, size);
        CHECK_EQ((uintptr_t)message.data % 512, 0);
        CHECK(memcmp(message.data, bytes.bytes, size) == 0);
        CHECK_EQ(message.source.qp_number, address_of(a).qp_number);
        OK(peal_release(b->queue, &message));
        DONE(b, SEND_NUMBER_TO(b, message.source, size));
        EXPECT_NUMBER(a, size);
    }
}

static void echo(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)context;
    if (event->kind == PEAL_MESSAGE)
        OK(peal_submit(local,
                       &(struct peal_op){PEAL_SEND, PEAL_QUIET, .channel = event->channel,
                                         .data = event->data, .length = event->length, .to = &event->source},
                       1, NULL));
}

/* The first waits for an address handle, by when the caller has reused its bytes and its address. */
PAIR_TEST(datagrams, long_copies_keep_their_bytes_and_their_addresses)
{
    struct end peers[] = {*a, *b};
    struct end sender = *a;
    uint8_t bytes[4096 + 1];

    if (!OPEN_UD(&sender) || !OPEN_UD(&peers[0], .handler = echo) || !OPEN_UD(&peers[1], .handler = echo))
        return;

    const uint32_t mtu = end_info(&sender).mtu;
    CHECK_REFUSED(SEND_TO(&sender, address_of(&peers[0]), .data = bytes, .length = mtu + 1), EMSGSIZE, "MTU");
    for (size_t i = 0; i < COUNT_OF(peers); i++) {
        pattern_fill(bytes, mtu - i, i);
        OK(SEND_TO(&sender, address_of(&peers[i]), .flags = PEAL_QUIET, .data = bytes, .length = mtu - i));
    }
    for (size_t left = COUNT_OF(peers); left > 0; left--) {
        const struct peal_completion message = EXPECT(&sender, PEAL_MESSAGE, 0);
        const size_t i = mtu - message.length;
        CHECK(i < COUNT_OF(peers) && message.source.qp_number == address_of(&peers[i]).qp_number);
        pattern_fill(bytes, message.length, i);
        CHECK(memcmp(message.data, bytes, message.length) == 0);
        OK(peal_release(sender.queue, &message));
    }
}

static int64_t claim_pattern(const struct end *end, size_t length, uint64_t seed)
{
    void *data = NULL;
    const int64_t claim = peal_claim(end->queue, end->channel, length, &data);

    if (data)
        pattern_fill(data, length, seed);
    return claim;
}

PAIR_TEST(datagrams, a_claim_is_written_in_place_and_gets_its_address_at_the_commit)
{
    struct peal_datagram_address to = {.qp_number = 2};

    CHECK_REFUSED(peal_commit_to(a->queue, claim_pattern(a, 8, 0), &to, 8, 0, 0), EINVAL, "PEAL_DATAGRAMS");
    if (!OPEN_UD(a) || !OPEN_UD(b))
        return;

    const uint32_t mtu = end_info(a).mtu;
    const size_t lengths[] = {0, 8, PEAL_COPY_MAX, PEAL_COPY_MAX + 1, mtu};
    CHECK_REFUSED(claim_pattern(a, mtu + 1, 0), EMSGSIZE, "MTU");
    CHECK_REFUSED(peal_commit(a->queue, claim_pattern(a, 8, 0), 8, 0, 0), EDESTADDRREQ, "peal_commit_to");
    CHECK_REFUSED(
        peal_commit_to(a->queue, claim_pattern(a, 8, 0), &(struct peal_datagram_address){0}, 8, 0, 0), EINVAL,
        "qp_number");
    for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
        struct end *target = i % 2 ? a : b;
        const size_t length = lengths[i / 2];

        OK(peal_abandon(a->queue, OK(claim_pattern(a, length, ~i))));
        to = address_of(target);
        const int64_t ticket = OK(peal_commit_to(a->queue, claim_pattern(a, length, i), &to, length, i, 0));
        to = (struct peal_datagram_address){0};
        CHECK_EQ(DONE(a, ticket).tag, i);

        const struct peal_completion message = EXPECT(target, PEAL_MESSAGE, 0);
        CHECK(message.length == length && message.source.qp_number == address_of(a).qp_number);
        CHECK_PATTERN(message.data, length, i);
        OK(peal_release(target->queue, &message));
    }
    EXPECT_NOTHING(b);
}

PAIR_TEST(datagrams, a_handler_answers_each_of_its_peers, .config.flags = PEAL_EXTENDED_CQ)
{
    struct end clients[] = {*a, *a};

    if (!OPEN_UD(b, .handler = echo) || !OPEN_UD(&clients[0]) || !OPEN_UD(&clients[1]))
        return;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        struct end *client = &clients[round % 2];
        DONE(client, SEND_NUMBER_TO(client, address_of(b), round));
        EXPECT_NUMBER(client, round);
    }
}

PAIR_TEST(datagrams, what_nobody_takes_is_lost_and_the_channel_goes_on)
{
    if (!OPEN_UD(a) || !OPEN_UD(b, .qkey = OTHER_QKEY))
        return;

    struct peal_datagram_address to = address_of(b);
    DONE(a, SEND_NUMBER_TO(a, to, 1));
    to.qkey = OTHER_QKEY;
    DONE(a, SEND_NUMBER_TO(a, to, 2));
    EXPECT_NUMBER(b, 2);

    const struct peal_completion lost =
        WAIT(a, SEND_NUMBER_TO(a, (struct peal_datagram_address){.qp_number = 2}, 3));
    CHECK_EQ(lost.status, -EHOSTUNREACH);
    CHECK_EQ(lost.flags, PEAL_NEVER_SENT);

    OK(peal_disconnect(b->runtime, b->channel, 0));
    EXPECT(b, PEAL_CLOSED, 0);
    DONE(a, SEND_NUMBER_TO(a, to, 4));
    DONE(a, SEND_NUMBER_TO(a, address_of(a), 5));
    EXPECT_NUMBER(a, 5);
}

PAIR_TEST(datagrams, all_else_is_refused_by_name)
{
    const struct peal_datagram_address anywhere = {.qp_number = 2};
    struct peal_channel channel;
    uint8_t encoded[PEAL_ENDPOINT_MAX];

    CHECK_REFUSED(SEND_NUMBER_TO(a, anywhere, 1), EINVAL, "PEAL_DATAGRAMS");
    CHECK_REFUSED(peal_prepare(a->runtime, PEAL_CHANNEL_OPTIONS(.qkey = 1), &channel), EINVAL, "qkey");
    CHECK_REFUSED(peal_listen(a->runtime, test_address(),
                              PEAL_CHANNEL_OPTIONS(.flags = PEAL_DATAGRAMS, .queue = a->queue), NULL),
                  EINVAL, "peal_prepare");
    CHECK_DELIVERS(a); /* so that a direct queue is set for this provider's short path */
    if (!OPEN_UD(a))
        return;

    const struct memory memory = end_alloc(a, 8, 0);
    const struct peal_verbs_endpoint own = endpoint_of(a);
    CHECK_REFUSED(send_number(a, 1, 0), EDESTADDRREQ, "`to`");
    CHECK_REFUSED(peal_send_copy(a->queue, a->channel, "", 0, 0, 0), EDESTADDRREQ, "`to`");
    CHECK_REFUSED(peal_send(a->queue, a->channel, whole(memory), 0, 0), EDESTADDRREQ, "`to`");
    CHECK_REFUSED(SEND_NUMBER_TO(a, (struct peal_datagram_address){.qp_number = 1 << 24}, 1), EINVAL,
                  "qp_number");
    CHECK_REFUSED(SEND_TO(a, anywhere, .flags = PEAL_INVALIDATE), EOPNOTSUPP, "PEAL_INVALIDATE");
    CHECK_REFUSED(peal_write_copy(a->queue, peal_remote_of(a->channel, 1), 0, "x", 1, 0, 0), EOPNOTSUPP,
                  "PEAL_DATAGRAMS");
    CHECK_REFUSED(peal_window_alloc(a->runtime, a->channel, &(struct peal_window){0}, 1), EOPNOTSUPP,
                  "PEAL_DATAGRAMS");
    CHECK_REFUSED(peal_endpoint(a->runtime, a->channel, encoded, sizeof encoded), EINVAL, "no handshake");
    CHECK_REFUSED(peal_handshake_verbs(a->runtime, a->channel, &own), EINVAL, "no handshake");
    CHECK_REFUSED(peal_prepare(a->runtime, PEAL_CHANNEL_OPTIONS(.flags = PEAL_DATAGRAMS), &channel), EINVAL,
                  "a queue or a handler");
    CHECK_REFUSED(
        peal_prepare(a->runtime,
                     PEAL_CHANNEL_OPTIONS(.flags = PEAL_DATAGRAMS | PEAL_SHARED_POOL, .queue = a->queue),
                     &channel),
        EINVAL, "PEAL_SHARED_POOL");
    DONE(a, SEND_NUMBER_TO(a, address_of(a), 2));
    EXPECT_NUMBER(a, 2);
}

static bool connect_uc(struct end *a, struct end *b, peal_handler *handler)
{
    if (!reopen(a, (struct peal_channel_options){.flags = PEAL_UNRELIABLE}) ||
        !reopen(b, (struct peal_channel_options){.flags = PEAL_UNRELIABLE, .handler = handler}))
        return false;

    const struct peal_verbs_endpoint of_a = endpoint_of(a);
    const struct peal_verbs_endpoint of_b = endpoint_of(b);
    uint8_t encoded[PEAL_ENDPOINT_MAX];
    CHECK_REFUSED(peal_endpoint(a->runtime, a->channel, encoded, sizeof encoded), EINVAL,
                  "peal_handshake_verbs");
    OK(peal_handshake_verbs(a->runtime, a->channel, &of_b));
    OK(peal_handshake_verbs(b->runtime, b->channel, &of_a));
    return true;
}

PAIR_TEST(uc, it_sends_and_writes_and_refuses_the_rest_by_name)
{
    if (!connect_uc(a, b, NULL))
        return;

    const struct memory source = end_alloc(a, 10000, 0);
    const struct memory target = end_alloc(b, source.length, PEAL_REMOTE_READ | PEAL_REMOTE_WRITE);
    struct peal_token token;
    struct peal_remote imported;
    OK(peal_export_token(b->runtime, b->channel, whole(target), &token));
    OK(peal_import_verbs(a->runtime, a->channel, token.address, target.length, token.key, &imported));

    const struct peal_remote keyed = peal_remote_of(a->channel, token.key);
    CHECK_REFUSED(peal_read(a->queue, keyed, token.address, whole(source), 0, 0), EOPNOTSUPP,
                  "PEAL_UNRELIABLE has no reads");
    CHECK_REFUSED(peal_read(a->queue, imported, 0, whole(source), 0, 0), EOPNOTSUPP,
                  "PEAL_UNRELIABLE has no reads");
    CHECK_REFUSED(peal_fetch_add(a->queue, imported, 0, 1, 0, 0), EOPNOTSUPP,
                  "PEAL_UNRELIABLE has no atomics");
    CHECK_REFUSED(
        peal_submit(a->queue, &(struct peal_op){PEAL_SEND, PEAL_INVALIDATE, .channel = a->channel}, 1, NULL),
        EOPNOTSUPP, "PEAL_INVALIDATE");

    pattern_fill(source.bytes, source.length, 1);
    DONE(a, peal_write(a->queue, imported, 0, whole(source), 0, 0));
    DONE(a, send_number(a, 7, 0));
    EXPECT_NUMBER(b, 7);
    CHECK(memcmp(target.bytes, source.bytes, source.length) == 0);

    /* On RC this would end the channel with -ETIMEDOUT. */
    OK(peal_disconnect(b->runtime, b->channel, 0));
    EXPECT(b, PEAL_CLOSED, 0);
    DONE(a, send_number(a, 8, 0));
}

static void echo_to_peer(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)context;
    if (event->kind == PEAL_MESSAGE)
        OK(peal_send_copy(local, event->channel, event->data, event->length, 0, PEAL_QUIET));
}

PAIR_TEST(uc, a_handler_answers)
{
    if (!connect_uc(a, b, echo_to_peer))
        return;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        DONE(a, send_number(a, round, 0));
        EXPECT_NUMBER(a, round);
    }
}
