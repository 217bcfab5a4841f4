/* Makes, resets and frees the CQ, the target and the initiators that a poller's connections share. Off the
 * poller. */
#include <stdlib.h>

#include "ring/base/lines.h"
#include "verbs/base/error.h"
#include "verbs/dc/dc.h"
#include "verbs/os/random.h"

enum {
    /* Each request may bring two marks and a send, and each WQE of a failed initiator has a CQE. */
    FURTHER_WQES = 3,
    FURTHER_BLOCKS = 2 * FURTHER_WQES,
    INITIATOR_CQES = DC_INITIATORS * DC_DEPTH * (1 + FURTHER_WQES),
};

void dc_source_close(struct completion_source *base)
{
    struct dc_source *source = dc_source_of(base);

    for (uint32_t i = 0; i < load_relaxed(&source->initiator_count); i++) {
        ibv_destroy_qp(source->initiators[i]->qp.nic.qp);
        free(source->initiators[i]);
    }
    if (source->target)
        ibv_destroy_qp(source->target);
    mlx5_cq_close(&source->cq);
    pthread_mutex_destroy(&source->lock);
    free(source->slots);
    free(source);
}

/* The CQ's size goes by the pool and the initiators, so it has room for any number of connections. */
int dc_source_open(const struct source_setup *given, struct completion_source **opened)
{
    struct dc_source *source = lines_alloc(sizeof *source);
    struct source_setup setup = *given;

    if (!source)
        return refuse(ENOMEM, "no memory for a completion queue's state");
    pthread_mutex_init(&source->lock, NULL);
    list_init(&source->waiting);
    list_init(&source->suspects);
    source->away = UINT32_MAX;
    source->slot_mask = power_of_two_from(setup.max_channels + 1) - 1;
    source->slots = calloc(source->slot_mask + 1, sizeof *source->slots);
    setup.capacity = power_of_two_from(INITIATOR_CQES + setup.pool_buffers + SPARE_SRQ_ENTRIES + 1) - 1;

    const int result = source->slots ? mlx5_cq_open(&source->cq, &setup)
                                     : refuse(ENOMEM, "no memory for the names of a poller's channels");
    if (result < 0) {
        dc_source_close(&source->cq.nic.source);
        return result;
    }
    source->cq.nic.source.capacity = UINT32_MAX;
    *opened = &source->cq.nic.source;
    return 0;
}

/* A target if `srq` is set. It scatters nothing, which it could do only to CQEs of 128 bytes. */
static struct ibv_qp *create(struct dc_source *source, const struct srq *srq)
{
    const struct domain *domain = source->cq.nic.source.domain;
    struct ibv_qp_init_attr_ex attr = {.send_cq = source->cq.nic.cq,
                                       .recv_cq = source->cq.nic.cq,
                                       .qp_type = IBV_QPT_DRIVER,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD,
                                       .pd = srq ? domain->pd : mlx5_pd_of(&source->cq)};
    struct mlx5dv_qp_init_attr direct = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC |
                                                      MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                                         .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
                                         .dc_init_attr.dc_type = srq ? MLX5DV_DCTYPE_DCT : MLX5DV_DCTYPE_DCI};

    if (srq) {
        attr.srq = srq->srq;
        direct.dc_init_attr.dct_access_key = source->key;
    } else {
        attr.cap = (struct ibv_qp_cap){.max_send_wr = MIN(2 * DC_DEPTH, domain->max_depth),
                                       .max_send_sge = domain->can.max_sges + 1,
                                       .max_inline_data = domain->can.max_inline};
    }
    return mlx5dv_create_qp(domain->context, &attr, &direct);
}

static struct ibv_qp *create_initiator(void *source)
{
    return create(source, NULL);
}

/* Returns false with errno set. */
static bool move(const struct dc_source *source, struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
    struct ibv_qp_attr attr = source->attr;

    attr.qp_state = state;
    attr.sq_psn = random_u64() & 0xffffff;
    return (errno = ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask)) == 0;
}

int dc_open_target(struct dc_source *source, const struct srq *srq)
{
    source->key = random_u64();
    source->longest = srq->size;
    source->retry_ns = (source->attr.retry_cnt + UINT64_C(1)) * 4096 << source->attr.timeout;

    struct ibv_qp *target = create(source, srq);
    if (!target ||
        !move(source, target, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) ||
        !move(source, target, IBV_QPS_RTR, IBV_QP_PATH_MTU | IBV_QP_AV | IBV_QP_MIN_RNR_TIMER)) {
        const int result = domain_refuse(source->cq.nic.source.domain, "a DC target");
        if (target)
            ibv_destroy_qp(target);
        return result;
    }
    /* TARGET: the SRQ is built before a CQE can be read of it. Pairs with dc_take_message(). */
    store_release(&source->srq, srq->state);
    source->plain_entries =
        source->cq.nic.extended ? 0 : ((const struct mlx5_shared *)srq->state)->entry_count;
    source->target = target;
    return 0;
}

