/* The software EFA's own tests, through the real libefa. */
#include <criterion/criterion.h>
#include <errno.h>
#include <infiniband/efadv.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/lab/nic/nic.h"

#define CONFIGURE(field, value)                         \
    do {                                                \
        struct nic_settings settings_;                  \
        nic->get_settings(&settings_);                  \
        settings_.field = (value);                      \
        cr_assert_eq(nic->set_settings(&settings_), 0); \
    } while (0)

enum {
    DEPTH = 64,
    MTU_BYTES = 8928,
    MEMORY_BYTES = 1 << 16,
    QKEY = 0x1234,
    LIBRARY_WRITES = 1 << 3, /* EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE, since rdma-core 46 */
    RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
};

struct address {
    union ibv_gid gid;
    uint32_t qp_number, qkey, rkey;
};

static struct end {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    struct ibv_ah *ah;
    struct address own, peer;
    bool writes;
    uint8_t bytes[MEMORY_BYTES];
} near, far;

static const struct nic_control *nic;

static struct ibv_qp *make_qp(const struct end *end, struct ibv_qp_cap cap)
{
    struct ibv_qp_init_attr_ex attr = {.qp_type = IBV_QPT_DRIVER,
                                       .send_cq = end->cq,
                                       .recv_cq = end->cq,
                                       .cap = cap,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                       .pd = end->pd,
                                       .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ |
                                                         (end->writes ? IBV_QP_EX_WITH_RDMA_WRITE : 0)};
    struct efadv_qp_init_attr srd = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};

    return efadv_create_qp_ex(end->context, &attr, &srd, sizeof srd);
}

/* Makes no assertion, so that a forked child can call it. */
static bool open_end(struct end *end, uint8_t rnr_retry)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct efadv_device_attr device;

    end->context = ibv_open_device(devices[0]);
    ibv_free_device_list(devices);
    efadv_query_device(end->context, &device, sizeof device);
    end->writes = device.device_caps & LIBRARY_WRITES;
    end->pd = ibv_alloc_pd(end->context);
    end->channel = ibv_create_comp_channel(end->context);
    end->cq = ibv_create_cq(end->context, 2 * DEPTH, NULL, end->channel, 0);
    end->mr = ibv_reg_mr(end->pd, end->bytes, MEMORY_BYTES, RIGHTS);
    end->qp = make_qp(end, (struct ibv_qp_cap){DEPTH, DEPTH, 2, 1, 32});
    end->own = (struct address){.qp_number = end->qp->qp_num, .qkey = QKEY, .rkey = end->mr->rkey};
    return ibv_query_gid(end->context, 1, 0, &end->own.gid) == 0 &&
           ibv_modify_qp(end->qp,
                         &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY},
                         IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) == 0 &&
           ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_STATE) == 0 &&
           ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS, .rnr_retry = rnr_retry},
                         IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY) == 0;
}

static void aim(struct end *end, struct address peer)
{
    end->peer = peer;
    end->ah =
        ibv_create_ah(end->pd, &(struct ibv_ah_attr){.grh.dgid = peer.gid, .is_global = 1, .port_num = 1});
}

static void begin(void)
{
    nic = nic_control();
    cr_assert(nic, "run this through tests/lab/nic/run --profile=efa");
    cr_assert(open_end(&near, 2) && open_end(&far, 7));
    aim(&near, far.own);
    cr_assert(near.ah);
}

TestSuite(efa, .init = begin, .timeout = 60);

static int post_receive(struct end *end, uint32_t offset, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)end->bytes + offset, length, end->mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = offset, .sg_list = &sge, .num_sge = 1}, *refused;

    return ibv_post_recv(end->qp, &wr, &refused);
}

