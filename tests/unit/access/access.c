/* On a NIC, the device refuses the writes that a channel's `access` lacks, and credits still get through. */
#include "runtime/control/channel_control.h"
#include "tests/conformance/listening.h"
#include "verbs/nic/nic.h"

enum {
    DEPTH = 4,
    MESSAGES = 10 * DEPTH,
};

#define READS_ONLY .receive_depth = DEPTH, .transport.access = PEAL_REMOTE_READ
#define NO_ACCESS .receive_depth = DEPTH, .transport.access = PEAL_ZERO

static struct channel *channel_of(const struct end *end)
{
    return channel_at(&end->runtime->set, end->channel.id);
}

static struct nic_qp *nic_of(const struct end *end)
{
    return channel_of(end)->connection.state;
}

/* The library at `a` is made to take the peer's access for all, so that only the device can refuse. */
static void check_device_refuses_writes(struct end *a)
{
    const struct memory target = end_alloc(a->peer, 8, PEAL_REMOTE_READ | PEAL_REMOTE_WRITE);

    CHECK_REFUSED(peal_write_copy(a->queue, end_import(a, target), 0, "x", 1, 0, 0), EACCES, "access");
    channel_of(a)->terms.access = REMOTE_ALL;

    const struct peal_completion refused =
        WAIT(a, peal_write_copy(a->queue, end_import(a, target), 0, "x", 1, 0, 0));
    /* To a device, that is either an invalid request or a lack of access. */
    CHECK(refused.status == -EREMOTEIO || refused.status == -EACCES);
    CHECK_FILLED(target.bytes, target.length, 0);
}

/* Each way takes ten times the credits that the handshake gave. */
static void check_credits_flow(struct end *a)
{
    const uint64_t position = end_info(a).position;

    for (int i = 0; i < MESSAGES; i++) {
        CHECK_DELIVERS(a);
        CHECK_DELIVERS(a->peer);
    }
    AWAIT(end_info(a).position >= position + MESSAGES - DEPTH, end_step(a));
}

PAIR_TEST(access, a_prepared_channel_takes_reads_and_credits_and_no_write, .a.receive_depth = DEPTH,
          .b = {READS_ONLY})
{
    const struct memory local = end_alloc(a, 8, 0), source = end_alloc(b, 8, PEAL_REMOTE_READ);

    check_credits_flow(b);
    memset(source.bytes, 7, source.length);
    DONE(a, peal_read(a->queue, end_import(a, source), 0, whole(local), 0, 0));
    CHECK_FILLED(local.bytes, local.length, 7);
    DONE(b, peal_write_copy(b->queue, end_import(b, end_alloc(a, 8, PEAL_REMOTE_WRITE)), 0, "x", 1, 0, 0));
    check_device_refuses_writes(a);
}

PAIR_TEST(access, so_does_a_listeners, .listened = true, .a.receive_depth = DEPTH, .b = {READS_ONLY})
{
    check_credits_flow(b);
    check_device_refuses_writes(a);
}

PAIR_TEST(access, so_does_a_clients, .listened = true, .a = {READS_ONLY}, .b.receive_depth = DEPTH)
{
    check_credits_flow(a);
    check_device_refuses_writes(b);
}

PAIR_TEST(access, ends_that_allow_nothing_exchange_messages, .listened = true, .a = {NO_ACCESS},
          .b = {NO_ACCESS})
{
    check_credits_flow(a);
    check_device_refuses_writes(a);
}

PAIR_TEST(access, the_first_credit_may_be_for_the_applications_receive, .a.flags = PEAL_OWN_RECEIVES,
          .b = {NO_ACCESS})
{
    const struct memory local = end_alloc(a, 8, 0);

    OK(peal_send_copy(b->queue, b->channel, "early", 6, 0, PEAL_QUIET));
    CHECK_EQ(DONE(a, peal_receive(a->queue, a->channel, whole(local), 0, 0)).length, 6);
    CHECK(strcmp((const char *)local.bytes, "early") == 0);
}

