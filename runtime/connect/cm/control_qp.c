/* Sends and receives control messages with plain verbs, whatever the provider. Runs on the control thread. */
#include "runtime/connect/cm/control_qp.h"

#include <stdlib.h>
#include <string.h>

#include "verbs/base/error.h"
#include "verbs/memory/registration.h"
#include "verbs/os/pages.h"

enum {
    RC_SENDS = 32,
    UD_SENDS = 256, /* for all its peers */
    POLL_BATCH = 32,
    QKEY = 0x7065616c,
    RETRIES = 7, /* after RNR, this means for ever */
    RNR_TIMER_NS = 640000,
};

/* The receives' come first, and a work request's ID is its buffer's index. */
struct control_buffer {
    uint8_t bytes[sizeof(struct ibv_grh) + DATAGRAM_BYTES];
};

struct waiting_message {
    struct fifo_node node;
    size_t length;
    uint8_t bytes[];
};

static uint32_t send_depth(const struct control_qp *control_qp)
{
    return control_qp->type == IBV_QPT_UD ? UD_SENDS : RC_SENDS;
}

static uint32_t receive_depth(const struct control_qp *control_qp)
{
    return 2 * send_depth(control_qp);
}

static uint32_t buffer_count(const struct control_qp *control_qp)
{
    return send_depth(control_qp) + receive_depth(control_qp);
}

