/* The format of send and receive WQEs, and what makes one malformed. Runs within a pass. */
#include "tests/lab/nic/model/model.h"

#include <string.h>
#include <sys/param.h>

enum {
    SIZE_MASK = 0x3f,
    MODIFIER_SHIFT = 24,
    SMALLEST_MASKED_MODIFIER = 8, /* 4 bytes; each one above it doubles the size */
    LARGEST_MASKED_MODIFIER = 11,
    INLINE_HEADER_BYTES = sizeof(struct mlx5_wqe_inl_data_seg),
    KNOWN_FLAGS = MLX5_WQE_CTRL_CQ_UPDATE | MLX5_WQE_CTRL_SOLICITED | FENCE_MODE,
};

struct receive {
    const struct mlx5_wqe_data_seg *segments;
    uint32_t count, capacity;
};

/* Copies a WQE out of the ring, round its end if need be, and returns the size that it states. */
uint32_t wqe_copy(const struct qp *qp, uint16_t index, uint8_t wqe[NIC_MAX_WQE_BYTES])
{
    uint32_t bytes = 1;
    for (uint32_t offset = 0; offset < bytes; offset += MLX5_SEND_WQE_BB, index++) {
        struct mlx5_wqe_ctrl_seg control;
        memcpy(wqe + offset, qp->send.blocks + (size_t)(index % qp->send.block_count) * MLX5_SEND_WQE_BB,
               MLX5_SEND_WQE_BB);
        memcpy(&control, wqe, sizeof control);
        bytes = (be32toh(control.qpn_ds) & SIZE_MASK) * SEGMENT_BYTES;
    }
    return bytes;
}

/* 0 if the opcode is no atomic's, or the modifier names no size. */
static uint8_t atomic_bytes(uint8_t opcode, uint32_t modifier)
{
    if (!is_masked_atomic(opcode))
        return is_atomic(opcode) ? sizeof(uint64_t) : 0;
    if (modifier < SMALLEST_MASKED_MODIFIER || modifier > LARGEST_MASKED_MODIFIER)
        return 0;
    return (uint8_t)(sizeof(uint32_t) << (modifier - SMALLEST_MASKED_MODIFIER));
}

/* An address vector follows the control segment. */
static uint32_t vector_bytes(const struct qp *qp, const struct work *work)
{
    return (qp->type == IBV_QPT_UD || qp->role == ROLE_DCI) && !is_local(work->opcode)
               ? sizeof(struct mlx5_wqe_datagram_seg)
               : 0;
}

/* What else comes before an opcode's data segments, or 0 if the QP has no such opcode. */
static uint32_t header_bytes(const struct qp *qp, const struct work *work)
{
    if (qp->type == IBV_QPT_UD && work->opcode != MLX5_OPCODE_NOP)
        return work->opcode == MLX5_OPCODE_SEND || work->opcode == MLX5_OPCODE_SEND_IMM ? SEGMENT_BYTES : 0;
    if ((qp->type == IBV_QPT_UC && has_response(work->opcode)) ||
        (qp->role == ROLE_DCI && work->opcode == MLX5_OPCODE_UMR))
        return 0;
    switch (work->opcode) {
    case MLX5_OPCODE_NOP:
    case MLX5_OPCODE_SEND:
    case MLX5_OPCODE_SEND_IMM:
    case MLX5_OPCODE_SEND_INVAL:
        return SEGMENT_BYTES;
    case MLX5_OPCODE_UMR:
        return SEGMENT_BYTES + sizeof(struct mlx5_wqe_umr_ctrl_seg) +
               sizeof(struct mlx5_wqe_mkey_context_seg);
    case MLX5_OPCODE_RDMA_WRITE:
    case MLX5_OPCODE_RDMA_WRITE_IMM:
    case MLX5_OPCODE_RDMA_READ:
        return 2 * SEGMENT_BYTES;
    case MLX5_OPCODE_ATOMIC_FA:
    case MLX5_OPCODE_ATOMIC_CS:
    case MLX5_OPCODE_ATOMIC_MASKED_FA:
    case MLX5_OPCODE_ATOMIC_MASKED_CS:
        return 2 * SEGMENT_BYTES + atomic_operand_bytes(work->opcode, work->atomic_bytes);
    default:
        return 0;
    }
}

