/*
 * The short way for short messages into the runtime's buffers, which the poller compiles into its own pass.
 * A shm round trip is two cache misses, and the general way, through work queues and events, would take as
 * long again. Whatever these calls decline goes that way.
 */
#ifndef PEAL_VERBS_SHM_LANE_H
#define PEAL_VERBS_SHM_LANE_H

#include "verbs/shm/shm.h"

/*
 * Writes a send, which is finished once the link is published and so takes no number. The pair has a lane, a
 * credit, and no send outstanding. Returns false if there is no room.
 */
INLINE bool lane_write(struct pair *pair, const void *bytes, uint32_t length)
{
    struct shm_link *link = pair->lane;

    if (unlikely(!ring_has_room(&link->out)))
        return false;

    struct shm_record *record = ring_claim(&link->out);
    record->type = RECORD_SEND;
    record->flags = 0;
    record->length = length;
    shm_address_request(record, pair, pair->state);
    copy_short(record->bytes, bytes, length);
    return true;
}

/* Whether a write could be made now, by lane_put(). The pair has a lane, and no send outstanding. */
INLINE bool lane_may_put(const struct pair *pair, const struct window *window)
{
    /* Sends before it must be there for a peer that sees its effect. */
    return window->mapping && !load_relaxed(window->ended) &&
           pair->lane->out.next == pair->lane->out.published;
}

INLINE void lane_put(const struct window *window, uint64_t offset, const void *bytes, uint64_t length)
{
    shm_follow_earlier_writes();
    copy_short(window->mapping + offset, bytes, length);
}

/* Whether a record is a whole short message that fits. Each field is read once, since the peer can change it.
 */
INLINE bool lane_is_message(const struct shm_record *shared, uint32_t address, uint32_t capacity,
                            uint32_t *length)
{
    const volatile struct shm_record *once = shared;

    *length = once->length;
    return likely(once->type == RECORD_SEND) && likely(once->flags == 0) &&
           likely(once->address == address) && likely(*length <= capacity);
}

/* The pair that a record is for, if that can take a short message now. */
INLINE struct pair *lane_addressee(const struct shm_engine *engine, const struct shm_link *link,
                                   const struct shm_record *shared)
{
    const struct shm_pair *shm =
        shm_pair_named(engine, ((const volatile struct shm_record *)shared)->address);

    if (unlikely(!shm || shm->reading_lane != link || shm->bytes_placed > 0 ||
                 shm->next_receive == shm->pair->receives.queued))
        return NULL;
    return shm->pair;
}

/* The runtime's buffers are one segment each. */
INLINE uint32_t lane_capacity(const struct work *receive)
{
    return (uint32_t)MIN(receive->length, SHM_SHORT_BYTES);
}

/* Takes the message that was peeked at. The caller accounts for its receive, with lane_retire(). */
INLINE void lane_read(struct pair *pair, struct shm_link *link, const struct shm_record *shared, void *bytes,
                      uint32_t length)
{
    copy_short(bytes, shared->bytes, length);
    pair->credit_limit = ((const volatile struct shm_record *)shared)->count;
    ring_skip(&link->in);
}

INLINE void lane_retire(struct pair *pair, uint32_t count)
{
    ((struct shm_pair *)pair->state)->next_receive += count;
    pair->receives.retired += count;
}

/* Takes the pair's credit updates, if they are the next records on its link. Returns whether there were any.
 */
INLINE bool lane_take_credits(struct pair *pair)
{
    struct shm_link *link = pair->lane;
    const volatile struct shm_record *once;
    uint32_t taken = 0;

    if (!link || !shm_link_is_read(link))
        return false;
    for (; taken < SHM_RECORDS_PER_POLL && (once = ring_peek(&link->in)) && once->type == RECORD_CREDIT &&
           once->flags == 0 && once->length == 0 && once->address == pair->address;
         taken++) {
        pair->credit_limit = once->count;
        ring_skip(&link->in);
    }
    shm_link_return_room(link);
    return taken > 0;
}

/* Whether the engine has work that is not on a link. */
INLINE bool shm_has_debts(const struct shm_engine *engine)
{
    return !list_is_empty(&engine->answering) || engine->owes_farewells;
}

/* Whether the pair can take a short message now, and its link is all that its engine has to look at. */
INLINE bool lane_is_all(const struct pair *pair)
{
    const struct shm_engine *engine = shm_engine_of(pair->engine);
    const struct shm_pair *shm = pair->state;
    const struct shm_link *link = shm->reading_lane;

    return link && !load_relaxed(&link->broken) && engine->links.next == &link->node &&
           engine->links.previous == &link->node && !shm_has_debts(engine) && !ring_in_batch(&link->in) &&
           shm->bytes_placed == 0 && shm->next_receive != pair->receives.queued;
}

/*
 * Spins for up to `turns`, which it adds to `spent`, for a batch of one short message to this pair, and then
 * reads and retires it. `receive` is its next.
 */
INLINE bool lane_watch(struct pair *pair, const struct work *receive, uint32_t turns, uint32_t *spent,
                       uint32_t *length)
{
    struct shm_link *link = ((const struct shm_pair *)pair->state)->reading_lane;
    const struct shm_record *shared = ring_next_slot(&link->in);
    const uint32_t address = pair->address;
    const uint32_t capacity = lane_capacity(receive);
    uint8_t *bytes = receive->segments->address;

    if (!ring_await_lone(&link->in, turns, spent) || !lane_is_message(shared, address, capacity, length))
        return false;
    lane_read(pair, link, shared, bytes, *length);
    lane_retire(pair, 1);
    shm_link_return_room(link);
    return true;
}

#endif