static bool post_receive(const struct control_qp *control_qp, uint64_t index)
{
    struct ibv_sge sge = {(uintptr_t)&control_qp->buffers[index], sizeof *control_qp->buffers,
                          control_qp->mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = index, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *refused;

    return (errno = ibv_post_recv(control_qp->qp, &wr, &refused)) == 0;
}

static bool move_to(const struct control_qp *control_qp, enum ibv_qp_state state, struct ibv_qp_attr *attr,
                    int mask)
{
    attr->qp_state = state;
    return (errno = ibv_modify_qp(control_qp->qp, attr, IBV_QP_STATE | mask)) == 0;
}

static bool bring_up(const struct control_qp *control_qp, const struct control_target *target)
{
    struct ibv_qp_attr attr = {
        .qkey = QKEY, .pkey_index = (uint16_t)control_qp->pkey_index, .port_num = control_qp->domain->port};
    bool ok = move_to(control_qp, IBV_QPS_INIT, &attr,
                      IBV_QP_PKEY_INDEX | IBV_QP_PORT | (target ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY));

    for (uint64_t i = 0; ok && i < receive_depth(control_qp); i++)
        ok = post_receive(control_qp, i);
    if (!target)
        return ok && move_to(control_qp, IBV_QPS_RTR, &attr, 0) &&
               move_to(control_qp, IBV_QPS_RTS, &attr, IBV_QP_SQ_PSN);

    attr = (struct ibv_qp_attr){.ah_attr = target->path->address,
                                .path_mtu = (enum ibv_mtu)(__builtin_ctz(target->mtu) - 7),
                                .dest_qp_num = target->qp_number,
                                .rq_psn = target->path->receive_psn,
                                .max_dest_rd_atomic = 1,
                                .min_rnr_timer = rnr_timer_code(RNR_TIMER_NS),
                                .sq_psn = target->path->send_psn,
                                .max_rd_atomic = 1,
                                .timeout = target->ack_timeout_code,
                                .retry_cnt = RETRIES,
                                .rnr_retry = RETRIES};
    return ok &&
           move_to(control_qp, IBV_QPS_RTR, &attr,
                   IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                       IBV_QP_MIN_RNR_TIMER) &&
           move_to(control_qp, IBV_QPS_RTS, &attr,
                   IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                       IBV_QP_RNR_RETRY);
}

/* A send on a link that is down can end a UD QP. Peers know its number, so it is reset and kept. */
static void revive(struct control_qp *control_qp)
{
    struct ibv_wc stale;

    if (!move_to(control_qp, IBV_QPS_RESET, &(struct ibv_qp_attr){0}, 0))
        return;
    while (ibv_poll_cq(control_qp->cq, 1, &stale) > 0)
        continue;
    control_qp->sent = control_qp->posted;
    control_qp->is_broken = !bring_up(control_qp, NULL);
}

static bool is_full(const struct control_qp *control_qp)
{
    return control_qp->posted - control_qp->sent == send_depth(control_qp);
}

static void post_send(struct control_qp *control_qp, struct ibv_ah *to, uint32_t qp_number,
                      const uint8_t *bytes, size_t length)
{
    const uint32_t index = receive_depth(control_qp) + control_qp->posted % send_depth(control_qp);
    struct ibv_sge sge = {(uintptr_t)memcpy(&control_qp->buffers[index], bytes, length), (uint32_t)length,
                          control_qp->mr->lkey};
    struct ibv_send_wr wr = {.wr_id = index,
                             .sg_list = &sge,
                             .num_sge = 1,
                             .opcode = IBV_WR_SEND,
                             .send_flags = IBV_SEND_SIGNALED,
                             .wr.ud = {to, qp_number, QKEY}};
    struct ibv_send_wr *refused;

    if (ibv_post_send(control_qp->qp, &wr, &refused) == 0)
        control_qp->posted++;
    else
        control_qp->is_broken = true;
}

void control_qp_send(struct control_qp *control_qp, struct ibv_ah *to, uint32_t qp_number,
                     const uint8_t *bytes, size_t length)
{
    struct waiting_message *waiting = NULL;

    if (!is_full(control_qp)) {
        post_send(control_qp, to, qp_number, bytes, length);
    } else if (control_qp->type == IBV_QPT_RC && (waiting = malloc(sizeof *waiting + length))) {
        waiting->length = length;
        memcpy(waiting->bytes, bytes, length);
        fifo_push(&control_qp->backlog, &waiting->node);
    }
}

static void take_sent(struct control_qp *control_qp)
{
    struct fifo_node *node = fifo_pop(&control_qp->backlog);

    control_qp->sent++;
    if (node) {
        struct waiting_message *waiting = container_of(node, struct waiting_message, node);
        post_send(control_qp, NULL, 0, waiting->bytes, waiting->length);
        free(waiting);
    }
}

static void take(struct control_qp *control_qp, const struct ibv_wc *cqe)
{
    const size_t header = control_qp->type == IBV_QPT_UD ? sizeof(struct ibv_grh) : 0;

    control_qp->is_broken |= cqe->status != IBV_WC_SUCCESS;
    if (cqe->wr_id >= receive_depth(control_qp)) {
        take_sent(control_qp);
    } else if (cqe->status == IBV_WC_SUCCESS) {
        if (control_qp->hear && cqe->byte_len > header)
            control_qp->hear(control_qp, control_qp->buffers[cqe->wr_id].bytes + header,
                             cqe->byte_len - header);
        control_qp->is_broken |= !post_receive(control_qp, cqe->wr_id);
    }
}

void control_qp_poll(struct control_qp *control_qp)
{
    struct ibv_wc cqes[POLL_BATCH];
    int count = POLL_BATCH;

    /* This sees all that was there when the CQ was armed, and whatever came later raises an event. */
    for (int left = (int)buffer_count(control_qp); left > 0 && count == POLL_BATCH; left -= POLL_BATCH) {
        count = ibv_poll_cq(control_qp->cq, POLL_BATCH, cqes);
        for (int i = 0; i < count; i++)
            take(control_qp, &cqes[i]);
    }
    control_qp->is_broken |= count < 0;
    if (control_qp->is_broken && control_qp->type == IBV_QPT_UD)
        revive(control_qp);
}

static int refuse_qp(const struct control_qp *control_qp)
{
    return domain_refuse(control_qp->domain,
                         control_qp->type == IBV_QPT_UD
                             ? "the UD queue pair that a cm:// peer of release 0.1 needs (upgrade that peer)"
                             : "a queue pair for heartbeats");
}

int control_qp_open(struct control_qp *control_qp, struct ibv_comp_channel *events)
{
    const struct domain *domain = control_qp->domain;
    const size_t bytes = buffer_count(control_qp) * sizeof *control_qp->buffers;

    if (!(control_qp->buffers = pages_alloc(bytes, "heartbeats")))
        return -ENOMEM;
    if (!(control_qp->mr = ibv_reg_mr(domain->pd, control_qp->buffers, bytes, IBV_ACCESS_LOCAL_WRITE)) ||
        !(control_qp->cq =
              ibv_create_cq(domain->context, (int)buffer_count(control_qp), control_qp, events, 0)))
        return refuse_qp(control_qp);

    struct ibv_qp_init_attr attr = {.send_cq = control_qp->cq,
                                    .recv_cq = control_qp->cq,
                                    .cap = {send_depth(control_qp), receive_depth(control_qp), 1, 1, 0},
                                    .qp_type = control_qp->type};
    control_qp->qp = ibv_create_qp(domain->pd, &attr);
    return control_qp->qp && (errno = ibv_req_notify_cq(control_qp->cq, 0)) == 0 ? 0 : refuse_qp(control_qp);
}

int control_qp_start(struct control_qp *control_qp, const struct control_target *target)
{
    return bring_up(control_qp, target) ? 0 : refuse_qp(control_qp);
}

void control_qp_close(struct control_qp *control_qp)
{
    for (struct fifo_node *node; (node = fifo_pop(&control_qp->backlog));)
        free(container_of(node, struct waiting_message, node));
    if (control_qp->qp)
        ibv_destroy_qp(control_qp->qp);
    if (control_qp->cq)
        ibv_destroy_cq(control_qp->cq);
    if (mr_close(control_qp->domain, control_qp->mr))
        pages_free(control_qp->buffers, buffer_count(control_qp) * sizeof *control_qp->buffers);
}