PAIR_TEST(access, the_qp_for_credits_reaches_no_region, .b = {READS_ONLY})
{
    const struct memory target = end_alloc(b, 64, PEAL_REMOTE_WRITE);
    struct nic_qp *nic = nic_of(a);
    uint8_t bytes[LONG_DESCRIPTOR_BYTES];
    struct descriptor descriptor;

    OK(descriptor_decode(&descriptor, bytes,
                         OK(peal_export(b->runtime, target.region, bytes, sizeof bytes))));
    AWAIT(nic->credit_qps.may_write, continue);
    nic->peer_words.address = descriptor.extents->address;
    nic->credit_qps.peer_key = descriptor.extents->keys[1];
    OK(peal_warm(a->queue, a->channel, 1));
    CHECK_EQ(AWAIT_CLOSED(a), -EACCES);
    CHECK_FILLED(target.bytes, target.length, 0);
}

PAIR_TEST(access, only_an_end_without_write_and_its_peer_have_a_qp_for_credits, .b = {READS_ONLY})
{
    struct end near, far;

    pair_add_channel(pair, PAIR_OPTIONS(.b.transport.access = PEAL_REMOTE_WRITE), &near, &far);
    AWAIT(nic_of(a)->credit_qps.may_write, continue);
    CHECK(!nic_of(a)->credit_qps.inlet && !nic_of(b)->credit_qps.outlet);
    for (const struct end *end = &near; end; end = end == &near ? &far : NULL)
        CHECK(!nic_of(end)->credit_qps.inlet && !nic_of(end)->credit_qps.outlet);
}

PAIR_TEST(access, a_prepared_channel_probes_its_peer_by_that_qp, .b = {NO_ACCESS},
          .config.peer_timeout_ns = 200 * PEAL_MILLISECOND)
{
    CHECK_DELIVERS(b);
    AWAIT(nic_of(a)->credit_qps.may_write, continue);
    OK(peal_disconnect(b->runtime, b->channel, 0));
    CHECK_EQ(AWAIT_CLOSED(a), -ETIMEDOUT);
}

static int shake_hands(const struct end *end, const struct end *with, uint32_t lacking_features)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];
    struct endpoint endpoint;

    OK(endpoint_decode(&endpoint, bytes,
                       OK(peal_endpoint(with->runtime, with->channel, bytes, sizeof bytes))));
    endpoint.features &= ~lacking_features;
    return peal_handshake(end->runtime, end->channel, bytes,
                          OK(endpoint_encode(&endpoint, bytes, sizeof bytes)));
}

PAIR_TEST(access, either_end_may_make_its_handshake_long_before_the_other, .prepared = true,
          .a = {READS_ONLY}, .b = {READS_ONLY})
{
    OK(shake_hands(a, b, 0));
    end_idle(a, 50 * PEAL_MILLISECOND);
    OK(shake_hands(b, a, 0));
    check_credits_flow(a);
}

PAIR_TEST(access, a_peer_that_makes_no_handshake_is_given_up, .prepared = true,
          .a.timeout_ns = 20 * PEAL_MILLISECOND, .b = {READS_ONLY})
{
    OK(shake_hands(a, b, 0));
    CHECK_EQ(AWAIT_CLOSED(a), -ETIMEDOUT);
}

PAIR_TEST(access, posing_as_release_0_1_gets_nobody_writes, .prepared = true, .b = {READS_ONLY})
{
    CHECK_REFUSED(shake_hands(b, a, UINT32_MAX), EOPNOTSUPP, "release 0.1");
}

#define RESUMES .transport.resume_timeout_ns = PATIENCE_NS

/* The first cut comes while the QPs for credits are being connected. */
PAIR_TEST(access, a_channel_that_resumes_or_moves_is_no_different_afterwards, .prepared = true,
          .config.ring_pollers = 2)
{
    if (strncmp(test_address(), "rdma:", 5) != 0)
        cr_skip_test("only rdma:// resumes on a NIC");
    DIAL(a, LISTEN(b, .queue = b->queue, RESUMES, READS_ONLY), RESUMES, .receive_depth = DEPTH);
    EXPECT(a, PEAL_CONNECTED, 0);
    b->channel = EXPECT(b, PEAL_ACCEPTED, 0).channel;
    for (int cut = 0; cut < 4; cut++) {
        const struct end *hit = cut % 2 ? a : b;
        if (cut < 2)
            OK(-ibv_modify_qp(nic_of(hit)->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
        else
            OK(peal_move(hit->runtime, hit->channel, end_info(hit).poller == 1 ? 2 : 1));
        for (struct end *end = a; end; end = end == a ? b : NULL) {
            CHECK_EQ(NEXT(end).kind, PEAL_INTERRUPTED);
            EXPECT(end, PEAL_RESUMED, 0);
        }
        check_credits_flow(b);
    }
    check_device_refuses_writes(a);
}