/* The same offset at both ends. */
static void post(struct end *end, enum ibv_wr_opcode opcode, uint32_t offset, uint32_t length)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);

    ibv_wr_start(qp);
    qp->wr_id = offset;
    qp->wr_flags = IBV_SEND_SIGNALED;
    if (opcode == IBV_WR_SEND)
        ibv_wr_send(qp);
    else
        (opcode == IBV_WR_RDMA_READ ? qp->wr_rdma_read : qp->wr_rdma_write)(
            qp, end->peer.rkey, (uintptr_t)(end == &near ? far.bytes : near.bytes) + offset);
    if (opcode == IBV_WR_SEND && length <= 32)
        ibv_wr_set_inline_data(qp, end->bytes + offset, length);
    else
        ibv_wr_set_sge(qp, end->mr->lkey, (uintptr_t)end->bytes + offset, length);
    ibv_wr_set_ud_addr(qp, end->ah, end->peer.qp_number, end->peer.qkey);
    cr_assert_eq(ibv_wr_complete(qp), 0);
}

static struct ibv_wc next(const struct end *end)
{
    const time_t deadline = time(NULL) + 20;
    struct ibv_wc wc;

    while (ibv_poll_cq(end->cq, 1, &wc) != 1) {
        cr_assert_lt(time(NULL), deadline, "no completion came");
        if (!nic->step(DEPTH))
            usleep(50);
    }
    return wc;
}

static uint32_t status_of(enum ibv_wr_opcode opcode, uint32_t offset, uint32_t length)
{
    post(&near, opcode, offset, length);
    return next(&near).vendor_err;
}

Test(efa, it_is_what_the_kernel_says_it_is)
{
    struct ibv_device_attr device;
    struct ibv_port_attr port;

    cr_assert_eq(near.context->device->transport_type, IBV_TRANSPORT_UNSPECIFIED);
    cr_assert(!mlx5dv_is_supported(near.context->device));
    cr_assert_eq(ibv_query_device(near.context, &device), 0);
    cr_assert(device.atomic_cap == IBV_ATOMIC_NONE && !device.max_srq && !device.max_mw &&
              device.max_sge == 2);
    cr_assert_eq(ibv_query_port(near.context, 1, &port), 0);
    cr_assert(port.link_layer == IBV_LINK_LAYER_UNSPECIFIED && port.max_msg_sz == MTU_BYTES && !port.lid);
}

Test(efa, it_refuses_what_the_driver_refuses)
{
    struct ibv_qp_init_attr rc = {
        .qp_type = IBV_QPT_RC, .send_cq = near.cq, .recv_cq = near.cq, .cap = {1, 1, 1, 1}};

    cr_assert(!ibv_create_qp(near.pd, &rc) && errno == EOPNOTSUPP);
    cr_assert(!ibv_create_srq(near.pd, &(struct ibv_srq_init_attr){.attr = {1, 1}}) && errno == EOPNOTSUPP);
    cr_assert(!ibv_alloc_mw(near.pd, IBV_MW_TYPE_2) && errno == EOPNOTSUPP);
    cr_assert(!ibv_reg_mr(near.pd, near.bytes, 8, RIGHTS | IBV_ACCESS_REMOTE_ATOMIC) && errno == EOPNOTSUPP);
    cr_assert(!ibv_reg_mr(near.pd, near.bytes, 8, RIGHTS | IBV_ACCESS_MW_BIND) && errno == EOPNOTSUPP);
    CONFIGURE(efa_writes, false);
    cr_assert(!ibv_reg_mr(near.pd, near.bytes, 8, RIGHTS) && errno == EOPNOTSUPP);
    cr_assert(!make_qp(&near, (struct ibv_qp_cap){1, 1, 1, 1, 33}) && errno == EINVAL);
    cr_assert(!make_qp(&near, (struct ibv_qp_cap){1, 1, 3, 1, 0}) && errno == EINVAL);
    cr_assert(!make_qp(&near, (struct ibv_qp_cap){4097, 1, 1, 1, 0}) && errno == EINVAL);
    cr_assert(!ibv_create_cq(near.context, 32769, NULL, NULL, 0) && errno == EINVAL);
    cr_assert_eq(ibv_modify_qp(near.qp, &(struct ibv_qp_attr){0}, IBV_QP_ACCESS_FLAGS), EOPNOTSUPP);
    cr_assert_eq(ibv_modify_qp(near.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_STATE),
                 EINVAL);

    unsigned qps = 2;
    while (make_qp(&near, (struct ibv_qp_cap){1, 1, 1, 1, 0}))
        qps++;
    cr_assert(qps == 256 && errno == ENOMEM);
}

