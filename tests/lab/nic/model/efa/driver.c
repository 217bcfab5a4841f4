/*
 * The commands in which Linux's efa driver differs from mlx5's, on the thread that asks. Protection domains,
 * keys and events are the same.
 */
#include <errno.h>
#include <rdma/efa-abi.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "tests/lab/nic/model/driver/command.h"
#include "tests/lab/nic/model/efa/efa.h"

enum {
    CAN_WRITE = 1 << 5, /* EFA_QUERY_DEVICE_CAPS_RDMA_WRITE, which older headers lack */
    RECEIVE_DEPTH_MAX = 32768,
    SEND_DEPTH_MIN = 16,
    DOORBELL_BATCH = 16,
    PHYSICAL_STATE_LINK_UP = 5,
    RNR_ENDLESS = 7,
    QP_ATTRIBUTES = IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY | IBV_QP_PKEY_INDEX |
                    IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY,
};

struct efa efa;

static int get_context(const struct command *command)
{
    const uint32_t completion_vectors = nic.settings.efa_events ? nic.settings.completion_vectors : 1;
    const uint64_t core_support = IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS;
    const struct efa_ibv_alloc_ucontext_resp response = {
        .cmds_supp_udata_mask = EFA_USER_CMDS_SUPP_UDATA_QUERY_DEVICE | EFA_USER_CMDS_SUPP_UDATA_CREATE_AH,
        .sub_cqs_per_cq = EFA_SUB_CQS,
        .inline_buf_size = EFA_INLINE_BYTES,
        .max_llq_size = nic.settings.max_qp_wr * (uint32_t)sizeof(struct efa_wqe),
        .max_tx_batch = DOORBELL_BATCH,
        .min_sq_wr = SEND_DEPTH_MIN,
    };

    COMMAND_WRITE(command, UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, completion_vectors);
    COMMAND_WRITE(command, UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT, core_support);
    COMMAND_WRITE(command, UVERBS_ATTR_UHW_OUT, response);
    return 0;
}

static int query_device(const struct command *command)
{
    const struct nic_settings *settings = &nic.settings;
    const struct efa_ibv_ex_query_device_resp driver = {
        .max_sq_wr = settings->max_qp_wr,
        .max_rq_wr = RECEIVE_DEPTH_MAX,
        .max_sq_sge = EFA_SGES,
        .max_rq_sge = EFA_SGES,
        .max_rdma_size = settings->efa_reads ? settings->efa_rdma_bytes : 0,
        .device_caps = EFA_QUERY_DEVICE_CAPS_RNR_RETRY |
                       (settings->efa_reads ? EFA_QUERY_DEVICE_CAPS_RDMA_READ : 0) |
                       (settings->efa_writes ? CAN_WRITE : 0) |
                       (settings->efa_events ? EFA_QUERY_DEVICE_CAPS_CQ_NOTIFICATIONS : 0),
    };
    const struct ib_uverbs_ex_query_device_resp response = {
        .response_length = sizeof response,
        .base = {.node_guid = htobe64(UINT64_C(0x020000fffe000001) + command->context->device),
                 .vendor_id = settings->vendor_id,
                 .vendor_part_id = settings->vendor_part_id,
                 .max_mr_size = settings->max_mr_size ? settings->max_mr_size : UINT64_C(1) << 36,
                 .page_size_cap = ~UINT64_C(0xfff),
                 .max_qp = EFA_QPS,
                 .max_cq = 2 * EFA_QPS,
                 .max_pd = EFA_QPS,
                 .max_mr = 1 << 14,
                 .max_ah = 1 << 14,
                 .max_qp_wr = settings->max_qp_wr,
                 .max_cqe = settings->max_cqe,
                 .max_sge = EFA_SGES,
                 .max_sge_rd = settings->efa_reads,
                 .max_pkeys = 1,
                 .phys_port_cnt = 1},
    };

    COMMAND_WRITE(command, UVERBS_ATTR_UHW_OUT, driver);
    COMMAND_WRITE(command, UVERBS_ATTR_CORE_OUT, response);
    return 0;
}

