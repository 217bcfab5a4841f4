/*
 * Cuts a link's stream into packets, posts them and its bulk reads and writes, and takes their CQEs, which
 * come in any order. Runs on the poller, unless efa.h says not.
 */
#include "verbs/efa/efa.h"
#include "verbs/soft/cpu.h"

/* The device's own, from `vendor_err`. Releases of libefa differ in which status of verbs they give each. */
enum efa_status {
    EFA_STATUS_OK = 0,
    EFA_STATUS_BAD_LKEY = 5,
    EFA_STATUS_BAD_RKEY = 7,
    EFA_STATUS_ABORTED = 8,
    EFA_STATUS_BAD_QP = 9,
    EFA_STATUS_RNR = 10,
    EFA_STATUS_RECEIVE_TOO_SHORT = 11,
    EFA_STATUS_BAD_RESPONSE = 12,
    EFA_STATUS_UNRESPONSIVE = 13,
    EFA_STATUS_UNKNOWN_PEER = 14, /* the peer has no address handle for this host yet */
    EFA_STATUS_UNREACHABLE = 15,
};

_Static_assert(EFA_LINK_DEPTH == 64, "a word has a bit for each packet");

void efa_link_fail(struct efa_link *link, int error)
{
    if (link->error)
        return;
    link->error = error;
    link->bulk.has_failed = true;
    stream_unlist(&link->poster);
    stream_enlist(&link->source->failing, &link->failure);
}

void efa_link_nudge(const struct efa_link *link)
{
    if (link->qp->has_stopped)
        stream_qp_report(link->qp, (struct event){EVENT_ENDED, .status = -ECANCELED});
}

struct efa_header efa_greeting(const struct efa_link *link)
{
    return (struct efa_header){link->peer_token, link->peer_address, link->qp->connection->address,
                               .source_qkey = link->source->qkey};
}

static struct efa_header acknowledge(struct efa_link *link)
{
    struct efa_header header = efa_greeting(link);

    header.taken = link->told_taken = link->taken;
    header.arrived = link->told_arrived = link->arrived;
    link->owes_ack = false;
    return header;
}

static void begin(struct ibv_qp_ex *qp, const struct efa_link *link, uint32_t work)
{
    qp->wr_id = (uintptr_t)link | work;
    qp->wr_flags = IBV_SEND_SIGNALED;
}

static void aim(struct ibv_qp_ex *qp, struct efa_route route)
{
    ibv_wr_set_ud_addr(qp, route.ah, route.qp_number, route.qkey);
}

static void write_header_alone(struct ibv_qp_ex *qp, struct efa_header header)
{
    header = efa_header_order(header);
    ibv_wr_send(qp);
    ibv_wr_set_inline_data(qp, &header, sizeof header);
}

/* libefa holds the QP's lock from ibv_wr_start() on. */
void efa_post_loose(struct efa_source *source, struct efa_route route, struct efa_header header)
{
    if (atomic_fetch_add(&source->loose, 1) < EFA_LOOSE_DEPTH) {
        ibv_wr_start(source->qp);
        begin(source->qp, NULL, EFA_WORK_LOOSE);
        write_header_alone(source->qp, header);
        aim(source->qp, route);
        if (ibv_wr_complete(source->qp) == 0)
            return;
    }
    atomic_fetch_sub(&source->loose, 1);
}

static void write_packet(struct ibv_qp_ex *qp, struct efa_link *link)
{
    const uint32_t number = link->completed + (uint32_t)__builtin_ctzll(link->unposted);
    const uint32_t place = number % EFA_LINK_DEPTH;
    const struct efa_packet *packet = &link->packets[place];
    struct efa_header header = acknowledge(link);
    const struct ibv_sge sges[] = {
        {(uintptr_t)&link->outbox->headers[place], sizeof header, link->outbox_mr->lkey},
        {(uintptr_t)&link->outbox->bytes[packet->offset % EFA_WINDOW_BYTES], packet->length,
         link->outbox_mr->lkey},
    };

    header.number = (uint16_t)number;
    header.offset = (uint16_t)packet->offset;
    link->outbox->headers[place] = efa_header_order(header);
    link->unposted &= link->unposted - 1;
    begin(qp, link, EFA_WORK_PACKET | place);
    ibv_wr_send(qp);
    ibv_wr_set_sge_list(qp, ARRAY_LENGTH(sges), sges);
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
    begin(qp, link, EFA_WORK_BULK);
    (wqe->op.kind == OP_READ ? qp->wr_rdma_read : qp->wr_rdma_write)(
        qp, wqe->device_key, wqe->device_address + bulk->posted_bytes);
    ibv_wr_set_sge(qp, sge->key, (uintptr_t)sge->address + iova_offset + skipped, length);
    bulk->posted_bytes += length;
    bulk->pieces++;
}

