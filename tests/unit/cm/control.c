/*
 * What carries the messages of cm:// peers. It runs in a Soft-RoCE guest. For the whole program, the device
 * has neither UD nor address handles unless a test here says so.
 */
#include "tests/unit/cm/control.h"

#include <stdatomic.h>

#include "runtime/connect/cm/connection.h"
#include "tests/conformance/listening.h"

static atomic_bool has_ud, is_release_0_1;
static atomic_int live_qps, ud_qps;

/* The next message of this kind is kept back, as if it were lost and had yet to be sent again. */
static struct {
    _Atomic uint32_t kind;
    _Atomic(struct ibv_qp *) qp;
    struct ibv_send_wr wr;
    struct ibv_sge sge;
} held;
static int (*_Atomic real_post_send)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused);

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
    struct datagram datagram = {0};

    if (!held.kind || qp->qp_context ||
        !datagram_decode(&datagram, (const uint8_t *)(uintptr_t)wr->sg_list->addr, wr->sg_list->length) ||
        datagram.message.kind != held.kind)
        return real_post_send(qp, wr, refused);
    held.kind = 0;
    held.wr = *wr;
    held.sge = *wr->sg_list;
    held.wr.sg_list = &held.sge;
    held.qp = qp;
    return 0;
}

static void hold_next(const struct end *end, enum cm_message_kind kind)
{
    struct peal_domain_info domain = {.size = sizeof domain};

    OK(peal_domain_info(end->runtime, 1, &domain));
    real_post_send = domain.context->ops.post_send;
    domain.context->ops.post_send = post_send;
    held.qp = NULL;
    held.kind = kind;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker chooses the names. */
__typeof__(ibv_create_qp) __real_ibv_create_qp, __wrap_ibv_create_qp;
__typeof__(ibv_destroy_qp) __real_ibv_destroy_qp, __wrap_ibv_destroy_qp;
__typeof__(ibv_create_ah) __real_ibv_create_ah, __wrap_ibv_create_ah;

struct ibv_qp *__wrap_ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
    errno = EOPNOTSUPP;

    struct ibv_qp *qp = attr->qp_type == IBV_QPT_UD && !has_ud ? NULL : __real_ibv_create_qp(pd, attr);
    live_qps += qp != NULL;
    ud_qps += qp && attr->qp_type == IBV_QPT_UD;
    return qp;
}

int __wrap_ibv_destroy_qp(struct ibv_qp *qp)
{
    live_qps--;
    return __real_ibv_destroy_qp(qp);
}

struct ibv_ah *__wrap_ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    errno = EOPNOTSUPP;
    return has_ud ? __real_ibv_create_ah(pd, attr) : NULL;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* The listener then takes the client for one of release 0.1, and its reply makes the client do the same. */
void age_request(struct rdma_conn_param *parameters)
{
    static struct wire wire;
    struct private_data data = {0};
    uint32_t mtu = 0, control_qp = 0;

    if (!is_release_0_1)
        return;
    OK(wire_start_decoding(&wire, WIRE_CM_HELLO, parameters->private_data, parameters->private_data_len));
    cm_connection_hello_fields(&wire, &mtu, &data, &control_qp);
    wire_start_encoding(&wire, WIRE_CM_HELLO);
    cm_connection_hello_fields(&wire, &mtu, &data, &(uint32_t){0});
    parameters->private_data_len = (uint8_t)wire_finish_encoding(&wire);
    parameters->private_data = wire.bytes;
}

PAIR_TEST(control, a_peer_of_release_0_1_is_reached_by_ud_or_refused_by_name, .prepared = true,
          .config.peer_timeout_ns = 2 * PEAL_SECOND)
{
    struct peal_listener *listener = LISTEN(b, .queue = b->queue);

    is_release_0_1 = true;
    has_ud = false;
    CHECK_REFUSED(peal_connect(a->runtime, peal_listener_address(listener), NULL, &a->channel), ECONNREFUSED,
                  "release 0.1");
    has_ud = true;

    struct peal_listener *strict = LISTEN(b, .queue = b->queue, .transport.access = PEAL_REMOTE_READ);
    CHECK_REFUSED(peal_connect(a->runtime, peal_listener_address(strict), NULL, &a->channel), ECONNREFUSED,
                  "access lacks write");
    ud_qps = 0;
    connect_through(a, b, listener);
    connect_through(a, b, listener);
    CHECK_EQ(ud_qps, 2 - pair->variant.one_runtime);

    /* Only heartbeats keep it for so long. */
    test_sleep(3 * PEAL_SECOND);
    CHECK_DELIVERS(a);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    EXPECT(b, PEAL_CLOSED, -ESHUTDOWN);
}

PAIR_TEST(control, channels_share_one_qp_that_loses_no_goodbye_and_goes_with_the_last, .prepared = true,
          .config.peer_timeout_ns = 4 * PEAL_SECOND)
{
    struct peal_listener *listener = LISTEN(b, .queue = b->queue, .receive_depth = 1, .send_depth = 1);
    struct peal_channel channels[48];
    const int before = live_qps;

    for (size_t i = 0; i < COUNT_OF(channels); i++) {
        DIAL(a, listener, .receive_depth = 1, .send_depth = 1);
        channels[i] = EXPECT(a, PEAL_CONNECTED, 0).channel;
        EXPECT(b, PEAL_ACCEPTED, 0);
    }
    AWAIT(live_qps == before + 2 * (int)COUNT_OF(channels) + 2, end_idle(a, GLANCE_NS));
    for (size_t i = 0; i < COUNT_OF(channels); i++)
        OK(peal_disconnect(a->runtime, channels[i], 0));
    for (size_t i = 0; i < COUNT_OF(channels); i++)
        EXPECT(b, PEAL_CLOSED, -ESHUTDOWN);
    AWAIT(live_qps == before, end_idle(a, GLANCE_NS));
}

PAIR_TEST(control, a_goodbye_that_must_be_sent_again_is_still_an_orderly_close, .listened = true)
{
    hold_next(a, CM_GOODBYE);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    EXPECT(a, PEAL_CLOSED, 0);
    CHECK(held.qp);
    end_idle(a, 600 * PEAL_MILLISECOND);
    CHECK_EQ(end_info(b).state, PEAL_CHANNEL_CONNECTED);
    CHECK_EQ(real_post_send(held.qp, &held.wr, &(struct ibv_send_wr *){NULL}), 0);
    EXPECT(b, PEAL_CLOSED, -ESHUTDOWN);
}

PAIR_TEST(control, a_client_whose_known_qp_gets_no_answer_turns_to_the_fresh_one, .listened = true)
{
    struct peal_listener *listener = LISTEN(b, .queue = b->queue);

    hold_next(a, CM_READY);
    connect_through(a, b, listener);
    CHECK(held.qp);
    CHECK_DELIVERS(a);
    OK(peal_disconnect(b->runtime, b->channel, 0));
    EXPECT(a, PEAL_CLOSED, -ESHUTDOWN);
}
