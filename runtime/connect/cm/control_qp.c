/* Sends and receives datagrams with plain verbs, whatever the provider. Runs on the control thread. */
#include "runtime/connect/cm/control_qp.h"

#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>

#include "ring/base/clock.h"
#include "verbs/base/error.h"
#include "verbs/memory/registration.h"
#include "verbs/os/pages.h"

enum {
    SENDS = 256,
    RECEIVES = 512,
    POLL_BATCH = 32,
    QKEY = 0x7065616c,
    LINGER_NS = 100000000,
};

struct datagram_buffers {
    uint8_t out[SENDS][DATAGRAM_BYTES];
    uint8_t in[RECEIVES][sizeof(struct ibv_grh) + DATAGRAM_BYTES];
};

/* A receive's work request ID is its buffer's index. */
static const uint64_t send_id = RECEIVES;

static bool post_receive(struct control_qp *port, uint64_t index)
{
    struct ibv_sge buffer = {(uintptr_t)port->buffers->in[index], sizeof port->buffers->in[index],
                             port->mr->lkey};
    struct ibv_recv_wr request = {.wr_id = index, .sg_list = &buffer, .num_sge = 1};
    struct ibv_recv_wr *refused;

    return (errno = ibv_post_recv(port->qp, &request, &refused)) == 0;
}

static bool move_to(struct control_qp *port, enum ibv_qp_state state, int mask)
{
    struct ibv_qp_attr attr = {.qp_state = state,
                               .qkey = QKEY,
                               .pkey_index = (uint16_t)port->pkey_index,
                               .port_num = port->domain->port};

    return (errno = ibv_modify_qp(port->qp, &attr, IBV_QP_STATE | mask)) == 0;
}

static bool bring_up(struct control_qp *port)
{
    bool ok = move_to(port, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);

    for (uint64_t i = 0; ok && i < RECEIVES; i++)
        ok = post_receive(port, i);
    return ok && move_to(port, IBV_QPS_RTR, 0) && move_to(port, IBV_QPS_RTS, IBV_QP_SQ_PSN);
}

/* A send on a link that is down can end the queue pair. Peers know its number, so it is reset and kept. */
static void revive(struct control_qp *port)
{
    struct ibv_wc stale;

    if (!move_to(port, IBV_QPS_RESET, 0))
        return;
    while (ibv_poll_cq(port->cq, 1, &stale) > 0)
        continue;
    port->sent = port->posted;
    port->is_broken = !bring_up(port);
}

static void take(struct control_qp *port, const struct ibv_wc *completion)
{
    if (completion->status != IBV_WC_SUCCESS)
        port->is_broken = true;
    if (completion->wr_id == send_id) {
        port->sent++;
    } else if (completion->status == IBV_WC_SUCCESS) {
        if (port->hear && completion->byte_len > sizeof(struct ibv_grh))
            port->hear(port, port->buffers->in[completion->wr_id] + sizeof(struct ibv_grh),
                       completion->byte_len - sizeof(struct ibv_grh));
        port->is_broken |= !post_receive(port, completion->wr_id);
    }
}

void control_qp_poll(struct control_qp *port)
{
    struct ibv_wc completions[POLL_BATCH];
    int count = POLL_BATCH;

    /* This sees all that was there when the queue was armed, and whatever came later raises an event. */
    for (int left = SENDS + RECEIVES; left > 0 && count == POLL_BATCH; left -= POLL_BATCH) {
        count = ibv_poll_cq(port->cq, POLL_BATCH, completions);
        for (int i = 0; i < count; i++)
            take(port, &completions[i]);
    }
    if (port->is_broken)
        revive(port);
}

static void wake(struct watch *watch)
{
    struct control_qp *port = container_of(watch, struct control_qp, watch);
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(port->events, &cq, &context) != 0) {
        /* The descriptor of a device that has gone would stay readable. */
        if (errno != EAGAIN && errno != EINTR)
            loop_unwatch(port->loop, watch);
        return;
    }
    ibv_ack_cq_events(cq, 1);
    (void)ibv_req_notify_cq(cq, 0);
    control_qp_poll(port);
}

void control_qp_send(struct control_qp *port, struct ibv_ah *to, uint32_t qp_number, const uint8_t *bytes,
                     size_t length)
{
    if (port->posted - port->sent == SENDS)
        return;

    struct ibv_sge buffer = {(uintptr_t)memcpy(port->buffers->out[port->posted % SENDS], bytes, length),
                             (uint32_t)length, port->mr->lkey};
    struct ibv_send_wr request = {.wr_id = send_id,
                                  .sg_list = &buffer,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_SEND,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .wr.ud = {to, qp_number, QKEY}};
    struct ibv_send_wr *refused;
    if (ibv_post_send(port->qp, &request, &refused) == 0)
        port->posted++;
    else
        port->is_broken = true;
}

static bool make_queues(struct control_qp *port)
{
    const struct domain *domain = port->domain;

    if (!(port->mr = ibv_reg_mr(domain->pd, port->buffers, sizeof *port->buffers, IBV_ACCESS_LOCAL_WRITE)) ||
        !(port->events = ibv_create_comp_channel(domain->context)) ||
        fcntl(port->events->fd, F_SETFL, O_NONBLOCK) != 0 ||
        !(port->cq = ibv_create_cq(domain->context, SENDS + RECEIVES, NULL, port->events, 0)))
        return false;

    struct ibv_qp_init_attr attr = {
        .send_cq = port->cq,
        .recv_cq = port->cq,
        .cap = {.max_send_wr = SENDS, .max_recv_wr = RECEIVES, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_UD};
    port->qp = ibv_create_qp(domain->pd, &attr);
    return port->qp && (errno = ibv_req_notify_cq(port->cq, 0)) == 0;
}

int control_qp_open(struct control_qp *port)
{
    port->watch = (struct watch){-1, wake};
    port->buffers = pages_alloc(sizeof *port->buffers, "heartbeats");
    if (!port->buffers)
        return -ENOMEM;
    if (!make_queues(port) || !bring_up(port))
        return domain_refuse(port->domain, "a datagram queue pair for heartbeats");
    port->watch.fd = port->events->fd;
    return loop_watch(port->loop, &port->watch, EPOLLIN);
}

void control_qp_close(struct control_qp *port)
{
    const int64_t deadline_ns = deadline_after(LINGER_NS);

    port->hear = NULL;
    for (; !control_qp_is_idle(port) && clock_now_ns() < deadline_ns; sched_yield())
        control_qp_poll(port);
    loop_unwatch(port->loop, &port->watch);
    if (port->qp)
        ibv_destroy_qp(port->qp);
    if (port->cq)
        ibv_destroy_cq(port->cq);
    if (port->events)
        ibv_destroy_comp_channel(port->events);
    if (mr_close(port->domain, port->mr))
        pages_free(port->buffers, sizeof *port->buffers);
}
