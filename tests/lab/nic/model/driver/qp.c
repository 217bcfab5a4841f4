/* Makes queue pairs and address handles, and keeps the rules of a QP's states. On the thread that asks. */
#include "tests/lab/nic/model/driver/command.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

enum {
    TO_INIT = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY,
    TO_RTR = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER,
    TO_RTS = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
    WHILE_READY = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | IBV_QP_QKEY,
    /* Attributes that only some types of QP have. */
    OF_RC = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | (TO_RTS & ~IBV_QP_SQ_PSN),
    OF_CONNECTIONS = IBV_QP_ACCESS_FLAGS | TO_RTR,
};

/* Beside these, a QP that is no DCT may go to RESET, and from any other state to ERR, with no attributes. */
static const struct transition {
    enum ibv_qp_state from, to;
    uint32_t required, optional;
    unsigned role;
} transitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, TO_INIT, 0, ROLE_NONE},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, TO_INIT, ROLE_NONE},
    {IBV_QPS_INIT, IBV_QPS_RTR, TO_RTR, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_QKEY, ROLE_NONE},
    {IBV_QPS_RTR, IBV_QPS_RTS, TO_RTS, WHILE_READY, ROLE_NONE},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, WHILE_READY, ROLE_NONE},
    {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT, 0, ROLE_DCI},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, IBV_QP_PKEY_INDEX | IBV_QP_PORT, ROLE_DCI},
    {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV, ROLE_DCI},
    {IBV_QPS_RTR, IBV_QPS_RTS, TO_RTS, IBV_QP_MIN_RNR_TIMER, ROLE_DCI},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_MIN_RNR_TIMER, ROLE_DCI},
    {IBV_QPS_RESET, IBV_QPS_INIT, TO_INIT, 0, ROLE_DCT},
    {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU, 0, ROLE_DCT},
};

static struct qp *by_number[QPS_PER_NODE];
static uint16_t last_taken, last_freed;
static bool any_freed;

struct qp *qp_find(uint32_t number)
{
    struct qp *qp = by_number[number % QPS_PER_NODE];
    return qp && qp->number == number ? qp : NULL;
}

static void take_number(struct qp *qp)
{
    uint16_t slot = nic.settings.reuse_qp_numbers && any_freed ? last_freed : (uint16_t)(last_taken + 1);
    while (by_number[slot])
        slot++;
    by_number[slot] = qp;
    last_taken = slot;
    qp->number = nic.node << NODE_SHIFT | slot;
}

static bool capacities_fit(const struct ibv_qp_cap *cap)
{
    const struct nic_settings *limits = &nic.settings;
    /*
     * libmlx5 has raised the inline size to the room that the gather list takes, and then to fill a block. So
     * refuse only what no allowed size rounds to.
     */
    uint32_t inline_bytes = MAX(limits->max_inline, cap->max_send_sge * SEGMENT_BYTES);
    return cap->max_send_wr <= limits->max_qp_wr && cap->max_send_sge <= limits->max_sge &&
           cap->max_recv_sge <= limits->max_sge && cap->max_inline_data < inline_bytes + MLX5_SEND_WQE_BB;
}

/* The receive queue comes first in the buffer, and the send queue straight after it. */
static void locate_queues(struct qp *qp, const struct mlx5_ib_create_qp *driver)
{
    static uint32_t no_record[2];

    qp->record = qp->role == ROLE_DCT ? no_record : (uint32_t *)(uintptr_t)driver->db_addr;
    if (qp->role == ROLE_DCT)
        return;
    qp->receive.entries = (uint8_t *)(uintptr_t)driver->buf_addr;
    qp->receive.entry_count = driver->rq_wqe_count;
    qp->receive.entry_bytes = 1U << driver->rq_wqe_shift;
    qp->send.blocks = qp->receive.entries + ((size_t)driver->rq_wqe_count << driver->rq_wqe_shift);
    qp->send.block_count = driver->sq_wqe_count;
}