/* The driver says that the port is active, whatever has become of the network. */
static int query_port(const struct command *command)
{
    const struct link_speed *speed = port_speed(nic.settings.speed_gbps[command->context->device]);
    const struct ib_uverbs_query_port_resp response = {
        .state = IBV_PORT_ACTIVE,
        .phys_state = PHYSICAL_STATE_LINK_UP,
        .link_layer = IBV_LINK_LAYER_UNSPECIFIED,
        .lmc = 1,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = IBV_MTU_4096,
        .max_msg_sz = efa_mtu_bytes(),
        .gid_tbl_len = 1,
        .pkey_tbl_len = 1,
        .active_width = speed->width,
        .active_speed = speed->lane_speed,
        .max_vl_num = 1,
    };

    if (command_number(command, UVERBS_ATTR_QUERY_PORT_PORT_NUM) != FIRST_PORT)
        return EINVAL;
    COMMAND_WRITE(command, UVERBS_ATTR_QUERY_PORT_RESP, response);
    return 0;
}

static void write_gid(const struct command *command, uint16_t id)
{
    const union ibv_gid gid = efa_gid(nic.node, command->context->device);
    const struct ib_uverbs_gid_entry entry = {.gid = {gid.global.subnet_prefix, gid.global.interface_id},
                                              .port_num = FIRST_PORT,
                                              .gid_type = IBV_GID_TYPE_IB};

    COMMAND_WRITE(command, id, entry);
}

static int query_gid(const struct command *command)
{
    if (command_number(command, UVERBS_ATTR_QUERY_GID_ENTRY_PORT) != FIRST_PORT ||
        command_number(command, UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX) != 0)
        return EINVAL;
    write_gid(command, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY);
    return 0;
}

static int query_gid_table(const struct command *command)
{
    const uint64_t count = 1;

    write_gid(command, UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES);
    COMMAND_WRITE(command, UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, count);
    return 0;
}

static bool supports_access(uint64_t access)
{
    return !(access & ~(uint64_t)(IBV_ACCESS_LOCAL_WRITE | IB_UVERBS_ACCESS_OPTIONAL_RANGE |
                                  (nic.settings.efa_reads ? IBV_ACCESS_REMOTE_READ : 0) |
                                  (nic.settings.efa_writes ? IBV_ACCESS_REMOTE_WRITE : 0)));
}

static int create_mr(const struct command *command)
{
    struct ib_uverbs_reg_mr request;

    COMMAND_READ(command, UVERBS_ATTR_CORE_IN, request);
    return supports_access(request.access_flags) ? mr_create(command) : EOPNOTSUPP;
}

static int create_dmabuf_mr(const struct command *command)
{
    return supports_access(command_number(command, UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS))
               ? mr_create_dmabuf(command)
               : EOPNOTSUPP;
}

static uint64_t key_of(const struct efa_mapped *mapped, enum efa_page page)
{
    return ((uint64_t)mapped->object.handle * EFA_PAGES + page) * (unsigned)getpagesize();
}

void *efa_map(const struct context *context, size_t length, uint64_t offset)
{
    const uint64_t key = offset / (unsigned)getpagesize();
    struct efa_mapped *mapped = object_find(context, OBJECT_QP, key / EFA_PAGES);

    if (!mapped && !(mapped = object_find(context, OBJECT_CQ, key / EFA_PAGES))) {
        errno = EINVAL;
        return MAP_FAILED;
    }

    void *pages =
        mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    void *own = pages == MAP_FAILED ? pages : mremap(pages, 0, length, MREMAP_MAYMOVE);
    if (own == MAP_FAILED) {
        munmap(pages, length);
        errno = ENOMEM;
        return MAP_FAILED;
    }
    mapped->pages[key % EFA_PAGES] = own;
    mapped->lengths[key % EFA_PAGES] = length;
    return pages;
}

