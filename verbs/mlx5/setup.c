/* Has libmlx5 make the queues, and takes them over. Runs on the threads that make and end channels. */
#include <stdlib.h>
#include <string.h>

#include "ring/lines.h"
#include "verbs/error.h"
#include "verbs/mlx5/mlx5.h"

const char *mlx5_obstacle(struct ibv_context *context)
{
    if (!mlx5dv_is_supported(context->device))
        return "it is not an mlx5 device";
    if (getenv("MLX5_QP_SIGNATURE"))
        return "MLX5_QP_SIGNATURE is set, which changes the format of work requests";
    return NULL;
}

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

static void engine_close(struct engine *base)
{
    struct mlx5_engine *engine = container_of(base, struct mlx5_engine, nic.engine);

    nic_engine_close(&engine->nic);
    register_close(&engine->own);
    directory_close(&engine->directory);
    free(engine);
}

static int take_over_cq(struct mlx5_engine *engine, const struct engine_setup *setup)
{
    struct mlx5dv_cq layout = {0};

    errno = mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {engine->nic.cq, &layout}}, MLX5DV_OBJ_CQ);
    if (errno)
        return domain_refuse(setup->domain, "a completion queue for direct use");

    engine->cqes = (uint8_t *)layout.buf + layout.cqe_size - sizeof(struct mlx5_cqe64);
    engine->cqe_stride = layout.cqe_size;
    engine->cqe_count = layout.cqe_cnt;
    engine->records = (_Atomic uint32_t *)layout.dbrec;
    engine->arm_register = (uint8_t *)layout.cq_uar + MLX5_CQ_DOORBELL;
    engine->cq_number = layout.cqn;
    return 0;
}

static int engine_open(const struct engine_setup *setup, struct engine **opened)
{
    struct mlx5_engine *engine = lines_alloc(sizeof *engine);

    if (!engine)
        return refuse(ENOMEM, "no memory for a completion queue's state");

    int result = nic_engine_open(&engine->nic, setup);
    if (result == 0)
        result = take_over_cq(engine, setup);
    if (result == 0)
        result = nic_engine_watch(&engine->nic, setup);
    if (result < 0) {
        engine_close(&engine->nic.engine);
        return result;
    }
    if (setup->sibling) {
        engine->shared = container_of(setup->sibling, struct mlx5_engine, nic.engine)->shared;
    } else {
        engine->shared = &engine->own;
        register_open(&engine->own, setup->domain);
    }
    *opened = &engine->nic.engine;
    return 0;
}

static int shared_open(struct shared_queue *queue)
{
    struct mlx5dv_srq layout = {0};
    const int result = shared_queue_create(queue);

    if (result < 0)
        return result;
    errno = mlx5dv_init_obj(&(struct mlx5dv_obj){.srq = {queue->srq, &layout}}, MLX5DV_OBJ_SRQ);
    if (errno)
        return domain_refuse(queue->domain, "a shared receive queue for direct use");
    if (layout.head != 0 || layout.tail < queue->count || layout.tail > UINT16_MAX ||
        layout.stride != 2 * UNIT_BYTES)
        return refuse(EOPNOTSUPP,
                      "libmlx5 made a shared receive queue that the mlx5 provider cannot drive; use verbs");

    struct mlx5_shared *shared = lines_alloc(sizeof *shared + (layout.tail + 1) * sizeof shared->buffers[0]);
    if (!shared)
        return refuse(ENOMEM, "no memory for a shared receive queue's state");
    *shared = (struct mlx5_shared){layout.buf, (_Atomic uint32_t *)layout.dbrec, layout.stride,
                                   layout.tail + 1, .last_free = (uint16_t)layout.tail};
    for (uint32_t i = 0; i < shared->entry_count; i++)
        shared->buffers[i] = UINT16_MAX;
    queue->state = shared;
    return 0;
}

static bool rings_suffice(const struct mlx5dv_qp *layout, const struct pair *pair,
                          const struct pair_setup *setup)
{
    const size_t atomic =
        UNIT_BYTES +
        (pair->engine->domain->can.masked_atomic_sizes ? sizeof(struct masked_operands) : UNIT_BYTES);
    const size_t body =
        MAX(MAX(setup->send_segments * UNIT_BYTES, pair->max_inline + sizeof(uint32_t)), atomic);
    const size_t largest = round_up((size_t)2 * UNIT_BYTES + body, BLOCK_BYTES);

    return layout->sq.stride == BLOCK_BYTES &&
           (size_t)layout->sq.wqe_cnt * BLOCK_BYTES >= setup->send_depth * largest &&
           (setup->shared || (layout->rq.wqe_cnt >= setup->receive_depth &&
                              layout->rq.stride >= setup->receive_segments * UNIT_BYTES));
}