int qp_create(const struct command *command)
{
    struct mlx5_ib_create_qp driver;
    struct ibv_qp_cap cap;
    COMMAND_READ(command, UVERBS_ATTR_UHW_IN, driver);
    COMMAND_READ(command, UVERBS_ATTR_CREATE_QP_CAP, cap);
    /* Asked for neither gather entries nor inline data, libmlx5 works out an inline size of -4. */
    if (cap.max_inline_data > INT32_MAX)
        cap.max_inline_data = 0;
    uint64_t type = command_number(command, UVERBS_ATTR_CREATE_QP_TYPE);
    bool is_dci = type == IBV_QPT_DRIVER && driver.flags & MLX5_QP_FLAG_TYPE_DCI;
    bool is_dct = type == IBV_QPT_DRIVER && driver.flags & MLX5_QP_FLAG_TYPE_DCT;
    if (!(type == IBV_QPT_RC || (is_dci != is_dct && nic.settings.dc) ||
          (type == IBV_QPT_UC && nic.settings.uc) || (type == IBV_QPT_UD && nic.settings.ud)) ||
        driver.flags & MLX5_QP_FLAG_SIGNATURE)
        return EOPNOTSUPP;

    struct object *pd = command_object(command, UVERBS_ATTR_CREATE_QP_PD_HANDLE, OBJECT_PD);
    struct cq *send_cq = command_object(command, UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE, OBJECT_CQ);
    struct cq *receive_cq = command_object(command, UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE, OBJECT_CQ);
    struct uar *uar = is_dct ? NULL : object_find(command->context, OBJECT_UAR, driver.bfreg_index);
    struct srq *srq = command_object(command, UVERBS_ATTR_CREATE_QP_SRQ_HANDLE, OBJECT_SRQ);
    if (!pd || !send_cq || !receive_cq || (is_dct ? !srq : !uar) ||
        (is_dci && (srq || driver.rq_wqe_count)) ||
        (!srq && command_has(command, UVERBS_ATTR_CREATE_QP_SRQ_HANDLE)) || !capacities_fit(&cap))
        return EINVAL;
    if (nic.live[OBJECT_QP] == QPS_PER_NODE)
        return ENOMEM;
    cap.max_inline_data = MIN(cap.max_inline_data, nic.settings.max_inline);

    struct qp *qp = object_create(command->context, OBJECT_QP, sizeof *qp);
    qp->type = (enum ibv_qp_type)type;
    qp->role = is_dci ? ROLE_DCI : is_dct ? ROLE_DCT : ROLE_NONE;
    qp->dc_key = is_dct ? driver.access_key : 0;
    qp->user_index = driver.uidx;
    qp->user_handle = command_number(command, UVERBS_ATTR_CREATE_QP_USER_HANDLE);
    qp->pd = pd;
    qp->send_cq = send_cq;
    qp->receive_cq = receive_cq;
    qp->srq = srq;
    qp->uar = uar;
    qp->attr.cap = cap;
    qp->signals_all = command_number(command, UVERBS_ATTR_CREATE_QP_FLAGS) & IB_UVERBS_QP_CREATE_SQ_SIG_ALL;
    qp->scatters_receives = nic.settings.scatter_to_cqe && driver.flags & MLX5_QP_FLAG_SCATTER_CQE;
    qp->scatters_responses =
        qp->scatters_receives && (qp->signals_all || driver.flags & MLX5_QP_FLAG_ALLOW_SCATTER_CQE);
    locate_queues(qp, &driver);
    take_number(qp);
    pd->users++;
    send_cq->object.users++;
    receive_cq->object.users++;
    if (uar)
        uar->object.users++;
    if (srq)
        srq->object.users++;
    TAILQ_INSERT_TAIL(&nic.qps, qp, link);
    rest_admit(qp);

    struct mlx5_ib_create_qp_resp response = {.ece_options = nic.settings.ece_options};
    uint32_t number = is_dct ? 0 : qp->number; /* a DCT's is told when it is ready to receive */
    command_return_handle(command, UVERBS_ATTR_CREATE_QP_HANDLE, qp->object.handle);
    COMMAND_WRITE(command, UVERBS_ATTR_CREATE_QP_RESP_CAP, cap);
    COMMAND_WRITE(command, UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, number);
    COMMAND_WRITE(command, UVERBS_ATTR_UHW_OUT, response);
    return 0;
}

