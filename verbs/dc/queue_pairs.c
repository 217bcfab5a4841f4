/* Makes, resets and frees the CQ, the target and the initiators that a poller's connections share. Off the
 * poller. */
#include <stdlib.h>

#include "ring/base/lines.h"
#include "verbs/base/error.h"
#include "verbs/dc/dc.h"
#include "verbs/os/random.h"

enum {
    /* Each request may be two WQEs, and each WQE of a failed initiator has a CQE. */
    INITIATOR_CQES = DC_INITIATORS * DC_DEPTH * 2,
    IMMEDIATE_BLOCKS = 2,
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
        attr.cap = (struct ibv_qp_cap){.max_send_wr = MIN(DC_DEPTH, domain->max_depth),
                                       .max_send_sge = domain->can.max_sges,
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

    /* RESET: libmlx5 has zeroed the doorbell record before the poller reads that. Pairs with collect(). */
    store_release(&initiator->needs_reset, !(move(source, qp, IBV_QPS_RESET, 0) && make_ready(source, qp)));
}

/* How many of the largest requests a ring holds. */
static uint32_t depth_of(const struct mlx5dv_qp *layout, const struct domain *domain)
{
    const size_t largest =
        BLOCK_BYTES + UNIT_BYTES + mlx5_largest_data(domain, domain->can.max_sges, domain->can.max_inline);

    return (uint32_t)MIN(
        layout->sq.wqe_cnt / (round_up(largest, BLOCK_BYTES) / BLOCK_BYTES + IMMEDIATE_BLOCKS), DC_DEPTH);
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
    source->initiators[index] = initiator;
    directory_file(&source->cq.directory, made->qp_num, initiator);
    /* INITIATOR: it is built before the poller can take it. Pairs with collect(). */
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
