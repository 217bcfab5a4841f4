/* Has libmlx5 make the queues, and takes them over. Runs on the threads that make and end channels. */
#include <stdlib.h>
#include <string.h>

#include "ring/base/lines.h"
#include "verbs/base/error.h"
#include "verbs/mlx5/mlx5.h"

/* A thread domain does not heed this variable, so peal does. */
static bool blueflame_shut_up(void)
{
    const char *setting = getenv("MLX5_SHUT_UP_BF");

    return setting && strcmp(setting, "0") != 0;
}

static void register_close(struct mlx5_register *own)
{
    if (own->parent)
        ibv_dealloc_pd(own->parent);
    if (own->thread_domain)
        ibv_dealloc_td(own->thread_domain);
    *own = (struct mlx5_register){0};
}

/* Without a thread domain the register is shared, and only the atomic 8-byte doorbell is safe. */
static void register_open(struct mlx5_register *own, const struct domain *domain)
{
    own->thread_domain = ibv_alloc_td(domain->context, &(struct ibv_td_init_attr){0});
    if (own->thread_domain)
        own->parent = ibv_alloc_parent_domain(
            domain->context,
            &(struct ibv_parent_domain_init_attr){.pd = domain->pd, .td = own->thread_domain});
    if (!own->parent)
        register_close(own);
}

void mlx5_cq_close(struct mlx5_cq *cq)
{
    nic_cq_close(&cq->nic);
    register_close(&cq->own);
    directory_close(&cq->directory);
}

static void source_close(struct completion_source *base)
{
    mlx5_cq_close(mlx5_cq_of(base));
    free(mlx5_cq_of(base));
}

static int take_over_cq(struct mlx5_cq *source, const struct source_setup *setup)
{
    struct mlx5dv_cq layout = {0};

    errno = mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {source->nic.cq, &layout}}, MLX5DV_OBJ_CQ);
    if (errno)
        return domain_refuse(setup->domain, "a completion queue for direct use");

    mlx5_cq_lay_out(source, layout.buf, layout.cqe_size, layout.cqe_cnt);
    source->records = (_Atomic uint32_t *)layout.dbrec;
    source->arm_register = (uint8_t *)layout.cq_uar + MLX5_CQ_DOORBELL;
    source->cq_number = layout.cqn;
    return 0;
}

int mlx5_cq_open(struct mlx5_cq *cq, const struct source_setup *setup)
{
    int result = nic_cq_open(&cq->nic, setup);

    if (result < 0 || (result = take_over_cq(cq, setup)) < 0 || (result = nic_cq_watch(&cq->nic, setup)) < 0)
        return result;
    if (setup->sibling) {
        cq->shared = mlx5_cq_of(setup->sibling)->shared;
    } else {
        cq->shared = &cq->own;
        register_open(&cq->own, setup->domain);
    }
    return 0;
}

static int source_open(const struct source_setup *setup, struct completion_source **opened)
{
    struct mlx5_cq *source = lines_alloc(sizeof *source);

    if (!source)
        return refuse(ENOMEM, "no memory for a completion queue's state");

    const int result = mlx5_cq_open(source, setup);
    if (result < 0)
        source_close(&source->nic.source);
    else
        *opened = &source->nic.source;
    return result;
}

static int srq_open(struct srq *queue)
{
    struct mlx5dv_srq layout = {0};
    const int result = srq_create(queue);

    if (result < 0)
        return result;
    errno = mlx5dv_init_obj(&(struct mlx5dv_obj){.srq = {queue->srq, &layout}}, MLX5DV_OBJ_SRQ);
    if (errno)
        return domain_refuse(queue->domain, "a shared receive queue for direct use");
    if (layout.head != 0 || layout.tail < queue->count || layout.tail > UINT16_MAX ||
        layout.stride != SRQ_ENTRY_BYTES)
        return refuse(EOPNOTSUPP,
                      "libmlx5 made a shared receive queue that the mlx5 provider cannot drive; use verbs");

    struct mlx5_shared *shared = lines_alloc(sizeof *shared + (layout.tail + 1) * sizeof shared->buffers[0]);
    if (!shared)
        return refuse(ENOMEM, "no memory for a shared receive queue's state");
    *shared = (struct mlx5_shared){layout.buf, (_Atomic uint32_t *)layout.dbrec, layout.tail + 1,
                                   .last_free = (uint16_t)layout.tail};
    /* The buffers differ only in their addresses, so a post writes no more than that. */
    for (uint32_t i = 0; i < shared->entry_count; i++) {
        shared->buffers[i] = UINT16_MAX;
        mlx5dv_set_data_seg((void *)(mlx5_shared_entry(shared, i) + 1), queue->size + queue->trailer,
                            queue->key, 0);
    }
    queue->state = shared;
    return srq_fill(queue);
}

