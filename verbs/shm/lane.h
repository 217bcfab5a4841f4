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

/*
 * If a record is a whole short message, copies it into its receive, and returns the pair and the length. The
 * caller retires that receive. Each field is read once, since the peer can change it.
 */
INLINE struct pair *lane_read(const struct shm_engine *engine, const struct shm_link *link,
                              const struct shm_record *shared, uint32_t *length)
{
    const volatile struct shm_record *once = shared;
    struct shm_pair *shm = shm_pair_named(engine, once->address);

    *length = once->length;
    if (unlikely(once->type != RECORD_SEND || once->flags != 0 || *length > SHM_SHORT_BYTES || !shm ||
                 shm->reading_lane != link || shm->bytes_placed > 0))
        return NULL;

    struct pair *pair = shm->pair;
    if (unlikely(shm->next_receive == pair->receives.queued))
        return NULL;

    /* The runtime's buffers are one segment each. */
    const struct segment *buffer = work_at(&pair->receives, shm->next_receive)->segments;
    if (unlikely(*length > buffer->length))
        return NULL;
    copy_short(buffer->address, shared->bytes, *length);
    pair->credit_limit = once->count;
    shm->next_receive++;
    return pair;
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
 * does as lane_read(). `buffer` is its next receive.
 */
INLINE bool lane_watch(struct pair *pair, const struct segment *buffer, uint32_t turns, uint32_t *spent,
                       uint32_t *length)
{
    struct shm_pair *shm = pair->state;
    struct shm_link *link = shm->reading_lane;
    const struct shm_record *shared = ring_next_slot(&link->in);
    const volatile struct shm_record *once = shared;
    const uint32_t address = shm->address;
    const uint32_t capacity = (uint32_t)MIN(buffer->length, SHM_SHORT_BYTES);
    uint8_t *bytes = buffer->address;

    if (!ring_await_lone(&link->in, turns, spent))
        return false;
    *length = once->length;
    if (unlikely(once->type != RECORD_SEND || once->flags != 0 || once->address != address ||
                 *length > capacity))
        return false;
    copy_short(bytes, shared->bytes, *length);
    pair->credit_limit = once->count;
    shm->next_receive++;
    ring_skip_lone(&link->in);
    shm_link_return_room(link);
    return true;
}

#endif