/* Returns the number of messages that came before an earlier one. */
static unsigned exchange(uint8_t arrivals[DEPTH])
{
    uint64_t sent = 0, seen = 0;
    unsigned early = 0;

    for (uint32_t i = 0; i < DEPTH; i++) {
        near.bytes[i * 64] = (uint8_t)i;
        cr_assert_eq(post_receive(&far, i * 64, 64), 0);
        post(&near, IBV_WR_SEND, i * 64, 1 + i);
    }
    for (uint32_t i = 0; i < DEPTH; i++) {
        const struct ibv_wc wc = next(&far);
        arrivals[i] = far.bytes[wc.wr_id];
        cr_assert(!wc.status && wc.byte_len == 1U + arrivals[i] && wc.src_qp == near.qp->qp_num);
        seen |= UINT64_C(1) << arrivals[i];
        early += arrivals[i] > i;
    }
    for (uint32_t i = 0; i < DEPTH; i++)
        sent |= UINT64_C(1) << next(&near).wr_id / 64;
    cr_assert(sent == UINT64_MAX && seen == UINT64_MAX);
    return early;
}

Test(efa, every_message_arrives_once_and_a_seed_reorders_them)
{
    uint8_t arrivals[DEPTH];
    unsigned early = 0;

    nic->pause();
    cr_assert_eq(exchange(arrivals), 0);
    CONFIGURE(disorder, 7);
    for (unsigned sent = 0; sent <= UINT16_MAX; sent += DEPTH)
        early += exchange(arrivals);
    cr_assert_gt(early, UINT16_MAX / 4);
}

Test(efa, a_failed_send_says_why_and_the_qp_goes_on)
{
    struct nic_counters counters;

    cr_assert_eq(status_of(IBV_WR_SEND, 0, 8), NIC_EFA_RNR);
    nic->counters(NIC_ALL, &counters);
    cr_assert_eq(counters.rnr_events, 3);
    cr_assert_eq(status_of(IBV_WR_SEND, 0, MTU_BYTES + 1), NIC_EFA_TOO_LONG);
    cr_assert_eq(status_of(IBV_WR_SEND, MEMORY_BYTES - 40, 41), NIC_EFA_BAD_LKEY);
    post_receive(&far, 0, 7);
    cr_assert_eq(status_of(IBV_WR_SEND, 0, 8), NIC_EFA_RECEIVE_TOO_SHORT);
    cr_assert_eq(next(&far).status, IBV_WC_LOC_LEN_ERR);

    post_receive(&far, 0, MTU_BYTES);
    near.peer.qkey++;
    cr_assert_eq(status_of(IBV_WR_SEND, 0, 8), NIC_EFA_BAD_QP);
    near.peer = far.own;
    near.peer.qp_number++;
    cr_assert_eq(status_of(IBV_WR_SEND, 0, 8), NIC_EFA_BAD_QP);
    near.peer = far.own;
    cr_assert_eq(status_of(IBV_WR_SEND, 0, MTU_BYTES), NIC_EFA_OK);
    cr_assert_eq(next(&far).slid, 0xffff);
}

Test(efa, without_a_limit_a_send_waits_for_its_receive)
{
    struct nic_counters counters = {0};

    aim(&far, near.own);
    post(&far, IBV_WR_SEND, 0, 8);
    while (counters.rnr_events < 20) {
        nic->step(1);
        nic->counters(NIC_ALL, &counters);
    }
    post_receive(&near, 0, 8);
    cr_assert_eq(next(&far).status, IBV_WC_SUCCESS);
    cr_assert_neq(next(&near).slid, 0xffff);
}

