/*
 * Does for a shm peer what a NIC would: carries its one-sided requests out, and answers them. Runs on the
 * poller. A region is looked up again for every chunk, so a slow peer can never hold one.
 */
#include <errno.h>

#include "verbs/shm/shm.h"

static const struct region_holds *holds_of(const struct shm_qp *shm)
{
    return shm_source_of(shm->connection->source)->holds;
}

/* Returns the bytes with their region held, or NULL if the peer may not do this. */
static uint8_t *reach(const struct shm_qp *shm, uint64_t key, uint64_t offset, uint64_t length,
                      uint32_t rights)
{
    const struct region *region = region_hold_for_peer(holds_of(shm), key);

    if (!region)
        return NULL;

    const struct extent *extent = region_extent_at(region, offset);
    if ((load_relaxed(&region->flags) & (shm->access | PEAL_CPU_ATOMICS) & rights) == rights &&
        range_fits(offset - extent->start, length, extent->range.length))
        return (uint8_t *)(extent->range.address + (offset - extent->start));
    region_drop(holds_of(shm), id_index(key));
    return NULL;
}

static int refuse_access(struct shm_qp *shm)
{
    shm->reason = CLOSE_ACCESS;
    return -EACCES;
}

static int serve_write(struct shm_qp *shm, const struct shm_record *record, const uint8_t *payload)
{
    if (record->length == 0)
        return 0;

    uint8_t *target =
        reach(shm, record->details.key, record->details.offset, record->length, PEAL_REMOTE_WRITE);
    if (!target)
        return refuse_access(shm);
    shm_follow_earlier_writes();
    copy_bytes(target, payload, record->length);
    region_drop(holds_of(shm), id_index(record->details.key));
    return 0;
}

/* The region is held. Returns 0, or the status with which the QP must end. */
static int serve_atomic(struct shm_qp *shm, const struct shm_record *record, const uint8_t *payload,
                        uint8_t *target, struct reply *reply)
{
    bool is_whole = true;

    if ((uintptr_t)target % reply->left != 0)
        return refuse_access(shm);
    if (reply->left == WIDE_ATOMIC_BYTES) {
        _Atomic uint32_t *trailer = region_trailer(region_at(holds_of(shm)->regions, reply->key));
        if (trailer)
            masked_announce_wide(&trailer[TRAILER_SERVES_ATOMICS]);
    }

    _Atomic bool *lock = masked_lock(target, reply->left);
    if (record->type == RECORD_FETCH_ADD || record->type == RECORD_COMPARE_SWAP) {
        reply->values[0] = shm_atomic(target, record->type == RECORD_FETCH_ADD, record->details.operand,
                                      record->details.expected);
    } else {
        struct masked_operands operands;
        memcpy(&operands, payload, sizeof operands);
        is_whole = masked_apply(target, (uint32_t)(reply->left / sizeof(uint64_t)),
                                record->type == RECORD_MASKED_FETCH_ADD, &operands, reply->values);
    }
    masked_unlock(lock);
    return is_whole ? 0 : -EIO;
}

/* A read is checked now, so that nothing behind a refused one takes effect, and copied when there is room. */
static int serve_read(struct shm_qp *shm, const struct shm_record *record, const uint8_t *payload)
{
    const bool masked = record->type == RECORD_MASKED_FETCH_ADD || record->type == RECORD_MASKED_COMPARE_SWAP;
    struct reply reply = {.acks_before = shm->acks_owed,
                          .is_value = record->type != RECORD_READ,
                          .key = record->details.key,
                          .offset = record->details.offset};

    reply.left = reply.is_value && !masked ? sizeof(uint64_t) : record->details.size;
    if (shm->reply_count == SHM_READ_DEPTH || !(record->flags & RECORD_WANTS_ACK))
        return -EPROTO;
    if (masked && (record->length != sizeof(struct masked_operands) ||
                   (reply.left != 8 && reply.left != 16 && reply.left != 32)))
        return -EPROTO;
    /* As in post_mapped(): a read must not overtake the writes before it. */
    if (!reply.is_value)
        atomic_thread_fence(memory_order_seq_cst);
    if (reply.left > 0) {
        uint8_t *target = reach(shm, reply.key, reply.offset, reply.left,
                                reply.is_value ? PEAL_REMOTE_ATOMIC | PEAL_CPU_ATOMICS : PEAL_REMOTE_READ);
        if (!target)
            return refuse_access(shm);
        const int result = reply.is_value ? serve_atomic(shm, record, payload, target, &reply) : 0;
        region_drop(holds_of(shm), id_index(reply.key));
        if (result < 0)
            return result;
    }
    shm->replies[(shm->first_reply + shm->reply_count++) % SHM_READ_DEPTH] = reply;
    return 0;
}

