/*
 * The short way for short messages into the runtime's buffers, which the poller compiles into its own pass.
 * A shm round trip is two cache misses, and the general way, through work queues and events, would take as
 * long again. Whatever these calls decline goes that way.
 */
#ifndef PEAL_VERBS_SHM_LANE_H
#define PEAL_VERBS_SHM_LANE_H

#include "verbs/shm/shm.h"

/* Whether the next send is likely to be the only one in its batch. */
INLINE bool lane_is_lone(const struct shm_link *link)
{
    return !ring_has_unpublished(&link->out) && !link->lane_batches;
}

/*
 * Writes a send, which is finished once the link is published and so takes no number. The pair has a lane
 * with room, a credit, and no send outstanding.
 */
INLINE void lane_write(struct qp *qp, const void *bytes, uint32_t length, bool is_lone)
{
    struct shm_link *link = qp->lane;
    struct shm_record *record = is_lone ? ring_claim_first(&link->out) : ring_claim_early(&link->out);

    record->type = RECORD_SEND;
    record->flags = 0;
    record->repeats = 0;
    shm_address_request(record, qp, qp->state);
    record->length = length;
    if (!is_lone)
        link->bundle = (struct open_bundle){
            length > 0 ? qp : NULL, record, length, record->bytes + length,
            record->bytes + MIN(SHM_SHORT_BYTES - length, (SHM_BUNDLE_MESSAGES - 1) * length)};
    copy_short(record->bytes, bytes, length);
}

/* Whether a message can join the last that was written. */
INLINE bool lane_may_append(const struct qp *qp, uint64_t length)
{
    const struct open_bundle *bundle = &qp->lane->bundle;

    return bundle->qp == qp && bundle->length == length && bundle->next <= bundle->last;
}

INLINE void lane_append(struct qp *qp, const void *bytes, uint64_t length)
{
    struct open_bundle *bundle = &qp->lane->bundle;
    uint8_t *to = bundle->next;

    bundle->next += length;
    bundle->record->repeats++;
    copy_short(to, bytes, length);
}

/* Whether a write could be made now, by lane_put(). The pair has a lane, and no send outstanding. */
INLINE bool lane_may_put(const struct qp *qp, const struct remote_extent *window)
{
    /* Sends before it must be there for a peer that sees its effect. */
    return window->mapping && !load_relaxed(window->ended) && qp->lane->out.next == qp->lane->out.published;
}

INLINE void lane_put(const struct remote_extent *window, uint64_t offset, const void *bytes, uint64_t length)
{
    shm_follow_earlier_writes();
    copy_short(window->mapping + offset, bytes, length);
}

/* What a pair can take now. */
struct lane_room {
    uint32_t address;
    uint16_t bytes;
    uint16_t messages;
};

/* Short messages of one length, in one record. */
struct bundle {
    uint32_t messages;
    uint32_t length;
};

/* The pair has a receive posted, and the runtime's buffers are all of one size. */
INLINE struct lane_room lane_room_of(const struct qp *qp)
{
    const struct work_queue *receives = &qp->receives;

    return (struct lane_room){qp->address,
                              (uint16_t)MIN(work_at(receives, receives->retired)->length, SHM_SHORT_BYTES),
                              (uint16_t)MIN(receives->queued - receives->retired, SHM_BUNDLE_MESSAGES)};
}

/* No messages, if the record is of another kind or does not fit. The peer can change it: read it once. */
INLINE struct bundle lane_bundle_in(const struct shm_record *shared, struct lane_room room)
{
    const volatile struct shm_record *once = shared;
    const struct bundle bundle = {once->repeats + 1U, once->length};

    return likely(once->type == RECORD_SEND) && likely(once->flags == 0) &&
                   likely(once->address == room.address) && likely(bundle.length <= room.bytes) &&
                   (bundle.messages == 1 ||
                    (bundle.messages <= room.messages && shm_bundle_fits(bundle.messages, bundle.length)))
               ? bundle
               : (struct bundle){0};
}

