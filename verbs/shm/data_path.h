/*
 * The shm provider's part in every operation: a record into a link's ring, its mark, and the look at the
 * peers' rings. Runs on the poller. What needs the peer's answer, or several records, is in post.c and
 * poll.c.
 */
#pragma once

#include "verbs/data_path.h"
#include "verbs/shm/shm.h"

enum {
    /* Beside the likeliest link, so that a peer that talks pays little for those that do not. */
    SHM_LINKS_PER_LOOK = 4,
};

/* Whether an operation that finishes at its doorbell must still be retired, behind earlier ones. */
INLINE bool shm_needs_number(const struct connection *connection, uint32_t flags)
{
    return (flags & (OP_QUIET | OP_TRACE)) != OP_QUIET ||
           connection->sends.queued != connection->sends.retired;
}

INLINE enum posted shm_finished_when_rung(struct shm_qp *shm, bool needs_number)
{
    if (needs_number)
        return POST_NUMBERED;
    shm->unnumbered++;
    return POST_OVER;
}

/* Whether an operation's bytes lie together, and are few enough to need no turn. */
INLINE bool shm_is_short(const struct op *op)
{
    return !(op->flags & (OP_IMMEDIATE | OP_INVALIDATE | OP_LISTED)) && op->length <= SHM_SHORT_BYTES;
}

INLINE bool provider_may_spare_number(const struct connection *connection)
{
    return !shm_needs_number(connection, OP_QUIET);
}

INLINE enum posted provider_post(struct connection *connection, const struct op *op, bool is_stored)
{
    struct shm_qp *shm = connection->state;
    struct shm_link *link = shm->messages_out;
    const bool needs_number = shm_needs_number(connection, op->flags);
    const size_t length = op->length;
    uint32_t bytes;

    if (op->kind == OP_SEND && likely(link && (is_stored ? shm_is_short(op) : length <= COPY_SHORT_MAX)) &&
        (!is_stored || likely(!(op->flags & OP_FENCE)) || shm->acks_wanted == shm->acks_received) &&
        likely(shm_has_room(link, bytes = shm_record_bytes(RECORD_MESSAGE, length), false))) {
        struct shm_record *record = ring_claim(&link->out, bytes);
        if (length <= COPY_SHORT_MAX)
            ring_fill(record, shm_header_bytes(RECORD_MESSAGE), op->local.address, length);
        else
            copy_long((uint8_t *)record + shm_payload_offset(RECORD_MESSAGE, length), op->local.address,
                      length);
        record->type = RECORD_MESSAGE;
        record->flags = needs_number ? RECORD_NUMBERED : 0;
        record->length = (uint16_t)op->length;
        record->address = shm->peer_address;
        record->count = connection->receives.queued;
        if (unlikely(op->flags & (is_stored ? OP_WARM : OP_WARM | OP_FENCE))) {
            link->out.next -= bytes;
            return POST_LATER;
        }
        connection->advertised = connection->receives.queued;
        return shm_finished_when_rung(shm, needs_number);
    }
    /* A copy to a mapped region must not overtake what the peer has yet to see, or to serve. */
    if (op->kind == OP_WRITE && (!is_stored || (op->flags & (OP_COPIED | OP_IMMEDIATE)) == OP_COPIED) &&
        (op->flags & (OP_FLUSHED | OP_WARM)) == OP_FLUSHED && op->extent->mapping &&
        likely(!load_relaxed(op->extent->ended)) &&
        likely(shm->acks_wanted == shm->acks_received &&
               !ring_has_unpublished(&load_relaxed(&shm->link)->out))) {
        cpu_follow_earlier_writes();
        copy_short(op->extent->mapping + op->offset, op->local.address, op->length);
        /* The copy is done, so a write from a submit ring can be reported before the doorbell. */
        return shm_finished_when_rung(shm,
                                      shm_needs_number(connection, op->flags | (is_stored ? 0 : OP_QUIET)));
    }
    if (!is_stored || !(op->flags & OP_RINGING))
        return POST_LATER;

    const enum posted posted = shm_post(connection, op);
    return posted == POST_NUMBERED ? shm_finished_when_rung(shm, needs_number && op->kind != OP_CREDIT)
                                   : posted;
}