static bool make_ready(const struct dc_source *source, struct ibv_qp *qp)
{
    return move(source, qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT) &&
           move(source, qp, IBV_QPS_RTR, IBV_QP_PATH_MTU | IBV_QP_AV) &&
           move(source, qp, IBV_QPS_RTS,
                IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC |
                    IBV_QP_SQ_PSN);
}

void dc_reset(const struct dc_source *source, struct dc_initiator *initiator)
{
    struct ibv_qp *qp = initiator->qp.nic.qp;

    /* RESET: libmlx5 has zeroed the doorbell record before the poller reads that. Pairs with bring_back(). */
    store_release(&initiator->needs_reset, !(move(source, qp, IBV_QPS_RESET, 0) && make_ready(source, qp)));
}

void dc_tend(const struct connection *connection)
{
    const struct dc_source *source = dc_source_of(connection->source);

    /* These pair with INITIATOR below, and EVICTED in initiators.c. */
    for (uint32_t i = 0; i < load_acquire(&source->initiator_count); i++)
        if (load_acquire(&source->initiators[i]->needs_reset))
            dc_reset(source, source->initiators[i]);
}

/* How many of the largest requests a ring holds. A send's name takes the room of a write's address. */
static uint32_t depth_of(const struct mlx5dv_qp *layout, const struct domain *domain)
{
    const size_t largest =
        BLOCK_BYTES + UNIT_BYTES + mlx5_largest_data(domain, domain->can.max_sges, domain->can.max_inline);

    return (uint32_t)MIN(layout->sq.wqe_cnt / (round_up(largest, BLOCK_BYTES) / BLOCK_BYTES + FURTHER_BLOCKS),
                         DC_DEPTH);
}

/* Nothing in a bracket may pass the opening mark, and the closing mark must wait for reads too. */
static void prepare_controls(struct dc_initiator *initiator, const struct domain *domain)
{
    const uint8_t order_flags = domain->can.passes_writes ? STRONG_ORDERING : 0;

    initiator->write = initiator->qp.control;
    dc_put_opcode((uint8_t *)&initiator->write, MLX5_OPCODE_RDMA_WRITE, UNITS_PER_BLOCK + DC_MARK_UNITS);
    initiator->first = initiator->write;
    initiator->first.fm_ce_se = order_flags;
    initiator->closing = initiator->opening = initiator->first;
    initiator->closing.fm_ce_se = MLX5_WQE_CTRL_CQ_UPDATE | (order_flags ? order_flags : MLX5_WQE_CTRL_FENCE);
}

static int take_over(struct dc_source *source, struct ibv_qp *made)
{
    const struct domain *domain = source->cq.nic.source.domain;
    const uint32_t index = load_relaxed(&source->initiator_count);
    struct mlx5dv_qp layout = {0};

    if (!make_ready(source, made) ||
        (errno = mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {made, &layout}}, MLX5DV_OBJ_QP)))
        return domain_refuse(domain, "a DC initiator");
    if (index == 0)
        source->depth = depth_of(&layout, domain);
    if (layout.sq.stride != BLOCK_BYTES || source->depth == 0 || depth_of(&layout, domain) < source->depth)
        return refuse(EOPNOTSUPP, "libmlx5 made a smaller ring than a DC initiator needs; use qp_type rc");

    struct dc_initiator *initiator =
        lines_alloc(sizeof *initiator + layout.sq.wqe_cnt * sizeof initiator->qp.counters[0]);
    if (!initiator)
        return refuse(ENOMEM, "no memory for a queue pair's state");
    mlx5_qp_lay_out(&initiator->qp, &source->cq, made, &layout);
    initiator->qp.nic.regions = region_at(domain->services->regions, 0);
    initiator->index = (uint8_t)index;
    prepare_controls(initiator, domain);
    source->initiators[index] = initiator;
    directory_file(&source->cq.directory, made->qp_num, &initiator->qp);
    /* INITIATOR: it is built before the poller can take it. Pairs with away_bits(). */
    store_release(&source->initiator_count, index + 1);
    return 0;
}

int dc_add_initiator(struct dc_source *source)
{
    struct ibv_qp *made = directory_create_qp(&source->cq.directory, create_initiator, source);
    const int result =
        made ? take_over(source, made) : domain_refuse(source->cq.nic.source.domain, "a DC initiator");

    if (result < 0 && made)
        ibv_destroy_qp(made);
    return result;
}
