/* Reads extended CQs and the rarer CQEs, and reports failed calls, for the verbs provider. On the poller. */
#include <errno.h>

#include "verbs/ibverbs/ibverbs.h"

/* One CQE to a poll: before rdma-core 55, rxe corrupts its queue if ibv_next_poll() finds it empty. */
bool ibverbs_poll_extended(struct ibverbs_cq *cq)
{
    struct ibv_cq_ex *extended = cq->nic.extended;
    int count = 0;
    int error = 0;

    for (; count < CQES_PER_POLL && !(error = ibv_start_poll(extended, &(struct ibv_poll_cq_attr){0}));
         count++) {
        struct ibv_wc cqe = {.wr_id = extended->wr_id, .status = extended->status};
        if (cqe.status != IBV_WC_SUCCESS)
            cqe.vendor_err = ibv_wc_read_vendor_err(extended);
        if (cqe.wr_id >> 32 == 0)
            cqe.qp_num = ibv_wc_read_qp_num(extended);
        if (cqe.status == IBV_WC_SUCCESS && cqe.wr_id & ID_RECEIVE) {
            cqe.opcode = ibv_wc_read_opcode(extended);
            cqe.byte_len = ibv_wc_read_byte_len(extended);
            cqe.wc_flags = ibv_wc_read_wc_flags(extended);
            cqe.imm_data = cqe.wc_flags & WC_WITH_WORD ? ibv_wc_read_imm_data(extended) : 0;
            if (unlikely(load_relaxed(&cq->has_datagrams))) {
                cqe.src_qp = ibv_wc_read_src_qp(extended);
                cqe.slid = cq->nic.has_lids && extended->read_slid ? (uint16_t)ibv_wc_read_slid(extended) : 0;
            }
        }
        const bool is_stamped = cq->nic.source.domain->ns_per_tick && cqe.status == IBV_WC_SUCCESS;
        const uint64_t ticks = is_stamped ? ibv_wc_read_completion_ts(extended) : 0;
        ibv_end_poll(extended);
        ibverbs_report(cq, &cqe, ticks);
    }
    if (unlikely(error != 0 && error != ENOENT))
        ibverbs_fail_cq(&cq->nic.source);
    return count > 0;
}

void ibverbs_report(struct ibverbs_cq *cq, const struct ibv_wc *cqe, uint64_t ticks)
{
    struct completion_source *source = &cq->nic.source;
    const bool is_receive = cqe->wr_id & ID_RECEIVE;
    struct event event = {is_receive ? EVENT_RECEIVED : EVENT_SENT, .counter = (uint32_t)cqe->wr_id >> 1};

    struct connection *connection = NULL;
    if (cqe->wr_id >> 32 != 0) {
        connection = source->connection_at(source, (uint32_t)(cqe->wr_id >> 32));
    } else {
        const struct ibverbs_qp *sharer = directory_find(&cq->sharers, cqe->qp_num & QP_NUMBER_MASK);
        connection = sharer ? sharer->connection : NULL;
        event.kind = EVENT_TOOK;
    }
    if (cqe->status != IBV_WC_SUCCESS) {
        /* This is what rxe says of a message that is too large for its receive. */
        const bool too_large = cqe->status == IBV_WC_LOC_QP_OP_ERR && is_receive;
        event.status = nic_status(too_large ? IBV_WC_LOC_LEN_ERR : cqe->status);
        /* And this is what it says of a packet that its interface would not take, being down. */
        if (cqe->status == IBV_WC_LOC_QP_OP_ERR && !is_receive &&
            source->domain->device.vendor_id == VENDOR_RXE)
            event.status = -ECONNABORTED;
        event.vendor_syndrome = cqe->vendor_err;
    } else if (is_receive) {
        event.length = cqe->byte_len;
        if (cqe->wc_flags & IBV_WC_WITH_IMM) {
            event.immediate = be32toh(cqe->imm_data);
            event.flags = EVENT_IMMEDIATE | (cqe->opcode == IBV_WC_RECV_RDMA_WITH_IMM ? EVENT_WRITTEN : 0);
        } else if (cqe->wc_flags & IBV_WC_WITH_INV ||
                   (cqe->wc_flags & RXE_WC_WITH_INV && source->domain->device.vendor_id == VENDOR_RXE)) {
            event.immediate = cqe->invalidated_rkey;
            event.flags = EVENT_INVALIDATED;
        }
        if (connection && unlikely(connection->type == CONNECTION_UD))
            nic_take_datagram(connection, &event, cqe->src_qp, cqe->slid, cqe->wc_flags & IBV_WC_GRH);
    }
    if (cq->nic.extended && source->domain->ns_per_tick && event.status == 0)
        event_stamp(&event, source->domain, ticks);
    source->report(source, connection, &event);
}

/* Drivers agree on no errno for this: libmana and libmlx5 give none. */
void ibverbs_fail_cq(struct completion_source *source)
{
    source->report(source, NULL, &(struct event){EVENT_SOURCE_FAILED, .status = -EIO});
}

/* libmana and liberdma refuse what others take and flush. The cause is then in a CQE that is still to come.
 */
void ibverbs_note_refusal(struct connection *connection)
{
    const struct nic_qp *nic = connection->state;

    connection->fault = nic->qp->state == IBV_QPS_ERR ? -ECANCELED : -EIO;
}
