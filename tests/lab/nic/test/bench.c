/* Sets up and drives the two ends, on the test's thread. Criterion gives each test a process of its own. */
#include "tests/lab/nic/test/bench.h"

#include <poll.h>
#include <stdlib.h>
#include <time.h>

const struct nic_control *nic;
struct ibv_context *context;
struct ibv_pd *pd;
struct end near, far;

void bench_begin(void)
{
    nic = nic_control();
    cr_assert(nic, "run this through tests/lab/nic/run");
    /* libmlx5 prints every error CQE. */
    setenv("MLX5_DEBUG_FILE", "/dev/null", 0);
}

void bench_end(void)
{
    close_end(&near);
    close_end(&far);
    if (pd)
        ibv_dealloc_pd(pd);
    if (context)
        ibv_close_device(context);
    pd = NULL;
    context = NULL;
}

void configure(const struct nic_settings *settings)
{
    int error = nic->set_settings(settings);
    if (error == -ENOTSUP)
        cr_skip_test("this host cannot trap doorbells");
    cr_assert_eq(error, 0);
}

uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t deadline_ns(void)
{
    return now_ns() + UINT64_C(10000000000);
}

void keep_waiting(uint64_t deadline_ns, const char *what)
{
    if (now_ns() > deadline_ns)
        cr_assert_fail("timed out waiting for %s", what);
    nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
}

void open_device(void)
{
    if (context)
        return;
    struct ibv_device **devices = ibv_get_device_list(NULL);
    cr_assert(devices && devices[0]);
    context = ibv_open_device(devices[0]);
    ibv_free_device_list(devices);
    cr_assert(context);
    pd = ibv_alloc_pd(context);
    cr_assert(pd);
}

void open_end(struct end *end, struct end_options options)
{
    open_device();
    struct ibv_pd *domain = options.pd ? options.pd : pd;
    end->channel = ibv_create_comp_channel(domain->context);
    end->mr = ibv_reg_mr(domain, end->bytes, MEMORY_BYTES, FULL_ACCESS);
    cr_assert(end->channel && end->mr);

    struct ibv_cq_init_attr_ex cq = {
        .cqe = options.cq_entries ? options.cq_entries : 255,
        .channel = end->channel,
        .wc_flags = options.timestamps ? IBV_WC_EX_WITH_COMPLETION_TIMESTAMP : 0,
    };
    struct mlx5dv_cq_init_attr mlx5_cq = {
        .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
        .cqe_size = options.cqe_bytes ? options.cqe_bytes : 64,
    };
    end->cq = ibv_cq_ex_to_cq(mlx5dv_create_cq(domain->context, &cq, &mlx5_cq));
    cr_assert(end->cq);

    struct ibv_qp_init_attr_ex qp = {
        .qp_type = IBV_QPT_RC,
        .send_cq = end->cq,
        .recv_cq = end->cq,
        .srq = options.srq,
        .cap = {.max_send_wr = DEPTH,
                .max_recv_wr = DEPTH,
                .max_send_sge = 3,
                .max_recv_sge = 3,
                .max_inline_data = 300},
        .sq_sig_all = options.signals_all,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = domain,
    };
    struct mlx5dv_qp_init_attr mlx5_qp = {
        .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
        .create_flags = options.no_scatter           ? MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE
                        : options.scatters_responses ? MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE
                                                     : 0,
    };
    if (options.lists_keys) {
        qp.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        qp.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_LOCAL_INV;
        mlx5_qp.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS;
        mlx5_qp.send_ops_flags = MLX5DV_QP_EX_WITH_MR_LIST;
    }
    end->qp = mlx5dv_create_qp(domain->context, &qp, &mlx5_qp);
    cr_assert(end->qp);
}

void close_end(struct end *end)
{
    if (end->qp)
        ibv_destroy_qp(end->qp);
    if (end->cq)
        ibv_destroy_cq(end->cq);
    if (end->channel)
        ibv_destroy_comp_channel(end->channel);
    if (end->mr)
        ibv_dereg_mr(end->mr);
    memset(end, 0, sizeof *end);
}