static int create_cq(const struct command *command)
{
    struct efa_ibv_create_cq driver;
    const uint32_t entries = (uint32_t)command_number(command, UVERBS_ATTR_CREATE_CQ_CQE);
    struct event_queue *channel = NULL;

    COMMAND_READ(command, UVERBS_ATTR_UHW_IN, driver);
    if (command_number(command, UVERBS_ATTR_CREATE_CQ_FLAGS))
        return EOPNOTSUPP;
    if (entries < 1 || entries > nic.settings.max_cqe || driver.num_sub_cqs != EFA_SUB_CQS)
        return EINVAL;
    if (command_has(command, UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL)) {
        channel = event_queue_find((int)command_number(command, UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL));
        if (!channel)
            return EBADF;
        channel->references++;
    }

    struct efa_cq *cq = object_create(command->context, OBJECT_CQ, sizeof *cq);
    cq->user_handle = command_number(command, UVERBS_ATTR_CREATE_CQ_USER_HANDLE);
    cq->channel = channel;
    cq->entry_count = entries;
    cq->entry_bytes = driver.cq_entry_size;
    LIST_INSERT_HEAD(&efa.cqs, cq, link);

    const struct efa_ibv_create_cq_resp response = {
        .comp_mask = EFA_CREATE_CQ_RESP_DB_OFF,
        .q_mmap_key = key_of(&cq->mapped, EFA_RING),
        .q_mmap_size = roundup((uint64_t)entries * cq->entry_bytes * EFA_SUB_CQS, (unsigned)getpagesize()),
        .cq_idx = (uint16_t)cq->mapped.object.handle,
        .db_mmap_key = key_of(&cq->mapped, EFA_DOORBELL),
    };
    command_return_handle(command, UVERBS_ATTR_CREATE_CQ_HANDLE, cq->mapped.object.handle);
    COMMAND_WRITE(command, UVERBS_ATTR_CREATE_CQ_RESP_CQE, entries);
    COMMAND_WRITE(command, UVERBS_ATTR_UHW_OUT, response);
    return 0;
}

static int destroy_cq(const struct command *command)
{
    struct efa_cq *cq = command_object(command, UVERBS_ATTR_DESTROY_CQ_HANDLE, OBJECT_CQ);

    if (!cq)
        return EINVAL;
    if (cq->mapped.object.users)
        return EBUSY;

    const struct ib_uverbs_destroy_cq_resp response = {
        .comp_events_reported = cq->events - event_queue_withdraw(cq->channel, cq->user_handle)};
    COMMAND_WRITE(command, UVERBS_ATTR_DESTROY_CQ_RESP, response);
    object_release(&cq->mapped.object);
    return 0;
}

static int create_qp(const struct command *command)
{
    struct efa_ibv_create_qp driver;
    struct ibv_qp_cap cap;
    const uint64_t type = command_number(command, UVERBS_ATTR_CREATE_QP_TYPE);
    struct object *pd = command_object(command, UVERBS_ATTR_CREATE_QP_PD_HANDLE, OBJECT_PD);
    struct efa_cq *send_cq = command_object(command, UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE, OBJECT_CQ);
    struct efa_cq *receive_cq = command_object(command, UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE, OBJECT_CQ);
    uint16_t number = 0;

    COMMAND_READ(command, UVERBS_ATTR_UHW_IN, driver);
    COMMAND_READ(command, UVERBS_ATTR_CREATE_QP_CAP, cap);
    if (!pd || !send_cq || !receive_cq || cap.max_send_wr > nic.settings.max_qp_wr ||
        cap.max_recv_wr > RECEIVE_DEPTH_MAX || cap.max_send_sge > EFA_SGES || cap.max_recv_sge > EFA_SGES ||
        cap.max_inline_data > EFA_INLINE_BYTES)
        return EINVAL;
    if ((type != IBV_QPT_UD && type != IBV_QPT_DRIVER) || driver.driver_qp_type != EFA_QP_DRIVER_TYPE_SRD)
        return EOPNOTSUPP;
    while (number < EFA_QPS && efa.qps[number])
        number++;
    if (number == EFA_QPS)
        return ENOMEM;

    struct efa_qp *qp = efa.qps[number] = object_create(command->context, OBJECT_QP, sizeof *qp);
    efa.qp_limit = MAX(efa.qp_limit, number + 1U);
    qp->pd = pd;
    qp->send_cq = send_cq;
    qp->receive_cq = receive_cq;
    qp->type = (enum ibv_qp_type)type;
    qp->number = number;
    qp->rnr_retry = RNR_ENDLESS;
    qp->cap = cap;
    qp->send_entries = driver.sq_ring_size / sizeof(struct efa_wqe);
    qp->receive_entries = driver.rq_ring_size / sizeof(struct efa_receive);
    TAILQ_INIT(&qp->works);
    pd->users++;
    send_cq->mapped.object.users++;
    receive_cq->mapped.object.users++;

    const uint32_t wide_number = number;
    const struct efa_ibv_create_qp_resp response = {
        .llq_desc_mmap_key = key_of(&qp->mapped, EFA_RING),
        .sq_db_mmap_key = key_of(&qp->mapped, EFA_DOORBELL),
        .rq_mmap_key = key_of(&qp->mapped, EFA_RECEIVE_RING),
        .rq_mmap_size = roundup(driver.rq_ring_size, (unsigned)getpagesize()),
        .rq_db_mmap_key = key_of(&qp->mapped, EFA_RECEIVE_DOORBELL),
        .recv_sub_cq_idx = 1,
    };
    command_return_handle(command, UVERBS_ATTR_CREATE_QP_HANDLE, qp->mapped.object.handle);
    COMMAND_WRITE(command, UVERBS_ATTR_CREATE_QP_RESP_CAP, cap);
    COMMAND_WRITE(command, UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, wide_number);
    COMMAND_WRITE(command, UVERBS_ATTR_UHW_OUT, response);
    return 0;
}