static void check_rdma(enum ibv_wr_opcode opcode, struct end *source, const struct end *target)
{
    memset(source->bytes, 0x5a, MEMORY_BYTES);
    cr_assert_eq(status_of(opcode, 0, MEMORY_BYTES), NIC_EFA_UNKNOWN_PEER);
    aim(&far, near.own);
    near.peer.rkey++;
    cr_assert_eq(status_of(opcode, 0, MEMORY_BYTES), NIC_EFA_BAD_RKEY);
    near.peer.rkey = ibv_reg_mr(far.pd, far.bytes, MEMORY_BYTES, IBV_ACCESS_LOCAL_WRITE)->rkey;
    cr_assert_eq(status_of(opcode, 0, MEMORY_BYTES), NIC_EFA_BAD_RKEY);
    near.peer.rkey = ibv_reg_mr(far.pd, far.bytes, 100, RIGHTS)->rkey;
    cr_assert_eq(status_of(opcode, 0, 101), NIC_EFA_BAD_RKEY);
    cr_assert_eq(target->bytes[0], 0);
    near.peer = far.own;
    cr_assert_eq(status_of(opcode, 0, MEMORY_BYTES), NIC_EFA_OK);
    cr_assert_arr_eq(near.bytes, far.bytes, MEMORY_BYTES);
    CONFIGURE(efa_rdma_bytes, 100);
    cr_assert_eq(status_of(opcode, 0, 101), NIC_EFA_TOO_LONG);
}

Test(efa, a_read_needs_the_right_and_a_target_that_knows_the_requester)
{
    check_rdma(IBV_WR_RDMA_READ, &far, &near);
}

Test(efa, so_does_a_write)
{
    if (!near.writes)
        cr_skip_test("this libefa has no writes");
    check_rdma(IBV_WR_RDMA_WRITE, &near, &far);
}

Test(efa, an_armed_cq_has_one_event)
{
    struct pollfd readable = {.fd = far.channel->fd, .events = POLLIN};
    struct ibv_cq *cq;
    void *context;

    for (int round = 0; round < 6; round++) {
        post_receive(&far, 0, 8);
        if (round % 2)
            cr_assert_eq(status_of(IBV_WR_SEND, 0, 8), NIC_EFA_OK);
        nic->settle();
        cr_assert_eq(poll(&readable, 1, 0), 0);
        cr_assert_eq(ibv_req_notify_cq(far.cq, 0), 0);
        if (round % 2 == 0)
            cr_assert_eq(status_of(IBV_WR_SEND, 0, 8), NIC_EFA_OK);
        cr_assert_eq(ibv_get_cq_event(far.channel, &cq, &context), 0);
        ibv_ack_cq_events(cq, 1);
        cr_assert_eq(next(&far).status, IBV_WC_SUCCESS);
    }
}

Test(efa, another_process_is_read_until_it_falls_silent)
{
    const struct address parent = near.own;
    struct address address;
    int line[2];

    cr_assert_eq(pipe(line), 0);
    const pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        memset(far.bytes, 0x77, MEMORY_BYTES);
        open_end(&far, 7);
        aim(&far, parent);
        if (write(line[1], &far.own, sizeof far.own) > 0)
            pause();
        _exit(1);
    }
    cr_assert_eq(read(line[0], &address, sizeof address), sizeof address);
    aim(&near, address);
    cr_assert_eq(status_of(IBV_WR_RDMA_READ, 0, MEMORY_BYTES), NIC_EFA_OK);
    cr_assert_eq(near.bytes[MEMORY_BYTES - 1], 0x77);

    kill(child, SIGSTOP);
    waitpid(child, NULL, WUNTRACED);
    CONFIGURE(efa_timeout_ms, 20);
    cr_assert_eq(status_of(IBV_WR_RDMA_READ, 0, 64), NIC_EFA_UNRESPONSIVE);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    post(&near, IBV_WR_SEND, 0, 8);
    cr_assert_eq(next(&near).status, IBV_WC_RESP_TIMEOUT_ERR);
    ibv_destroy_ah(near.ah);
    aim(&near, address);
    cr_assert_eq(status_of(IBV_WR_SEND, 0, 8), NIC_EFA_UNREACHABLE);
}