struct ibv_qp_attr path_to(uint32_t qp_number)
{
    struct nic_settings settings;
    nic->get_settings(&settings);
    return (struct ibv_qp_attr){
        .port_num = 1,
        .qp_access_flags = FULL_ACCESS,
        .dest_qp_num = qp_number,
        .ah_attr = {.port_num = 1,
                    .dlid = (uint16_t)settings.lid,
                    .is_global = !settings.infiniband,
                    .grh = {.dgid = settings.gids[1].gid, .sgid_index = 1, .hop_limit = 1}},
        .path_mtu = IBV_MTU_1024,
        .rq_psn = 0xfffffe, /* about to wrap */
        .sq_psn = 0xfffffe,
        .max_rd_atomic = 4,
        .max_dest_rd_atomic = 4,
        .min_rnr_timer = 1,
        .timeout = 14,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };
}

int move_qp(struct ibv_qp *qp, struct ibv_qp_attr path, enum ibv_qp_state state)
{
    static const int masks[IBV_QPS_ERR + 1] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] =
            IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
    };
    path.qp_state = state;
    return ibv_modify_qp(qp, &path, IBV_QP_STATE | masks[state]);
}

void connect_qp(struct ibv_qp *qp, struct ibv_qp_attr path)
{
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
        cr_assert_eq(move_qp(qp, path, state), 0);
}

void open_pair(struct end_options options)
{
    close_end(&near);
    close_end(&far);
    open_end(&near, options);
    open_end(&far, options);
    for (size_t i = 0; i < MEMORY_BYTES; i++)
        near.bytes[i] = (uint8_t)(1 + i % 251);
}

void connect_pair(struct end_options options)
{
    open_pair(options);
    connect_qp(near.qp, path_to(far.qp->qp_num));
    connect_qp(far.qp, path_to(near.qp->qp_num));
}

void prepare(struct posting *posting, struct request request)
{
    struct ibv_send_wr *wr = &posting->wr;
    uint64_t remote = (uintptr_t)far.bytes + request.remote;
    posting->sge = (struct ibv_sge){(uintptr_t)near.bytes + request.local, request.length, near.mr->lkey};
    *wr = (struct ibv_send_wr){
        .wr_id = request.id,
        .opcode = request.opcode,
        .sg_list = &posting->sge,
        .num_sge = 1,
        .send_flags = request.flags | (request.quiet ? 0 : IBV_SEND_SIGNALED),
        .imm_data = htobe32(IMMEDIATE),
        .wr.rdma = {remote, far.mr->rkey},
    };
    if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
        wr->wr.atomic.compare_add = request.compare_add;
        wr->wr.atomic.swap = request.swap;
        wr->wr.atomic.rkey = far.mr->rkey;
        posting->sge.length = sizeof(uint64_t);
    }
}

void submit(struct posting *posting)
{
    struct ibv_send_wr *refused;
    cr_assert_eq(ibv_post_send(near.qp, &posting->wr, &refused), 0);
}

void post(struct request request)
{
    struct posting posting;
    prepare(&posting, request);
    submit(&posting);
}

void post_receive(struct end *end, uint64_t id, uint32_t offset, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)end->bytes + offset, length, end->mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1}, *refused;
    cr_assert_eq(ibv_post_recv(end->qp, &wr, &refused), 0);
}

struct ibv_wc expect_completion(const struct end *end, uint64_t id, enum ibv_wc_status status)
{
    struct ibv_wc wc;
    AWAIT(ibv_poll_cq(end->cq, 1, &wc) == 1);
    cr_assert(wc.wr_id == id && wc.status == status, "wanted %lu with \"%s\", got %lu with \"%s\"", id,
              ibv_wc_status_str(status), wc.wr_id, ibv_wc_status_str(wc.status));
    return wc;
}

void expect_silence(const struct end *end)
{
    struct ibv_wc wc;
    nic->settle();
    cr_assert_eq(ibv_poll_cq(end->cq, 1, &wc), 0);
}

void expect_violation(const char *words)
{
    char text[NIC_VIOLATION_BYTES];
    nic->settle();
    cr_assert(nic->take_violation(text), "no violation with \"%s\"", words);
    cr_assert(strstr(text, words), "wanted \"%s\" in \"%s\"", words, text);
}

bool is_readable(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}

void expect_event(enum ibv_event_type type)
{
    struct ibv_async_event event;
    AWAIT(is_readable(context->async_fd));
    cr_assert_eq(ibv_get_async_event(context, &event), 0);
    ibv_ack_async_event(&event);
    cr_assert_eq(event.event_type, type);
}

struct nic_counters counters(uint32_t qp_number)
{
    struct nic_counters result;
    cr_assert_eq(nic->counters(qp_number, &result), 0);
    return result;
}