/* The states in which a send queue drains are left out. */
static bool may_move(const struct efa_qp *qp, enum ibv_qp_state to, uint32_t mask)
{
    const uint32_t to_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
    const uint32_t when_ready = IBV_QP_CUR_STATE | IBV_QP_QKEY;

    mask &= ~(uint32_t)IBV_QP_STATE;
    switch (to) {
    case IBV_QPS_RESET:
    case IBV_QPS_ERR:
        return !mask && (to == IBV_QPS_RESET || qp->state != IBV_QPS_RESET);
    case IBV_QPS_INIT:
        return qp->state == IBV_QPS_RESET ? mask == to_init : qp->state == IBV_QPS_INIT && !(mask & ~to_init);
    case IBV_QPS_RTR:
        return qp->state == IBV_QPS_INIT && !(mask & ~(uint32_t)(IBV_QP_PKEY_INDEX | IBV_QP_QKEY));
    case IBV_QPS_RTS:
        if (qp->state == IBV_QPS_RTS)
            return !(mask & ~when_ready);
        return qp->state == IBV_QPS_RTR &&
               (mask & ~(when_ready | (qp->type == IBV_QPT_UD ? 0 : IBV_QP_RNR_RETRY))) == IBV_QP_SQ_PSN;
    default:
        return false;
    }
}

static int modify_qp(const struct command *command)
{
    struct ib_uverbs_modify_qp request;

    COMMAND_READ(command, UVERBS_ATTR_CORE_IN, request);
    struct efa_qp *qp = object_find(command->context, OBJECT_QP, request.qp_handle);
    const uint32_t mask = request.attr_mask;
    if (!qp || (mask & IBV_QP_PORT && request.port_num != FIRST_PORT))
        return EINVAL;
    if (mask & ~(uint32_t)QP_ATTRIBUTES)
        return EOPNOTSUPP;

    const enum ibv_qp_state to = mask & IBV_QP_STATE ? (enum ibv_qp_state)request.qp_state : qp->state;
    if (!may_move(qp, to, mask))
        return EINVAL;
    if (mask & IBV_QP_PKEY_INDEX && request.pkey_index)
        return EOPNOTSUPP;
    qp->state = to;
    qp->qkey = mask & IBV_QP_QKEY ? request.qkey : qp->qkey;
    qp->rnr_retry = mask & IBV_QP_RNR_RETRY ? request.rnr_retry : qp->rnr_retry;
    if (to == IBV_QPS_RESET)
        efa_forget_requests(qp);
    return 0;
}

static int destroy_qp(const struct command *command)
{
    struct object *qp = command_object(command, UVERBS_ATTR_DESTROY_QP_HANDLE, OBJECT_QP);
    const struct ib_uverbs_destroy_qp_resp response = {0};

    if (!qp)
        return EINVAL;
    COMMAND_WRITE(command, UVERBS_ATTR_DESTROY_QP_RESP, response);
    object_release(qp);
    return 0;
}