static uint8_t malformed(const struct qp *qp, const struct work *work, const char *what)
{
    violation("QP %#x: the WQE at %u %s", qp->number, work->index, what);
    return SYNDROME(LOCAL_QP_OP_ERR);
}

static uint8_t zero_length_segment(struct qp *qp)
{
    COUNT(qp, zero_length_segments);
    violation("QP %#x: a data segment has byte count 0, which means 2 GiB", qp->number);
    return SYNDROME(LOCAL_LENGTH_ERR);
}

static const struct mlx5_wqe_data_seg *segment_at(const struct work *work, uint32_t offset)
{
    return (const void *)(work->wqe + offset);
}

static uint32_t segment_size(uint32_t byte_count)
{
    if (!(byte_count & MLX5_INLINE_SEG))
        return SEGMENT_BYTES;
    return roundup(INLINE_HEADER_BYTES + (byte_count & ~MLX5_INLINE_SEG), SEGMENT_BYTES);
}

static uint8_t check_atomic(const struct qp *qp, const struct work *work)
{
    if (!nic.settings.atomics)
        return malformed(qp, work, "is an atomic, and the device has none");
    if (!work->atomic_bytes)
        return malformed(qp, work, "is a masked atomic whose modifier names no size");
    if (!atomic_is_supported(work->opcode, work->atomic_bytes))
        return malformed(qp, work, "is an atomic of a kind or size beyond the device's capability");
    if (!is_masked_atomic(work->opcode))
        return 0;
    if (work->wqe_bytes != work->data_offset + SEGMENT_BYTES)
        return malformed(qp, work, "has the wrong number of segments for its masked atomic");
    if (be64toh(segment_at(work, work->data_offset)->addr) % work->atomic_bytes)
        return malformed(qp, work, "has a reply address that is not aligned to its masked atomic's size");
    return 0;
}

static uint8_t check_control(const struct qp *qp, const struct work *work,
                             const struct mlx5_wqe_ctrl_seg *control)
{
    if (be32toh(control->qpn_ds) >> 8 != qp->number)
        return malformed(qp, work, "names another queue pair");
    if ((uint16_t)(be32toh(control->opmod_idx_opcode) >> 8) != work->index)
        return malformed(qp, work, "states another index");
    if (!work->data_offset ||
        (!is_masked_atomic(work->opcode) && be32toh(control->opmod_idx_opcode) >> MODIFIER_SHIFT))
        return malformed(qp, work, "has an unknown opcode");
    if (work->flags & ~KNOWN_FLAGS)
        return malformed(qp, work, "has unknown flags");
    if ((work->flags & FENCE_MODE) > MLX5_WQE_CTRL_FENCE)
        return malformed(qp, work, "has an unknown fence mode");
    if (work->wqe_bytes < work->data_offset)
        return malformed(qp, work, "is too short for its opcode");
    if (work->wqe_bytes > nic.settings.max_wqe_bytes)
        return malformed(qp, work, "is larger than the device allows");
    if (vector_bytes(qp, work) &&
        !(be32toh(((const struct mlx5_wqe_av *)(const void *)(work->wqe + SEGMENT_BYTES))->dqp_dct) &
          MLX5_EXTENDED_UD_AV))
        return malformed(qp, work, "has an address vector that is not marked as the long kind");
    const char *fault = work->opcode == MLX5_OPCODE_UMR ? umr_fault(work) : NULL;
    if (fault)
        return malformed(qp, work, fault);
    return is_atomic(work->opcode) ? check_atomic(qp, work) : 0;
}

/*
 * Hardware would let a WQE without the small fence pass the UMR before it, now and then. A test could not
 * count on provoking that, so here it is a violation, unless a CQE has told of the UMR's end.
 */
static uint8_t check_small_fence(struct qp *qp, const struct work *work)
{
    struct send_queue *queue = &qp->send;
    unsigned mode = work->flags & FENCE_MODE;
    bool could_pass = queue->owes_small_fence && queue->reported != work->index &&
                      qp->attr.qp_state == IBV_QPS_RTS && (!mode || mode == PLAIN_FENCE);
    queue->owes_small_fence = could_pass || work->opcode == MLX5_OPCODE_UMR;
    if (could_pass && work->opcode != MLX5_OPCODE_NOP)
        return malformed(qp, work, "follows a UMR without the small fence");
    return 0;
}

