/* Sends and receives datagrams with plain verbs, whatever the provider. One thread at a time for each QP. */
#include "verbs/mcast/ud.h"

#include <fcntl.h>

#include "ring/base/clock.h"
#include "verbs/base/error.h"
#include "verbs/destinations.h"
#include "verbs/device/inventory.h"
#include "verbs/mcast/packet.h"
#include "verbs/os/pages.h"

enum {
    POLL_BATCH = 16,
    SENDS_PER_CQE = 16,
    INLINE_BYTES = 128,
    LINE_BYTES = 64,
    /* A datagram that does not fit its buffer can end the QP, so each has room for the largest. */
    RECEIVE_STRIDE = PACKET_MAX_BYTES + LINE_BYTES,
    RESET_PAUSE_NS = 100000000,
};

struct ud {
    const struct membership *membership;
    struct ud_shape shape;
    struct ibv_comp_channel *events;
    struct ibv_cq *send_cq;
    struct ibv_cq *receive_cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    uint8_t *buffers; /* the receives' come first */
    size_t all_buffers_bytes;
    size_t send_stride;
    uint32_t inline_bytes;
    bool is_attached;
    bool is_broken;
    int64_t reset_at_ns; /* and no sooner */
    uint64_t posted;
    uint64_t sent;
    int taken; /* of `cqes`. All their buffers are posted again before the next poll */
    int polled;
    struct ibv_wc cqes[POLL_BATCH];
};

static uint8_t *receive_buffer(const struct ud *ud, uint64_t index)
{
    return ud->buffers + index * RECEIVE_STRIDE;
}

static bool post_receive(const struct ud *ud, uint64_t index)
{
    struct ibv_sge sge = {(uintptr_t)receive_buffer(ud, index), RECEIVE_STRIDE, ud->mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = index, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *refused;

    return (errno = ibv_post_recv(ud->qp, &wr, &refused)) == 0;
}

static bool move_to(const struct ud *ud, enum ibv_qp_state state, int mask)
{
    struct ibv_qp_attr attr = {.qp_state = state,
                               .qkey = ud->membership->qkey,
                               .pkey_index = ud->membership->pkey_index,
                               .port_num = ud->membership->id->port_num};

    return (errno = ibv_modify_qp(ud->qp, &attr, IBV_QP_STATE | mask)) == 0;
}

static bool bring_up(const struct ud *ud)
{
    bool ok = move_to(ud, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);

    for (uint64_t i = 0; ok && i < ud->shape.receive_depth; i++)
        ok = post_receive(ud, i);
    return ok && move_to(ud, IBV_QPS_RTR, 0) && move_to(ud, IBV_QPS_RTS, IBV_QP_SQ_PSN);
}

static RARE bool revive(struct ud *ud)
{
    const int64_t now_ns = clock_now_ns();

    if (now_ns < ud->reset_at_ns)
        return false;
    ud->reset_at_ns = now_ns + RESET_PAUSE_NS;
    if (!move_to(ud, IBV_QPS_RESET, 0))
        return false;
    while (ibv_poll_cq(ud->send_cq, POLL_BATCH, ud->cqes) > 0 ||
           ibv_poll_cq(ud->receive_cq, POLL_BATCH, ud->cqes) > 0)
        continue;
    ud->sent = ud->posted;
    ud->taken = ud->polled = 0;
    ud->is_broken = !bring_up(ud);
    return !ud->is_broken;
}

static void take_sent(struct ud *ud)
{
    struct ibv_wc cqe;
    const int count = ibv_poll_cq(ud->send_cq, 1, &cqe);

    if (count > 0 && cqe.status == IBV_WC_SUCCESS)
        ud->sent = cqe.wr_id;
    else
        ud->is_broken |= count != 0;
}

static uint8_t *next_send_buffer(const struct ud *ud)
{
    return receive_buffer(ud, ud->shape.receive_depth) +
           (ud->posted & (ud->shape.send_depth - 1)) * ud->send_stride;
}

uint8_t *ud_send_buffer(struct ud *ud)
{
    if (unlikely(ud->posted - ud->sent == ud->shape.send_depth))
        take_sent(ud);
    if (unlikely(ud->is_broken) && !revive(ud))
        return NULL;
    return ud->posted - ud->sent < ud->shape.send_depth ? next_send_buffer(ud) : NULL;
}

void ud_send(struct ud *ud, const struct ud_peer *to, size_t length)
{
    const struct membership *membership = ud->membership;
    struct ibv_sge sge = {(uintptr_t)next_send_buffer(ud), (uint32_t)length, ud->mr->lkey};
    struct ibv_send_wr wr = {.wr_id = ++ud->posted,
                             .sg_list = &sge,
                             .num_sge = 1,
                             .opcode = IBV_WR_SEND,
                             .wr.ud = {to ? to->ah : load_acquire(&membership->handle)->ah,
                                       to ? to->source.qp_number : membership->qp_number, membership->qkey}};
    struct ibv_send_wr *refused;

    if (ud->posted % SENDS_PER_CQE == 0)
        wr.send_flags |= IBV_SEND_SIGNALED;
    if (length <= ud->inline_bytes)
        wr.send_flags |= IBV_SEND_INLINE;
    ud->is_broken |= ibv_post_send(ud->qp, &wr, &refused) != 0;
    take_sent(ud);
}

static bool poll_receives(struct ud *ud)
{
    for (int i = 0; i < ud->polled && !ud->is_broken; i++)
        ud->is_broken = !post_receive(ud, ud->cqes[i].wr_id);
    ud->taken = ud->polled = 0;
    if (unlikely(ud->is_broken) && !revive(ud))
        return false;

    const int count = ibv_poll_cq(ud->receive_cq, POLL_BATCH, ud->cqes);
    ud->is_broken = count < 0;
    ud->polled = MAX(count, 0);
    return count > 0;
}

bool ud_receive(struct ud *ud, struct ud_datagram *datagram)
{
    if (ud->taken == ud->polled && !poll_receives(ud))
        return false;

    const struct ibv_wc *cqe = &ud->cqes[ud->taken++];
    ud->is_broken |= cqe->status != IBV_WC_SUCCESS;
    /* What cannot be read, or names no source, is given as empty. */
    *datagram = (struct ud_datagram){0};
    if (cqe->status == IBV_WC_SUCCESS && cqe->wc_flags & IBV_WC_GRH && cqe->byte_len >= GRH_BYTES) {
        uint8_t *grh = receive_buffer(ud, cqe->wr_id);
        *datagram = (struct ud_datagram){
            {.qp_number = cqe->src_qp, .lid = cqe->slid}, grh + GRH_BYTES, cqe->byte_len - GRH_BYTES};
        /* A group's GID starts with 0xff, unless it stands for an IPv4 address. */
        grh_read_source(grh, ud->membership->path.grh.dgid.raw[0] != 0xff, datagram->source.gid);
    }
    return true;
}

int ud_fd(const struct ud *ud)
{
    return ud->events ? ud->events->fd : -1;
}

void ud_rearm(struct ud *ud)
{
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(ud->events, &cq, &context) != 0)
        return;
    ibv_ack_cq_events(cq, 1);
    (void)ibv_req_notify_cq(cq, 0);
}

