/*
 * Has the device carry out a link's long reads and writes. Runs on the poller, unless efa.h says not.
 *
 * They go between two bulk QPs, one at each end, that are the channel's alone. Destroying its own is how an
 * end takes its buffers back from the device, and shuts the peer out of its regions. A device has few QPs, so
 * a link gets one only when either end has such a request, and may lose it to another link. A request for
 * which either end has none is served by the peer's poller.
 */
#include "ring/base/clock.h"
#include "verbs/efa/efa.h"

enum {
    /* Between two attempts to get a QP that is not to be had at once. Each costs the kernel's time. */
    RETRY_NS = 100000000,
};

static uint32_t depth_of(const struct efa_link *link)
{
    return (uint32_t)MIN(link->source->streams.source.domain->device.max_qp_wr, EFA_LINK_DEPTH);
}

static void have_tended(struct efa_link *link, enum efa_bulk_stage stage)
{
    link->bulk.stage = stage;
    stream_qp_report(link->qp, (struct event){.kind = EVENT_UNTENDED});
}

/* Takes the QP that this poller has not used for longest. A request of the peer's there fails, and is served.
 */
static bool evict(struct efa_source *source)
{
    list_for_each (node, &source->holders) {
        struct efa_link *link = container_of(node, struct efa_link, bulk.holder);
        if (!link->bulk.wqe) {
            stream_unlist(node);
            source->bulk_qps--;
            have_tended(link, EFA_BULK_DROPPING);
            return true;
        }
    }
    return false;
}

/* Returns whether the link has a bulk QP, or is getting one. */
static bool claim(struct efa_link *link)
{
    struct efa_source *source = link->source;

    if (link->bulk.stage != EFA_BULK_NONE)
        return link->bulk.stage == EFA_BULK_MAKING || link->bulk.stage == EFA_BULK_READY;
    if (clock_now_ns() < source->bulk_retry_ns)
        return false;
    if (source->bulk_qps == EFA_BULK_QPS) {
        if (!evict(source))
            return false;
        source->bulk_retry_ns = deadline_after(RETRY_NS);
    }
    source->bulk_qps++;
    have_tended(link, EFA_BULK_MAKING);
    return true;
}

/* An RDMA request has one SGE. */
static void write_piece(struct ibv_qp_ex *qp, struct efa_link *link)
{
    const struct streams *set = &link->source->streams;
    struct efa_bulk *bulk = &link->bulk;
    const struct stream_wqe *wqe = bulk->wqe;
    const struct sge *sge = op_sges(&wqe->op);
    uint64_t skipped = bulk->posted_bytes;

    while (skipped >= sge->length)
        skipped -= sge++->length;

    const uint32_t length = (uint32_t)MIN(sge->length - skipped, set->source.domain->can.srd.max_rdma_bytes);
    const uint64_t iova_offset = sge->region ? region_at(set->holds->regions, sge->region)->iova_offset : 0;
    efa_begin(qp, 0);
    (wqe->op.kind == OP_READ ? qp->wr_rdma_read : qp->wr_rdma_write)(
        qp, wqe->device_key, wqe->device_address + bulk->posted_bytes);
    ibv_wr_set_sge(qp, sge->key, (uintptr_t)sge->address + iova_offset + skipped, length);
    efa_aim(qp, (struct efa_route){bulk->ah, bulk->peer_qp_number, efa_qkey_from(link->peer_token)});
    bulk->posted_bytes += length;
    bulk->pieces++;
}

static bool may_post(const struct efa_link *link)
{
    const struct efa_bulk *bulk = &link->bulk;

    return bulk->stage == EFA_BULK_READY && bulk->peer == EFA_PEER_KNOWN && !bulk->has_failed &&
           bulk->posted_bytes < bulk->wqe->op.length && bulk->pieces < depth_of(link);
}

static void post_pieces(struct efa_link *link)
{
    if (!may_post(link))
        return;

    struct ibv_qp_ex *qp = link->bulk.srd.qp;
    ibv_wr_start(qp);
    do
        write_piece(qp, link);
    while (may_post(link));
    if (unlikely(ibv_wr_complete(qp) != 0))
        efa_link_fail(link, -EIO);
    stream_enlist(&link->source->movers, &link->bulk.mover);
    stream_unlist(&link->bulk.holder);
    list_append(&link->source->holders, &link->bulk.holder);
}

bool efa_start_bulk(struct stream *stream, const struct stream_wqe *wqe)
{
    struct efa_link *link = efa_link_of(stream);
    struct efa_bulk *bulk = &link->bulk;

    if (link->error || (bulk->peer == EFA_PEER_UNKNOWN && clock_now_ns() < bulk->ask_ns) || !claim(link))
        return false;
    bulk->wqe = wqe;
    bulk->posted_bytes = 0;
    bulk->has_failed = false;
    if (bulk->peer == EFA_PEER_UNKNOWN) {
        bulk->peer = EFA_PEER_ASKED;
        link->owed |= 1U << EFA_ASK;
        efa_post(link);
    }
    post_pieces(link);
    return true;
}

