/* The verbs provider's part in every operation: a list for ibv_post_send(), and CQEs. Runs on the poller. */
#pragma once

#include "ring/base/cancel.h"
#include "verbs/ibverbs/ibverbs.h"
#include "verbs/nic/data_path.h"

INLINE void describe_send(struct ibv_send_wr *wr, const struct op *op, bool is_stored)
{
    const bool immediate = is_stored && op->flags & OP_IMMEDIATE;

    if (is_stored && op->flags & OP_FENCE)
        wr->send_flags |= IBV_SEND_FENCE;
    if (immediate)
        wr->imm_data = htobe32(op->immediate);
    if (op->kind == OP_SEND && is_stored && op->flags & OP_INVALIDATE) {
        wr->opcode = IBV_WR_SEND_WITH_INV;
        wr->invalidate_rkey = op->immediate;
    } else if (op->kind == OP_SEND) {
        wr->opcode = immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    } else if (likely(!op_is_atomic(op->kind))) {
        wr->opcode = op->kind == OP_READ ? IBV_WR_RDMA_READ
                     : immediate         ? IBV_WR_RDMA_WRITE_WITH_IMM
                                         : IBV_WR_RDMA_WRITE;
        wr->wr.rdma.remote_addr = op->extent->address + op->offset;
        wr->wr.rdma.rkey = (uint32_t)op->extent->key;
    } else {
        const bool add = op->kind == OP_FETCH_ADD;
        wr->opcode = add ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
        wr->wr.atomic.remote_addr = op->extent->address + op->offset;
        wr->wr.atomic.rkey = (uint32_t)op->extent->key;
        wr->wr.atomic.compare_add = add ? op->operand : op->expected;
        wr->wr.atomic.swap = add ? 0 : op->operand;
    }
}

INLINE void describe_datagram(struct ibv_send_wr *wr, const struct op *op)
{
    wr->opcode = op->flags & OP_IMMEDIATE ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    wr->imm_data = htobe32(op->immediate);
    wr->wr.ud.ah = op->destination->ah;
    wr->wr.ud.remote_qpn = op->datagram.qp_number;
    wr->wr.ud.remote_qkey = op->datagram.qkey;
}

/* What a read takes of the queue in which libmana keeps their SGEs until they complete. */
INLINE uint32_t mana_read_bytes(const struct op *op)
{
    return (op->sge_count + 2U) / 2 * 32;
}

/*
 * Whether a read or an atomic has to wait for a completion.
 *
 * rxe answers a repeated send or write by acknowledging the last request that it ran. If that is a read or an
 * atomic whose response was lost, the requester reports success without the data. So these wait until no send
 * or write before them can be repeated. The pieces of a split read go one at a time there, so that a long
 * response does not use up the next one's timeout.
 *
 * libmana refuses a read for which its queue has no room, however deep the send queue is.
 */
INLINE bool must_wait(const struct connection *connection, struct ibverbs_qp *ibverbs, const struct op *op)
{
    const uint32_t in_flight = connection->sends.queued - connection->sends.retired;
    const uint32_t since_response = connection->sends.queued - ibverbs->after_response;

    if (ibverbs->is_rxe)
        return in_flight > 0 && (since_response > 0 || op->flags & OP_PIECE);
    if (since_response >= in_flight)
        ibverbs->read_bytes = 0;
    return ibverbs->is_mana && ibverbs->read_bytes + mana_read_bytes(op) > MANA_READ_QUEUE_BYTES;
}

/*
 * A driver may grant inline data and yet ignore the flag, as libmana does. So an inline SGE too has a valid
 * key, and bytes that last until its completion.
 */
INLINE enum posted provider_post(struct connection *connection, const struct op *op, bool is_stored)
{
    struct ibverbs_qp *ibverbs = connection->state;
    struct ibverbs_cq *cq = ibverbs_cq_of(connection->source);
    struct ibv_send_wr *wr = cq->free;

    if (op_has_response(op->kind) && unlikely(must_wait(connection, ibverbs, op)))
        return POST_BLOCKED;
    /* libibverbs has no flag for strong ordering, so the request waits here until those before it are over.
     */
    if (is_stored && unlikely(op->flags & OP_FENCE) && fence_is_too_weak(connection, op) &&
        connection->sends.queued != connection->sends.retired)
        return POST_BLOCKED;
    if (unlikely(!wr))
        return POST_LATER;

    struct ibv_sge *sges = container_of(wr, struct unposted_wr, wr)->sges;
    if (is_stored) {
        wr->send_flags = op->flags & OP_COPIED && op->length - 1 < ibverbs->max_inline ? IBV_SEND_INLINE : 0;
        wr->num_sge = op->sge_count;
        list_sges(&ibverbs->nic, sges, op);
    } else if (likely(op->length - 1 < ibverbs->max_inline)) {
        wr->send_flags = IBV_SEND_INLINE;
        wr->num_sge = 1;
        *sges = (struct ibv_sge){(uintptr_t)op->payload, (uint32_t)op->length, op->local.key};
        copy_short(op->payload, op->local.address, op->length);
    } else {
        return POST_LATER;
    }
    wr->wr_id = request_id(connection, connection->sends.queued, 0);
    if (likely(!op_is_window_or_datagram(op->kind)))
        describe_send(wr, op, is_stored);
    else if (op->kind == OP_DATAGRAM)
        describe_datagram(wr, op);
    else if (!ibverbs_describe_window(connection, op->kind, op->window, wr))
        return POST_LATER;
    if (unlikely(op->flags & (is_stored ? OP_WARM : OP_WARM | OP_FENCE)))
        return POST_LATER;
    if (op_has_response(op->kind)) {
        ibverbs->after_response = connection->sends.queued + 1;
        ibverbs->read_bytes += mana_read_bytes(op);
    }
    cq->free = wr->next;
    if (connection->sends.queued == connection->sends.posted)
        ibverbs->first = wr;
    else
        ibverbs->last->next = wr;
    ibverbs->last = wr;
    return POST_NUMBERED;
}

