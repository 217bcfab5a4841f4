/*
 * Cuts a link's stream into packets, posts them, and takes their CQEs, which
 * come in any order. Runs on the poller, unless efa.h says not.
 */
#include "verbs/efa/efa.h"
#include "verbs/soft/cpu.h"

enum {
    LOOSE_ID = EFA_SEND_DEPTH,
};

_Static_assert(EFA_LINK_DEPTH == 64, "a word has a bit for each packet");

void efa_link_fail(struct efa_link *link, int error)
{
    if (link->error)
        return;
    link->error = error;
    stream_unlist(&link->poster);
    stream_enlist(&link->source->failing, &link->failure);
}

void efa_link_nudge(const struct efa_link *link)
{
    if (link->qp->has_stopped)
        stream_qp_report(link->qp, (struct event){EVENT_ENDED, .status = -ECANCELED});
}

void efa_link_disown_requests(const struct efa_link *link)
{
    for (uint32_t i = 0; link->in_device > 0 && i < EFA_SEND_DEPTH; i++)
        if (link->source->requests[i].link == link)
            link->source->requests[i].link = NULL;
}

struct efa_header efa_greeting(const struct efa_link *link)
{
    return (struct efa_header){link->peer_token, link->peer_address, link->qp->connection->address,
                               .source_qkey = link->source->srd.qkey};
}

static struct efa_header acknowledge(struct efa_link *link)
{
    struct efa_header header = efa_greeting(link);

    header.taken = link->told_taken = link->taken;
    header.arrived = link->told_arrived = link->arrived;
    link->owed &= ~(1U << EFA_ACK);
    return header;
}

static void begin(struct efa_link *link, bool has_bytes, uint32_t number)
{
    struct efa_source *source = link->source;
    const uint32_t index = source->free_requests[--source->room];

    source->requests[index] = (struct efa_request){link, link->host, has_bytes, (uint8_t)number};
    link->host->in_device++;
    link->in_device++;
    efa_begin(source->srd.qp, index);
}

static struct efa_request end(struct efa_source *source, uint16_t index)
{
    const struct efa_request request = source->requests[index];

    source->free_requests[source->room++] = index;
    request.host->in_device--;
    if (likely(request.link))
        request.link->in_device--;
    return request;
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
    struct ibv_qp_ex *qp = source->srd.qp;

    if (atomic_fetch_add(&source->loose, 1) < EFA_LOOSE_DEPTH) {
        ibv_wr_start(qp);
        efa_begin(qp, LOOSE_ID);
        write_header_alone(qp, header);
        efa_aim(qp, route);
        if (ibv_wr_complete(qp) == 0)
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
        {(uintptr_t)&link->outbox->headers[place] + link->iova_offset, sizeof header, link->outbox_mr->lkey},
        {(uintptr_t)&link->outbox->bytes[packet->offset % EFA_WINDOW_BYTES] + link->iova_offset,
         packet->length, link->outbox_mr->lkey},
    };

    header.number = (uint16_t)number;
    header.offset = (uint16_t)packet->offset;
    link->outbox->headers[place] = efa_header_order(header);
    link->unposted &= link->unposted - 1;
    begin(link, true, place);
    ibv_wr_send(qp);
    ibv_wr_set_sge_list(qp, ARRAY_LENGTH(sges), sges);
}

/* Any notice acknowledges, so EFA_ACK is the last choice. */
static void write_notice(struct ibv_qp_ex *qp, struct efa_link *link)
{
    const uint32_t notice = 31 - (uint32_t)__builtin_clz(link->owed);
    struct efa_header header = acknowledge(link);

    link->owed &= ~(1U << notice);
    header.offset = (uint16_t)notice;
    header.number = notice == EFA_OFFER ? link->bulk.qp_number : 0;
    begin(link, false, notice);
    write_header_alone(qp, header);
}

static bool may_post(const struct efa_link *link)
{
    return (link->unposted || link->owed) &&
           likely(!link->error && !(link->has_met_rnr && link->in_device > 0));
}

static bool has_share(const struct efa_link *link)
{
    return link->host->in_device < link->source->room;
}

void efa_post(struct efa_link *link)
{
    struct efa_source *source = link->source;
    struct ibv_qp_ex *qp = source->srd.qp;
    const uint32_t room = source->room;

    if (may_post(link) && likely(has_share(link))) {
        ibv_wr_start(qp);
        do {
            if (link->unposted)
                write_packet(qp, link);
            else
                write_notice(qp, link);
            efa_aim(qp, link->route);
        } while (may_post(link) && has_share(link));
        /* Then none of them was posted. */
        if (unlikely(ibv_wr_complete(qp) != 0)) {
            while (source->room < room)
                (void)end(source, source->free_requests[source->room]);
            efa_link_fail(link, -EIO);
        }
    }
    if (unlikely(may_post(link)))
        stream_enlist(link->host->in_device > 0 ? &link->host->posters : &source->posters, &link->poster);
}

void efa_post_waiting(struct efa_source *source)
{
    while (source->room > 0 && !list_is_empty(&source->posters)) {
        struct efa_link *link = container_of(source->posters.next, struct efa_link, poster);
        stream_unlist(&link->poster);
        efa_post(link);
    }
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

/* A CQE makes room for one of the links that wait for its host. The last CQE must leave none waiting. */
static void wake_posters(struct efa_source *source, const struct efa_host *host)
{
    do {
        struct list *node = host->posters.next;
        list_remove(node);
        list_append(&source->posters, node);
    } while (host->in_device == 0 && !list_is_empty(&host->posters));
}

void efa_take_completion(struct efa_source *source, const struct ibv_wc *wc)
{
    if (unlikely(wc->wr_id == (EFA_ID_SEND | LOOSE_ID))) {
        atomic_fetch_sub(&source->loose, 1);
        return;
    }

    const struct efa_request request = end(source, (uint16_t)wc->wr_id);
    struct efa_link *link = request.link;
    if (unlikely(!list_is_empty(&request.host->posters)))
        wake_posters(source, request.host);
    if (unlikely(!link))
        return;
    link->has_met_rnr = wc->vendor_err == EFA_STATUS_RNR;
    if (unlikely(wc->status != IBV_WC_SUCCESS) && efa_error_of(wc->vendor_err) < 0)
        efa_link_fail(link, efa_error_of(wc->vendor_err));
    if (request.has_bytes)
        take_packet(link, request.number, wc->status);
    else if (link->has_met_rnr)
        link->owed |= 1U << request.number;
    if (unlikely(may_post(link)))
        stream_enlist(&source->posters, &link->poster);
    if (unlikely(link->qp->has_stopped) && link->in_device == 0)
        efa_link_nudge(link);
}
