/* Turns a channel's work into records, or into copies on a mapped region. Runs on the poller. */
#include <errno.h>

#include "verbs/shm/shm.h"

_Static_assert(RECORD_MASKED_COMPARE_SWAP - RECORD_READ == WORK_MASKED_COMPARE_SWAP - WORK_READ,
               "reads and atomics are in one order");

/* One call's view of the channel that it posts for. */
struct posting {
    struct qp *qp;
    struct shm_qp *shm;
    struct shm_link *link;
    uint64_t budget;
};

static bool bulk_has_room(struct shm_link *link, uint32_t end)
{
    if (end - link->bulk_freed <= SHM_BULK_BYTES)
        return true;
    /* Pairs with BULK ROOM in link.h. */
    link->bulk_freed = load_acquire(&link->out_area->bulk_consumed);
    return end - link->bulk_freed <= SHM_BULK_BYTES;
}

uint8_t *shm_claim(struct shm_link *link, uint32_t type, uint32_t length, struct shm_record **claimed)
{
    uint8_t *payload = NULL;

    if (!ring_has_room(&link->out))
        return NULL;
    if (length > shm_short_limit(type)) {
        const uint32_t start = shm_bulk_start(link->bulk_written, length);
        if (!bulk_has_room(link, shm_bulk_end(start, length)))
            return NULL;
        link->bulk_written = shm_bulk_end(start, length);
        payload = &link->out_area->bulk[start % SHM_BULK_BYTES];
    }

    struct shm_record *record = *claimed = ring_claim_early(&link->out);
    record->type = (uint8_t)type;
    record->flags = 0;
    record->repeats = 0;
    record->length = length;
    return payload ? payload : type == RECORD_WRITE ? record->write_bytes : record->bytes;
}

static uint8_t *claim_request(const struct posting *posting, uint32_t type, uint32_t length,
                              struct shm_record **record)
{
    uint8_t *payload = shm_claim(posting->link, type, length, record);

    if (payload)
        shm_address_request(*record, posting->qp, posting->shm);
    return payload;
}

static void want_ack(struct shm_qp *shm, struct work *work, struct shm_record *record)
{
    record->flags |= RECORD_WANTS_ACK;
    work->flags |= WORK_AWAITS_ACK;
    shm->acks_wanted++;
}

/* Posts the rest of a send's or a write's bytes. Returns the last record, or NULL if it has to stop short. */
static struct shm_record *post_chunks(struct posting *posting, const struct work *work, uint32_t type)
{
    struct shm_qp *shm = posting->shm;
    struct shm_record *record = NULL;

    while (posting->budget > 0) {
        const uint32_t length = (uint32_t)MIN(work->length - shm->bytes_posted, SHM_CHUNK_BYTES);
        uint8_t *payload = claim_request(posting, type, length, &record);
        if (!payload)
            break;
        if (type == RECORD_WRITE) {
            record->key = work->window->key;
            record->offset = work->window->address + work->offset + shm->bytes_posted;
        }
        shm_gather(payload, work, shm->bytes_posted, length);
        shm->bytes_posted += length;
        posting->budget -= MIN(posting->budget, length);
        if (shm->bytes_posted == work->length)
            return record;
        /* Let the peer copy this chunk out while we copy the next one in. */
        record->flags = RECORD_MORE;
        shm_link_publish(posting->link);
    }
    return NULL;
}

static bool post_send(struct posting *posting, struct work *work)
{
    struct shm_record *last = post_chunks(posting, work, RECORD_SEND);

    if (!last)
        return false;
    last->immediate = work->immediate;
    last->flags = work->flags & WORK_IMMEDIATE ? RECORD_IMMEDIATE : 0;
    if (!posting->shm->peer_has_pool)
        want_ack(posting->shm, work, last);
    return true;
}

static bool post_notify(const struct posting *posting, struct work *work)
{
    struct shm_record *record;

    if (!claim_request(posting, RECORD_NOTIFY, 0, &record))
        return false;
    record->immediate = work->immediate;
    record->size = work->length;
    if (!work->window->mapping)
        want_ack(posting->shm, work, record);
    return true;
}

static bool post_served_write(struct posting *posting, struct work *work)
{
    if (work->flags & WORK_IMMEDIATE)
        return (posting->shm->bytes_posted == work->length || post_chunks(posting, work, RECORD_WRITE)) &&
               post_notify(posting, work);

    struct shm_record *last = post_chunks(posting, work, RECORD_WRITE);
    if (last)
        want_ack(posting->shm, work, last);
    return last != NULL;
}

