/*
 * Polls the CQ, and puts each link's packets back in order. Runs on the poller.
 *
 * A packet is copied to its link's inbox, and its buffer posted again, at once. If early packets kept their
 * buffers, they could leave none for the packets that they wait for.
 */
#include "verbs/efa/efa.h"

enum {
    ACKS_PER_WINDOW = 4,
};

static void consider_ack(struct efa_link *link)
{
    if (link->is_open && (link->taken - link->told_taken >= EFA_WINDOW_BYTES / ACKS_PER_WINDOW ||
                          link->arrived - link->told_arrived >= EFA_WINDOW_PACKETS / ACKS_PER_WINDOW))
        efa_link_owe(link, EFA_ACK);
}

ssize_t efa_receive(struct stream *stream, const struct iovec *iovs, uint32_t count)
{
    struct efa_link *link = efa_link_of(stream);
    const uint32_t before = link->taken;

    if (link->taken == link->ordered)
        return link->is_failure_due ? link->error : 0;
    for (const struct iovec *iov = iovs; iov < iovs + count; iov++) {
        const uint32_t length = (uint32_t)MIN(iov->iov_len, link->ordered - link->taken);
        const uint32_t start = (link->taken - link->origin) % EFA_WINDOW_BYTES;
        const uint32_t first = MIN(length, EFA_WINDOW_BYTES - start);
        memcpy(iov->iov_base, link->inbox + start, first);
        memcpy((uint8_t *)iov->iov_base + first, link->inbox, length - first);
        link->taken += length;
    }
    /* So a reader that keeps up stays in the same few cache lines. */
    if (link->taken == link->ordered && link->early == 0)
        link->origin = link->taken;
    consider_ack(link);
    return link->taken - before;
}

/* Returns false if the packet is beyond the window. */
static bool place(struct efa_link *link, const struct efa_header *header, const uint8_t *bytes,
                  uint32_t length)
{
    const int16_t lead = (int16_t)(header->number - link->arrived);
    const uint32_t ahead = (uint16_t)(header->offset - link->taken);
    const uint32_t start = (link->taken + ahead - link->origin) % EFA_WINDOW_BYTES;
    const uint32_t first = MIN(length, EFA_WINDOW_BYTES - start);
    uint16_t *slot = &link->lengths[header->number % EFA_WINDOW_PACKETS];

    if (unlikely(lead >= EFA_WINDOW_PACKETS))
        return false;
    if (unlikely(lead < 0 || *slot > 0))
        return true;
    if (unlikely(ahead + length > EFA_WINDOW_BYTES || ahead < link->ordered - link->taken))
        return false;
    memcpy(link->inbox + start, bytes, first);
    memcpy(link->inbox, bytes + first, length - first);
    *slot = (uint16_t)length;
    link->early++;
    while (*(slot = &link->lengths[link->arrived % EFA_WINDOW_PACKETS]) > 0) {
        if (unlikely(link->ordered + *slot - link->taken > EFA_WINDOW_BYTES))
            return false;
        link->ordered += *slot;
        link->arrived++;
        link->early--;
        *slot = 0;
    }
    return true;
}

/* Only a host that has had a channel here is answered, since only that has an address handle. */
static RARE void reset(struct efa_source *source, const struct efa_header *header, const struct ibv_wc *wc)
{
    const struct efa_host *host = load_acquire(&source->hosts); /* pairs with HOST in source.c */

    while (host && host->number != wc->slid)
        host = host->next;
    if (host)
        efa_post_loose(source, (struct efa_route){host->ah, wc->src_qp, header->source_qkey},
                       (struct efa_header){header->token, .address = header->source_address});
}

void efa_link_tell_if_heard(const struct efa_link *link)
{
    if (link->is_open && !link->qp->has_ended && load_relaxed(&link->has_heard))
        stream_qp_report(link->qp, (struct event){.kind = EVENT_HEARD});
}

/* Until its handshake, a link takes the first that shows its token for its peer. */
static bool is_from_peer(const struct efa_link *link, const struct efa_header *header)
{
    return header->token == link->token &&
           (!link->caller || link->caller == efa_sender(header->source_qkey, header->source_address));
}

static void take_packet(struct efa_source *source, const struct ibv_wc *wc)
{
    const uint8_t *bytes = source->srd.receives + wc->wr_id * source->srd.receive_bytes;
    struct efa_header header;

    if (unlikely(wc->status != IBV_WC_SUCCESS || wc->opcode != IBV_WC_RECV || wc->byte_len < sizeof header ||
                 wc->byte_len > source->srd.receive_bytes))
        return;
    memcpy(&header, bytes, sizeof header);
    header = efa_header_order(header);

    const struct stream_qp *qp = streams_find(&source->streams, header.address);
    struct efa_link *link = qp ? qp->carrier_state : NULL;
    const uint32_t length = wc->byte_len - (uint32_t)sizeof header;
    if (unlikely(header.source_address == 0)) {
        if (link && link->is_open && header.token == link->peer_token)
            efa_link_fail(link, -ETIMEDOUT);
        return;
    }
    if (unlikely(!link || link->stream.cause || !is_from_peer(link, &header))) {
        reset(source, &header, wc);
        return;
    }
    link->caller = efa_sender(header.source_qkey, header.source_address);
    if (unlikely(!load_relaxed(&link->has_heard))) {
        store_relaxed(&link->has_heard, true);
        efa_link_tell_if_heard(link);
    }
    efa_take_acks(link, &header);
    if (length == 0 && unlikely(header.offset != EFA_ACK))
        efa_bulk_take_notice(link, &header);
    if (length > 0 && unlikely(!place(link, &header, bytes + sizeof header, length)))
        efa_link_fail(link, -EPROTO);
    if (link->is_open && link->ordered != link->taken)
        stream_has_input(&link->stream);
    consider_ack(link);
}

/* The peer's last words may be behind the CQE of a failure, so a link fails only once the CQ is empty. */
static RARE void ripen_failures(struct efa_source *source)
{
    list_for_each (node, &source->failing) {
        struct efa_link *link = container_of(node, struct efa_link, failure);
        link->is_failure_due = true;
        if (link->is_open && !link->stream.cause)
            stream_has_input(&link->stream);
        else
            stream_unlist(&link->failure);
        efa_link_nudge(link);
    }
}

void efa_source_fail(struct efa_source *source)
{
    source->is_broken = true;
    source->streams.source.report(&source->streams.source, NULL,
                                  &(struct event){EVENT_SOURCE_FAILED, .status = -EIO});
}

bool efa_poll(struct efa_source *source)
{
    struct ibv_wc wcs[CQES_PER_POLL];
    uint32_t used[CQES_PER_POLL], used_count = 0;

    if (unlikely(source->is_broken))
        return false;

    const int count = efa_read_cqes(&source->srd, wcs);
    bool has_failed = count < 0;
    for (int i = 0; i < count; i++) {
        has_failed |= wcs[i].status == IBV_WC_WR_FLUSH_ERR;
        if (wcs[i].wr_id & EFA_ID_SEND) {
            efa_take_completion(source, &wcs[i]);
            continue;
        }
        take_packet(source, &wcs[i]);
        used[used_count++] = (uint32_t)wcs[i].wr_id;
    }
    if (unlikely(has_failed || efa_post_receives(&source->srd, used, used_count) != 0))
        efa_source_fail(source);
    else if (unlikely(!list_is_empty(&source->failing)) && count < CQES_PER_POLL)
        ripen_failures(source);
    return count != 0;
}