static int take_over_qp(struct pair *pair, struct ibv_qp *qp, const struct pair_setup *setup)
{
    struct mlx5_engine *engine = container_of(pair->engine, struct mlx5_engine, nic.engine);
    const struct domain *domain = pair->engine->domain;
    struct mlx5dv_qp layout = {0};

    errno = mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp, &layout}}, MLX5DV_OBJ_QP);
    if (errno)
        return domain_refuse(domain, "a queue pair for direct use");
    if (!rings_suffice(&layout, pair, setup))
        return refuse(EOPNOTSUPP, "libmlx5 made smaller rings than the mlx5 provider needs; use verbs");

    struct mlx5_pair *mlx5 = lines_alloc(sizeof *mlx5 + layout.sq.wqe_cnt * sizeof mlx5->counters[0]);
    if (!mlx5)
        return refuse(ENOMEM, "no memory for a queue pair's state");

    const uint32_t half_bytes = engine->shared->parent ? layout.bf.size : 0;
    *mlx5 = (struct mlx5_pair){
        .nic.qp = qp,
        .send_ring = layout.sq.buf,
        .send_mask = layout.sq.wqe_cnt * BLOCK_BYTES - 1,
        .qp_word = qp->qp_num << 8,
        .max_inline = pair->max_inline,
        .block_mask = layout.sq.wqe_cnt - 1,
        .short_bytes = {MIN(pair->max_inline, BLOCK_BYTES - UNIT_BYTES - INLINE_HEADER_BYTES),
                        MIN(pair->max_inline, BLOCK_BYTES - 2 * UNIT_BYTES - INLINE_HEADER_BYTES)},
        .encoded_flags = htobe64((uint64_t)(setup->signal_all ? MLX5_WQE_CTRL_CQ_UPDATE : 0) << 32),
        .blueflame_bytes = domain->blueflame_allowed && !blueflame_shut_up() ? half_bytes : 0,
        .half_bytes = half_bytes,
        .doorbell = layout.bf.reg,
        .shared = engine->shared,
        .records = (_Atomic uint32_t *)layout.dbrec,
        .address = pair->address,
        .shared_queue = setup->shared ? setup->shared->state : NULL,
        .receive_ring = layout.rq.buf,
        .receive_mask = layout.rq.wqe_cnt - 1,
        .receive_stride = layout.rq.stride,
    };
    pair->state = mlx5;
    pair->posts_all = true;
    pair->blueflame = mlx5->blueflame_bytes > 0;
    directory_file(&engine->directory, qp->qp_num, mlx5);
    return 0;
}

static int pair_open(struct pair *pair, const struct pair_setup *setup)
{
    struct mlx5_engine *engine = container_of(pair->engine, struct mlx5_engine, nic.engine);
    struct ibv_pd *pd = engine->shared->parent ? engine->shared->parent : pair->engine->domain->pd;
    struct ibv_qp *qp = queue_pair_create(pair, setup, pd, &engine->directory);
    const int result =
        qp ? take_over_qp(pair, qp, setup) : domain_refuse(pair->engine->domain, "a queue pair");

    if (qp && result < 0)
        ibv_destroy_qp(qp);
    return result;
}

static void forget(struct pair *pair)
{
    const struct mlx5_pair *mlx5 = pair->state;

    directory_file(&container_of(pair->engine, struct mlx5_engine, nic.engine)->directory, mlx5->qp_word >> 8,
                   NULL);
}

const struct provider mlx5_provider = {
    .kind = PEAL_PROVIDER_MLX5,
    .flushes = true,
    .wide_results_big_endian = true,
    .post_sends = mlx5_post_sends,
    .post_receives = mlx5_post_receives,
    .shared_post = mlx5_shared_post,
    .poll = mlx5_poll,
    .arm = mlx5_arm,
    .forget = forget,
    .engine_open = engine_open,
    .engine_close = engine_close,
    .shared_open = shared_open,
    .pair_open = pair_open,
    .pair_halt = nic_pair_halt,
    .pair_destroy = nic_pair_destroy,
};