int shm_serve(struct shm_qp *shm, const struct shm_record *record, const uint8_t *payload)
{
    return record->type == RECORD_WRITE ? serve_write(shm, record, payload)
                                        : serve_read(shm, record, payload);
}

/* Answers are written in a turn, or as a channel starts or ends. */
static struct shm_record *claim_answer(struct shm_link *link, uint32_t address, uint32_t type,
                                       uint32_t length, uint32_t acks)
{
    struct shm_record *record = shm_claim(link, type, length, true);

    if (record) {
        record->address = address;
        record->count = acks;
    }
    return record;
}

bool shm_send_hello(struct shm_qp *shm, struct shm_link *link)
{
    struct shm_record *record = claim_answer(link, shm->peer_address, RECORD_HELLO, 0, 0);

    if (!record)
        return false;
    record->details.immediate = shm->address;
    shm->owes_hello = false;
    return true;
}

/* Sends the next chunk of the oldest reply. Returns its length, -EAGAIN if there is no room, or -EACCES. */
static int send_chunk(struct shm_qp *shm, struct shm_link *link)
{
    struct reply *reply = &shm->replies[shm->first_reply % SHM_READ_DEPTH];
    const uint32_t length = (uint32_t)MIN(reply->left, SHM_CHUNK_BYTES);
    const bool from_region = !reply->is_value && length > 0;
    const void *from = from_region ? reach(shm, reply->key, reply->offset, length, PEAL_REMOTE_READ)
                                   : (const uint8_t *)reply->values;

    if (!from)
        return -EACCES;

    struct shm_record *record =
        claim_answer(link, shm->peer_address, RECORD_DATA, length, reply->acks_before);
    if (record)
        copy_bytes(shm_payload(record, RECORD_DATA), from, length);
    if (from_region)
        region_drop(holds_of(shm), id_index(reply->key));
    if (!record)
        return -EAGAIN;

    reply->offset += length;
    reply->left -= length;
    if (reply->left > 0) {
        record->flags = RECORD_MORE;
    } else {
        shm->acks_sent = reply->acks_before + 1;
        shm->first_reply++;
        shm->reply_count--;
    }
    /* Let the peer copy this chunk out while we copy the next one in. */
    if (length > SHM_SHORT_BYTES)
        shm_link_publish(link);
    return (int)length;
}

int shm_answer(struct shm_qp *shm, struct shm_link *link)
{
    if (shm->owes_hello && !shm_send_hello(shm, link))
        return 0;
    for (int sent = 0; shm->reply_count > 0;) {
        const int result = sent < SHM_SHORT_BYTES ? send_chunk(shm, link) : -EAGAIN;
        if (result == -EAGAIN)
            return 0;
        if (result < 0) {
            /* Its region has gone since it arrived. It is the request at fault, whatever came later. */
            shm->acks_owed = shm->replies[shm->first_reply % SHM_READ_DEPTH].acks_before;
            shm->reply_count = 0;
            return refuse_access(shm);
        }
        sent += result;
    }
    if (shm->acks_sent != shm->acks_owed &&
        claim_answer(link, shm->peer_address, RECORD_ACK, 0, shm->acks_owed))
        shm->acks_sent = shm->acks_owed;
    return 0;
}

void shm_send_farewells(struct shm_link *link)
{
    for (; link->farewell_count > 0; link->farewell_count--) {
        const struct farewell *farewell = &link->farewells[link->first_farewell];
        struct shm_record *record = claim_answer(link, farewell->address, RECORD_CLOSE, 0, farewell->acks);
        if (!record)
            break;
        record->details.immediate = farewell->reason;
        record->details.size = farewell->messages;
        link->first_farewell =
            link->farewell_count > 1 ? (link->first_farewell + 1) % link->farewell_capacity : 0;
    }
}

void shm_say_farewell(struct shm_link *link, struct farewell farewell)
{
    if (link->farewell_count == link->farewell_capacity) {
        shm_link_break(link);
        return;
    }
    link->farewells[(link->first_farewell + link->farewell_count++) % link->farewell_capacity] = farewell;
    shm_send_farewells(link);
    shm_link_publish(link);
}
