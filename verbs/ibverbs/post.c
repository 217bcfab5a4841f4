/* Describes the verbs provider's work requests for memory windows. Runs on the poller. */
#include "verbs/ibverbs/ibverbs.h"

/* The poller holds the SGE's region. */
static struct ibv_mr *mr_of(const struct connection *connection, const struct sge *sge)
{
    const struct nic_qp *nic = connection->state;
    const uint32_t domain = connection->source->domain->index;
    const struct extent *extent = nic->regions[sge->region].extents;

    while (extent->registration.keys[domain] != sge->key)
        extent++;
    return extent->registration.mrs[domain];
}

bool ibverbs_describe_window(const struct connection *connection, enum op_kind kind, struct window *window,
                             struct ibv_send_wr *wr)
{
    const struct send_queue *sends = &connection->sends;

    wr->num_sge = 0;
    if (kind == OP_WINDOW_CLOSE) {
        wr->opcode = IBV_WR_LOCAL_INV;
        wr->invalidate_rkey = window->key;
        return true;
    }
    /* ibv_post_send() takes the old key from the ibv_mw, so one list can bind a window only once. */
    if (window->bound_at - sends->posted < sends->queued - sends->posted)
        return false;
    window->bound_at = sends->queued;
    window->mw->rkey = window->previous_key;
    wr->opcode = IBV_WR_BIND_MW;
    wr->imm_data = 0; /* librxe refuses any other */
    wr->bind_mw.mw = window->mw;
    wr->bind_mw.rkey = window->key;
    wr->bind_mw.bind_info = (struct ibv_mw_bind_info){
        mr_of(connection, &window->bytes), sge_iova(connection->state, &window->bytes), window->bytes.length,
        verbs_rights(window->rights) | IBV_ACCESS_ZERO_BASED};
    return true;
}