/* Answers the peer, and moves the link's own request on, as far as each can be. */
static void go_on(struct efa_link *link)
{
    struct efa_bulk *bulk = &link->bulk;

    if (link->error || bulk->stage == EFA_BULK_MAKING || bulk->stage == EFA_BULK_ENDED)
        return;
    if (bulk->is_asked) {
        bulk->is_asked = false;
        efa_link_owe(link, bulk->stage == EFA_BULK_READY ? EFA_OFFER : EFA_DECLINE);
    }
    if (!bulk->wqe || bulk->peer == EFA_PEER_ASKED)
        return;
    post_pieces(link);
    if (bulk->pieces == 0) {
        const bool has_moved = !bulk->has_failed && bulk->posted_bytes == bulk->wqe->op.length;
        bulk->wqe = NULL;
        stream_unlist(&bulk->mover);
        stream_qp_end_bulk(link->qp, has_moved);
    }
}

void efa_bulk_answer(struct efa_link *link)
{
    if (!link->bulk.is_asked || !link->is_open)
        return;
    if (link->qp->bulk_kinds && !link->error)
        (void)claim(link);
    go_on(link);
}

void efa_bulk_take_notice(struct efa_link *link, const struct efa_header *header)
{
    struct efa_bulk *bulk = &link->bulk;

    if (header->offset == EFA_ASK) {
        bulk->is_asked = true;
        efa_bulk_answer(link);
    } else if (bulk->peer == EFA_PEER_ASKED) {
        bulk->peer = header->offset == EFA_OFFER ? EFA_PEER_KNOWN : EFA_PEER_UNKNOWN;
        bulk->peer_qp_number = header->number;
        bulk->ask_ns = header->offset == EFA_OFFER ? 0 : deadline_after(RETRY_NS);
        go_on(link);
    }
}

/*
 * Whatever the peer's device refuses of a read or a write, the peer's poller is asked for instead. So a
 * revoked region ends both ends of the channel as it does for a short request.
 */
static void take_piece(struct efa_link *link, const struct ibv_wc *wc)
{
    link->bulk.pieces--;
    link->bulk.has_failed |= wc->status != IBV_WC_SUCCESS;
    if (wc->vendor_err == EFA_STATUS_BAD_QP || wc->vendor_err == EFA_STATUS_UNKNOWN_PEER ||
        wc->vendor_err == EFA_STATUS_ABORTED)
        link->bulk.peer = EFA_PEER_UNKNOWN;
    else if (wc->vendor_err != EFA_STATUS_BAD_RKEY && efa_error_of(wc->vendor_err) < 0)
        efa_link_fail(link, efa_error_of(wc->vendor_err));
}

bool efa_bulk_poll(struct efa_source *source)
{
    struct ibv_wc wcs[CQES_PER_POLL];
    bool moved = false;

    list_for_each (node, &source->movers) {
        struct efa_link *link = container_of(node, struct efa_link, bulk.mover);
        const int count = efa_read_cqes(&link->bulk.srd, wcs);
        if (unlikely(count < 0)) {
            stream_unlist(node);
            efa_link_fail(link, -EIO);
        }
        for (int i = 0; i < count; i++)
            take_piece(link, &wcs[i]);
        if (count > 0)
            go_on(link);
        moved |= count != 0;
    }
    return moved;
}

void efa_bulk_stop(struct efa_link *link)
{
    struct efa_bulk *bulk = &link->bulk;

    link->source->bulk_qps -= bulk->stage == EFA_BULK_MAKING || bulk->stage == EFA_BULK_READY;
    bulk->stage = EFA_BULK_ENDED;
    stream_unlist(&bulk->holder);
    stream_unlist(&bulk->mover);
}

static void take_tended(struct mailbox_message *message)
{
    struct efa_link *link = container_of(message, struct efa_link, bulk.tended);
    struct efa_source *source = link->source;
    struct efa_bulk *bulk = &link->bulk;

    if (bulk->stage == EFA_BULK_ENDED)
        return;
    if (bulk->srd.qp) {
        bulk->qp_number = (uint16_t)bulk->srd.qp->qp_base.qp_num;
        list_append(&source->holders, &bulk->holder);
    } else if (bulk->stage == EFA_BULK_MAKING) {
        source->bulk_qps--;
        source->bulk_retry_ns = deadline_after(RETRY_NS);
    }
    bulk->stage = bulk->srd.qp ? EFA_BULK_READY : EFA_BULK_NONE;
    go_on(link);
}

void efa_bulk_destroy(struct efa_link *link)
{
    efa_qp_close(&link->bulk.srd, link->source->streams.source.domain);
    if (link->bulk.ah)
        ibv_destroy_ah(link->bulk.ah);
    link->bulk.ah = NULL;
}

/* The device takes a read or a write only from a host that the PD has an address handle for. */
void efa_bulk_tend(const struct connection *connection)
{
    struct efa_link *link = efa_link_of_connection(connection);
    struct efa_source *source = link->source;
    const struct domain *domain = connection->source->domain;
    const struct efa_qp_plan plan = {efa_qkey_from(link->token), depth_of(link), .events = source->events,
                                     .vector = source->vector};
    struct efa_bulk *bulk = &link->bulk;

    if (bulk->srd.qp || efa_qp_open(&bulk->srd, domain, &plan) < 0 ||
        efa_qp_reach(&bulk->srd, domain, link->host->gid, &bulk->ah) < 0)
        efa_bulk_destroy(link);
    bulk->tended.run = take_tended;
    source->streams.mail.owner = connection->source->mailbox->owner;
    mailbox_post(&source->streams.mail, &bulk->tended);
}
