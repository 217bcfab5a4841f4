/*
 * The sending half of a queue pair, within a pass. A request is fetched, sent, finished when its answer is
 * in, and reported. Each stage goes in posting order, and a refusal sends the second stage back to try again.
 */
#include "tests/lab/nic/model/model.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    WINDOW = 64, /* bounds a queue pair's share of a pass, and what a retry sends again */
    RNR_RETRY_FOREVER = 7,
    ACK_TIMEOUT_UNIT_NS = 4096,
};

/*
 * Codes 2 and up go 20, 30, 40, 60, 80, 120 microseconds and so on. Code 0 is the longest, not the shortest.
 */
static uint64_t rnr_delay_ns(unsigned code)
{
    if (code == 1)
        return 10000;
    if (code == 0)
        code = 32;
    return (code % 2 ? UINT64_C(30000) : UINT64_C(20000)) << (code / 2 - 1);
}

static bool fetch(struct qp *qp)
{
    struct send_queue *queue = &qp->send;
    bool trapping = qp->object.context->trapping;

    /* A flush needs no doorbell. */
    if (!trapping || qp->attr.qp_state == IBV_QPS_ERR) {
        uint16_t record = (uint16_t)read_record(&qp->record[MLX5_SND_DBR]);
        if (record != queue->posted && !trapping)
            COUNT(qp, doorbells);
        queue->posted = record;
    }
    if (queue->fetched == queue->posted || queue->overflowed)
        return false;

    uint16_t outstanding = queue->posted - queue->reported;
    if (outstanding > queue->block_count || (uint16_t)(queue->posted - queue->fetched) > outstanding) {
        violation("QP %#x: send queue overflow: %u blocks, freed by CQEs up to %u, posted up to %u",
                  qp->number, queue->block_count, queue->reported, queue->posted);
        queue->overflowed = true;
        qp->attr.qp_state = IBV_QPS_ERR;
        return true;
    }
    if (qp->attr.qp_state < IBV_QPS_RTS) {
        violation("QP %#x: a request was posted before the queue pair was ready to send", qp->number);
        qp->attr.qp_state = IBV_QPS_ERR;
    }

    while (queue->fetched != queue->posted) {
        struct work *work = wqe_fetch(qp);
        work->due_turn = disorder_draw_turn(qp);
        *(queue->oldest ? &queue->newest->next : &queue->oldest) = work;
        queue->newest = work;
        if (!queue->unfinished)
            queue->unfinished = work;
        if (!queue->unsent)
            queue->unsent = work;
        COUNT(qp, work_requests);
    }
    return true;
}

static bool must_wait(const struct qp *qp, const struct work *work)
{
    const struct send_queue *queue = &qp->send;
    bool is_read = work->opcode == MLX5_OPCODE_RDMA_READ;
    if (is_held(qp, NIC_HOLD_WORK) || (is_read && is_held(qp, NIC_HOLD_READS)) || queue->in_flight == WINDOW)
        return true;
    if (dc_must_wait(qp, work))
        return true;
    if (has_response(work->opcode) && queue->responses_in_flight >= MAX(1U, qp->attr.max_rd_atomic))
        return true;
    if (!disorder_is_due(work->due_turn) || (is_strongly_ordered(work) && queue->in_flight))
        return true;
    bool overtakes = is_read || nic.settings.overtake_reads || nic.settings.disorder;
    return queue->responses_in_flight && (is_fenced(work) || !overtakes);
}

static void inject(struct fault *fault, struct work *work)
{
    if (fault->countdown && --fault->countdown == 0)
        work->syndrome = fault->syndrome;
}

static void note_first_attempt(struct qp *qp, struct work *work)
{
    work->attempted = true;
    inject(&qp->fault, work);
    inject(&nic.fault, work);
    wqe_log_add(qp, false, work->wqe, work->wqe_bytes);
    if (is_fenced(work))
        COUNT(qp, fenced_requests);
    if (is_strongly_ordered(work))
        COUNT(qp, strongly_ordered_requests);
    if (is_masked_atomic(work->opcode))
        COUNT(qp, masked_atomics);
    qp->counters.largest_message = MAX(qp->counters.largest_message, work->length);
    nic.counters.largest_message = MAX(nic.counters.largest_message, work->length);
}

