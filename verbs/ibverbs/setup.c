/*
 * The verbs provider. It keeps to ibv_post_send() and ibv_poll_cq(), which every device has and which work
 * in every release. A work request's ID is its pair's address above its counter, so that a CQE needs no
 * other field to be understood: those of a failed one are undefined. A shared queue's receive has no
 * address and names its buffer; its pair is found by the queue pair's number, which is always valid.
 */

#include <stdlib.h>

#include "ring/lines.h"
#include "verbs/error.h"
#include "verbs/nic/queue_pair.h"

enum {
    SENDS_PER_POST = 128,
    RECEIVES_PER_POST = 16,
    SGES_PER_POST = 4 * SENDS_PER_POST,
    /* An ID keeps 31 bits of the counter, far more than a work queue is deep, and then the direction. */
    ID_RECEIVE = 1,
    VENDOR_RXE = 0xffffff,
};

struct ibverbs_cq {
    struct nic_cq nic;
    bool is_rxe;
    struct ibv_send_wr chain[SENDS_PER_POST + 1]; /* linked in advance */
    struct ibv_sge sges[SGES_PER_POST];
    struct directory sharers; /* of a shared queue */
};

struct ibverbs_qp {
    struct nic_qp nic;
    uint32_t address;      /* its pair's */
    uint32_t filed_number; /* 0 unless it is among the sharers */
};

INLINE uint64_t request_id(const struct qp *qp, uint32_t counter, uint32_t direction)
{
    return (uint64_t)qp->address << 32 | counter << 1 | direction;
}

INLINE struct ibv_sge sge_of(const struct sge *sge)
{
    return (struct ibv_sge){(uintptr_t)sge->address, (uint32_t)sge->length, sge->key};
}

INLINE struct ibv_sge *list_sges(struct ibv_sge *sge, const struct work *work)
{
    const struct sge *local = work->sges;

    for (uint32_t left = work->sge_count; left > 0; left--, local++)
        *sge++ = sge_of(local);
    return sge;
}

INLINE void describe_send(struct ibv_send_wr *wr, const struct work *work, uint32_t max_inline)
{
    const bool immediate = work->flags & WORK_IMMEDIATE;

    wr->num_sge = work->sge_count;
    wr->send_flags = work->flags & WORK_COPIED && work->length <= max_inline ? IBV_SEND_INLINE : 0;
    if (unlikely(work->flags & (WORK_FENCE | WORK_IMMEDIATE))) {
        wr->send_flags |= work->flags & WORK_FENCE ? IBV_SEND_FENCE : 0U;
        wr->imm_data = htobe32(work->immediate);
    }
    if (work->kind == WORK_SEND) {
        wr->opcode = immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    } else if (likely(!work_is_atomic(work->kind))) {
        wr->opcode = work->kind == WORK_READ ? IBV_WR_RDMA_READ
                     : immediate             ? IBV_WR_RDMA_WRITE_WITH_IMM
                                             : IBV_WR_RDMA_WRITE;
        wr->wr.rdma.remote_addr = work->window->address + work->offset;
        wr->wr.rdma.rkey = (uint32_t)work->window->key;
    } else {
        const bool add = work->kind == WORK_FETCH_ADD;
        wr->opcode = add ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
        wr->wr.atomic.remote_addr = work->window->address + work->offset;
        wr->wr.atomic.rkey = (uint32_t)work->window->key;
        wr->wr.atomic.compare_add = add ? work->operand : work->expected;
        wr->wr.atomic.swap = add ? 0 : work->operand;
    }
}

static RARE uint32_t post_failed(struct qp *qp)
{
    qp->fault = -EIO;
    return POSTED_SOME | POSTED_FAULT;
}

static bool has_response(const struct work *work)
{
    return work->kind != WORK_SEND && work->kind != WORK_WRITE;
}

/*
 * rxe answers a repeated send or write by acknowledging the last request that it ran. If that is a read or an
 * atomic whose response was lost, the requester reports success without the data. So these wait until no send
 * or write before them can be repeated. Returns the first of them that has to, or `end`.
 */
static OUT_OF_LINE uint32_t end_on_rxe(const struct work_queue *sends, uint32_t end)
{
    for (uint32_t counter = sends->posted; counter != end; counter++)
        if (counter != sends->retired && has_response(work_at(sends, counter)) &&
            !has_response(work_at(sends, counter - 1)))
            return counter;
    return end;
}

