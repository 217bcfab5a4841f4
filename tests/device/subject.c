/* Opens the device for an experiment and runs its requests, on its one thread. The process's end cleans up.
 */
#include "tests/device/experiments.h"

#include <infiniband/mlx5dv.h>

enum {
    HARDWARE_TRIALS = 100000,
    EMULATED_TRIALS = 256,
    /* A looped-back QP loses nothing, and on Soft-RoCE a retransmission can stall a fenced request for good.
     */
    NEVER_RETRANSMIT = 0,
};

static struct ibv_qp *create_qp(const struct subject *subject, bool takes_raw_wqes)
{
    struct ibv_qp_init_attr_ex wanted = {
        .send_cq = subject->cq,
        .recv_cq = subject->cq,
        .cap = {.max_send_wr = NIC_WINDOW, .max_send_sge = 1, .max_recv_wr = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = subject->pd,
    };
    /* libmlx5 would drop a masked atomic's result if that came in the CQE. */
    struct mlx5dv_qp_init_attr direct = {
        .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
        .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
        .send_ops_flags = MLX5DV_QP_EX_WITH_RAW_WQE,
    };

    if (!takes_raw_wqes)
        return CREATED(ibv_create_qp_ex(subject->pd->context, &wanted));
    wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    return CREATED(mlx5dv_create_qp(subject->pd->context, &wanted, &direct));
}

struct subject subject_open(const char *device, enum peal_provider provider)
{
    struct subject subject = {.device.size = sizeof subject.device,
                              .capabilities.size = sizeof subject.capabilities,
                              .access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ};

    must(peal_device_find(PEAL_DEVICE_QUERY(.target = device), &subject.device, 1));
    must(peal_capabilities(subject.device.name, provider, &subject.capabilities));
    if (subject.capabilities.flags & PEAL_CAN_ATOMICS)
        subject.access |= IBV_ACCESS_REMOTE_ATOMIC;
    subject.trials = subject.capabilities.flags & PEAL_IS_HARDWARE ? HARDWARE_TRIALS : EMULATED_TRIALS;
    subject.pd = CREATED(ibv_alloc_pd(raw_open_device(subject.device.name)));
    subject.cq = CREATED(ibv_create_cq(subject.pd->context, NIC_WINDOW, NULL, NULL, 0));
    subject.qp = create_qp(&subject, provider == PEAL_PROVIDER_MLX5);
    raw_connect_to_itself(subject.qp, &subject.device, subject.access, NEVER_RETRANSMIT);
    return subject;
}

struct ibv_mr *subject_register(const struct subject *subject, void *memory, size_t bytes)
{
    return CREATED(ibv_reg_mr(subject->pd, memory, bytes, subject->access | IBV_ACCESS_LOCAL_WRITE));
}

void subject_await(const struct subject *subject)
{
    struct ibv_wc cqe;
    int polled_cqes = 0;

    AWAIT(polled_cqes != 0, polled_cqes = ibv_poll_cq(subject->cq, 1, &cqe));
    if (polled_cqes < 0)
        die("the CQ cannot be polled");
    if (cqe.status != IBV_WC_SUCCESS)
        die("a request failed: %s, vendor syndrome %#x", ibv_wc_status_str(cqe.status), cqe.vendor_err);
}

void subject_run(const struct subject *subject, struct ibv_send_wr *requests, size_t count)
{
    struct ibv_send_wr *refused;

    for (size_t i = 1; i < count; i++)
        requests[i - 1].next = &requests[i];
    requests[count - 1].send_flags |= IBV_SEND_SIGNALED;
    SUCCEEDS(ibv_post_send(subject->qp, requests, &refused));
    subject_await(subject);
}

void print_sightings(uint32_t seen, uint32_t trials)
{
    if (seen)
        printf("SEEN %" PRIu32 " times in %" PRIu32, seen, trials);
    else
        printf("never seen in %" PRIu32, trials);
}
