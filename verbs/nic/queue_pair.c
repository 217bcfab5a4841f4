/* Makes queue pairs and shared receive queues, on the threads that make channels. */
#include "verbs/nic/queue_pair.h"

#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <stdlib.h>

#include "ring/base/lines.h"
#include "verbs/base/error.h"

enum {
    SCATTERED_BYTES_MAX = 64,
};

/*
 * With scatter-to-CQE a short message lands in its CQE, and the CPU copies it to the address in the receive's
 * SGE. Only the runtime's own buffers are sure to be at that address: an application's may be a dmabuf, on a
 * GPU, or under another iova. With sq_sig_all, the kernel has responses to reads and atomics scattered too.
 */
static bool may_scatter_to_cqe(const struct connection_setup *setup)
{
    return setup->receive_size >= SCATTERED_BYTES_MAX && setup->transport->signal != PEAL_SIGNAL_ALL;
}

static struct ibv_qp *create(void *argument)
{
    struct ibv_qp_init_attr_ex attr = *(const struct ibv_qp_init_attr_ex *)argument;
    struct ibv_context *context = attr.pd->context;
    const struct connection *connection = attr.qp_context;
    struct mlx5dv_qp_init_attr direct = {
        .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
        .create_flags = connection->scatters_to_cqe ? 0 : MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE};

    return mlx5dv_is_supported(context->device) ? mlx5dv_create_qp(context, &attr, &direct)
                                                : ibv_create_qp_ex(context, &attr);
}

/*
 * A send queue may be limited in bytes, as on mlx5, so that max_qp_wr holds only for the smallest WQEs. Verbs
 * has no query for that limit.
 */
static int refuse_qp(const struct domain *domain, struct ibv_qp_init_attr_ex attr)
{
    const uint32_t asked = attr.cap.max_send_wr;
    const int error = errno;
    uint32_t good = 0;

    for (uint32_t bad = asked; errno == EINVAL && bad - good > 1;) {
        attr.cap.max_send_wr = (good + bad) / 2;
        struct ibv_qp *qp = create(&attr);
        *(qp ? &good : &bad) = attr.cap.max_send_wr;
        if (qp) {
            ibv_destroy_qp(qp);
            errno = EINVAL;
        }
    }
    if (good == 0 && attr.qp_type != IBV_QPT_RC && (error == EOPNOTSUPP || error == EINVAL))
        return refuse(EOPNOTSUPP, "%s makes no %s", domain_name(domain),
                      attr.qp_type == IBV_QPT_UD ? "UD queue pair, which PEAL_DATAGRAMS needs"
                                                 : "UC queue pair, which PEAL_UNRELIABLE needs");
    if (good == 0 || errno != EINVAL)
        return domain_refuse(domain, "a queue pair");
    return refuse(EINVAL,
                  "send_depth is %u, and %s takes at most %u with a send_sge of %u and an inline_size of %u; "
                  "lower send_depth, or both of the others",
                  asked, domain_name(domain), good, attr.cap.max_send_sge, attr.cap.max_inline_data);
}

int queue_pair_create(struct connection *connection, const struct connection_setup *setup, struct ibv_pd *pd,
                      struct directory *directory, struct ibv_qp **made)
{
    static const enum ibv_qp_type types[] = {
        [CONNECTION_RC] = IBV_QPT_RC, [CONNECTION_UC] = IBV_QPT_UC, [CONNECTION_UD] = IBV_QPT_UD};
    struct ibv_cq *cq = container_of(connection->source, struct nic_cq, source)->cq;
    struct ibv_qp_init_attr_ex attr = {.qp_context = connection,
                                       .send_cq = cq,
                                       .recv_cq = cq,
                                       .cap = {.max_send_wr = setup->send_depth,
                                               .max_recv_wr = setup->receive_depth,
                                               .max_send_sge = setup->send_sges,
                                               .max_recv_sge = setup->receive_sges,
                                               .max_inline_data = connection->max_inline},
                                       .qp_type = types[connection->type],
                                       .sq_sig_all = setup->transport->signal == PEAL_SIGNAL_ALL,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD,
                                       .pd = pd};

    if (setup->srq) {
        attr.srq = setup->srq->srq;
        attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
    }
    connection->scatters_to_cqe = connection->type != CONNECTION_UD && may_scatter_to_cqe(setup);
    *made = directory ? directory_create_qp(directory, create, &attr) : create(&attr);
    return *made ? 0 : refuse_qp(connection->source->domain, attr);
}

/*
 * The peer gets the key of the inbound credit words, and of nothing else. The outbound ones may go inline, so
 * their MR must go by their pointer.
 */
int queue_pair_adopt(struct connection *connection, const struct connection_setup *setup)
{
    struct nic_qp *nic = connection->state;
    const struct domain *domain = connection->source->domain;
    const size_t half = offsetof(struct credit_words, outbound);
    const struct range outbound = range_of(&setup->words->outbound, sizeof *setup->words - half);
    struct range inbound = range_of(setup->words, half);

    if (connection->type == CONNECTION_UD) {
        if (!(connection->destinations = lines_alloc(sizeof *connection->destinations)))
            return refuse(ENOMEM, "no memory for a queue pair's address handles");
        connection->destinations->qkey = setup->qkey;
    }
    inbound.iova_offset = domain->can.iova ? random_iova_offset(half) : 0;
    int result = range_register(&inbound, domain,
                                PEAL_REMOTE_WRITE | (rails_asked(setup->transport) ? PEAL_REMOTE_READ : 0U),
                                &nic->inbound_mr);
    if (result == 0)
        result = range_register(&outbound, domain, 0, &nic->outbound_mr);
    nic->inbound_iova = range_iova(&inbound);
    nic->words = setup->words;
    nic->regions = region_at(domain->services->regions, 0);
    nic->transport = *setup->transport;
    *setup->credit_op = (struct op){OP_WRITE,
                                    1,
                                    OP_COPIED,
                                    .length = sizeof(struct credit_update),
                                    .extent = &nic->peer_words,
                                    .local = {(uint8_t *)&setup->words->outbound,
                                              sizeof(struct credit_update), local_key(nic->outbound_mr), 0}};
    return result;
}

int srq_create(struct srq *srq)
{
    const uint32_t entries = MIN(srq->count + SPARE_SRQ_ENTRIES, srq->domain->max_pool_buffers);
    const struct range buffers = range_of(srq->bytes, srq->count * srq->stride);
    const int result = range_register(&buffers, srq->domain, 0, &srq->mr);

    if (result < 0)
        return result;
    srq->key = srq->mr->lkey;
    srq->srq = ibv_create_srq(srq->domain->pd,
                              &(struct ibv_srq_init_attr){.attr = {.max_wr = entries, .max_sge = 1}});
    return srq->srq ? 0 : domain_refuse(srq->domain, "a shared receive queue");
}

int srq_fill(struct srq *srq)
{
    for (uint32_t i = 0; i < srq->count; i++)
        if (!srq->domain->provider->srq_post(srq, srq->first_name + i))
            return refuse(EIO, "%s refused the buffers of a shared receive queue", domain_name(srq->domain));
    return 0;
}

void nic_srq_close(struct srq *srq)
{
    if (srq->srq)
        ibv_destroy_srq(srq->srq);
    srq->is_stuck = !mr_close(srq->domain, srq->mr);
    free(srq->state);
}
