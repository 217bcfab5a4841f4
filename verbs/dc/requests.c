/* Writes DC's work requests that are not plain inline copies, and reads its rarer CQEs. Runs on the poller.
 */
#include <errno.h>

#include "verbs/dc/dc.h"

/* Returns the WQE's control segment. It is written at `next_block`, which moves on unless it only warms. */
static struct mlx5_wqe_ctrl_seg *put(const struct dc_connection *dc, const struct op *op)
{
    struct mlx5_qp *qp = &dc->initiator->qp;
    const size_t block = qp->next_block & qp->block_mask;
    uint8_t *request = qp->send_ring + block * BLOCK_BYTES;
    const uint32_t units = mlx5_put_addressed(qp, op, &dc->vector);

    if (!(op->flags & OP_WARM)) {
        qp->counters[block] = (uint16_t)dc->connection->sends.queued;
        qp->last_request = request;
        qp->next_block += (units + UNITS_PER_BLOCK - 1) / UNITS_PER_BLOCK;
    }
    return (struct mlx5_wqe_ctrl_seg *)(void *)request;
}

/* It shares the number of the request that follows, and so must have no CQE unless it fails. */
static void put_immediate(struct dc_connection *dc, uint32_t immediate)
{
    uint32_t word = htole32(immediate);
    const struct op write = {OP_WRITE,
                             1,
                             OP_COPIED,
                             .length = sizeof word,
                             .extent = &dc->peer_immediates,
                             .offset = (dc->immediates_sent++ & dc->peer_immediates_mask) * sizeof word,
                             .local.address = (uint8_t *)&word};

    put(dc, &write)->fm_ce_se = 0;
}

enum posted dc_post(struct connection *connection, const struct op *op)
{
    struct dc_connection *dc = connection->state;
    struct op named;

    if (op_uses_receive(op)) {
        named = *op;
        named.flags |= OP_IMMEDIATE;
        named.immediate = be32toh(dc->peer_name);
        if ((op->flags & (OP_IMMEDIATE | OP_WARM)) == OP_IMMEDIATE) {
            put_immediate(dc, op->immediate);
            named.immediate |= DC_HAS_IMMEDIATE;
        }
        op = &named;
    }
    put(dc, op);
    return unlikely(op->flags & OP_WARM) ? POST_LATER : POST_NUMBERED;
}

/* A write of no bytes needs no key, and may be repeated or abandoned. */
void dc_put_probe(const struct dc_connection *dc)
{
    put(dc, &(struct op){OP_WRITE, .extent = &(struct remote_extent){0}});
}

static void report(struct dc_source *source, const struct mlx5_cqe64 *cqe, struct connection *connection,
                   struct event *event)
{
    struct completion_source *base = &source->cq.nic.source;

    if (unlikely(base->domain->ns_per_tick) && event->status == 0)
        event_stamp(event, base->domain, be64toh(cqe->timestamp));
    mlx5_consume(&source->cq);
    base->report(base, connection, event);
}

/* A message that has failed, or that names no connection, is reported only for its buffer to be posted again.
 */
void dc_take_message(struct dc_source *source, const struct mlx5_cqe64 *cqe)
{
    const uint32_t opcode = cqe->op_own >> 4;
    const uint32_t name = be32toh(cqe->imm_inval_pkey);
    struct dc_connection *dc = likely(opcode == MLX5_CQE_RESP_SEND_IMM || opcode == MLX5_CQE_RESP_WR_IMM)
                                   ? dc_find(source, name & ~DC_HAS_IMMEDIATE)
                                   : NULL;
    struct event event = {.flags = opcode == MLX5_CQE_RESP_WR_IMM ? EVENT_WRITTEN : 0,
                          .length = be32toh(cqe->byte_cnt)};

    if (name & DC_HAS_IMMEDIATE && dc) {
        event.flags |= EVENT_IMMEDIATE;
        event.immediate =
            le32toh(load_relaxed(&dc->immediates[dc->immediates_taken++ & dc->connection->receives.mask]));
    }
    /* Pairs with TARGET in queue_pairs.c. */
    mlx5_take_shared_entry(load_acquire(&source->srq), be16toh(cqe->wqe_counter), &event);
    report(source, cqe, dc ? dc->connection : NULL, &event);
}

/* Whether the failed WQE wrote the peer's credit words or immediate data, whose keys end with its channel. */
static bool finds_peer_closed(const struct dc_initiator *initiator, const struct mlx5_cqe64 *cqe)
{
    const struct mlx5_qp *qp = &initiator->qp;
    const struct dc_connection *dc = qp->connection->state;
    const uint32_t start = (be16toh(cqe->wqe_counter) & qp->block_mask) * BLOCK_BYTES;
    const struct mlx5_wqe_ctrl_seg *control = (const void *)(qp->send_ring + start);
    const struct mlx5_wqe_raddr_seg *remote =
        (const void *)(qp->send_ring + ((start + BLOCK_BYTES) & qp->send_mask));
    const uint64_t address = be64toh(remote->raddr);

    return (uint8_t)be32toh(control->opmod_idx_opcode) == MLX5_OPCODE_RDMA_WRITE &&
           (address - dc->nic.peer_words.address < offsetof(struct credit_words, outbound) ||
            (address - dc->peer_immediates.address) / sizeof *dc->immediates <= dc->peer_immediates_mask);
}

void dc_take_request(struct dc_source *source, const struct mlx5_cqe64 *cqe)
{
    struct dc_initiator *initiator = dc_initiator_of(source, cqe);
    struct event event = {.kind = EVENT_SENT};

    if (!initiator || initiator->state < DC_HELD) {
        report(source, cqe, NULL, &event);
        return;
    }

    struct connection *connection = initiator->qp.connection;
    const bool was_probing = initiator->state == DC_PROBING;
    event.counter = mlx5_send_counter(&initiator->qp, cqe);
    if (cqe->op_own >> 4 == MLX5_CQE_REQ_ERR) {
        mlx5_take_error(cqe, &event);
        /* As on RC, where a closed channel's QP is silent. */
        if (event.status == -EACCES && finds_peer_closed(initiator, cqe))
            event.status = -ETIMEDOUT;
        event.kind = was_probing ? EVENT_ENDED : EVENT_SENT;
        initiator->state = DC_DOOMED;
    } else if (was_probing) {
        event.kind = EVENT_ROOM;
        dc_hold(connection->state, connection, initiator);
    } else if (initiator->state == DC_HELD) {
        dc_note_sent(source, initiator, event.counter);
    }
    report(source, cqe, connection, &event);
}