int qp_destroy(const struct command *command)
{
    struct qp *qp = command_object(command, UVERBS_ATTR_DESTROY_QP_HANDLE, OBJECT_QP);
    if (!qp)
        return EINVAL;

    struct ib_uverbs_destroy_qp_resp response = {
        .events_reported =
            qp->async_events - event_queue_withdraw(command->context->async_events, qp->user_handle),
    };
    COMMAND_WRITE(command, UVERBS_ATTR_DESTROY_QP_RESP, response);
    deferral_catch_up(qp);
    responder_give_up(qp);
    doorbell_check_last_copy(qp);
    object_release(&qp->object);
    return 0;
}

void qp_detach(struct qp *qp)
{
    requester_reset(qp);
    responder_reset(qp);
    doorbell_forget_qp(qp);
    qp->pd->users--;
    qp->send_cq->object.users--;
    qp->receive_cq->object.users--;
    if (qp->uar)
        qp->uar->object.users--;
    if (qp->srq)
        qp->srq->object.users--;
    stale_remember(qp);
    rest_dismiss(qp);
    last_freed = (uint16_t)qp->number;
    any_freed = true;
    by_number[last_freed] = NULL;
    TAILQ_REMOVE(&nic.qps, qp, link);
}

void qp_raise(struct qp *qp, enum ibv_event_type event)
{
    qp->async_events++;
    event_raise(qp->object.context, event, qp->user_handle);
}

static bool transition_is_allowed(const struct qp *qp, enum ibv_qp_state to, uint32_t mask)
{
    enum ibv_qp_state from = qp->attr.qp_state;
    uint32_t foreign =
        qp->type == IBV_QPT_UD ? OF_RC | OF_CONNECTIONS : IBV_QP_QKEY | (qp->type == IBV_QPT_UC ? OF_RC : 0);
    mask &= ~(uint32_t)IBV_QP_STATE;
    if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
        return !mask && qp->role != ROLE_DCT && (to == IBV_QPS_RESET || from != IBV_QPS_RESET);

    for (const struct transition *rule = transitions; rule < transitions + ARRAY_LENGTH(transitions); rule++)
        if (rule->from == from && rule->to == to && rule->role == qp->role)
            return !(mask & foreign) && (mask & ~rule->optional) == (rule->required & ~foreign);
    return false;
}

static bool address_is_valid(const struct ib_uverbs_qp_dest *address, uint8_t port)
{
    if (address->port_num != port)
        return false;
    if (!address->is_global)
        return nic.settings.infiniband && !nic.settings.grh_required;
    return address->sgid_index < NIC_GID_TABLE_LENGTH &&
           !gid_is_hole(&nic.settings.gids[address->sgid_index].gid);
}

static bool values_are_valid(const struct ibv_qp_attr *attr, uint32_t mask)
{
    if (mask & IBV_QP_PORT && !port_exists(attr->port_num))
        return false;
    if (mask & IBV_QP_PATH_MTU && (attr->path_mtu < IBV_MTU_256 || attr->path_mtu > IBV_MTU_4096))
        return false;
    if (mask & IBV_QP_MAX_QP_RD_ATOMIC && attr->max_rd_atomic > nic.settings.max_qp_init_rd_atom)
        return false;
    if (mask & IBV_QP_MAX_DEST_RD_ATOMIC && attr->max_dest_rd_atomic > nic.settings.max_qp_rd_atom)
        return false;
    return attr->pkey_index < NIC_PKEY_TABLE_LENGTH && attr->dest_qp_num <= MASK_24_BITS &&
           attr->timeout < 32 && attr->min_rnr_timer < 32 && attr->retry_cnt < 8 && attr->rnr_retry < 8;
}

static struct ibv_ah_attr address_from_kernel(const struct ib_uverbs_qp_dest *from)
{
    struct ibv_ah_attr address = {
        .grh = {.flow_label = from->flow_label,
                .sgid_index = from->sgid_index,
                .hop_limit = from->hop_limit,
                .traffic_class = from->traffic_class},
        .dlid = from->dlid,
        .sl = from->sl,
        .src_path_bits = from->src_path_bits,
        .static_rate = from->static_rate,
        .is_global = from->is_global,
        .port_num = from->port_num,
    };
    memcpy(address.grh.dgid.raw, from->dgid, sizeof from->dgid);
    return address;
}