INLINE void provider_expect_send(const struct connection *connection)
{
    const struct shm_link *link = ((const struct shm_qp *)connection->state)->messages_out;

    if (likely(link))
        ring_expect_batch(&link->out);
}

INLINE bool provider_gathers_doorbells(void)
{
    return false;
}

INLINE bool provider_has_nop(void)
{
    return false;
}

INLINE bool provider_has_unrung(const struct connection *connection)
{
    return connection->sends.queued != connection->sends.posted ||
           ((const struct shm_qp *)connection->state)->unnumbered > 0;
}

INLINE struct doorbell provider_ring(struct connection *connection, bool signals, bool lacks_credit)
{
    struct shm_qp *shm = connection->state;
    struct shm_link *link = load_relaxed(&shm->link);
    const uint32_t wake = ring_publish(&link->out) && shm_link_claim_sleeper(link) ? DOORBELL_WAKES_PEER : 0;
    const uint32_t unnumbered = shm->unnumbered;
    const uint32_t requests = connection->sends.queued - connection->sends.posted + unnumbered;

    (void)signals;
    /* Each credit update takes a cache line, and the peer may have sent several. */
    for (uint32_t i = 0; unlikely(lacks_credit) && i < 3 && link->number > 0; i++)
        __builtin_prefetch(ring_mark_at(link->in.ring, link->in.mask, link->in.next + i * RING_LINE_BYTES));
    shm->unnumbered = 0;
    if (connection->sends.queued == connection->sends.retired)
        return (struct doorbell){unnumbered, connection->sends.retired, wake | DOORBELL_FINISHES};
    connection->sends.posted = connection->sends.queued;

    const uint32_t settled = shm_settled(shm);
    return (struct doorbell){requests, settled,
                             unnumbered > 0 || settled != connection->sends.retired ? wake | DOORBELL_FINISHES
                                                                                    : wake};
}

/* Takes the QP's credit updates, if they are the next records on its link. */
INLINE uint32_t provider_take_credits(struct connection *connection, uint32_t known)
{
    struct shm_link *link = load_relaxed(&((const struct shm_qp *)connection->state)->link);
    const volatile struct shm_record *shared;

    if (!shm_link_is_read(link))
        return known;
    for (uint32_t left = SHM_RECORDS_PER_POLL;
         left > 0 && (shared = ring_peek(&link->in)) && shared->type == RECORD_CREDIT &&
         shared->length == 0 && shared->address == connection->address;
         left--) {
        known = shared->count;
        ring_skip(&link->in, shm_record_bytes(RECORD_CREDIT, 0));
    }
    shm_link_return_room(link);
    return known;
}

/* Whether a link has work. Sets `record` to the link's next record, or to NULL. */
INLINE bool shm_link_is_ready(struct shm_link *link, const struct shm_record **record)
{
    return ((*record = ring_peek(&link->in)) || shm_has_turns_to_give(link)) &&
           likely(!load_relaxed(&link->broken));
}

/* Looks at the next `looks` links other than the likeliest. The first with work becomes the likeliest. */
static OUT_OF_LINE bool shm_find_ready(struct shm_source *source, uint32_t looks)
{
    const struct shm_record *record;

    for (looks = MIN(looks, source->link_count - 1); looks > 0; looks--) {
        struct shm_link *link = source->cursor = shm_link_after(source->cursor);
        if (link == source->likeliest)
            link = source->cursor = shm_link_after(link);
        if (shm_link_is_ready(link, &record)) {
            source->likeliest = link;
            return true;
        }
    }
    return false;
}

INLINE bool provider_is_ready(struct completion_source *base)
{
    struct shm_source *source = shm_source_of(base);
    const struct shm_record *record;

    return likely(source->likeliest) &&
           (shm_link_is_ready(source->likeliest, &record) ||
            (source->link_count > 1 && shm_find_ready(source, SHM_LINKS_PER_LOOK)));
}

INLINE bool provider_leaves_copy(void)
{
    return true;
}

