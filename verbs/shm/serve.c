/*
 * Does for a shm peer what a NIC would: carries its one-sided requests out, and answers them. Runs on the
 * poller. A region is looked up again for every chunk, so a slow peer can never hold one.
 */
#include <errno.h>

#include "verbs/shm/shm.h"

/* Returns the bytes with their region held, or NULL if the peer may not do this. */
static uint8_t *reach(const struct shm_source *source, const struct shm_qp *shm, uint64_t key,
                      uint64_t offset, uint64_t length, uint32_t rights)
{
    const struct region *region = region_hold_for_peer(source->holds, key);

    if (!region)
        return NULL;

    const struct extent *extent = region_extent_at(region, offset);
    if ((load_relaxed(&region->flags) & (shm->access | PEAL_CPU_ATOMICS) & rights) == rights &&
        range_fits(offset - extent->start, length, extent->range.length))
        return (uint8_t *)(extent->range.address + (offset - extent->start));
    region_drop(source->holds, id_index(key));
    return NULL;
}

static int refuse_access(struct shm_qp *shm)
{
    shm->reason = CLOSE_ACCESS;
    return -EACCES;
}

static int serve_write(const struct shm_source *source, struct shm_qp *shm, const struct shm_record *record,
                       const uint8_t *payload)
{
    if (record->length == 0)
        return 0;

    uint8_t *target = reach(source, shm, record->key, record->offset, record->length, PEAL_REMOTE_WRITE);
    if (!target)
        return refuse_access(shm);
    /* The application may be watching the memory itself, so each write must follow the last. */
    atomic_thread_fence(memory_order_release);
    copy_bytes(target, payload, record->length);
    region_drop(source->holds, id_index(record->key));
    return 0;
}

static void carry_out(const struct shm_source *source, const struct shm_record *record,
                      const uint8_t *payload, uint8_t *target, struct reply *reply)
{
    struct masked_operands operands;

    if (record->type == RECORD_FETCH_ADD || record->type == RECORD_COMPARE_SWAP) {
        reply->values[0] =
            shm_atomic(target, record->type == RECORD_FETCH_ADD, record->operand, record->expected);
        return;
    }
    memcpy(&operands, payload, sizeof operands);
    masked_apply(source->wide_locks, target, (uint32_t)(reply->left / sizeof(uint64_t)),
                 record->type == RECORD_MASKED_FETCH_ADD, &operands, reply->values);
}

/* A read is checked now, so that nothing behind a refused one takes effect, and copied when there is room. */
static int serve_read(const struct shm_source *source, struct shm_qp *shm, const struct shm_record *record,
                      const uint8_t *payload)
{
    const bool masked = record->type == RECORD_MASKED_FETCH_ADD || record->type == RECORD_MASKED_COMPARE_SWAP;
    struct reply reply = {.acks_before = shm->acks_owed,
                          .is_value = record->type != RECORD_READ,
                          .key = record->key,
                          .offset = record->offset};

    reply.left = reply.is_value && !masked ? sizeof(uint64_t) : record->size;
    if (shm->reply_count == SHM_READ_DEPTH || !(record->flags & RECORD_WANTS_ACK))
        return -EPROTO;
    if (masked && (record->length != sizeof(struct masked_operands) ||
                   (reply.left != 8 && reply.left != 16 && reply.left != 32)))
        return -EPROTO;
    /* As in post_mapped(): a read must not overtake the writes before it. */
    if (!reply.is_value)
        atomic_thread_fence(memory_order_seq_cst);
    if (reply.left > 0) {
        uint8_t *target = reach(source, shm, reply.key, reply.offset, reply.left,
                                reply.is_value ? PEAL_REMOTE_ATOMIC | PEAL_CPU_ATOMICS : PEAL_REMOTE_READ);
        if (!target)
            return refuse_access(shm);
        const bool misaligned = reply.is_value && (uintptr_t)target % reply.left != 0;
        if (reply.is_value && !misaligned)
            carry_out(source, record, payload, target, &reply);
        region_drop(source->holds, id_index(reply.key));
        if (misaligned)
            return refuse_access(shm);
    }
    shm->replies[(shm->first_reply + shm->reply_count++) % SHM_READ_DEPTH] = reply;
    return 0;
}

int shm_serve(struct shm_source *source, struct shm_qp *shm, const struct shm_record *record,
              const uint8_t *payload)
{
    return record->type == RECORD_WRITE ? serve_write(source, shm, record, payload)
                                        : serve_read(source, shm, record, payload);
}

static void start_answering(struct shm_source *source, struct shm_qp *shm)
{
    if (list_is_empty(&shm->answering))
        list_append(&source->answering, &shm->answering);
}

void shm_owe_ack(struct shm_source *source, struct shm_qp *shm)
{
    shm->acks_owed++;
    start_answering(source, shm);
}

static void stop_answering(struct shm_qp *shm)
{
    list_remove(&shm->answering);
    list_init(&shm->answering);
}

static uint8_t *claim_answer(struct shm_link *link, uint32_t address, uint32_t type, uint32_t length,
                             uint32_t acks, struct shm_record **record)
{
    uint8_t *payload = shm_claim(link, type, length, record);

    if (payload) {
        (*record)->address = address;
        (*record)->count = acks;
    }
    return payload;
}

