/* The receiving half of a queue pair, within a pass: it checks each request, executes it and answers. */
#include "tests/lab/nic/model/model.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A request that NIC_HOLD_ARRIVAL has stopped. */
struct stalled_request {
    struct stalled_request *next;
    struct packet request;
    uint8_t payload[];
};

static void refuse(const struct packet *request, uint8_t syndrome)
{
    fabric_answer(request, (struct packet){.syndrome = syndrome}, NULL);
}

/* With no receive WQE to report it on, the responder's side of an error is an asynchronous event. */
void responder_fail(struct qp *qp, const struct packet *request, uint8_t syndrome)
{
    if (is_unreliable(qp->type)) /* it drops the request, and goes on */
        return;
    if (qp->attr.qp_state != IBV_QPS_ERR && qp->role != ROLE_DCT)
        qp_raise(qp,
                 syndrome == SYNDROME(REMOTE_ACCESS_ERR) ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
    dc_fail_responder(qp, request);
    refuse(request, syndrome);
}

static uint16_t receives_posted(struct qp *qp)
{
    struct receive_queue *queue = &qp->receive;
    if (qp->srq)
        return queue->has_claim ? 1 : srq_posted(qp->srq);

    uint16_t posted = (uint16_t)(read_record(&qp->record[MLX5_RCV_DBR]) - queue->consumed);
    if (posted > queue->entry_count && !queue->overflowed) {
        violation("QP %#x: receive queue overflow: %u entries, %u posted", qp->number, queue->entry_count,
                  posted);
        queue->overflowed = true;
        qp->attr.qp_state = IBV_QPS_ERR;
    }
    return queue->overflowed ? 0 : posted;
}

static bool is_scattered(const struct qp *qp, const struct packet *send)
{
    return qp->scatters_receives && cq_can_scatter(qp->receive_cq, send->length);
}

/* What the sender is told of a receive that has failed. */
static uint8_t syndrome_for_sender(uint8_t syndrome)
{
    if (syndrome == SYNDROME(REMOTE_INVAL_REQ_ERR))
        return SYNDROME(REMOTE_ACCESS_ERR);
    return syndrome == SYNDROME(LOCAL_LENGTH_ERR) ? SYNDROME(REMOTE_INVAL_REQ_ERR) : SYNDROME(REMOTE_OP_ERR);
}

static void execute_send(struct qp *qp, const struct packet *request, const uint8_t *payload)
{
    struct completion completion = {.counter = wqe_next_receive(qp),
                                    .source_qp = request->source_qp,
                                    .source_lid = nic.settings.infiniband ? request->source_lid : JUNK,
                                    .has_grh = request->global};
    struct spans target;
    completion.syndrome = wqe_consume_receive(qp, &target);
    if (!completion.syndrome && target.bytes < request->length)
        completion.syndrome = SYNDROME(LOCAL_LENGTH_ERR);
    if (!completion.syndrome && !is_scattered(qp, request))
        memory_scatter(qp, &target, payload, request->length);
    bool invalidates = request->opcode == MLX5_OPCODE_SEND_INVAL;
    if (!completion.syndrome && invalidates && !umr_invalidate_for_peer(qp, be32toh(request->immediate)))
        completion.syndrome = SYNDROME(REMOTE_INVAL_REQ_ERR);
    if (completion.syndrome) {
        dc_fail_responder(qp, request);
        completion.kind = MLX5_CQE_RESP_ERR;
        refuse(request, syndrome_for_sender(completion.syndrome));
        deferral_complete(qp, &completion);
        return;
    }

    bool has_immediate = request->opcode == MLX5_OPCODE_SEND_IMM;
    completion.kind = invalidates     ? MLX5_CQE_RESP_SEND_INV
                      : has_immediate ? MLX5_CQE_RESP_SEND_IMM
                                      : MLX5_CQE_RESP_SEND;
    completion.immediate = has_immediate || invalidates ? request->immediate : 0;
    completion.length = request->length;
    completion.solicited = request->solicited;
    completion.scattered = is_scattered(qp, request) ? payload : NULL;
    fabric_acknowledge(request, NULL);
    deferral_complete(qp, &completion);
}

/* A datagram lands behind room for a GRH, which its length includes. */
static void execute_datagram(struct qp *qp, const struct packet *request, const uint8_t *payload)
{
    struct packet whole = *request;
    uint8_t *bytes = allocate(whole.length += GRH_BYTES);
    datagram_put_grh(request, bytes);
    if (request->length)
        memcpy(bytes + GRH_BYTES, payload, request->length);
    execute_send(qp, &whole, bytes);
    free(bytes);
}

static void execute_write(struct qp *qp, const struct packet *request, const uint8_t *payload)
{
    deferral_write(qp, request, payload);
    if (request->opcode != MLX5_OPCODE_RDMA_WRITE_IMM)
        return;

    struct completion completion = {
        .kind = MLX5_CQE_RESP_WR_IMM,
        .counter = wqe_next_receive(qp),
        .length = request->length,
        .immediate = request->immediate,
        .solicited = request->solicited,
    };
    wqe_skip_receive(qp);
    deferral_complete(qp, &completion);
}

static bool is_valid(const struct qp *qp, const struct packet *request)
{
    /* Ends that differ in MTU get by until a message needs a second packet at the smaller one. */
    uint32_t mtu_bytes = mtu_in_bytes(qp->attr.path_mtu);
    if (mtu_bytes != request->mtu_bytes && request->length > MIN(mtu_bytes, request->mtu_bytes))
        return false;
    /* Hardware fails only once too many are in flight, which a test could not count on provoking. */
    if (has_response(request->opcode) && qp->role != ROLE_DCT &&
        MAX(1, request->read_depth) > qp->attr.max_dest_rd_atomic)
        return false;
    if (qp->role == ROLE_DCT && is_atomic(request->opcode) &&
        !(nic.settings.dc_atomic_sizes & request->length))
        return false;
    return !is_atomic(request->opcode) || (atomic_is_supported(request->opcode, request->length) &&
                                           request->remote_address % request->length == 0);
}

static bool awaits_page(struct qp *qp, const struct packet *request)
{
    if (!nic.settings.page_fault_rnrs)
        return false;
    bool faults = is_send(request->opcode)
                      ? !is_scattered(qp, request) && wqe_receive_would_fault(qp, request->length)
                      : paging_would_fault(request->rkey, request->remote_address, request->length);
    if (!faults || qp->receive.fault_rnrs >= nic.settings.page_fault_rnrs) {
        qp->receive.fault_rnrs = 0;
        return false;
    }
    if (!qp->receive.fault_rnrs++)
        COUNT(qp, page_faults);
    return true;
}

/*
 * Hardware drops what it cannot accept, and the requester learns of it by timing out. Here the requester is
 * told, and waits out its retries only where waiting could help.
 */
static bool admit(struct qp *qp, const struct packet *request)
{
    struct packet silence = {.syndrome = SYNDROME(TRANSPORT_RETRY_EXC_ERR)};
    bool is_alive = qp && !qp->object.context->dead && qp->attr.qp_state != IBV_QPS_ERR;
    silence.may_retry =
        is_alive && (qp->attr.qp_state < IBV_QPS_RTR || qp_link_is_down(qp) || is_held(qp, NIC_HOLD_ANSWERS));
    if (!is_alive || silence.may_retry || !port_carries(qp, request) || !port_connects(qp, request)) {
        fabric_answer(request, silence, NULL);
        return false;
    }
    if (qp->role == ROLE_DCT && request->dc_key != qp->dc_key) {
        COUNT(qp, wrong_dc_keys);
        refuse(request, SYNDROME(REMOTE_ACCESS_ERR));
        return false;
    }
    if (request->opcode == MLX5_OPCODE_RDMA_WRITE && qp->receive.last_was_write &&
        psn_after(request) == qp->receive.psn) {
        fabric_acknowledge(request, NULL); /* a duplicate, which is not executed again */
        return false;
    }
    if (request->psn != *dc_expected_psn(qp, request) && !is_unreliable(qp->type)) {
        COUNT(qp, stale_packets);
        fabric_answer(request, silence, NULL);
        return false;
    }

    bool takes_receive = is_send(request->opcode) || request->opcode == MLX5_OPCODE_RDMA_WRITE_IMM;
    if ((takes_receive && !receives_posted(qp)) || awaits_page(qp, request)) {
        struct packet not_ready = {
            .syndrome = SYNDROME(RNR_RETRY_EXC_ERR),
            .may_retry = true,
            .rnr_timer = qp->attr.min_rnr_timer,
        };
        fabric_answer(request, not_ready, NULL);
        return false;
    }
    return true;
}

static void stall(struct qp *qp, const struct packet *request, const uint8_t *payload)
{
    struct stalled_request **end = &qp->receive.stalled;
    while (*end)
        end = &(*end)->next;
    *end = allocate(sizeof **end + request->payload_bytes);
    (*end)->request = *request;
    memcpy((*end)->payload, payload, request->payload_bytes);
}

void responder_take_request(const struct packet *request, const uint8_t *payload)
{
    struct qp *qp = qp_find(request->destination_qp);
    if (qp)
        rest_wake(qp);
    if (qp && qp->receive.stalled) {
        stall(qp, request, payload);
        return;
    }
    if (!admit(qp, request) || !qp)
        return;
    if (qp->srq && is_send(request->opcode) && is_held(qp, NIC_HOLD_ARRIVAL)) {
        wqe_next_receive(qp);
        stall(qp, request, payload);
        return;
    }

    *dc_expected_psn(qp, request) = psn_after(request);
    qp->receive.last_was_write = qp->type == IBV_QPT_RC && request->opcode == MLX5_OPCODE_RDMA_WRITE;
    deferral_make_way(qp, request);
    if (qp->type == IBV_QPT_UD)
        execute_datagram(qp, request, payload);
    else if (!is_valid(qp, request))
        responder_fail(qp, request, SYNDROME(REMOTE_INVAL_REQ_ERR));
    else if (is_send(request->opcode))
        execute_send(qp, request, payload);
    else if (!memory_admits(qp, request))
        responder_fail(qp, request, SYNDROME(REMOTE_ACCESS_ERR));
    else if (has_response(request->opcode))
        deferral_respond(qp, request);
    else
        execute_write(qp, request, payload);
}

static bool resume_stalled(struct qp *qp)
{
    struct stalled_request *stalled = qp->receive.stalled;
    if (!stalled || (qp->attr.qp_state != IBV_QPS_ERR && is_held(qp, NIC_HOLD_ARRIVAL)))
        return false;

    qp->receive.stalled = NULL;
    for (struct stalled_request *next; stalled; stalled = next) {
        next = stalled->next;
        responder_take_request(&stalled->request, stalled->payload);
        free(stalled);
    }
    return true;
}

/* The queue pair is going away, so those who wait for its answers time out. */
void responder_give_up(struct qp *qp)
{
    for (const struct stalled_request *stalled = qp->receive.stalled; stalled; stalled = stalled->next)
        refuse(&stalled->request, SYNDROME(TRANSPORT_RETRY_EXC_ERR));
}

/* WQEs that no message has taken stay in the shared queue, for the other queue pairs. */
static bool leave_shared_queue(struct qp *qp)
{
    struct receive_queue *queue = &qp->receive;
    bool moved = queue->has_claim;
    if (queue->has_claim)
        cq_complete(qp, &(struct completion){.kind = MLX5_CQE_RESP_ERR,
                                             .syndrome = SYNDROME(WR_FLUSH_ERR),
                                             .counter = queue->claim});
    queue->has_claim = false;
    if (queue->last_wqe_reached || is_held(qp, NIC_HOLD_LAST_WQE))
        return moved;

    queue->last_wqe_reached = true;
    qp_raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
    return true;
}

bool responder_run(struct qp *qp)
{
    bool moved = deferral_run(qp);
    moved |= resume_stalled(qp);
    if (qp->attr.qp_state != IBV_QPS_ERR || is_held(qp, NIC_HOLD_FLUSH))
        return moved;
    moved |= deferral_catch_up(qp);
    if (qp->srq)
        return (!nic.settings.silent_srq_errors && leave_shared_queue(qp)) || moved;

    for (uint16_t left = receives_posted(qp); left; left--) {
        qp->receive.consumed++;
        cq_complete(qp, &(struct completion){.kind = MLX5_CQE_RESP_ERR, .syndrome = SYNDROME(WR_FLUSH_ERR)});
        moved = true;
    }
    return moved;
}

void responder_reset(struct qp *qp)
{
    struct receive_queue *queue = &qp->receive;
    deferral_discard(qp);
    dc_forget_streams(qp);
    for (struct stalled_request *stalled = queue->stalled, *next; stalled; stalled = next) {
        next = stalled->next;
        free(stalled);
    }
    *queue = (struct receive_queue){
        .entries = queue->entries,
        .entry_count = queue->entry_count,
        .entry_bytes = queue->entry_bytes,
    };
}