static bool has_piece(const struct efa_bulk *bulk)
{
    return bulk->wqe && !bulk->has_failed && bulk->posted_bytes < bulk->wqe->op.length;
}

static bool may_post(const struct efa_link *link)
{
    return (link->unposted || link->owes_ack ||
            (has_piece(&link->bulk) && link->bulk.pieces < EFA_LINK_DEPTH)) &&
           likely(!link->error && !(link->has_met_rnr && link->in_device > 0));
}

void efa_post(struct efa_link *link)
{
    struct efa_source *source = link->source;
    struct ibv_qp_ex *qp = source->qp;
    const uint32_t in_device = link->in_device, pieces = link->bulk.pieces;

    if (may_post(link) && likely(source->room > 0)) {
        ibv_wr_start(qp);
        do {
            if (link->unposted) {
                write_packet(qp, link);
            } else if (link->owes_ack) {
                begin(qp, link, EFA_WORK_ACK);
                write_header_alone(qp, acknowledge(link));
            } else {
                write_piece(qp, link);
            }
            aim(qp, link->route);
            link->in_device++;
        } while (--source->room > 0 && may_post(link));
        /* Then none of them was posted. */
        if (unlikely(ibv_wr_complete(qp) != 0)) {
            source->room += link->in_device - in_device;
            link->in_device = in_device;
            link->bulk.pieces = pieces;
            efa_link_fail(link, -EIO);
        }
    }
    if (unlikely(may_post(link)))
        stream_enlist(&source->posters, &link->poster);
}

/* For the next packet, which may not wrap around the outbox. */
static uint32_t room_of(const struct efa_link *link)
{
    const uint32_t unacked = link->numbered - link->acked, uncompleted = link->numbered - link->completed;
    const uint32_t kept =
        uncompleted > 0 ? link->written - link->packets[link->completed % EFA_LINK_DEPTH].offset : 0;
    const uint32_t used = MAX(link->written - link->freed, kept);

    if (unacked == EFA_WINDOW_PACKETS || uncompleted == EFA_LINK_DEPTH)
        return 0;
    return MIN(link->payload_bytes, EFA_WINDOW_BYTES - MAX(used, link->written % EFA_WINDOW_BYTES));
}

ssize_t efa_send(struct stream *stream, const struct iovec *iovs, uint32_t count)
{
    struct efa_link *link = efa_link_of(stream);
    const struct iovec *end = iovs + count;
    const uint32_t before = link->written;
    size_t copied = 0; /* of `*iovs` */

    /* It is efa_receive() that tells of the error, behind what the peer sent last. */
    if (unlikely(link->error))
        return 0;
    for (uint32_t room; iovs < end && (room = room_of(link)) > 0;) {
        uint8_t *bytes = &link->outbox->bytes[link->written % EFA_WINDOW_BYTES];
        uint32_t length = 0;
        while (iovs < end && length < room) {
            const uint32_t part = (uint32_t)MIN(iovs->iov_len - copied, room - length);
            memcpy(bytes + length, (const uint8_t *)iovs->iov_base + copied, part);
            length += part;
            if ((copied += part) == iovs->iov_len) {
                iovs++;
                copied = 0;
            }
        }
        if (unlikely(length == 0))
            break;
        link->packets[link->numbered % EFA_LINK_DEPTH] =
            (struct efa_packet){link->written, length, link->qp->sent};
        link->unposted |= UINT64_C(1) << (link->numbered++ - link->completed);
        link->written += length;
    }
    efa_post(link);
    return link->written - before;
}

/* Room comes only with a CQE or a packet, and advance() looks after each. */
void efa_await_room(struct stream *stream)
{
    (void)stream;
}

