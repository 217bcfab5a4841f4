/* Sets up the hand-written verbs, on the thread that will use them. The process's end tears them down. */
#include "perf/bench/nic/raw.h"

#include <endian.h>
#include <sys/param.h>

enum {
    FULL_MEMBER = 0x8000, /* in a P_Key */
    READ_DEPTH = 16,
    ACK_TIMEOUT = 14, /* 67 ms, as peal's */
};

struct ibv_context *raw_open_device(const char *name)
{
    struct ibv_device **devices = CREATED(ibv_get_device_list(NULL));

    for (size_t i = 0; devices[i]; i++) {
        if (strcmp(ibv_get_device_name(devices[i]), name) == 0)
            return CREATED(ibv_open_device(devices[i]));
    }
    die("%s: %s", name, strerror(ENODEV));
}

static const struct ibv_qp_cap capacities = {
    .max_send_wr = NIC_WINDOW,
    .max_send_sge = 1,
    .max_recv_wr = 1,
    .max_recv_sge = 1,
    .max_inline_data = sizeof(uint64_t),
};

static void make_queues(struct raw *raw, struct ibv_pd *pd)
{
    raw->cq = CREATED(ibv_create_cq(pd->context, NIC_WINDOW, NULL, NULL, 0));
    struct ibv_qp_init_attr wanted = {
        .send_cq = raw->cq, .recv_cq = raw->cq, .cap = capacities, .qp_type = IBV_QPT_RC};

    raw->qp = CREATED(ibv_create_qp(pd, &wanted));
}

/* In a thread domain the driver takes no locks. */
static void make_extended_queues(struct raw *raw, struct ibv_pd *pd, bool sends)
{
    struct ibv_parent_domain_init_attr parts = {
        pd, .td = CREATED(ibv_alloc_td(pd->context, &(struct ibv_td_init_attr){0}))};
    struct ibv_cq_init_attr_ex unlocked = {.cqe = NIC_WINDOW,
                                           .wc_flags = sends ? IBV_WC_EX_WITH_BYTE_LEN : 0,
                                           .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                                           .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};

    raw->extended_cq = CREATED(ibv_create_cq_ex(pd->context, &unlocked));
    raw->cq = ibv_cq_ex_to_cq(raw->extended_cq);
    struct ibv_qp_init_attr_ex wanted = {
        .send_cq = raw->cq,
        .recv_cq = raw->cq,
        .cap = capacities,
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = CREATED(ibv_alloc_parent_domain(pd->context, &parts)),
        .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
    };

    if (sends) {
        wanted.cap.max_recv_wr = BATCH;
        wanted.cap.max_inline_data = LINE_BYTES;
        wanted.send_ops_flags = IBV_QP_EX_WITH_SEND;
    }
    raw->qp = CREATED(ibv_create_qp_ex(pd->context, &wanted));
    raw->extended_qp = ibv_qp_to_qp_ex(raw->qp);
}

/* A limited member of a partition cannot talk to itself. */
static uint16_t find_full_member(struct ibv_context *context, uint8_t port, uint16_t entries)
{
    __be16 pkey;

    for (uint16_t i = 0; i < entries && ibv_query_pkey(context, port, i, &pkey) == 0; i++) {
        if (be16toh(pkey) > FULL_MEMBER)
            return i;
    }
    return 0;
}

static void find_own_address(struct ibv_context *context, const struct peal_device_choice *device,
                             struct ibv_qp_attr *attributes)
{
    struct peal_gid_choice gid = {.size = sizeof gid};
    struct ibv_ah_attr *address = &attributes->ah_attr;
    struct ibv_port_attr port;