/* libibverbs has none, and an empty write fails once the peer has closed. */
INLINE bool provider_has_nop(void)
{
    return false;
}

/* Its doorbell is a write(). */
static RARE __attribute__((unused)) int post_to_rxe(const struct ibverbs_qp *ibverbs,
                                                    struct ibv_send_wr **refused)
{
    PUT_OFF_CANCELLATION();
    return ibv_post_send(ibverbs->nic.qp, ibverbs->first, refused);
}

INLINE struct doorbell provider_ring(struct connection *connection, bool signals, bool lacks_credit)
{
    const struct ibverbs_qp *ibverbs = connection->state;
    struct doorbell doorbell = {.requests = connection->sends.queued - connection->sends.posted};
    struct ibv_send_wr *refused = NULL;

    (void)signals, (void)lacks_credit;
    ibverbs->last->send_flags |= IBV_SEND_SIGNALED;
    ibverbs->last->next = NULL;
    if (unlikely((ibverbs->is_rxe ? post_to_rxe(ibverbs, &refused)
                                  : ibv_post_send(ibverbs->nic.qp, ibverbs->first, &refused)) != 0)) {
        /* All before the refused one are posted. If none is named, it was the doorbell that failed. */
        doorbell.flags = DOORBELL_FAILED;
        ibverbs_note_refusal(connection);
        for (; refused; refused = refused->next)
            doorbell.requests--;
    }
    connection->sends.posted += doorbell.requests;
    if (likely(connection->sends.posted == connection->sends.queued))
        free_wrs(connection); /* or else when it stops */
    return doorbell;
}

/* libibverbs cannot be asked without taking a CQE. */
INLINE bool provider_is_ready(struct completion_source *source)
{
    (void)source;
    return true;
}

INLINE bool provider_next_message(struct connection *connection, struct message *message)
{
    struct ibverbs_cq *cq = ibverbs_cq_of(connection->source);
    const struct ibv_wc *cqe = cq->next_cqe;

    if (cqe == cq->end_cqe || cqe->wr_id >> 32 != connection->address || !(cqe->wr_id & ID_RECEIVE) ||
        cqe->status != IBV_WC_SUCCESS || cqe->wc_flags & WC_WITH_WORD)
        return false;
    message->length = cqe->byte_len;
    cq->next_cqe++;
    return true;
}

/* There is no wait to speak of. */
INLINE struct connection *provider_last_heard(struct completion_source *source)
{
    (void)source;
    return NULL;
}

/* A CQE cannot be put back, so all are taken, whatever the poller says. */
INLINE bool provider_poll(struct completion_source *source, enum poll_reach reach, struct sink *sink)
{
    struct ibverbs_cq *cq = ibverbs_cq_of(source);

    (void)reach;
    /* The driver takes a lock in memory that another thread made. */
    sanitizer_order();
    if (unlikely(cq->nic.extended)) {
        const bool moved = ibverbs_poll_extended(cq);
        after_reports(source, sink);
        return moved;
    }

    const int count = ibv_poll_cq(cq->nic.cq, CQES_PER_POLL, cq->cqes);
    if (count <= 0) {
        if (unlikely(count < 0)) {
            ibverbs_fail_cq(source);
            after_reports(source, sink);
        }
        return false;
    }
    for (const struct ibv_wc *next = cq->cqes, *end = next + count; next != end;) {
        const struct ibv_wc *cqe = next++;
        struct connection *connection = likely(cqe->status == IBV_WC_SUCCESS)
                                            ? connection_at_address(source, (uint32_t)(cqe->wr_id >> 32))
                                            : NULL;
        if (likely(connection) && !(cqe->wr_id & ID_RECEIVE)) {
            (void)take_sends(connection, (uint32_t)cqe->wr_id >> 1, sink);
        } else if (likely(connection) && connection->has_buffers &&
                   likely(!(cqe->wc_flags & WC_WITH_WORD) && receive_is_posted(&connection->receives))) {
            cq->next_cqe = cqe;
            cq->end_cqe = end;
            (void)take_messages(connection, sink);
            next = cq->next_cqe;
        } else {
            ibverbs_report(cq, cqe, 0);
            after_reports(source, sink);
        }
    }
    return true;
}