static void transmit(struct qp *qp, struct work *work, const struct spans *source)
{
    static uint64_t transmissions;
    const struct ibv_ah_attr *peer = &qp->attr.ah_attr;
    struct packet request = {
        .serial = ++transmissions,
        .type = (uint8_t)qp->type,
        .source_qp = qp->number,
        .destination_qp = qp->attr.dest_qp_num,
        .payload_bytes = has_response(work->opcode) ? 0 : work->length,
        .global = peer->is_global,
        .source_lid = port_lid(qp->object.context->device, qp->attr.port_num),
        .pkey = (uint16_t)nic.settings.pkeys[qp->attr.pkey_index],
        .destination_lid = peer->dlid,
        .source_gid = qp->source_gid,
        .destination_gid = peer->grh.dgid,
        .read_depth = qp->attr.max_rd_atomic,
        .mtu_bytes = mtu_in_bytes(qp->attr.path_mtu),
        .psn = work->psn,
    };
    wqe_describe(qp, work, &request);
    if (qp->type == IBV_QPT_UD)
        datagram_address(qp, work, &request);
    if (qp->role == ROLE_DCI)
        dc_address(qp, work, &request);
    work->serial = request.serial;
    qp->send.psn = psn_after(&request);

    uint8_t *payload = allocate(request.payload_bytes);
    if (request.payload_bytes)
        memory_gather(qp, source, payload);
    /* A peer in this process answers before fabric_send() returns. */
    bool has_left = port_carries(qp, &request) && fabric_send(&request, payload);
    if (is_unreliable(qp->type)) {
        work->answered = true;
    } else if (!has_left) {
        struct packet silence = {
            .serial = request.serial,
            .destination_qp = qp->number,
            .syndrome = SYNDROME(TRANSPORT_RETRY_EXC_ERR),
            .may_retry = qp_link_is_down(qp),
        };
        requester_take_answer(&silence, NULL);
    }
    free(payload);
}

static bool send_requests(struct qp *qp, struct pass *pass)
{
    struct send_queue *queue = &qp->send;
    bool moved = false;
    if (pass->expires_timers || pass->now_ns >= queue->retry_at_ns)
        queue->retry_at_ns = 0;

    /* One that has failed stays at the head of the unsent, so that nothing behind it takes effect. */
    struct work *work;
    while ((work = queue->unsent) && !work->answered && qp->attr.qp_state == IBV_QPS_RTS &&
           !queue->retry_at_ns && pass->budget && !must_wait(qp, work)) {
        struct spans local;
        pass->budget--;
        /* Retrying is not progress, or a receiver that is never ready would keep the engine spinning. */
        if (!work->attempted) {
            note_first_attempt(qp, work);
            moved = true;
            /* A UMR waits for no acknowledgement, so one that is flushed may have taken effect. */
            if (!work->syndrome && work->opcode == MLX5_OPCODE_UMR)
                work->syndrome = umr_execute(qp, work);
        }
        if (!work->syndrome && !is_local(work->opcode))
            work->syndrome = wqe_local_memory(qp, work, &local);
        if (work->syndrome) {
            work->answered = true;
            break;
        }

        work->psn = queue->psn;
        queue->unsent = work->next;
        queue->in_flight++;
        queue->responses_in_flight += has_response(work->opcode);
        if (is_local(work->opcode))
            work->answered = true;
        else
            transmit(qp, work, &local);
    }
    return moved;
}

/* The responder ignores whatever follows a request that it has refused, so all of that goes again too. */
static void go_back(struct send_queue *queue, struct work *refused, uint64_t delay_ns)
{
    for (struct work *work = refused; work != queue->unsent; work = work->next) {
        work->serial = 0;
        work->answered = false;
        queue->in_flight--;
        queue->responses_in_flight -= has_response(work->opcode);
    }
    queue->unsent = refused;
    queue->psn = refused->psn;
    queue->retry_at_ns = clock_now_ns() + delay_ns;
}

static bool retry(struct qp *qp, struct work *work, const struct packet *answer)
{
    struct send_queue *queue = &qp->send;
    if (answer->syndrome == SYNDROME(RNR_RETRY_EXC_ERR)) {
        COUNT(qp, rnr_events);
        if (qp->attr.rnr_retry != RNR_RETRY_FOREVER && queue->rnr_retries++ >= qp->attr.rnr_retry)
            return false;
        go_back(queue, work, rnr_delay_ns(answer->rnr_timer));
    } else if (qp->attr.timeout) { /* 0 stops the timer, so the request waits for ever */
        COUNT(qp, timeouts);
        if (queue->retries++ >= qp->attr.retry_cnt)
            return false;
        go_back(queue, work, (uint64_t)ACK_TIMEOUT_UNIT_NS << qp->attr.timeout);
    }
    return true;
}