/*
 * The peer can change a record at any moment, so each field is read once, and checked before it is used. Only
 * the payload is read in place.
 */
INLINE bool provider_next_message(struct connection *connection, struct message *message)
{
    const struct shm_qp *shm = connection->state;
    struct shm_link *link = shm->messages_in;
    const volatile struct shm_record *shared = likely(link) ? ring_peek_more(&link->in) : NULL;

    if (!shared || unlikely(shared->address != shm->address) || unlikely(shared->type != RECORD_MESSAGE))
        return false;

    const uint32_t length = shared->length;
    if (unlikely(length > shm->receive_size))
        return false;
    *message = (struct message){
        length, shared->count, .bytes = (const uint8_t *)shared + shm_payload_offset(RECORD_MESSAGE, length)};
    ring_skip(&link->in, shm_record_bytes(RECORD_MESSAGE, length));
    return true;
}

/* The messages that ended the last wait were taken without a poll, which would have given their room back. */
INLINE struct connection *provider_last_heard(struct completion_source *base)
{
    const struct shm_source *source = shm_source_of(base);
    struct shm_link *link = source->likeliest;
    const struct shm_qp *shm = link ? shm_qp_named(source, link->last_heard) : NULL;

    if (!shm || shm->messages_in != link || unlikely(load_relaxed(&link->broken)))
        return NULL;
    shm_link_return_room(link);
    return shm->connection;
}

/* `record` is the link's next record, or NULL. Returns false if the poll should end. */
INLINE bool shm_serve_link(struct shm_source *source, struct shm_link *link, const struct shm_record *record,
                           enum poll_reach reach, struct sink *sink)
{
    const uint32_t start = link->in.next;
    uint32_t left = reach == POLL_EVERYTHING ? UINT32_MAX : SHM_RECORDS_PER_POLL;
    bool goes_on = true;

    for (; record; record = ring_peek_more(&link->in)) {
        const struct shm_qp *shm =
            shm_qp_named(source, ((const volatile struct shm_record *)record)->address);
        const uint32_t position = link->in.next;
        if (shm && shm->messages_in == link &&
            ((const volatile struct shm_record *)record)->type == RECORD_MESSAGE &&
            likely(receive_is_posted(&shm->connection->receives))) {
            link->last_heard = shm->address;
            goes_on = take_messages(shm->connection, sink);
        }
        if (likely(link->in.next != position)) {
            /* take_messages() has looked for a next batch already, where that pays. */
            if (reach != POLL_EVERYTHING && (!goes_on || !ring_in_batch(&link->in)))
                break;
        } else {
            shm_take_record(source, link, record);
            after_reports(&source->source, sink);
        }
        if (--left == 0 || link->in.next - start >= SHM_BYTES_PER_POLL ||
            unlikely(load_relaxed(&link->broken)))
            break;
    }
    shm_link_return_room(link);
    if (shm_has_turns_to_give(link)) {
        shm_give_turns(link);
        after_reports(&source->source, sink);
    }
    return goes_on;
}

/* After serving a link, looks for the next that has work, so that no link waits for a busier one. */
INLINE bool provider_poll(struct completion_source *base, enum poll_reach reach, struct sink *sink)
{
    struct shm_source *source = shm_source_of(base);
    const uint32_t looks = reach == POLL_LIKELY ? SHM_LINKS_PER_LOOK : UINT32_MAX;
    const struct shm_record *record;
    bool moved = false;

    if (reach == POLL_EVERYTHING)
        source->cursor = source->likeliest; /* so that one round visits each link once */
    for (uint32_t left = source->link_count; left > 0; left--) {
        struct shm_link *link = source->likeliest;
        bool goes_on = true;
        if (likely(shm_link_is_ready(link, &record))) {
            goes_on = shm_serve_link(source, link, record, reach, sink);
            moved = true;
        }
        if (likely(source->link_count == 1) ||
            !shm_find_ready(source, moved && reach != POLL_EVERYTHING ? SHM_LINKS_PER_LOOK : looks) ||
            !goes_on)
            break;
    }
    return moved;
}