static uint16_t number_for(const struct object *pd, const union ibv_gid *gid)
{
    static uint16_t last;

    for (const struct efa_ah *ah = LIST_FIRST(&efa.ahs); ah; ah = LIST_NEXT(ah, link))
        if (ah->ah.pd == pd && memcmp(&ah->gid, gid, sizeof *gid) == 0)
            return ah->number;
    for (bool is_taken = true; is_taken;) {
        is_taken = ++last == EFA_UNKNOWN_AH;
        for (const struct efa_ah *ah = LIST_FIRST(&efa.ahs); ah; ah = LIST_NEXT(ah, link))
            is_taken |= ah->number == last;
    }
    return last;
}

static int create_ah(const struct command *command)
{
    struct ib_uverbs_create_ah request;
    union ibv_gid gid;

    COMMAND_READ(command, UVERBS_ATTR_CORE_IN, request);
    memcpy(&gid, request.attr.grh.dgid, sizeof gid);
    struct object *pd = object_find(command->context, OBJECT_PD, request.pd_handle);
    const union ibv_gid known = efa_gid(efa_node_of(&gid), gid.raw[15] - 1U);
    if (!pd || request.attr.port_num != FIRST_PORT || !request.attr.is_global ||
        request.attr.grh.sgid_index != 0 || memcmp(&gid, &known, sizeof gid) != 0)
        return EINVAL;

    struct efa_ah *ah = object_create(command->context, OBJECT_AH, sizeof *ah);
    ah->ah.pd = pd;
    ah->gid = gid;
    ah->number = number_for(pd, &gid);
    LIST_INSERT_HEAD(&efa.ahs, ah, link);
    pd->users++;
    nic.counters.address_handles++;

    const struct ib_uverbs_create_ah_resp response = {.ah_handle = ah->ah.object.handle};
    const struct efa_ibv_create_ah_resp driver = {.efa_address_handle = ah->number};
    COMMAND_WRITE(command, UVERBS_ATTR_CORE_OUT, response);
    COMMAND_WRITE(command, UVERBS_ATTR_UHW_OUT, driver);
    return 0;
}

void efa_detach(struct object *object)
{
    const struct efa_mapped *mapped = (const struct efa_mapped *)object;

    for (size_t i = 0; (object->kind == OBJECT_QP || object->kind == OBJECT_CQ) && i < EFA_PAGES; i++)
        if (mapped->pages[i])
            munmap(mapped->pages[i], mapped->lengths[i]);
    if (object->kind == OBJECT_QP) {
        struct efa_qp *qp = (struct efa_qp *)object;
        efa_forget_requests(qp);
        qp->pd->users--;
        qp->send_cq->mapped.object.users--;
        qp->receive_cq->mapped.object.users--;
        efa.qps[qp->number] = NULL;
    } else if (object->kind == OBJECT_CQ) {
        event_queue_release(((struct efa_cq *)object)->channel);
        LIST_REMOVE((struct efa_cq *)object, link);
    } else if (object->kind == OBJECT_AH) {
        ((struct ah *)object)->pd->users--;
        LIST_REMOVE((struct efa_ah *)object, link);
    } else if (object->kind == OBJECT_MR) {
        mr_detach((struct mr *)object);
    }
}

static int lack(const struct command *command)
{
    (void)command;
    return EOPNOTSUPP;
}

command_handler *efa_handler(command_handler *mlx5s)
{
    static command_handler *const replacements[][2] = {
        {device_get_context, get_context},
        {device_query, query_device},
        {device_query_port, query_port},
        {device_query_gid, query_gid},
        {device_query_gid_table, query_gid_table},
        {mr_create, create_mr},
        {mr_create_dmabuf, create_dmabuf_mr},
        {cq_create, create_cq},
        {cq_destroy, destroy_cq},
        {qp_create, create_qp},
        {qp_modify, modify_qp},
        {qp_destroy, destroy_qp},
        {ah_create, create_ah},
        {qp_query, lack},
        {srq_create, lack},
        {window_create, lack},
        {paging_prefetch, lack},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(replacements); i++)
        if (replacements[i][0] == mlx5s)
            return replacements[i][1];
    return mlx5s;
}