static struct ib_uverbs_qp_dest address_for_kernel(const struct ibv_ah_attr *from)
{
    struct ib_uverbs_qp_dest address = {
        .flow_label = from->grh.flow_label,
        .sgid_index = from->grh.sgid_index,
        .hop_limit = from->grh.hop_limit,
        .traffic_class = from->grh.traffic_class,
        .dlid = from->dlid,
        .sl = from->sl,
        .src_path_bits = from->src_path_bits,
        .static_rate = from->static_rate,
        .is_global = from->is_global,
        .port_num = from->port_num,
    };
    memcpy(address.dgid, from->grh.dgid.raw, sizeof address.dgid);
    return address;
}

/* The attributes that have one name in libibverbs' structure and in both of the kernel's. */
#define PLAIN_ATTRIBUTES(X)                          \
    X(IBV_QP_STATE, qp_state)                        \
    X(IBV_QP_ACCESS_FLAGS, qp_access_flags)          \
    X(IBV_QP_PKEY_INDEX, pkey_index)                 \
    X(IBV_QP_QKEY, qkey)                             \
    X(IBV_QP_PORT, port_num)                         \
    X(IBV_QP_PATH_MTU, path_mtu)                     \
    X(IBV_QP_DEST_QPN, dest_qp_num)                  \
    X(IBV_QP_RQ_PSN, rq_psn)                         \
    X(IBV_QP_SQ_PSN, sq_psn)                         \
    X(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic)        \
    X(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic) \
    X(IBV_QP_MIN_RNR_TIMER, min_rnr_timer)           \
    X(IBV_QP_TIMEOUT, timeout)                       \
    X(IBV_QP_RETRY_CNT, retry_cnt)                   \
    X(IBV_QP_RNR_RETRY, rnr_retry)

/* On Ethernet the kernel finds the peer's MAC address before the driver sees a QP's or a handle's path. */
static int resolve_neighbour(const struct command *command, uint8_t index, const uint32_t *qp_handle)
{
    if (nic.settings.infiniband || index >= NIC_GID_TABLE_LENGTH)
        return 0;
    if (nic.settings.gids[index].foreign_interface)
        return ENETUNREACH;

    uint64_t deadline_ns = clock_now_ns() + nic.settings.neighbour_timeout_ms * UINT64_C(1000000);
    for (const struct qp *qp; qp_handle ? (qp = object_find(command->context, OBJECT_QP, *qp_handle)) &&
                                              is_held(qp, NIC_HOLD_NEIGHBOUR)
                                        : nic.holds & NIC_HOLD_NEIGHBOUR;) {
        if (clock_now_ns() >= deadline_ns) {
            nic.counters.neighbour_timeouts++;
            return ETIMEDOUT;
        }
        nic.counters.held_neighbours++;
        nic_nap();
        nic.counters.held_neighbours--;
    }
    return 0;
}

/* libmlx5 asks only on Ethernet. The fabric goes by QP numbers, so any MAC address will do. */
int ah_create(const struct command *command)
{
    struct ib_uverbs_create_ah request;
    COMMAND_READ(command, UVERBS_ATTR_CORE_IN, request);
    int error = nic.settings.ud ? resolve_neighbour(command, request.attr.grh.sgid_index, NULL) : EOPNOTSUPP;
    if (error)
        return error;
    struct object *pd = object_find(command->context, OBJECT_PD, request.pd_handle);
    struct ib_uverbs_qp_dest path = {.is_global = request.attr.is_global,
                                     .sgid_index = request.attr.grh.sgid_index};
    if (!pd || !port_exists(request.attr.port_num) || !address_is_valid(&path, 0))
        return EINVAL;

    struct ah *ah = object_create(command->context, OBJECT_AH, sizeof *ah);
    ah->pd = pd;
    pd->users++;
    nic.counters.address_handles++;

    struct ib_uverbs_create_ah_resp response = {.ah_handle = ah->object.handle};
    struct mlx5_ib_create_ah_resp driver = {.response_length = sizeof driver, .dmac = {2, 0, 0, 0, 0, 1}};
    COMMAND_WRITE(command, UVERBS_ATTR_CORE_OUT, response);
    COMMAND_WRITE(command, UVERBS_ATTR_UHW_OUT, driver);
    return 0;
}