/* The pair that a record is for, if that can take a short message now. */
INLINE struct qp *lane_addressee(const struct shm_source *source, const struct shm_link *link,
                                 const struct shm_record *shared)
{
    const struct shm_qp *shm = shm_qp_named(source, ((const volatile struct shm_record *)shared)->address);

    if (unlikely(!shm || shm->reading_lane != link || shm->bytes_placed > 0 ||
                 shm->next_receive == shm->qp->receives.queued))
        return NULL;
    return shm->qp;
}

/* Moves past the record that was peeked at. The caller accounts for its receives, with lane_retire(). */
INLINE void lane_take(struct qp *qp, struct shm_link *link, const struct shm_record *shared)
{
    qp->credit_limit = ((const volatile struct shm_record *)shared)->count;
    ring_skip(&link->in);
}

INLINE void lane_retire(struct qp *qp, uint32_t count)
{
    ((struct shm_qp *)qp->state)->next_receive += count;
    qp->receives.retired += count;
}

/* Takes the pair's credit updates, if they are the next records on its link. Returns false if none are. */
INLINE bool lane_take_credits(struct qp *qp)
{
    struct shm_link *link = qp->lane;
    const volatile struct shm_record *once;
    uint32_t taken = 0;

    if (!link || !shm_link_is_read(link))
        return false;
    for (; taken < SHM_RECORDS_PER_POLL && (once = ring_peek(&link->in)) && once->type == RECORD_CREDIT &&
           once->flags == 0 && once->length == 0 && once->address == qp->address;
         taken++) {
        qp->credit_limit = once->count;
        ring_skip(&link->in);
    }
    shm_link_return_room(link);
    return taken > 0;
}

/* Whether the engine has work that is not on a link. */
INLINE bool shm_has_debts(const struct shm_source *source)
{
    return !list_is_empty(&source->answering) || source->owes_farewells;
}

INLINE bool shm_has_work(const struct shm_source *source)
{
    for (struct list *node = source->links.next; node != &source->links; node = node->next)
        if (ring_peek(&container_of(node, struct shm_link, node)->in))
            return true;
    return shm_has_debts(source);
}

/* Whether the pair can take a short message now, and its link is all that its engine has to look at. */
INLINE bool lane_is_all(const struct qp *qp)
{
    const struct shm_source *source = shm_source_of(qp->source);
    const struct shm_qp *shm = qp->state;
    const struct shm_link *link = shm->reading_lane;

    return link && !load_relaxed(&link->broken) && source->links.next == &link->node &&
           source->links.previous == &link->node && !shm_has_debts(source) && !ring_in_batch(&link->in) &&
           shm->bytes_placed == 0 && shm->next_receive != qp->receives.queued;
}

/*
 * Spins for up to `turns`, which it adds to `spent`, for a batch of one short message to this pair, and then
 * reads and retires it. `receive` is its next.
 */
INLINE bool lane_watch(struct qp *qp, const struct work *receive, bool may_answer, uint32_t turns,
                       uint32_t *spent, uint32_t *length)
{
    struct shm_link *link = ((const struct shm_qp *)qp->state)->reading_lane;
    const struct shm_record *shared = ring_next_slot(&link->in);
    const struct lane_room room = lane_room_of(qp);
    uint8_t *bytes = receive->sges->address;
    const void *answer = ring_next_to_claim(&link->out);

    if (!ring_await_lone(&link->in, turns, spent))
        return false;
    /* The answer's line is fetched while the answer is worked out. */
    if (may_answer)
        prefetch_for_write(answer);

    const struct bundle bundle = lane_bundle_in(shared, room);
    if (bundle.messages != 1)
        return false;
    *length = bundle.length;
    copy_short(bytes, shared->bytes, *length);
    lane_take(qp, link, shared);
    lane_retire(qp, 1);
    shm_link_return_room(link);
    return true;
}

#endif
