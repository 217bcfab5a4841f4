/* Makes SRD QPs and what they use, and reads their CQs. qp.h says where each function runs. */
#include "verbs/efa/qp.h"

#include <infiniband/efadv.h>

#include "verbs/base/error.h"
#include "verbs/efa/packet.h"
#include "verbs/os/pages.h"

enum {
    /* Not endless, so that a stalled peer gives the send queue back to the others. */
    RNR_RETRIES = 3,
};

static struct ibv_pd *pd_of(const struct efa_qp *qp, const struct domain *domain)
{
    return qp->own_pd ? qp->own_pd : domain->pd;
}

static size_t receives_length(const struct efa_qp *qp)
{
    return (size_t)qp->receive_count * qp->receive_bytes;
}

static int make_ready(const struct efa_qp *qp, const struct domain *domain)
{
    struct ibv_qp_attr attr = {.port_num = domain->port, .qkey = qp->qkey, .rnr_retry = RNR_RETRIES};
    const int masks[] = {[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
                         [IBV_QPS_RTS] = IBV_QP_SQ_PSN | (domain->can.srd.limits_rnr ? IBV_QP_RNR_RETRY : 0)};

    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        if ((errno = ibv_modify_qp(&qp->qp->qp_base, &attr, IBV_QP_STATE | masks[attr.qp_state])) != 0)
            return domain_refuse(domain, "an SRD queue pair ready");
    return 0;
}

static int open_queues(struct efa_qp *qp, const struct domain *domain, const struct efa_qp_plan *plan)
{
    const uint32_t rights = plan->receive_count > 0 ? 0 : domain->can.srd.rights;
    struct ibv_cq_init_attr_ex attr = {.cqe = plan->send_depth + plan->receive_count,
                                       .channel = plan->events,
                                       .comp_vector = plan->vector,
                                       .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_SRC_QP |
                                                   IBV_WC_EX_WITH_SLID};

    if (!(qp->cq = ibv_create_cq_ex(domain->context, &attr)))
        return domain_refuse(domain, "a completion queue");

    struct efadv_qp_init_attr srd = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
    struct ibv_qp_init_attr_ex init = {
        .qp_type = IBV_QPT_DRIVER,
        .send_cq = ibv_cq_ex_to_cq(qp->cq),
        .recv_cq = ibv_cq_ex_to_cq(qp->cq),
        .cap = {plan->send_depth, MAX(plan->receive_count, 1), .max_send_sge = 2, .max_recv_sge = 1,
                .max_inline_data = sizeof(struct efa_header)},
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = pd_of(qp, domain),
        .send_ops_flags = IBV_QP_EX_WITH_SEND | (rights & PEAL_REMOTE_READ ? IBV_QP_EX_WITH_RDMA_READ : 0U) |
                          (rights & PEAL_REMOTE_WRITE ? IBV_QP_EX_WITH_RDMA_WRITE : 0U),
    };
    struct ibv_qp *made = efadv_create_qp_ex(domain->context, &init, &srd, sizeof srd);
    if (!made)
        return domain_refuse(domain, "an SRD queue pair");
    qp->qp = ibv_qp_to_qp_ex(made);
    return make_ready(qp, domain);
}

static int open_receives(struct efa_qp *qp, const struct domain *domain)
{
    if (!(qp->receives = pages_alloc(receives_length(qp), "the packets of an SRD queue pair")))
        return -ENOMEM;

    const int result =
        efa_qp_register(qp, domain, range_of(qp->receives, receives_length(qp)), &qp->receives_mr);
    for (uint32_t index = 0; result == 0 && index < qp->receive_count; index++)
        if ((errno = efa_post_receives(qp, &index, 1)) != 0)
            return refuse_errno("cannot post receives on %s", domain_name(domain));
    return result;
}

int efa_qp_open(struct efa_qp *qp, const struct domain *domain, const struct efa_qp_plan *plan)
{
    *qp = (struct efa_qp){
        .qkey = plan->qkey, .receive_count = plan->receive_count, .receive_bytes = plan->receive_bytes};
    if (plan->receive_count > 0 && !(qp->own_pd = ibv_alloc_pd(domain->context)))
        return domain_refuse(domain, "a protection domain");

    const int result = open_queues(qp, domain, plan);
    return result < 0 || plan->receive_count == 0 ? result : open_receives(qp, domain);
}

void efa_qp_close(struct efa_qp *qp, const struct domain *domain)
{
    if (qp->qp)
        ibv_destroy_qp(&qp->qp->qp_base);
    if (qp->cq)
        ibv_destroy_cq(ibv_cq_ex_to_cq(qp->cq));
    if (mr_close(domain, qp->receives_mr))
        pages_free(qp->receives, receives_length(qp));
    if (qp->own_pd)
        ibv_dealloc_pd(qp->own_pd);
    *qp = (struct efa_qp){0};
}

int efa_qp_register(const struct efa_qp *qp, const struct domain *domain, struct range range,
                    struct ibv_mr **mr)
{
    *mr = ibv_reg_mr_iova2(pd_of(qp, domain), (void *)range.address, range.length, range_iova(&range),
                           IBV_ACCESS_LOCAL_WRITE);
    return *mr ? 0 : domain_refuse(domain, "a registration for packets");
}

int efa_qp_reach(const struct efa_qp *qp, const struct domain *domain, const uint8_t gid[16],
                 struct ibv_ah **ah)
{
    struct ibv_ah_attr attr = {.is_global = 1, .port_num = domain->port};

    memcpy(attr.grh.dgid.raw, gid, sizeof attr.grh.dgid.raw);
    if ((*ah = ibv_create_ah(pd_of(qp, domain), &attr)))
        return 0;
    return errno == EINVAL
               ? refuse(EHOSTUNREACH,
                        "%s knows no way to the peer's EFA; both must be in one availability zone",
                        domain_name(domain))
               : domain_refuse(domain, "an address handle");
}

int efa_post_receives(const struct efa_qp *qp, const uint32_t *indexes, uint32_t count)
{
    struct ibv_recv_wr wrs[CQES_PER_POLL], *refused;
    struct ibv_sge sges[CQES_PER_POLL];

    for (uint32_t i = 0; i < count; i++) {
        sges[i] = (struct ibv_sge){(uintptr_t)qp->receives + (size_t)indexes[i] * qp->receive_bytes,
                                   qp->receive_bytes, qp->receives_mr->lkey};
        wrs[i] = (struct ibv_recv_wr){indexes[i], i + 1 < count ? &wrs[i + 1] : NULL, &sges[i], 1};
    }
    return count > 0 ? ibv_post_recv(&qp->qp->qp_base, wrs, &refused) : 0;
}

int efa_read_cqes(const struct efa_qp *qp, struct ibv_wc wcs[static CQES_PER_POLL])
{
    struct ibv_cq_ex *cq = qp->cq;
    int count = 0;
    int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});

    while (error == 0) {
        struct ibv_wc *wc = &wcs[count++];
        *wc = (struct ibv_wc){cq->wr_id, .status = cq->status};
        if (unlikely(wc->status != IBV_WC_SUCCESS)) {
            wc->vendor_err = ibv_wc_read_vendor_err(cq);
        } else if (!(wc->wr_id & EFA_ID_SEND)) {
            wc->opcode = ibv_wc_read_opcode(cq);
            wc->byte_len = ibv_wc_read_byte_len(cq);
            wc->src_qp = ibv_wc_read_src_qp(cq);
            wc->slid = (uint16_t)ibv_wc_read_slid(cq);
        }
        error = count < CQES_PER_POLL ? ibv_next_poll(cq) : ENOENT;
    }
    if (count > 0)
        ibv_end_poll(cq);
    return error == ENOENT ? count : -1;
}

int efa_error_of(uint32_t status)
{
    switch (status) {
    case EFA_STATUS_OK:
    case EFA_STATUS_RNR:
        return 0;
    case EFA_STATUS_BAD_QP:
    case EFA_STATUS_UNRESPONSIVE:
    case EFA_STATUS_UNREACHABLE:
        return -ETIMEDOUT;
    case EFA_STATUS_ABORTED:
        return -ECONNRESET;
    case EFA_STATUS_BAD_RKEY:
    case EFA_STATUS_UNKNOWN_PEER:
    case EFA_STATUS_RECEIVE_TOO_SHORT:
    case EFA_STATUS_BAD_RESPONSE:
        return -EREMOTEIO;
    case EFA_STATUS_BAD_LKEY:
        return -EFAULT;
    default:
        return -EIO;
    }
}