int ah_destroy(const struct command *command)
{
    struct object *ah = command_object(command, UVERBS_ATTR_DESTROY_AH_HANDLE, OBJECT_AH);
    if (!ah)
        return EINVAL;
    object_release(ah);
    return 0;
}

static void negotiate_ece(const struct command *command, struct qp *qp)
{
    struct mlx5_ib_modify_qp driver;
    COMMAND_READ(command, UVERBS_ATTR_UHW_IN, driver);
    if (!driver.ece_options)
        return;
    qp->ece_requested = driver.ece_options;
    qp->ece_options = driver.ece_options & nic.settings.ece_options;
    struct mlx5_ib_modify_qp_resp response = {.response_length = sizeof response,
                                              .ece_options = qp->ece_options};
    COMMAND_WRITE(command, UVERBS_ATTR_UHW_OUT, response);
}

int qp_modify(const struct command *command)
{
    struct ib_uverbs_modify_qp request;
    COMMAND_READ(command, UVERBS_ATTR_CORE_IN, request);
    const struct qp *named = object_find(command->context, OBJECT_QP, request.qp_handle);
    int error = request.attr_mask & IBV_QP_AV && named && !named->role
                    ? resolve_neighbour(command, request.dest.sgid_index, &request.qp_handle)
                    : 0;
    if (error)
        return error;
    struct qp *qp = object_find(command->context, OBJECT_QP, request.qp_handle);
    if (!qp)
        return EINVAL;

    uint32_t mask = request.attr_mask;
    struct ibv_qp_attr attr = qp->attr;
#define TAKE(bit, field) attr.field = mask & (bit) ? request.field : attr.field;
    PLAIN_ATTRIBUTES(TAKE)
#undef TAKE
    if (!transition_is_allowed(qp, attr.qp_state, mask) || !values_are_valid(&attr, mask) ||
        (mask & IBV_QP_AV && !address_is_valid(&request.dest, attr.port_num)))
        return EINVAL;

    if ((error = provider_take_fault(NIC_CALL_MODIFY_QP)))
        return error;

    rest_wake(qp);
    deferral_catch_up(qp);
    if (mask & IBV_QP_AV) {
        attr.ah_attr = address_from_kernel(&request.dest);
        qp->source_gid = request.dest.is_global
                             ? port_gid(command->context->device, attr.port_num, request.dest.sgid_index)
                             : (struct nic_gid){0};
    }
    if (mask & IBV_QP_RQ_PSN)
        qp->receive.psn = attr.rq_psn & MASK_24_BITS;
    if (mask & IBV_QP_SQ_PSN)
        qp->send.psn = attr.sq_psn & MASK_24_BITS;
    if (attr.qp_state == IBV_QPS_RESET) {
        COUNT(qp, resets);
        requester_reset(qp);
        responder_give_up(qp);
        responder_reset(qp);
        attr = (struct ibv_qp_attr){.cap = attr.cap};
        qp->ece_requested = qp->ece_options = 0;
    }
    negotiate_ece(command, qp);
    if (qp->role == ROLE_DCT && attr.qp_state == IBV_QPS_RTR) {
        struct mlx5_ib_modify_qp_resp response = {.response_length = sizeof response, .dctn = qp->number};
        COMMAND_WRITE(command, UVERBS_ATTR_UHW_OUT, response);
    }
    qp->attr = attr;
    return 0;
}

int qp_query(const struct command *command)
{
    struct ib_uverbs_query_qp request;
    COMMAND_READ(command, UVERBS_ATTR_CORE_IN, request);
    const struct qp *qp = object_find(command->context, OBJECT_QP, request.qp_handle);
    if (!qp)
        return EINVAL;

    struct ib_uverbs_query_qp_resp response = {
        .dest = address_for_kernel(&qp->attr.ah_attr),
        .cur_qp_state = qp->attr.qp_state,
        .max_recv_wr = qp->receive.entry_count,
        .max_recv_sge = qp->receive.entry_bytes / SEGMENT_BYTES,
        .sq_sig_all = qp->signals_all,
    };
#define GIVE(bit, field) response.field = qp->attr.field;
    PLAIN_ATTRIBUTES(GIVE)
#undef GIVE
    COMMAND_WRITE(command, UVERBS_ATTR_CORE_OUT, response);
    return 0;
}
