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

_Static_assert(EFA_RECEIVES <= EFA_WORK_NUMBER + 1, "a receive's id holds its index");

int efa_post_receives(struct efa_source *source, const uint32_t *indexes, uint32_t count)
{
    struct ibv_recv_wr wrs[CQES_PER_POLL], *refused;
    struct ibv_sge sges[CQES_PER_POLL];

    for (uint32_t i = 0; i < count; i++) {
        sges[i] = (struct ibv_sge){(uintptr_t)source->receives + (size_t)indexes[i] * source->mtu,
                                   source->mtu, source->receives_mr->lkey};
        wrs[i] = (struct ibv_recv_wr){EFA_WORK_RECEIVE | indexes[i], i + 1 < count ? &wrs[i + 1] : NULL,
                                      &sges[i], 1};
    }
    return count > 0 ? ibv_post_recv(&source->qp->qp_base, wrs, &refused) : 0;
}

/* The acknowledgement waits for the poll's end, and so may ride on a packet. */
static void consider_ack(struct efa_link *link)
{
    if (link->is_open && (link->taken - link->told_taken >= EFA_WINDOW_BYTES / ACKS_PER_WINDOW ||
                          link->arrived - link->told_arrived >= EFA_WINDOW_PACKETS / ACKS_PER_WINDOW)) {
        link->owes_ack = true;
        stream_enlist(&link->source->posters, &link->poster);
    }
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

/* Until its handshake, a link takes the first that shows its token for its peer. */
static bool is_from_peer(const struct efa_link *link, const struct efa_header *header)
{
    return header->token == link->token &&
           (!link->caller || link->caller == efa_sender(header->source_qkey, header->source_address));
}

static void take_packet(struct efa_source *source, const struct ibv_wc *wc)
{
    const uint8_t *bytes = source->receives + (wc->wr_id & EFA_WORK_NUMBER) * source->mtu;
    struct efa_header header;

    if (unlikely(wc->status != IBV_WC_SUCCESS || wc->opcode != IBV_WC_RECV || wc->byte_len < sizeof header ||
                 wc->byte_len > source->mtu))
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
    link->has_heard = true;
    efa_take_acks(link, &header);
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

/* Returns how many CQEs it has copied out, or -1. They are acted on only once libefa's lock is free again. */
static int read_cqes(struct ibv_cq_ex *cq, struct ibv_wc wcs[static CQES_PER_POLL])
{
    int count = 0;
    int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});

    while (error == 0) {
        struct ibv_wc *wc = &wcs[count++];
        *wc = (struct ibv_wc){cq->wr_id, .status = cq->status};
        if (unlikely(wc->status != IBV_WC_SUCCESS)) {
            wc->vendor_err = ibv_wc_read_vendor_err(cq);
        } else if ((wc->wr_id & EFA_WORK_KIND) == EFA_WORK_RECEIVE) {
            wc->opcode = ibv_wc_read_opcode(cq);
            wc->byte_len = ibv_wc_read_byte_len(cq);
            wc->src_qp = ibv_wc_read_src_qp(cq);
            wc->slid = (uint16_t)ibv_wc_read_slid(cq);
        }
        error = count < CQES_PER_POLL ? ibv_next_poll(cq) : ENOENT;
    }
    if (count > 0)
        ibv_end_poll(cq);
    return error == ENOENT ? count : -1;
}

bool efa_poll(struct efa_source *source)
{
    struct ibv_wc wcs[CQES_PER_POLL];
    uint32_t used[CQES_PER_POLL], used_count = 0;

    if (unlikely(source->is_broken))
        return false;

    const int count = read_cqes(source->cq, wcs);
    bool has_failed = count < 0;
    for (int i = 0; i < count; i++) {
        has_failed |= wcs[i].status == IBV_WC_WR_FLUSH_ERR;
        if ((wcs[i].wr_id & EFA_WORK_KIND) != EFA_WORK_RECEIVE) {
            efa_take_completion(source, &wcs[i]);
            continue;
        }
        take_packet(source, &wcs[i]);
        used[used_count++] = wcs[i].wr_id & EFA_WORK_NUMBER;
    }
    if (unlikely(has_failed || efa_post_receives(source, used, used_count) != 0))
        efa_source_fail(source);
    else if (unlikely(!list_is_empty(&source->failing)) && count < CQES_PER_POLL)
        ripen_failures(source);
    return count != 0;
}