void requester_take_answer(const struct packet *answer, const uint8_t *payload)
{
    struct qp *qp = qp_find(answer->destination_qp);
    if (!qp || qp->attr.qp_state != IBV_QPS_RTS)
        return;

    struct work *work = qp->send.unfinished;
    while (work != qp->send.unsent && (work->serial != answer->serial || work->answered))
        work = work->next;
    if (work == qp->send.unsent || (answer->may_retry && retry(qp, work, answer)))
        return;

    work->answered = true;
    work->syndrome = answer->syndrome;
    if (!answer->syndrome)
        qp->send.retries = qp->send.rnr_retries = 0;
    if (answer->payload_bytes) {
        work->response = memcpy(allocate(answer->payload_bytes), payload, answer->payload_bytes);
        work->due_turn = disorder_draw_turn(qp);
    }
}

void requester_lose_node(uint32_t node)
{
    for (struct qp *qp = TAILQ_FIRST(&nic.qps); qp; qp = TAILQ_NEXT(qp, link)) {
        if (qp->attr.qp_state != IBV_QPS_RTS || qp->attr.dest_qp_num >> NODE_SHIFT != node)
            continue;
        for (struct work *work = qp->send.unfinished; work != qp->send.unsent; work = work->next) {
            if (!work->answered)
                work->syndrome = SYNDROME(TRANSPORT_RETRY_EXC_ERR);
            work->answered = true;
        }
    }
}

/* Leaves the response with the request if it is to travel in the CQE. */
static uint8_t land_response(struct qp *qp, struct work *work)
{
    struct spans target;
    uint8_t syndrome = wqe_local_memory(qp, work, &target);
    if (syndrome)
        return syndrome;

    if (is_atomic(work->opcode))
        atomic_order_reply(work->response, work->length);
    if (qp->scatters_responses && work->flags & MLX5_WQE_CTRL_CQ_UPDATE &&
        cq_can_scatter(qp->send_cq, work->length))
        return 0;

    memory_scatter(qp, &target, work->response, work->length);
    free(work->response);
    work->response = NULL;
    return 0;
}

static bool finish(struct qp *qp)
{
    struct send_queue *queue = &qp->send;
    bool moved = false;
    struct work *work;
    while (qp->attr.qp_state == IBV_QPS_RTS && (work = queue->unfinished) && work->answered &&
           !work->syndrome) {
        if ((has_response(work->opcode) && is_held(qp, NIC_HOLD_RESPONSES)) ||
            !disorder_is_due(work->due_turn))
            break;
        if (work->response && (work->syndrome = land_response(qp, work)))
            break;
        work->due_turn = disorder_draw_turn(qp);
        queue->unfinished = work->next;
        queue->in_flight--;
        queue->responses_in_flight -= has_response(work->opcode);
        moved = true;
    }
    return moved;
}

static void drop_oldest(struct send_queue *queue)
{
    struct work *work = queue->oldest;
    queue->oldest = work->next;
    if (queue->unfinished == work)
        queue->unfinished = queue->unsent = work->next;
    free(work->response);
    free(work);
}

static bool report_oldest(struct qp *qp)
{
    struct send_queue *queue = &qp->send;
    struct work *work = queue->oldest;
    uint8_t syndrome = 0;
    if (work == queue->unfinished) {
        if (qp->attr.qp_state == IBV_QPS_ERR && !is_held(qp, NIC_HOLD_FLUSH))
            syndrome = SYNDROME(WR_FLUSH_ERR);
        else if (qp->attr.qp_state == IBV_QPS_RTS && work->answered)
            syndrome = work->syndrome;
        if (!syndrome)
            return false;
    }

    if (syndrome || work->flags & MLX5_WQE_CTRL_CQ_UPDATE) {
        if (is_held(qp, NIC_HOLD_SEND_CQES) || !disorder_is_due(work->due_turn))
            return false;
        if (syndrome)
            qp->attr.qp_state = IBV_QPS_ERR;
        queue->reported = work->index + work->blocks;
        struct completion completion = {
            .kind = syndrome ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ,
            .opcode = work->opcode,
            .syndrome = syndrome,
            .counter = work->index,
            .length = work->length,
            .scattered = syndrome ? NULL : work->response,
        };
        cq_complete(qp, &completion);
    }
    drop_oldest(queue);
    return true;
}

bool requester_run(struct qp *qp, struct pass *pass)
{
    /* After a reset libmlx5 has yet to clear the doorbell record. */
    if (qp->attr.qp_state == IBV_QPS_RESET)
        return false;

    bool moved = fetch(qp);
    if (!qp->send.oldest)
        return moved;
    moved |= send_requests(qp, pass);
    moved |= finish(qp);
    while (qp->send.oldest && report_oldest(qp))
        moved = true;
    return moved;
}

void requester_reset(struct qp *qp)
{
    while (qp->send.oldest)
        drop_oldest(&qp->send);
    qp->send = (struct send_queue){.blocks = qp->send.blocks, .block_count = qp->send.block_count};
}