static OUT_OF_LINE uint32_t post_chain(struct qp *qp)
{
    struct ibverbs_cq *source = container_of(qp->source, struct ibverbs_cq, nic.source);
    const struct nic_qp *nic = qp->state;
    const uint32_t max_inline = qp->max_inline;
    const uint32_t first = qp->sends.posted;
    uint32_t end = first + MIN(qp->sends.queued - first, SENDS_PER_POST);
    struct ibv_send_wr *wr = source->chain;
    struct ibv_sge *sge = source->sges;
    uint32_t counter = first;

    if (unlikely(source->is_rxe) && (end = end_on_rxe(&qp->sends, end)) == first)
        return 0;
    do {
        const struct work *work = work_at(&qp->sends, counter);
        wr->wr_id = request_id(qp, counter, 0);
        wr->sg_list = sge;
        sge = list_sges(sge, work);
        describe_send(wr++, work, max_inline);
    } while (++counter != end && sge <= &source->sges[SGES_PER_POST - SGES_MAX]);

    struct ibv_send_wr *last = wr - 1;
    struct ibv_send_wr *refused = NULL;
    last->send_flags |= IBV_SEND_SIGNALED;
    last->next = NULL;
    const int result = ibv_post_send(nic->qp, source->chain, &refused);
    last->next = wr;

    /* All before the refused one are posted. If none is named, it was the doorbell that failed. */
    qp->sends.posted =
        likely(result == 0) || !refused ? counter : first + (uint32_t)(refused - source->chain);
    return likely(result == 0) ? POSTED_SOME : post_failed(qp);
}

/* A lone request is the one that somebody is waiting for, so it has no chain to set up. */
static uint32_t post_sends(struct qp *qp)
{
    const uint32_t counter = qp->sends.posted;
    const struct work *work = work_at(&qp->sends, counter);
    struct ibv_send_wr *refused = NULL;
    struct ibv_send_wr wr;
    struct ibv_sge sge;

    if (qp->sends.queued != counter + 1 || work->sge_count != 1 || has_response(work))
        return post_chain(qp);
    wr.wr_id = request_id(qp, counter, 0);
    wr.next = NULL;
    wr.sg_list = &sge;
    sge = sge_of(work->sges);
    describe_send(&wr, work, qp->max_inline);
    wr.send_flags |= IBV_SEND_SIGNALED;

    const int result = ibv_post_send(((const struct nic_qp *)qp->state)->qp, &wr, &refused);
    qp->sends.posted += likely(result == 0) || !refused;
    return likely(result == 0) ? POSTED_SOME : post_failed(qp);
}

/* Its lists are on the stack, because a channel's first receives are posted by the thread that makes it. */
static uint32_t post_receives(struct qp *qp)
{
    const struct nic_qp *nic = qp->state;
    struct work_queue *receives = &qp->receives;
    struct ibv_recv_wr chain[RECEIVES_PER_POST];
    struct ibv_sge sges[RECEIVES_PER_POST * SGES_MAX];

    if (nic->qp->srq)
        return count_receives(qp);

    while (receives->posted != receives->queued) {
        const uint32_t count = MIN(receives->queued - receives->posted, RECEIVES_PER_POST);
        struct ibv_sge *sge = sges;
        for (uint32_t i = 0; i < count; i++) {
            const struct work *work = work_at(receives, receives->posted + i);
            chain[i] = (struct ibv_recv_wr){.wr_id = request_id(qp, receives->posted + i, ID_RECEIVE),
                                            .next = i + 1 < count ? &chain[i + 1] : NULL,
                                            .sg_list = sge,
                                            .num_sge = work->sge_count};
            sge = list_sges(sge, work);
        }
        struct ibv_recv_wr *refused = NULL;
        if (unlikely(ibv_post_recv(nic->qp, chain, &refused) != 0)) {
            receives->posted += refused ? (uint32_t)(refused - chain) : 0;
            return post_failed(qp);
        }
        receives->posted += count;
    }
    return POSTED_SOME;
}