uint32_t ud_number(const struct ud *ud)
{
    return ud->qp->qp_num;
}

int ud_peer_open(const struct ud *ud, struct ud_peer *peer)
{
    struct ibv_ah_attr path = ud->membership->path;

    memcpy(path.grh.dgid.raw, peer->source.gid, sizeof peer->source.gid);
    path.dlid = peer->source.lid;
    peer->ah = ibv_create_ah(ud->membership->pd, &path);
    return peer->ah ? 0 : device_refuse(ud->qp->context, "an address handle for the feed's other end");
}

void ud_peer_close(struct ud_peer *peer)
{
    if (peer->ah)
        ibv_destroy_ah(peer->ah);
    peer->ah = NULL;
}

static bool create_cqs(struct ud *ud, struct ibv_context *context)
{
    if (ud->shape.has_events &&
        (!(ud->events = ibv_create_comp_channel(context)) || fcntl(ud->events->fd, F_SETFL, O_NONBLOCK) != 0))
        return false;
    ud->send_cq = ibv_create_cq(context, (int)ud->shape.send_depth, NULL, NULL, 0);
    if (ud->send_cq)
        ud->receive_cq = ibv_create_cq(context, (int)ud->shape.receive_depth + 1, NULL, ud->events, 0);
    return ud->receive_cq && (!ud->events || (errno = ibv_req_notify_cq(ud->receive_cq, 0)) == 0);
}

static bool create_qp(struct ud *ud, uint32_t inline_bytes)
{
    struct ibv_qp_init_attr attr = {
        .send_cq = ud->send_cq,
        .recv_cq = ud->receive_cq,
        .cap = {ud->shape.send_depth, MAX(ud->shape.receive_depth, 1), 1, 1, inline_bytes},
        .qp_type = IBV_QPT_UD};

    ud->inline_bytes = inline_bytes;
    ud->qp = ibv_create_qp(ud->membership->pd, &attr);
    return ud->qp;
}

int ud_open(struct ud **opened, const struct membership *membership, struct ud_shape shape)
{
    struct ibv_context *context = membership->pd->context;
    struct ud *ud = *opened = pages_alloc(sizeof *ud, "a feed's queue pair");

    if (!ud)
        return -ENOMEM;
    ud->membership = membership;
    ud->shape = shape;
    ud->send_stride = round_up(shape.send_bytes, LINE_BYTES);
    ud->all_buffers_bytes = (size_t)shape.receive_depth * RECEIVE_STRIDE + shape.send_depth * ud->send_stride;
    if (!(ud->buffers = pages_alloc(ud->all_buffers_bytes, "a feed's packets")))
        return -ENOMEM;
    if (!(ud->mr = ibv_reg_mr(membership->pd, ud->buffers, ud->all_buffers_bytes, IBV_ACCESS_LOCAL_WRITE)))
        return device_refuse(context, "a memory region for a feed's packets");
    if (!create_cqs(ud, context))
        return device_refuse(context, "a feed's completion queues");
    if (!(create_qp(ud, INLINE_BYTES) || create_qp(ud, 0)) || !bring_up(ud))
        return device_refuse(context, "a feed's UD queue pair");
    if (shape.hears_group &&
        (errno = ibv_attach_mcast(ud->qp, &membership->path.grh.dgid, membership->path.dlid)) != 0)
        return refuse_errno("%s cannot attach another queue pair to the group", device_name(context));
    ud->is_attached = shape.hears_group;
    return 0;
}

void ud_close(struct ud *ud)
{
    if (!ud)
        return;
    if (ud->is_attached)
        ibv_detach_mcast(ud->qp, &ud->membership->path.grh.dgid, ud->membership->path.dlid);
    if (ud->qp)
        ibv_destroy_qp(ud->qp);
    if (ud->receive_cq)
        ibv_destroy_cq(ud->receive_cq);
    if (ud->send_cq)
        ibv_destroy_cq(ud->send_cq);
    if (ud->events)
        ibv_destroy_comp_channel(ud->events);
    /* Memory that a device may still reach is never used again. */
    if (!ud->mr || ibv_dereg_mr(ud->mr) == 0)
        pages_free(ud->buffers, ud->all_buffers_bytes);
    pages_free(ud, sizeof *ud);
}