    SUCCEEDS(ibv_query_port(context, attributes->port_num, &port));
    attributes->path_mtu = port.active_mtu;
    *address = (struct ibv_ah_attr){.dlid = port.lid, .port_num = attributes->port_num};
    attributes->pkey_index = find_full_member(context, attributes->port_num, port.pkey_tbl_len);
    if (port.link_layer != IBV_LINK_LAYER_ETHERNET && !(port.flags & IBV_QPF_GRH_REQUIRED))
        return;
    must(peal_gid_choose(device->name, device->port, NULL, &gid));
    address->is_global = 1;
    address->grh = (struct ibv_global_route){.sgid_index = (uint8_t)gid.index, .hop_limit = 1};
    SUCCEEDS(ibv_query_gid(context, address->port_num, address->grh.sgid_index, &address->grh.dgid));
}

void raw_connect_to_itself(struct ibv_qp *qp, const struct peal_device_choice *device, unsigned access,
                           uint8_t ack_timeout)
{
    static const struct {
        enum ibv_qp_state state;
        int mask;
    } steps[] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
        {IBV_QPS_RTS,
         IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC},
    };
    struct ibv_device_attr limits;

    SUCCEEDS(ibv_query_device(qp->context, &limits));
    const uint8_t read_depth =
        (uint8_t)MIN(READ_DEPTH, MIN(limits.max_qp_rd_atom, limits.max_qp_init_rd_atom));
    struct ibv_qp_attr attributes = {
        .port_num = (uint8_t)device->port,
        .qp_access_flags = access,
        .max_rd_atomic = read_depth,
        .max_dest_rd_atomic = read_depth,
        .dest_qp_num = qp->qp_num,
        .timeout = ack_timeout,
        .retry_cnt = 6,
    };

    find_own_address(qp->context, device, &attributes);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        attributes.qp_state = steps[i].state;
        SUCCEEDS(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | steps[i].mask));
    }
}

static void link_requests(struct raw *raw, uint32_t lkey)
{
    /* Some drivers ignore the inline flag, so the source is registered too. */
    uint64_t *source = raw->landing + LINE_BYTES / sizeof *source;

    *source = raw->word;
    raw->source = (struct ibv_sge){(uintptr_t)source, sizeof *source, lkey};
    for (size_t i = 0; i < BATCH; i++) {
        raw->requests[i] = (struct ibv_send_wr){
            .next = i + 1 < BATCH ? &raw->requests[i + 1] : NULL,
            .sg_list = &raw->source,
            .num_sge = 1,
            .opcode = IBV_WR_RDMA_WRITE,
            .send_flags = IBV_SEND_INLINE | (i + 1 < BATCH ? 0 : IBV_SEND_SIGNALED),
            .wr.rdma = {(uintptr_t)raw->landing, raw->rkey},
        };
        raw->buffers[i] = (struct ibv_sge){(uintptr_t)raw->landing + i * LINE_BYTES, LINE_BYTES, lkey};
        raw->receives[i] = (struct ibv_recv_wr){
            raw->buffers[i].addr, i + 1 < BATCH ? &raw->receives[i + 1] : NULL, &raw->buffers[i], 1};
    }
}

void raw_open(struct raw *raw, const struct peal_device_choice *device, enum raw_kind kind)
{
    struct ibv_pd *pd = CREATED(ibv_alloc_pd(raw_open_device(device->name)));
    struct ibv_device_attr limits;

    SUCCEEDS(ibv_query_device(pd->context, &limits));
    const unsigned access = limits.atomic_cap ? RAW_ACCESS : RAW_ACCESS & ~IBV_ACCESS_REMOTE_ATOMIC;

    *raw = (struct raw){.word = UINT64_MAX, .landing = allocate(BATCH, LINE_BYTES)};
    const struct ibv_mr *region = CREATED(
        ibv_reg_mr(pd, raw->landing, BATCH * LINE_BYTES, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));

    raw->rkey = region->rkey;
    link_requests(raw, region->lkey);
    if (kind == RAW_LISTED_WRITES)
        make_queues(raw, pd);
    else
        make_extended_queues(raw, pd, kind == RAW_EXTENDED_SENDS);
    raw_connect_to_itself(raw->qp, device, access, ACK_TIMEOUT);
}