static bool shared_post(struct srq *shared, uint32_t buffer)
{
    struct ibv_sge sge = {(uintptr_t)(shared->bytes + buffer * shared->stride), shared->size, shared->key};
    struct ibv_recv_wr wr = {.wr_id = buffer << 1 | ID_RECEIVE, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *refused;

    return ibv_post_srq_recv(shared->srq, &wr, &refused) == 0;
}

INLINE struct event event_of(const struct ibverbs_cq *source, const struct ibv_wc *cqe)
{
    struct event event = {.address = (uint32_t)(cqe->wr_id >> 32),
                          .counter = (uint32_t)cqe->wr_id >> 1,
                          .kind = cqe->wr_id & ID_RECEIVE ? EVENT_RECEIVED : EVENT_SENT};

    if (event.address == 0) {
        const struct ibverbs_qp *sharer = directory_find(&source->sharers, cqe->qp_num & QP_NUMBER_MASK);
        event.address = sharer ? sharer->address : ADDRESS_UNKNOWN;
        event.kind = EVENT_TOOK;
    }
    if (unlikely(cqe->status != IBV_WC_SUCCESS)) {
        /* This is what rxe says of a message that is too large for its receive. */
        const bool too_large = cqe->status == IBV_WC_LOC_QP_OP_ERR && cqe->wr_id & ID_RECEIVE;
        event.status = nic_status(too_large ? IBV_WC_LOC_LEN_ERR : cqe->status);
    } else if (cqe->wr_id & ID_RECEIVE) {
        event.length = cqe->byte_len;
        if (cqe->wc_flags & IBV_WC_WITH_IMM) {
            event.immediate = be32toh(cqe->imm_data);
            event.flags = EVENT_IMMEDIATE | (cqe->opcode == IBV_WC_RECV_RDMA_WITH_IMM ? EVENT_WRITTEN : 0);
        }
    }
    return event;
}

/* One CQE to a poll: before rdma-core 55, rxe corrupts its queue if ibv_next_poll() finds it empty. */
static OUT_OF_LINE int poll_extended(const struct ibverbs_cq *source, struct event events[EVENTS_MAX])
{
    struct ibv_cq_ex *cq = source->nic.extended;
    const struct domain *domain = source->nic.source.domain;
    int count = 0;

    for (; count < EVENTS_MAX && ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == 0; count++) {
        struct ibv_wc cqe = {.wr_id = cq->wr_id, .status = cq->status};
        if (cqe.wr_id >> 32 == 0)
            cqe.qp_num = ibv_wc_read_qp_num(cq);
        if (cqe.status == IBV_WC_SUCCESS && cqe.wr_id & ID_RECEIVE) {
            cqe.opcode = ibv_wc_read_opcode(cq);
            cqe.byte_len = ibv_wc_read_byte_len(cq);
            cqe.wc_flags = ibv_wc_read_wc_flags(cq);
            cqe.imm_data = cqe.wc_flags & IBV_WC_WITH_IMM ? ibv_wc_read_imm_data(cq) : 0;
        }
        events[count] = event_of(source, &cqe);
        if (domain->ns_per_tick && cqe.status == IBV_WC_SUCCESS)
            event_stamp(&events[count], domain, ibv_wc_read_completion_ts(cq));
        ibv_end_poll(cq);
    }
    return count > 0 ? count : POLL_IDLE;
}

static int poll_cq(struct completion_source *base, struct event events[EVENTS_MAX])
{
    const struct ibverbs_cq *source = container_of(base, struct ibverbs_cq, nic.source);
    struct ibv_wc cqes[EVENTS_MAX];

    if (unlikely(source->nic.extended))
        return poll_extended(source, events);

    const int count = ibv_poll_cq(source->nic.cq, EVENTS_MAX, cqes);
    for (int i = 0; i < count; i++)
        events[i] = event_of(source, &cqes[i]);
    return count > 0 ? count : POLL_IDLE;
}

static void arm(struct completion_source *base)
{
    struct nic_cq *source = container_of(base, struct nic_cq, source);

    if (!source->armed)
        source->armed = ibv_req_notify_cq(source->cq, 0) == 0;
}

static void source_close(struct completion_source *base)
{
    struct ibverbs_cq *source = container_of(base, struct ibverbs_cq, nic.source);

    nic_cq_close(&source->nic);
    directory_close(&source->sharers);
    free(source);
}

static int source_open(const struct source_setup *setup, struct completion_source **opened)
{
    struct ibverbs_cq *source = lines_alloc(sizeof *source);

    if (!source)
        return refuse(ENOMEM, "no memory for a completion queue's state");
    for (size_t i = 0; i < SENDS_PER_POST; i++)
        source->chain[i].next = &source->chain[i + 1];
    source->is_rxe = setup->domain->device.vendor_id == VENDOR_RXE;

    int result = nic_cq_open(&source->nic, setup);
    if (result == 0)
        result = nic_cq_watch(&source->nic, setup);
    if (result < 0)
        source_close(&source->nic.source);
    else
        *opened = &source->nic.source;
    return result;
}

static struct directory *sharers_of(const struct qp *qp)
{
    return &container_of(qp->source, struct ibverbs_cq, nic.source)->sharers;
}

static int qp_open(struct qp *qp, const struct qp_setup *setup)
{
    const struct domain *domain = qp->source->domain;
    struct ibverbs_qp *standard = lines_alloc(sizeof *standard);

    if (!standard)
        return refuse(ENOMEM, "no memory for a queue pair's state");
    qp->state = standard;
    standard->address = qp->address;
    standard->nic.qp = queue_pair_create(qp, setup, domain->pd, setup->shared ? sharers_of(qp) : NULL);
    if (!standard->nic.qp)
        return domain_refuse(domain, "a queue pair");
    if (setup->shared) {
        standard->filed_number = standard->nic.qp->qp_num;
        directory_file(sharers_of(qp), standard->filed_number, standard);
    }
    return 0;
}

static void forget(struct qp *qp)
{
    const struct ibverbs_qp *standard = qp->state;

    if (standard->filed_number)
        directory_file(sharers_of(qp), standard->filed_number, NULL);
}

const struct provider ibverbs_provider = {
    .kind = PEAL_PROVIDER_VERBS,
    .flushes = true,
    .post_sends = post_sends,
    .post_receives = post_receives,
    .shared_post = shared_post,
    .poll = poll_cq,
    .arm = arm,
    .forget = forget,
    .source_open = source_open,
    .source_close = source_close,
    .shared_open = srq_create,
    .qp_open = qp_open,
    .qp_halt = nic_qp_halt,
    .qp_destroy = nic_qp_destroy,
};