static uint8_t measure_data(struct qp *qp, struct work *work)
{
    uint64_t length = 0, inline_length = 0;
    for (uint32_t offset = work->data_offset; offset < work->wqe_bytes;) {
        uint32_t byte_count = be32toh(segment_at(work, offset)->byte_count);
        if (!byte_count)
            return zero_length_segment(qp);
        if (byte_count & MLX5_INLINE_SEG) {
            if (has_response(work->opcode))
                return malformed(qp, work, "has inline data where a response should go");
            inline_length += byte_count & ~MLX5_INLINE_SEG;
        }
        length += byte_count & ~MLX5_INLINE_SEG;
        offset += segment_size(byte_count);
        if (offset > work->wqe_bytes)
            return malformed(qp, work, "has inline data beyond its stated size");
    }

    if (inline_length > qp->attr.cap.max_inline_data)
        return malformed(qp, work, "has more inline data than its queue pair was granted");
    if (length > (qp->type == IBV_QPT_UD ? nic.settings.mtu_bytes : nic.settings.max_msg_sz) ||
        (is_atomic(work->opcode) && length != work->atomic_bytes))
        return SYNDROME(LOCAL_LENGTH_ERR);
    work->length = (uint32_t)length;
    return 0;
}

/* Takes the next posted WQE. A malformed one comes back with its syndrome, to fail when its turn comes. */
struct work *wqe_fetch(struct qp *qp)
{
    uint8_t wqe[NIC_MAX_WQE_BYTES];
    struct mlx5_wqe_ctrl_seg control;
    uint32_t wqe_bytes = wqe_copy(qp, qp->send.fetched, wqe);
    memcpy(&control, wqe, sizeof control);

    struct work *work = allocate(sizeof *work + wqe_bytes);
    memcpy(work->wqe, wqe, wqe_bytes);
    work->wqe_bytes = wqe_bytes;
    work->index = qp->send.fetched;
    work->blocks = (uint16_t)MAX(1, howmany(wqe_bytes, MLX5_SEND_WQE_BB));
    work->opcode = (uint8_t)be32toh(control.opmod_idx_opcode);
    work->flags = control.fm_ce_se;
    work->atomic_bytes = atomic_bytes(work->opcode, be32toh(control.opmod_idx_opcode) >> MODIFIER_SHIFT);
    work->data_offset = header_bytes(qp, work);
    if (work->data_offset)
        work->data_offset += vector_bytes(qp, work);

    uint16_t posted_blocks = qp->send.posted - qp->send.fetched;
    if (work->blocks > posted_blocks) {
        work->blocks = posted_blocks;
        work->syndrome = malformed(qp, work, "runs past the doorbell record");
    } else {
        work->syndrome = check_control(qp, work, &control);
    }
    if (!work->syndrome)
        work->syndrome = check_small_fence(qp, work);
    if (!work->syndrome && !is_local(work->opcode))
        work->syndrome = measure_data(qp, work);

    qp->send.fetched += work->blocks;
    return work;
}

void wqe_describe(const struct qp *qp, const struct work *work, struct packet *request)
{
    const struct mlx5_wqe_ctrl_seg *control = (const void *)work->wqe;
    request->opcode = work->opcode;
    request->length = work->length;
    request->solicited = work->flags & MLX5_WQE_CTRL_SOLICITED;
    request->immediate = control->imm;
    if (is_send(work->opcode))
        return;

    const struct mlx5_wqe_raddr_seg *remote =
        (const void *)(work->wqe + SEGMENT_BYTES + vector_bytes(qp, work));
    request->remote_address = be64toh(remote->raddr);
    request->rkey = be32toh(remote->rkey);
    if (is_atomic(work->opcode))
        memcpy(request->operands, remote + 1, atomic_operand_bytes(work->opcode, work->atomic_bytes));
}

static void add_span(struct spans *spans, struct span span)
{
    spans->at[spans->count++] = span;
    spans->bytes += span.bytes;
}

static bool add_segment(struct spans *spans, const struct object *pd, const struct mlx5_wqe_data_seg *segment,
                        struct use use)
{
    struct span span = {NULL, be32toh(segment->lkey), be32toh(segment->byte_count), be64toh(segment->addr)};
    add_span(spans, span);
    return memory_allows(pd, span.key, span.address, span.bytes, use);
}