/* Tells the stream what the peer's host now has, and of the room that has come. */
static void advance(struct efa_link *link)
{
    struct stream_qp *qp = link->qp;
    const uint32_t oldest = (int32_t)(link->acked - link->completed) > 0 ? link->acked : link->completed;

    if (!qp->has_ended) {
        qp->delivered =
            oldest == link->numbered ? qp->sent : link->packets[oldest % EFA_LINK_DEPTH].sent_before;
        if (stream_qp_may_settle(qp))
            stream_qp_will_settle(qp);
    }
    if (link->stream.lacks_room && !link->error && room_of(link) > 0)
        stream_has_room(&link->stream);
}

/* A count that names nothing in flight has been overtaken by a later one. */
void efa_take_acks(struct efa_link *link, const struct efa_header *header)
{
    if (header->taken - link->freed <= link->written - link->freed)
        link->freed = header->taken;
    if (header->arrived - link->acked <= link->numbered - link->acked)
        link->acked = header->arrived;
    advance(link);
}

void efa_start_bulk(struct stream *stream, const struct stream_wqe *wqe)
{
    struct efa_link *link = efa_link_of(stream);

    link->bulk = (struct efa_bulk){.wqe = wqe};
    efa_post(link);
}

/*
 * Whatever the peer's device refuses of a read or a write, the peer's poller is asked for instead. So a
 * revoked region ends both ends of the channel as it does for a short request.
 */
static void take_piece(struct efa_link *link, enum ibv_wc_status status)
{
    struct efa_bulk *bulk = &link->bulk;

    bulk->has_failed |= status != IBV_WC_SUCCESS;
    if (--bulk->pieces == 0 && !has_piece(bulk)) {
        bulk->wqe = NULL;
        stream_qp_end_bulk(link->qp, !bulk->has_failed);
    }
}

static void take_packet(struct efa_link *link, uint32_t place, enum ibv_wc_status status)
{
    const uint64_t bit = UINT64_C(1) << (place - link->completed) % EFA_LINK_DEPTH;

    if (status != IBV_WC_SUCCESS) {
        link->unposted |= bit;
        return;
    }
    for (link->done |= bit; link->done & 1; link->done >>= 1, link->unposted >>= 1)
        link->completed++;
    advance(link);
}

/* Why a link must end after such a CQE, or 0. */
static int error_of(uint32_t status, uint32_t kind)
{
    switch (status) {
    case EFA_STATUS_OK:
    case EFA_STATUS_RNR:
        return 0;
    case EFA_STATUS_BAD_QP:
    case EFA_STATUS_UNRESPONSIVE:
    case EFA_STATUS_UNREACHABLE:
        return -ETIMEDOUT;
    case EFA_STATUS_BAD_RKEY:
    case EFA_STATUS_UNKNOWN_PEER:
        return kind == EFA_WORK_BULK ? 0 : -EREMOTEIO;
    case EFA_STATUS_ABORTED:
        return -ECONNRESET;
    case EFA_STATUS_RECEIVE_TOO_SHORT:
    case EFA_STATUS_BAD_RESPONSE:
        return -EREMOTEIO;
    case EFA_STATUS_BAD_LKEY:
        return -EFAULT;
    default:
        return -EIO;
    }
}

void efa_take_completion(struct efa_source *source, const struct ibv_wc *wc)
{
    const uint32_t kind = wc->wr_id & EFA_WORK_KIND;
    struct efa_link *link = (struct efa_link *)(wc->wr_id & ~(uint64_t)(EFA_WORK_KIND | EFA_WORK_NUMBER));

    if (unlikely(kind == EFA_WORK_LOOSE)) {
        atomic_fetch_sub(&source->loose, 1);
        return;
    }
    source->room++;
    link->in_device--;
    link->has_met_rnr = wc->vendor_err == EFA_STATUS_RNR;
    if (unlikely(error_of(wc->vendor_err, kind) < 0))
        efa_link_fail(link, error_of(wc->vendor_err, kind));
    if (kind == EFA_WORK_PACKET)
        take_packet(link, wc->wr_id & EFA_WORK_NUMBER, wc->status);
    else if (kind == EFA_WORK_BULK)
        take_piece(link, wc->status);
    else
        link->owes_ack |= link->has_met_rnr;
    if (unlikely(may_post(link)))
        stream_enlist(&source->posters, &link->poster);
    if (unlikely(link->qp->has_stopped) && link->in_device == 0)
        efa_link_nudge(link);
}
