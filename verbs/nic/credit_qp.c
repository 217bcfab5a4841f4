/*
 * Credit QPs. Credits are RDMA writes, which the QP of a channel whose `access` lacks write refuses. Such an
 * end has an *inlet* for them: an RC QP in a protection domain that holds only its inbound credit words. Its
 * peer writes there from an *outlet*. The poller posts to the outlet, and all else runs off the pollers.
 *
 * The outlet is made only once the peer's endpoint has named an inlet, so its number has to travel in band.
 * An RC responder needs that number only to address its acknowledgements:
 *
 *     outlet                                inlet
 *                                           is connected to a number that no QP has
 *     writes its number, and gets no ACK    is reset, and connected to that number
 *     is reset, and writes it again         acknowledges
 */
#include <stdlib.h>

#include "ring/base/cancel.h"
#include "verbs/base/error.h"
#include "verbs/nic/nic.h"

enum {
    NOBODYS_QP = 0xfffffe, /* the highest but for multicast's. Drivers count from the bottom */
    SMALLEST_MTU = 256,
};

struct credit_qp {
    struct ibv_pd *pd; /* this and the MR are an inlet's only */
    struct ibv_mr *mr;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    bool is_started;
    bool is_introduced;
    bool is_busy; /* an outlet's write has yet to be polled */
};

static bool make_qp(struct credit_qp *end, const struct domain *domain, struct ibv_pd *pd)
{
    end->cq = ibv_create_cq(domain->context, 1, NULL, NULL, 0);
    if (end->cq)
        end->qp = ibv_create_qp(
            pd, &(struct ibv_qp_init_attr){
                    .send_cq = end->cq, .recv_cq = end->cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC});
    return end->qp;
}

static void close_end(struct connection *connection, struct credit_qp **place)
{
    struct credit_qp *end = *place;

    if (!end)
        return;
    if (end->qp)
        ibv_destroy_qp(end->qp);
    if (end->cq)
        ibv_destroy_cq(end->cq);
    connection->is_stuck |= !mr_close(connection->source->domain, end->mr);
    if (end->pd)
        ibv_dealloc_pd(end->pd);
    free(end);
    *place = NULL;
}

void credit_qps_close(struct connection *connection)
{
    struct credit_qps *qps = &((struct nic_qp *)connection->state)->credit_qps;

    close_end(connection, &qps->inlet);
    close_end(connection, &qps->outlet);
}

int credit_qps_describe(struct connection *connection, struct endpoint *local)
{
    const struct domain *domain = connection->source->domain;
    struct nic_qp *nic = connection->state;
    struct credit_qps *qps = &nic->credit_qps;

    local->features |= FEATURE_CREDIT_QPS;
    if (connection->type != CONNECTION_RC || local->access & PEAL_REMOTE_WRITE)
        return 0;

    struct credit_qp *inlet = qps->inlet = calloc(1, sizeof *inlet);
    if (!inlet)
        return refuse(ENOMEM, "no memory for a queue pair's state");
    if (!(inlet->pd = ibv_alloc_pd(domain->context)))
        return domain_refuse(domain, "a protection domain for credits");
    inlet->mr = ibv_reg_mr_iova2(inlet->pd, nic->words, offsetof(struct credit_words, outbound),
                                 nic->inbound_iova, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!inlet->mr)
        return domain_refuse(domain, "a registration for credits");
    if (!make_qp(inlet, domain, inlet->pd))
        return domain_refuse(domain, "a queue pair for credits");
    store_relaxed(&nic->words->inbound_length.outlet, 0);
    qps->receive_psn = local->nic.psn;
    local->nic.read_back_key = nic->inbound_mr->rkey;
    local->nic.credit_key = inlet->mr->rkey;
    local->nic.credit_qp = inlet->qp->qp_num;
    return 0;
}

/* Whoever could have the QP take writes by posing as release 0.1 would not be bound by `access` at all. */
int credit_qps_check_peer(const struct endpoint *local, const struct endpoint *peer)
{
    if (local->nic.credit_qp && !(peer->features & FEATURE_CREDIT_QPS))
        return refuse(EOPNOTSUPP, "access lacks write, which a peer of release 0.1 needs for its "
                                  "credits; upgrade that peer, or add write to access");
    return 0;
}

void credit_qps_agree(struct connection *connection, const struct endpoint *peer)
{
    struct nic_qp *nic = connection->state;
    struct credit_qps *qps = &nic->credit_qps;

    qps->peer_inlet = peer->nic.credit_qp;
    qps->peer_key = peer->nic.credit_key;
    qps->send_psn = peer->nic.psn;
    if (qps->peer_inlet)
        nic->peer_words.key = peer->nic.read_back_key;
}

static bool move_to(const struct credit_qp *end, enum ibv_qp_state state, struct ibv_qp_attr *attr, int mask)
{
    attr->qp_state = state;
    return (errno = ibv_modify_qp(end->qp, attr, IBV_QP_STATE | mask)) == 0;
}

/* The peer's probes must fail from now on, as they do on the channel's QP. */
void credit_qps_halt(const struct connection *connection)
{
    const struct credit_qp *inlet = ((const struct nic_qp *)connection->state)->credit_qps.inlet;

    if (inlet)
        (void)move_to(inlet, IBV_QPS_ERR, &(struct ibv_qp_attr){0}, 0);
}