/* Keys are checked at each use and never remembered, since a region may be deregistered at any time. */
uint8_t wqe_local_memory(const struct qp *qp, struct work *work, struct spans *spans)
{
    struct use use = {.access = has_response(work->opcode) ? IBV_ACCESS_LOCAL_WRITE : 0,
                      .paging_operation = paging_operation(qp, work->opcode)};
    spans->count = 0;
    spans->bytes = 0;
    for (uint32_t offset = work->data_offset; offset < work->wqe_bytes;) {
        uint32_t byte_count = be32toh(segment_at(work, offset)->byte_count);
        if (byte_count & MLX5_INLINE_SEG)
            add_span(spans, (struct span){.inline_data = work->wqe + offset + INLINE_HEADER_BYTES,
                                          .bytes = byte_count & ~MLX5_INLINE_SEG});
        else if (!add_segment(spans, qp->pd, segment_at(work, offset), use))
            return SYNDROME(LOCAL_PROT_ERR);
        offset += segment_size(byte_count);
    }
    return 0;
}

/* What the next receive CQE will give as its counter. From a shared queue, this takes the WQE. */
uint16_t wqe_next_receive(struct qp *qp)
{
    struct receive_queue *queue = &qp->receive;
    if (!qp->srq)
        return queue->consumed;
    if (!queue->has_claim)
        queue->claim = srq_take(qp->srq);
    queue->has_claim = true;
    return queue->claim;
}

/* A receive WQE has no size of its own: it ends with its slot, or at a segment that has the invalid key. */
static struct receive peek_receive(const struct qp *qp)
{
    const struct receive_queue *queue = &qp->receive;
    struct receive wqe = {0};
    if (qp->srq) {
        wqe.segments = srq_segments(qp->srq, queue->has_claim ? queue->claim : qp->srq->head);
        wqe.capacity = qp->srq->entry_bytes / SEGMENT_BYTES - 1;
    } else {
        size_t slot = queue->consumed % queue->entry_count;
        wqe.segments = (const void *)(queue->entries + slot * queue->entry_bytes);
        wqe.capacity = queue->entry_bytes / SEGMENT_BYTES;
    }
    while (wqe.count < wqe.capacity && be32toh(wqe.segments[wqe.count].lkey) != MLX5_INVALID_LKEY)
        wqe.count++;
    return wqe;
}

static struct receive take_receive(struct qp *qp)
{
    wqe_next_receive(qp);
    struct receive wqe = peek_receive(qp);
    COUNT(qp, receive_wqe_fetches);
    qp->receive.has_claim = false;
    qp->receive.consumed += !qp->srq;
    wqe_log_add(qp, true, wqe.segments, MIN(wqe.count + 1, wqe.capacity) * SEGMENT_BYTES);
    return wqe;
}

bool wqe_receive_would_fault(const struct qp *qp, uint32_t bytes)
{
    struct receive wqe = peek_receive(qp);
    for (const struct mlx5_wqe_data_seg *segment = wqe.segments; segment < wqe.segments + wqe.count;
         segment++) {
        uint32_t part = MIN(bytes, be32toh(segment->byte_count));
        if (paging_would_fault(be32toh(segment->lkey), be64toh(segment->addr), part))
            return true;
        bytes -= part;
    }
    return false;
}

/* A write with immediate data uses up a receive, whose segments are then not checked. */
void wqe_skip_receive(struct qp *qp)
{
    take_receive(qp);
}

uint8_t wqe_consume_receive(struct qp *qp, struct spans *spans)
{
    struct receive wqe = take_receive(qp);
    spans->count = 0;
    spans->bytes = 0;
    for (uint32_t i = 0; i < wqe.count; i++) {
        if (!wqe.segments[i].byte_count)
            return zero_length_segment(qp);
        if (!add_segment(spans, qp->srq ? qp->srq->pd : qp->pd, &wqe.segments[i],
                         (struct use){.access = IBV_ACCESS_LOCAL_WRITE,
                                      .paging_operation = qp->type == IBV_QPT_UC ? 0 : IBV_ODP_SUPPORT_RECV}))
            return SYNDROME(LOCAL_PROT_ERR);
    }
    return 0;
}