static bool rings_suffice(const struct mlx5dv_qp *layout, const struct connection *connection,
                          const struct connection_setup *setup)
{
    const size_t data = MAX(setup->send_sges * UNIT_BYTES, connection->max_inline + sizeof(uint32_t));
    const size_t largest = connection->type == CONNECTION_UD
                               ? round_up(BLOCK_BYTES + data, BLOCK_BYTES)
                               : MAX(round_up((size_t)2 * UNIT_BYTES +
                                                  mlx5_largest_data(connection->source->domain,
                                                                    setup->send_sges, connection->max_inline),
                                              BLOCK_BYTES),
                                     BIND_BYTES);

    return layout->sq.stride == BLOCK_BYTES &&
           (size_t)layout->sq.wqe_cnt * BLOCK_BYTES >= setup->send_depth * largest &&
           (setup->srq || (layout->rq.wqe_cnt >= setup->receive_depth &&
                           layout->rq.stride >= setup->receive_sges * UNIT_BYTES));
}

void mlx5_qp_lay_out(struct mlx5_qp *mlx5, const struct mlx5_cq *cq, struct ibv_qp *made,
                     const struct mlx5dv_qp *layout)
{
    const uint32_t half_bytes = cq->shared->parent ? layout->bf.size : 0;

    *mlx5 = (struct mlx5_qp){
        .nic.qp = made,
        .send_ring = layout->sq.buf,
        .send_ring_end = (uintptr_t)layout->sq.buf + (size_t)layout->sq.wqe_cnt * BLOCK_BYTES,
        .send_mask = layout->sq.wqe_cnt * BLOCK_BYTES - 1,
        .number = made->qp_num,
        .block_mask = layout->sq.wqe_cnt - 1,
        .control.qpn_ds = htobe32(made->qp_num << 8),
        .blueflame_units = cq->nic.source.domain->blueflame_allowed && !blueflame_shut_up()
                               ? (uint8_t)MIN(half_bytes / BLOCK_BYTES * UNITS_PER_BLOCK, UINT8_MAX)
                               : 0,
        .half_bytes = half_bytes,
        .doorbell = layout->bf.reg,
        .shared = cq->shared,
        .records = (_Atomic uint32_t *)layout->dbrec,
        .receive_ring = layout->rq.buf,
        .receive_mask = layout->rq.wqe_cnt - 1,
        .receive_stride = layout->rq.stride,
    };
}

static int take_over_qp(struct connection *connection, struct ibv_qp *made,
                        const struct connection_setup *setup)
{
    struct mlx5_cq *source = mlx5_cq_of(connection->source);
    const struct domain *domain = connection->source->domain;
    struct mlx5dv_qp layout = {0};

    errno = mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {made, &layout}}, MLX5DV_OBJ_QP);
    if (errno)
        return domain_refuse(domain, "a queue pair for direct use");
    if (!rings_suffice(&layout, connection, setup))
        return refuse(EOPNOTSUPP, "libmlx5 made smaller rings than the mlx5 provider needs; use verbs");

    struct mlx5_qp *mlx5 = lines_alloc(sizeof *mlx5 + layout.sq.wqe_cnt * sizeof mlx5->counters[0]);
    if (!mlx5)
        return refuse(ENOMEM, "no memory for a queue pair's state");

    mlx5_qp_lay_out(mlx5, source, made, &layout);
    mlx5->short_inline = connection->type == CONNECTION_UD ? 0 : MIN(connection->max_inline, UINT8_MAX);
    mlx5->control.fm_ce_se = setup->transport->signal == PEAL_SIGNAL_ALL ? MLX5_WQE_CTRL_CQ_UPDATE : 0;
    mlx5->connection = connection;
    mlx5->srq = setup->srq ? setup->srq->state : NULL;
    connection->state = mlx5;
    connection->may_spare_cqes = setup->transport->signal != PEAL_SIGNAL_ALL;
    connection->blueflame = mlx5->blueflame_units > 0;
    directory_file(&source->directory, made->qp_num, mlx5);
    return 0;
}

static int connection_open(struct connection *connection, const struct connection_setup *setup)
{
    struct mlx5_cq *source = mlx5_cq_of(connection->source);
    struct ibv_qp *made = NULL;
    int result = queue_pair_create(connection, setup, mlx5_pd_of(source), &source->directory, &made);

    if (result == 0 && (result = take_over_qp(connection, made, setup)) < 0)
        ibv_destroy_qp(made);
    return result < 0 ? result : queue_pair_adopt(connection, setup);
}

/* What was written and not rung is dropped, so that a NOP may take its place. */
static void stop(struct connection *connection, int cause)
{
    struct mlx5_qp *mlx5 = connection->state;

    (void)cause;
    mlx5->next_block = be32toh(load_relaxed(&mlx5->records[MLX5_SND_DBR]));
}

static void forget(struct connection *connection)
{
    const struct mlx5_qp *mlx5 = connection->state;

    directory_file(&mlx5_cq_of(connection->source)->directory, mlx5->number, NULL);
}

static void drained(struct connection *connection)
{
    struct mlx5_cq *cq = mlx5_cq_of(connection->source);

    cq->last_number = 0;
    cq->last_qp = NULL;
}

const struct provider mlx5_provider = {
    .kind = PEAL_PROVIDER_MLX5,
    NIC_PROVIDER,
    .wide_results_big_endian = true,
    .post_receives = mlx5_post_receives,
    .srq_post = mlx5_srq_post,
    .arm = mlx5_arm,
    .stop = stop,
    .drained = drained,
    .forget = forget,
    .source_open = source_open,
    .source_close = source_close,
    .srq_open = srq_open,
    .connection_open = connection_open,
};