static bool send_hello(struct shm_qp *shm, struct shm_link *link)
{
    struct shm_record *record;

    if (!claim_answer(link, shm->peer_address, RECORD_HELLO, 0, 0, &record))
        return false;
    record->immediate = shm->address;
    shm->owes_hello = false;
    return true;
}

void shm_start(struct qp *qp)
{
    struct shm_qp *shm = qp->state;
    struct shm_link *link = shm->ended ? NULL : load_relaxed(&shm->link);

    qp->lane = link;
    qp->lane_takes_sends = shm->peer_has_pool;
    shm->reading_lane = shm->has_pool ? link : NULL;
    shm->owes_hello = true;
    start_answering(shm_source_of(qp->source), shm);
    /* Ahead of its first requests, if there is room. The next poll publishes it. */
    if (link)
        send_hello(shm, link);
}

/* Sends the next chunk of the oldest reply. Returns 0, -EAGAIN if there is no room, or -EACCES. */
static int send_chunk(const struct shm_source *source, struct shm_qp *shm, struct shm_link *link)
{
    struct reply *reply = &shm->replies[shm->first_reply % SHM_READ_DEPTH];
    const uint32_t length = (uint32_t)MIN(reply->left, SHM_CHUNK_BYTES);
    const bool from_region = !reply->is_value && length > 0;
    const void *from = from_region ? reach(source, shm, reply->key, reply->offset, length, PEAL_REMOTE_READ)
                                   : (const uint8_t *)reply->values;
    struct shm_record *record;

    if (!from)
        return -EACCES;
    uint8_t *payload =
        claim_answer(link, shm->peer_address, RECORD_DATA, length, reply->acks_before, &record);
    if (payload)
        copy_bytes(payload, from, length);
    if (from_region)
        region_drop(source->holds, id_index(reply->key));
    if (!payload)
        return -EAGAIN;

    reply->offset += length;
    reply->left -= length;
    if (reply->left > 0) {
        record->flags = RECORD_MORE;
        shm_link_publish(link);
    } else {
        shm->acks_sent = reply->acks_before + 1;
        shm->first_reply++;
        shm->reply_count--;
    }
    return 0;
}

int shm_answer(struct shm_source *source, struct shm_qp *shm)
{
    struct shm_link *link = load_relaxed(&shm->link);
    const uint32_t bulk_start = link->bulk_written;
    struct shm_record *record;

    if (shm->owes_hello && !send_hello(shm, link))
        return 0;
    while (shm->reply_count > 0) {
        const int status =
            link->bulk_written - bulk_start < SHM_COPY_BUDGET ? send_chunk(source, shm, link) : -EAGAIN;
        if (status == -EAGAIN)
            return 0;
        if (status < 0) {
            /* Its region has gone since it arrived. It is the request at fault, whatever came later. */
            shm->acks_owed = shm->replies[shm->first_reply % SHM_READ_DEPTH].acks_before;
            shm->reply_count = 0;
            return refuse_access(shm);
        }
    }
    if (shm->acks_sent != shm->acks_owed &&
        !claim_answer(link, shm->peer_address, RECORD_ACK, 0, shm->acks_owed, &record))
        return 0;
    shm->acks_sent = shm->acks_owed;
    stop_answering(shm);
    return 0;
}

bool shm_send_farewells(struct shm_link *link)
{
    struct shm_record *record;

    if (link->farewell_count == 0)
        return false;
    for (; link->farewell_count > 0; link->farewell_count--) {
        const struct farewell *farewell = &link->farewells[link->first_farewell];
        if (!claim_answer(link, farewell->address, RECORD_CLOSE, 0, farewell->acks, &record))
            break;
        record->immediate = farewell->reason;
        link->first_farewell =
            link->farewell_count > 1 ? (link->first_farewell + 1) % link->farewell_capacity : 0;
    }
    shm_link_publish(link);
    return link->farewell_count > 0;
}

void shm_say_farewell(struct shm_source *source, struct shm_link *link, struct farewell farewell)
{
    if (link->farewell_count == link->farewell_capacity) {
        shm_link_break(link);
        return;
    }
    link->farewells[(link->first_farewell + link->farewell_count++) % link->farewell_capacity] = farewell;
    source->owes_farewells |= shm_send_farewells(link);
}

void shm_stop(struct qp *qp, int cause)
{
    struct shm_source *source = shm_source_of(qp->source);
    struct shm_qp *shm = qp->state;
    /* Pairs with BOUND in shm.c. */
    struct shm_link *link = load_acquire(&shm->link);

    shm_end(shm);
    shm->owes_hello = false;
    if (link)
        shm_link_publish(link); /* what went by the lane has completed already */
    if (link)
        (void)shm_answer(source, shm);
    stop_answering(shm);

    struct farewell farewell = {link ? shm->peer_address : shm->caller_address, shm->acks_owed, shm->reason};
    if (shm->reply_count > 0) {
        /* The next unfinished request is then an innocent one. */
        farewell.acks = shm->replies[shm->first_reply % SHM_READ_DEPTH].acks_before;
        farewell.reason = 0;
    }
    if (!farewell.reason)
        farewell.reason = cause == 0 ? CLOSE_ORDERLY : CLOSE_FAILED;
    for (struct list *node = source->links.next; !link && node != &source->links; node = node->next)
        if (container_of(node, struct shm_link, node)->number == shm->caller_link)
            link = container_of(node, struct shm_link, node);
    shm->stopped_unknown = !link;
    if (link)
        shm_say_farewell(source, link, farewell);
}
