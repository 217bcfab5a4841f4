/* Two processes on one fabric. The child is forked with the device open, and must get a NIC of its own. */
#include "tests/lab/nic/test/bench.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

SUITE(processes);

enum {
    MESSAGE_BYTES = 40
}; /* too long for a CQE, which the child never reads */

struct introduction {
    uint32_t qp_number, rkey;
};

static pid_t child;
static int line;

/* Criterion's assertions do not work in a forked child, so this uses none of the helpers that make them. */
static _Noreturn void serve(uint32_t peer)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct ibv_context *own = ibv_open_device(context->device);
    struct ibv_pd *domain = ibv_alloc_pd(own);
    struct ibv_mr *mr = ibv_reg_mr(domain, far.bytes, MEMORY_BYTES, FULL_ACCESS);
    struct ibv_cq *cq = ibv_create_cq(own, DEPTH, NULL, NULL, 0);
    struct ibv_qp_init_attr attr = {
        .qp_type = IBV_QPT_RC,
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = 1, .max_recv_wr = DEPTH, .max_recv_sge = 1},
    };
    struct ibv_qp *qp = ibv_create_qp(domain, &attr);
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
        move_qp(qp, path_to(peer), state);
    send(line, &(struct introduction){qp->qp_num, mr->rkey}, sizeof(struct introduction), 0);

    /* Posts a receive at each offset that it is sent. */
    for (uint32_t offset; recv(line, &offset, sizeof offset, 0) > 0;) {
        struct ibv_sge sge = {(uintptr_t)far.bytes + offset, MESSAGE_BYTES, mr->lkey};
        struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *refused;
        ibv_post_recv(qp, &wr, &refused);
    }
    _exit(0);
}

/* `far` is at the same address in both processes, so only its key needs to change. */
static void connect_to_child(void)
{
    int ends[2];
    struct introduction peer;
    open_pair((struct end_options){0});
    cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    child = fork();
    cr_assert_geq(child, 0);
    line = ends[child == 0];
    close(ends[child != 0]);
    if (child == 0)
        serve(near.qp->qp_num);

    cr_assert_eq(recv(line, &peer, sizeof peer, 0), sizeof peer);
    connect_qp(near.qp, path_to(peer.qp_number));
    far.mr->rkey = peer.rkey;
}

static void kill_child(void)
{
    kill(child, SIGKILL);
    cr_assert_eq(waitpid(child, NULL, 0), child);
}

Test(processes, one_sided_operations_cross_over)
{
    connect_to_child();
    post((struct request){IBV_WR_RDMA_WRITE, .length = 30000, .quiet = true});
    post((struct request){IBV_WR_RDMA_READ, .length = 30000, .local = 32768, .quiet = true});
    post((struct request){IBV_WR_ATOMIC_FETCH_AND_ADD, .local = 32000, .remote = 8, .compare_add = 1});
    expect_completion(&near, 0, IBV_WC_SUCCESS);
    cr_assert_arr_eq(near.bytes + 32768, near.bytes, 30000);
    cr_assert(near.words[4000] == near.words[1] && far.words[0] == 0);
    kill_child();
}

Test(processes, requests_in_flight_behind_a_refusal_execute_once_and_in_order)
{
    connect_to_child();
    for (uint32_t i = 0; i < 4; i++) {
        post((struct request){IBV_WR_SEND, i, .length = MESSAGE_BYTES, .local = MESSAGE_BYTES * i});
        post((struct request){IBV_WR_ATOMIC_FETCH_AND_ADD, .local = 800, .remote = 800, .compare_add = 1,
                              .quiet = true});
    }
    for (uint32_t i = 0; i < 4; i++) {
        uint64_t refusals = counters(NIC_ALL).rnr_events;
        AWAIT(counters(NIC_ALL).rnr_events > refusals);
        cr_assert_gt(send(line, &(uint32_t){MESSAGE_BYTES * i}, sizeof i, 0), 0);
        expect_completion(&near, i, IBV_WC_SUCCESS);
    }
    post((struct request){IBV_WR_RDMA_READ, 9, .length = 4 * MESSAGE_BYTES, .local = 1000});
    expect_completion(&near, 9, IBV_WC_SUCCESS);
    cr_assert_arr_eq(near.bytes + 1000, near.bytes, (size_t)4 * MESSAGE_BYTES);
    cr_assert_eq(near.words[100], 3);
    kill_child();
}

Test(processes, a_peer_killed_with_work_in_flight_exhausts_the_retries)
{
    connect_to_child();
    kill(child, SIGSTOP);
    cr_assert_eq(waitpid(child, NULL, WUNTRACED), child);
    post((struct request){IBV_WR_RDMA_WRITE, 1, .length = 8, .quiet = true});
    post((struct request){IBV_WR_RDMA_WRITE, 2, .length = 8, .quiet = true});
    expect_silence(&near);
    kill_child();
    expect_completion(&near, 1, IBV_WC_RETRY_EXC_ERR);
    expect_completion(&near, 2, IBV_WC_WR_FLUSH_ERR);
}

Test(processes, so_does_a_peer_that_was_dead_already)
{
    connect_to_child();
    kill_child();
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
    expect_completion(&near, 0, IBV_WC_RETRY_EXC_ERR);
}
