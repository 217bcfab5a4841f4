/*
 * What happens in user space, above the driver: calls that fail, and the ways of other vendors' providers.
 * Runs on the calling thread. libmlx5's functions are wrapped only once a setting or a fault needs that, so
 * that otherwise a program executes the same instructions as on hardware.
 */
#include "tests/lab/nic/model/model.h"

#include <errno.h>

EXPORTED bool hooked_is_supported(struct ibv_device *device) __asm__("mlx5dv_is_supported");
EXPORTED enum ibv_fork_status hooked_is_fork_initialized(void) __asm__("ibv_is_fork_initialized");

static struct ibv_context_ops libmlx5;
static struct ibv_cq_ex *(*libmlx5_create_cq_ex)(struct ibv_context *, struct ibv_cq_init_attr_ex *);

/* Every device that the launcher's sysfs lists is libmlx5's. */
bool hooked_is_supported(struct ibv_device *device)
{
    (void)device;
    return nic.settings.direct_verbs;
}

/* libibverbs asks the kernel over netlink. That is closed to it here, which it takes for an old kernel. */
enum ibv_fork_status hooked_is_fork_initialized(void)
{
    if (nic.settings.copy_on_fork)
        return IBV_FORK_UNNEEDED;

    /* RTLD_NEXT would miss a libibverbs that came with a plug-in. */
    void *library = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    __typeof__(hooked_is_fork_initialized) *ask = dlsym(library, "ibv_is_fork_initialized");
    enum ibv_fork_status status = ask();
    dlclose(library);
    return status;
}

/* The errno with which the call is to fail, or 0. */
int provider_take_fault(enum nic_call call)
{
    struct call_fault *fault = &nic.call_faults[call];
    if (!fault->count)
        return 0;
    fault->count--;
    nic.counters.failed_calls++;
    return fault->error;
}

static int lock_and_take_fault(enum nic_call call)
{
    if (!__atomic_load_n(&nic.call_faults[call].count, __ATOMIC_RELAXED))
        return 0;
    nic_lock();
    int error = provider_take_fault(call);
    nic_unlock();
    return error;
}

static int poll_cq(struct ibv_cq *cq, int capacity, struct ibv_wc *completions)
{
    int error = lock_and_take_fault(NIC_CALL_POLL_CQ);
    return error ? -error : libmlx5.poll_cq(cq, capacity, completions);
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
    nic_lock();
    int error = provider_take_fault(NIC_CALL_POLL_CQ);
    const struct cq *wrapped = object_find_anywhere(OBJECT_CQ, cq->handle);
    nic_unlock();
    return error ? error : wrapped->start_poll(cq, attr);
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    int error = lock_and_take_fault(NIC_CALL_REQ_NOTIFY_CQ);
    return error ? error : libmlx5.req_notify_cq(cq, solicited_only);
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
    if (attr->wc_flags & IBV_WC_EX_WITH_SLID && attr->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    return libmlx5_create_cq_ex(context, attr);
}

static bool refuses_posts(const struct ibv_qp *qp)
{
    return nic.settings.refuse_posts_in_error && qp->state == IBV_QPS_ERR;
}

static int post_one_send(struct ibv_qp *qp, struct ibv_send_wr wr)
{
    struct ibv_send_wr *refused;
    if (refuses_posts(qp) || (wr.opcode == IBV_WR_SEND_WITH_INV && !nic.settings.send_with_invalidate))
        return EINVAL;
    if (nic.settings.ignore_inline)
        wr.send_flags &= ~(unsigned)IBV_SEND_INLINE;

    bool is_read = wr.opcode == IBV_WR_RDMA_READ;
    bool is_gathered_write = wr.opcode == IBV_WR_RDMA_WRITE && !(wr.send_flags & IBV_SEND_INLINE);
    if (nic.settings.read_first_sge && !wr.num_sge && (is_read || is_gathered_write)) {
        wr.num_sge = wr.sg_list != NULL;
        if (is_read && !wr.sg_list) {
            nic_lock();
            violation("QP %#x: a read has a null sg_list, which this provider would follow", qp->qp_num);
            nic_unlock();
        }
    }
    wr.next = NULL;
    return libmlx5.post_send(qp, &wr, &refused);
}

static int post_one_receive(struct ibv_qp *qp, struct ibv_recv_wr wr)
{
    struct ibv_recv_wr *refused;
    if (refuses_posts(qp))
        return EINVAL;
    if (nic.settings.read_first_sge && !wr.num_sge)
        wr.num_sge = wr.sg_list != NULL;
    wr.next = NULL;
    return libmlx5.post_recv(qp, &wr, &refused);
}

/* The caller's list must stay as it is, so each request goes as a copy, with a doorbell of its own. */
static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
    int error = 0;
    while (wr && !(error = post_one_send(qp, *wr)))
        wr = wr->next;
    if (error)
        *refused = wr;
    return error;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    int error = 0;
    while (wr && !(error = post_one_receive(qp, *wr)))
        wr = wr->next;
    if (error)
        *refused = wr;
    return error;
}

/* The original is saved first, since another thread may call the wrapper at once. */
#define WRAP(function, saved, wrapper)                                \
    do {                                                              \
        if ((function) != (wrapper)) {                                \
            (saved) = (function);                                     \
            __atomic_store_n(&(function), wrapper, __ATOMIC_RELEASE); \
        }                                                             \
    } while (0)

/* libibverbs gives a CQ's own address as its user handle, and that leads to the context's functions. */
static struct ibv_cq_ex *in_user_space(const struct cq *cq)
{
    return (struct ibv_cq_ex *)(uintptr_t)cq->user_handle;
}

void provider_adopt(const struct cq *cq)
{
    const struct nic_settings *settings = &nic.settings;
    struct ibv_context_ops *ops = &in_user_space(cq)->context->ops;
    if (settings->timestamps_hide_lids)
        WRAP(verbs_get_ctx(in_user_space(cq)->context)->create_cq_ex, libmlx5_create_cq_ex, create_cq_ex);
    if (settings->ignore_inline || settings->read_first_sge || settings->refuse_posts_in_error ||
        !settings->send_with_invalidate) {
        WRAP(ops->post_send, libmlx5.post_send, post_send);
        WRAP(ops->post_recv, libmlx5.post_recv, post_recv);
    }
    if (nic.call_faults[NIC_CALL_POLL_CQ].count)
        WRAP(ops->poll_cq, libmlx5.poll_cq, poll_cq);
    if (nic.call_faults[NIC_CALL_REQ_NOTIFY_CQ].count)
        WRAP(ops->req_notify_cq, libmlx5.req_notify_cq, req_notify_cq);
}

void provider_fail_calls(enum nic_call call, unsigned count, int error)
{
    nic.call_faults[call] = (struct call_fault){count, error};
    for (struct cq *cq = LIST_FIRST(&nic.cqs); cq; cq = LIST_NEXT(cq, link)) {
        /* A dead context's CQs may have been freed without a word to the driver. */
        if (cq->object.context->dead)
            continue;
        provider_adopt(cq);
        if (call == NIC_CALL_POLL_CQ && in_user_space(cq)->start_poll)
            WRAP(in_user_space(cq)->start_poll, cq->start_poll, start_poll);
    }
}