/* From any state, along the path of the channel's QP. An inlet never sends, and stays in RTR. */
static int connect_to(const struct connection *connection, struct credit_qp *end, uint32_t qp_number)
{
    const struct domain *domain = connection->source->domain;
    const struct nic_qp *nic = connection->state;
    const bool is_inlet = end->pd;
    struct ibv_qp_attr attr = nic_attributes(connection, &nic->path, SMALLEST_MTU);

    attr.port_num = domain->port;
    attr.qp_access_flags = is_inlet ? IBV_ACCESS_REMOTE_WRITE : 0;
    attr.dest_qp_num = qp_number;
    attr.rq_psn = nic->credit_qps.receive_psn;
    attr.sq_psn = nic->credit_qps.send_psn;
    attr.max_dest_rd_atomic = attr.max_rd_atomic = 1;
    if (end->is_started && !move_to(end, IBV_QPS_RESET, &attr, 0))
        return refuse_errno("%s cannot reset a queue pair for credits", domain_name(domain));
    end->is_started = true;
    if (move_to(end, IBV_QPS_INIT, &attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) &&
        move_to(end, IBV_QPS_RTR, &attr,
                IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                    IBV_QP_MIN_RNR_TIMER) &&
        (is_inlet || move_to(end, IBV_QPS_RTS, &attr,
                             IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                 IBV_QP_RNR_RETRY)))
        return 0;
    return refuse_errno("%s cannot connect a queue pair for credits", domain_name(domain));
}

/* Writes some of the outbound credit words to the same place among the peer's inbound ones. */
static bool write_words(const struct nic_qp *nic, const void *first, uint32_t length)
{
    PUT_OFF_CANCELLATION(); /* rxe's doorbell is a write() */
    const uintptr_t offset = (uintptr_t)first - (uintptr_t)&nic->words->outbound;
    struct ibv_sge sge = {(uintptr_t)first, length, nic->outbound_mr->lkey};
    struct ibv_send_wr wr = {.sg_list = &sge,
                             .num_sge = 1,
                             .opcode = IBV_WR_RDMA_WRITE,
                             .send_flags = IBV_SEND_SIGNALED,
                             .wr.rdma = {nic->peer_words.address + offset, nic->credit_qps.peer_key}};
    struct ibv_send_wr *refused;

    return ibv_post_send(nic->credit_qps.outlet->qp, &wr, &refused) == 0;
}

/* These two return -EAGAIN until that end is connected for good. */
static int introduce_inlet(const struct connection *connection)
{
    const struct nic_qp *nic = connection->state;
    struct credit_qp *inlet = nic->credit_qps.inlet;

    if (!inlet || inlet->is_introduced)
        return 0;

    const uint32_t outlet = newer_count(load_relaxed(&nic->words->inbound_length.outlet), 0);
    if (outlet > NOBODYS_QP)
        return refuse(EPROTO, "the peer's queue pair for credits, %#x, is out of range", outlet);

    const int result =
        outlet || !inlet->is_started ? connect_to(connection, inlet, outlet ? outlet : NOBODYS_QP) : 0;
    inlet->is_introduced = result == 0 && outlet;
    return result < 0 || outlet ? result : -EAGAIN;
}

static int introduce_outlet(const struct connection *connection)
{
    const struct domain *domain = connection->source->domain;
    struct nic_qp *nic = connection->state;
    struct credit_qps *qps = &nic->credit_qps;
    _Atomic uint64_t *word = &nic->words->outbound_length.outlet;
    struct ibv_wc cqe;
    int result = 0;

    if (!qps->peer_inlet || load_relaxed(&qps->may_write))
        return 0;
    if (!qps->outlet) {
        if (!(qps->outlet = calloc(1, sizeof *qps->outlet)))
            return refuse(ENOMEM, "no memory for a queue pair's state");
        if (!make_qp(qps->outlet, domain, domain->pd))
            return domain_refuse(domain, "a queue pair for credits");
    }
    if (ibv_poll_cq(qps->outlet->cq, 1, &cqe) == 1 && cqe.status == IBV_WC_SUCCESS) {
        /* OUTLET: the poller owns the outlet from here on. Pairs with credit_qp_poll(). */
        store_release(&qps->may_write, true);
        return 0;
    }
    if ((result = connect_to(connection, qps->outlet, qps->peer_inlet)) < 0)
        return result;
    /* Not every driver's reset takes the last attempt's CQE away. */
    (void)ibv_poll_cq(qps->outlet->cq, 1, &cqe);
    store_relaxed(word, credit_word_of(qps->outlet->qp->qp_num));
    return write_words(nic, word, sizeof *word)
               ? -EAGAIN
               : refuse(EIO, "%s refused a write on a queue pair for credits", domain_name(domain));
}

int credit_qps_introduce(const struct connection *connection)
{
    const int inlet = introduce_inlet(connection);

    if (inlet < 0 && inlet != -EAGAIN)
        return inlet;

    const int outlet = introduce_outlet(connection);
    return outlet < 0 ? outlet : inlet;
}

int credit_qp_poll(struct connection *connection)
{
    const struct credit_qps *qps = &((const struct nic_qp *)connection->state)->credit_qps;
    struct ibv_wc cqe;

    /* Pairs with OUTLET. */
    if (!load_acquire(&qps->may_write))
        return -EAGAIN;
    if (!qps->outlet->is_busy)
        return 0;

    const int count = ibv_poll_cq(qps->outlet->cq, 1, &cqe);
    if (count <= 0)
        return count == 0 ? -EAGAIN : -EIO;
    qps->outlet->is_busy = false;
    /* This is what rxe says of a packet that its interface would not take, being down. */
    return cqe.status == IBV_WC_LOC_QP_OP_ERR ? -ECONNABORTED : nic_status(cqe.status);
}

bool credit_qp_post(struct connection *connection)
{
    const struct nic_qp *nic = connection->state;

    nic->credit_qps.outlet->is_busy = true;
    return write_words(nic, &nic->words->outbound, sizeof nic->words->outbound);
}
