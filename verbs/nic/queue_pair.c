/* Makes queue pairs and shared receive queues, on the threads that make channels. */
#include "verbs/nic/queue_pair.h"

#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <stdlib.h>

/*
 * With scatter-to-CQE, small messages land in the CQE. The mlx5 provider would never copy them out, and
 * libmlx5 would have the CPU do so even to a dmabuf or a GPU's address.
 */
static struct ibv_qp *create(void *argument)
{
    struct ibv_qp_init_attr_ex attr = *(const struct ibv_qp_init_attr_ex *)argument;
    struct ibv_context *context = attr.pd->context;
    struct mlx5dv_qp_init_attr direct = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                                         .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE};

    return mlx5dv_is_supported(context->device) ? mlx5dv_create_qp(context, &attr, &direct)
                                                : ibv_create_qp_ex(context, &attr);
}

struct ibv_qp *queue_pair_create(struct connection *connection, const struct connection_setup *setup,
                                 struct ibv_pd *pd, struct directory *directory)
{
    struct ibv_cq *cq = container_of(connection->source, struct nic_cq, source)->cq;
    struct ibv_qp_init_attr_ex attr = {.qp_context = connection,
                                       .send_cq = cq,
                                       .recv_cq = cq,
                                       .cap = nic_capacities(connection, setup),
                                       .qp_type = IBV_QPT_RC,
                                       .sq_sig_all = setup->signal_all,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD,
                                       .pd = pd};

    if (setup->shared) {
        attr.srq = setup->shared->srq;
        attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
    }
    return directory ? directory_create_qp(directory, create, &attr) : create(&attr);
}

int srq_create(struct srq *shared)
{
    shared->srq = ibv_create_srq(
        shared->domain->pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = shared->count, .max_sge = 1}});
    return shared->srq ? 0 : domain_refuse(shared->domain, "a shared receive queue");
}

void srq_destroy(struct srq *shared)
{
    if (shared->srq)
        ibv_destroy_srq(shared->srq);
    free(shared->state);
}