static bool post_served_read(const struct posting *posting, struct work *work)
{
    const uint32_t type = RECORD_READ + (work->kind - (uint32_t)WORK_READ);
    const uint32_t length = work_is_masked(work->kind) ? sizeof(struct masked_operands) : 0;
    struct shm_record *record;
    uint8_t *payload =
        posting->shm->reads_open < SHM_READ_DEPTH ? claim_request(posting, type, length, &record) : NULL;

    if (!payload)
        return false;
    record->key = work->window->key;
    record->offset = work->window->address + work->offset;
    if (type == RECORD_FETCH_ADD || type == RECORD_COMPARE_SWAP) {
        record->operand = work->operand;
        record->expected = work->expected;
    } else {
        record->size = work->length;
    }
    if (length > 0)
        memcpy(payload, work_operands(work), length);
    posting->shm->reads_open++;
    want_ack(posting->shm, work, record);
    return true;
}

static bool post_mapped(struct posting *posting, struct work *work)
{
    struct shm_qp *shm = posting->shm;
    uint8_t *target = work->window->mapping + work->offset;

    if (unlikely(load_relaxed(work->window->ended)) && work->length > 0) {
        posting->qp->fault = -EACCES;
        return false;
    }
    /* Sends before it must be there for a peer that sees its effect. */
    shm_link_publish(posting->link);
    if (work_is_masked(work->kind)) {
        masked_apply(NULL, target, 1, work->kind == WORK_MASKED_FETCH_ADD, work_operands(work),
                     (uint64_t *)(void *)work->sges->address);
        return true;
    }
    if (work_is_atomic(work->kind)) {
        const uint64_t value =
            shm_atomic(target, work->kind == WORK_FETCH_ADD, work->operand, work->expected);
        memcpy(work->sges->address, &value, sizeof value);
        return true;
    }

    const uint64_t length = MIN(work->length - shm->bytes_posted, posting->budget);
    /* Others may be using the memory itself, so each operation must follow the last: a read even a write. */
    if (work->kind == WORK_READ)
        atomic_thread_fence(memory_order_seq_cst);
    else
        shm_follow_earlier_writes();
    shm_copy_sges(work, shm->bytes_posted, target + shm->bytes_posted, length, work->kind == WORK_READ);
    shm->bytes_posted += length;
    posting->budget -= length;
    return shm->bytes_posted == work->length &&
           (!(work->flags & WORK_IMMEDIATE) || post_notify(posting, work));
}

/* Returns whether all of it is posted. */
static bool post_work(struct posting *posting, struct work *work)
{
    const bool one_sided = work->kind != WORK_SEND && work->kind != WORK_CREDIT;
    /* A wide atomic needs a lock, and no peer may hold one of the target's. */
    const bool mapped = one_sided && work->window->mapping &&
                        !(work_is_masked(work->kind) && work->length > sizeof(uint64_t));
    struct shm_record *record;

    /* A copy of our own would overtake whatever the peer has yet to serve. */
    if ((mapped || work->flags & WORK_FENCE) && posting->shm->acks_wanted != posting->shm->acks_received)
        return false;
    if (mapped)
        return post_mapped(posting, work);
    switch (work->kind) {
    case WORK_SEND:
        return post_send(posting, work);
    case WORK_WRITE:
        return post_served_write(posting, work);
    case WORK_CREDIT:
        return claim_request(posting, RECORD_CREDIT, 0, &record) != NULL;
    default:
        return post_served_read(posting, work);
    }
}

void shm_settle(struct shm_qp *shm)
{
    const struct work_queue *sends = &shm->qp->sends;

    for (; shm->settled != sends->posted; shm->settled++) {
        const struct work *work = work_at(sends, shm->settled);
        if (!(work->flags & WORK_AWAITS_ACK))
            continue;
        if (shm->acks_used == shm->acks_received)
            break;
        shm->acks_used++;
        shm->bytes_filled = 0;
        if (work->kind != WORK_SEND && work->kind != WORK_WRITE)
            shm->reads_open--;
    }
}

void shm_end(struct shm_qp *shm)
{
    if (shm->bytes_posted > 0)
        shm->qp->sends.posted++;
    shm->bytes_posted = 0;
    shm->ended = true;
    shm->reading_lane = shm->qp->lane = NULL;
}

uint32_t shm_post_sends(struct qp *qp)
{
    struct shm_qp *shm = qp->state;
    struct shm_link *link = load_relaxed(&shm->link);
    struct posting posting = {qp, shm, link, SHM_COPY_BUDGET};
    struct work_queue *sends = &qp->sends;
    const uint32_t first = sends->posted;

    while (sends->posted != sends->queued && post_work(&posting, work_at(sends, sends->posted))) {
        shm->bytes_posted = 0;
        sends->posted++;
    }

    const bool moved = shm_link_publish(link) || sends->posted != first || posting.budget != SHM_COPY_BUDGET;
    if (shm->acks_wanted == shm->acks_used)
        shm->settled = sends->posted;
    else
        shm_settle(shm);
    qp->finished_early = shm->settled;
    return (moved ? POSTED_SOME : 0U) | (shm->settled != sends->retired ? POSTED_DONE : 0U) |
           (qp->fault ? POSTED_FAULT : 0U);
}
