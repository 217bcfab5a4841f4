/* Turns any operation into records, or into a copy on a mapped region. Runs on the poller. */
#include <errno.h>

#include "verbs/shm/shm.h"
#include "verbs/soft/masked.h"

_Static_assert(RECORD_MASKED_COMPARE_SWAP - RECORD_READ == OP_MASKED_COMPARE_SWAP - OP_READ,
               "reads and atomics are in one order");

struct shm_record *shm_claim(struct shm_link *link, uint32_t type, uint32_t length, bool has_turn)
{
    const uint32_t bytes = shm_record_bytes(type, length);
    const bool is_long = length > SHM_SHORT_BYTES;

    if ((is_long && !has_turn && !list_is_empty(&link->turns)) ||
        !shm_has_room(link, bytes + (is_long ? SHM_HEADROOM_BYTES : 0), has_turn))
        return NULL;

    struct shm_record *record = ring_claim(&link->out, bytes);
    record->type = (uint8_t)type;
    record->flags = 0;
    record->length = (uint16_t)length;
    return record;
}

/* Without room, the QP joins the link's queue of turns. A turn is good for one long record. */
static struct shm_record *claim_request(struct shm_qp *shm, uint32_t type, uint32_t length)
{
    struct shm_record *record = shm_claim(load_relaxed(&shm->link), type, length, shm->has_turn);

    if (!record || length > SHM_SHORT_BYTES)
        shm->has_turn = false;
    if (record) {
        shm_address_request(record, shm->connection, shm);
    } else {
        shm->wants_room = true;
        shm_await_turn(shm);
    }
    return record;
}

static enum posted want_ack(struct shm_qp *shm, const struct op *op, struct shm_record *record)
{
    record->flags |= RECORD_WANTS_ACK;
    shm->awaited[shm->acks_wanted++ & shm->awaited_mask] =
        (struct awaited_send){op, shm->connection->sends.queued};
    return POST_AWAITS_PEER;
}

/* Counts bytes of the operation as posted, and says whether they were its last. */
static bool advance(struct shm_qp *shm, const struct op *op, uint64_t length)
{
    shm->connection->budget_bytes -= (uint32_t)MIN(shm->connection->budget_bytes, length);
    shm->bytes_posted += length;
    return shm->bytes_posted == op->length;
}

/* Posts the rest of a send's or a write's bytes. With POST_NUMBERED, sets `last` to the last record. */
static enum posted post_chunks(struct shm_qp *shm, const struct op *op, uint32_t type,
                               struct shm_record **last)
{
    while (shm->connection->budget_bytes > 0) {
        const uint32_t length = (uint32_t)MIN(op->length - shm->bytes_posted, SHM_CHUNK_BYTES);
        struct shm_record *record = *last = claim_request(shm, type, length);
        if (!record)
            return POST_BLOCKED;
        if (type == RECORD_WRITE) {
            record->details.key = op->extent->key;
            record->details.offset = op->extent->address + op->offset + shm->bytes_posted;
            record->details.size = op->length - shm->bytes_posted;
        }
        cpu_gather(shm_payload(record, type), op, shm->bytes_posted, length);
        if (advance(shm, op, length))
            return POST_NUMBERED;
        /* Let the peer copy this chunk out while we copy the next one in. */
        record->flags = RECORD_MORE;
        shm_link_publish(load_relaxed(&shm->link));
    }
    return POST_NEXT_TURN;
}

static enum posted post_send(struct shm_qp *shm, const struct op *op)
{
    struct shm_record *last = NULL;
    const enum posted posted = post_chunks(shm, op, RECORD_SEND, &last);

    if (posted != POST_NUMBERED)
        return posted;
    last->details.immediate = op->immediate;
    last->flags = op->flags & OP_IMMEDIATE    ? RECORD_IMMEDIATE
                  : op->flags & OP_INVALIDATE ? RECORD_INVALIDATE
                                              : 0;
    return shm->peer_has_buffers && !(op->flags & OP_INVALIDATE) ? POST_NUMBERED : want_ack(shm, op, last);
}

static enum posted post_notify(struct shm_qp *shm, const struct op *op)
{
    struct shm_record *record = claim_request(shm, RECORD_NOTIFY, 0);

    if (!record)
        return POST_BLOCKED;
    record->details.immediate = op->immediate;
    record->details.size = op->length + (op->flags & OP_PIECE ? op->bytes_before : 0);
    return op->extent->mapping ? POST_NUMBERED : want_ack(shm, op, record);
}

static enum posted post_served_write(struct shm_qp *shm, const struct op *op)
{
    const bool notifies = op->flags & OP_IMMEDIATE;
    struct shm_record *last = NULL;

    if (notifies && shm->bytes_posted == op->length)
        return post_notify(shm, op);

    const enum posted posted = post_chunks(shm, op, RECORD_WRITE, &last);
    return posted != POST_NUMBERED ? posted : notifies ? post_notify(shm, op) : want_ack(shm, op, last);
}

static enum posted post_served_read(struct shm_qp *shm, const struct op *op)
{
    const uint32_t type = RECORD_READ + (op->kind - (uint32_t)OP_READ);
    const uint32_t length = op_is_masked(op->kind) ? sizeof(struct masked_operands) : 0;
    struct shm_record *record = shm->reads_open < RESPONDER_DEPTH ? claim_request(shm, type, length) : NULL;

    if (!record)
        return POST_BLOCKED;
    record->details = details_of_read(op, op->extent->key, op->extent->address + op->offset);
    if (length > 0)
        memcpy(shm_payload(record, type), op_operands(op), length);
    shm->reads_open++;
    return want_ack(shm, op, record);
}

static enum posted post_mapped(struct shm_qp *shm, const struct op *op)
{
    uint8_t *target = op->extent->mapping + op->offset;

    if (unlikely(load_relaxed(op->extent->ended)) && op->length > 0) {
        shm->connection->fault = -EACCES;
        return POST_FAULT;
    }
    /* A peer that sees this operation's effect must find the earlier sends in the ring. */
    shm_link_publish(load_relaxed(&shm->link));
    if (op_is_masked(op->kind)) {
        masked_apply(target, 1, op->kind == OP_MASKED_FETCH_ADD, op_operands(op),
                     (uint64_t *)(void *)op->local.address);
        return POST_NUMBERED;
    }
    if (op_is_atomic(op->kind)) {
        const uint64_t value = cpu_atomic(target, op->kind == OP_FETCH_ADD, op->operand, op->expected);
        memcpy(op->local.address, &value, sizeof value);
        return POST_NUMBERED;
    }

    if (shm->connection->budget_bytes == 0)
        return POST_NEXT_TURN;

    const uint64_t length =
        MIN(op->length - shm->bytes_posted, MAX(shm->connection->budget_bytes, SHM_SHORT_BYTES));
    /* Other threads use this memory too, so no operation may overtake another, not even a read a write. */
    if (op->kind == OP_READ)
        atomic_thread_fence(memory_order_seq_cst);
    else
        cpu_follow_earlier_writes();
    cpu_copy_sges(op, shm->bytes_posted, target + shm->bytes_posted, length, op->kind == OP_READ);
    if (!advance(shm, op, length))
        return POST_NEXT_TURN;
    return op->flags & OP_IMMEDIATE ? post_notify(shm, op) : POST_NUMBERED;
}

static enum posted post_rest(struct shm_qp *shm, const struct op *op)
{
    /* An atomic that may need the target process's lock is left to the target's poller. */
    const bool mapped =
        op->kind != OP_SEND && op->extent->mapping &&
        !(op_is_atomic(op->kind) &&
          (op->length > sizeof(uint64_t) || load_relaxed(&op->extent->ended[TRAILER_SERVES_ATOMICS])));

    /* A copy of our own would overtake whatever the peer has yet to serve. */
    if ((mapped || op->flags & OP_FENCE) && shm->acks_wanted != shm->acks_received)
        return POST_BLOCKED;
    if (mapped)
        return post_mapped(shm, op);
    if (op->kind == OP_SEND)
        return post_send(shm, op);
    return op->kind == OP_WRITE ? post_served_write(shm, op) : post_served_read(shm, op);
}

enum posted shm_post(struct connection *connection, const struct op *op)
{
    struct shm_qp *shm = connection->state;

    if (unlikely(shm->is_paused) && !connection->is_midway)
        return POST_BLOCKED;
    if (op->kind == OP_CREDIT) {
        struct shm_record *record = claim_request(shm, op->immediate ? RECORD_FORFEIT : RECORD_CREDIT, 0);
        if (record && op->immediate)
            record->details.size = op->immediate;
        return record ? POST_NUMBERED : POST_BLOCKED;
    }
    /* The table of windows is all that there is to change, and the channel has done that. */
    if (op_is_window(op->kind))
        return POST_NUMBERED;

    const enum posted posted = post_rest(shm, op);
    if (posted <= POST_OVER)
        shm->bytes_posted = 0;
    else if (shm->bytes_posted > 0)
        shm_link_publish(load_relaxed(&shm->link)); /* a half-posted operation gets no doorbell */
    connection->is_midway = shm->bytes_posted > 0;
    return posted;
}

/* The peer can write to the ring too, so the walk is bounded by the batch, whatever the lengths say. */
uint32_t shm_withdraw(const struct shm_qp *shm, struct shm_link *link)
{
    const struct ring_writer *out = &link->out;
    const uint32_t unrung = shm->connection->sends.queued - shm->connection->sends.posted;
    uint32_t count = 0;

    for (uint32_t position = out->published; count < unrung && (int32_t)(out->next - position) > 0;) {
        struct shm_record *record = (struct shm_record *)ring_mark_at(out->ring, out->mask, position);
        if (record->type == RECORD_MESSAGE && record->flags & RECORD_NUMBERED &&
            record->address == shm->peer_address) {
            record->address = 0;
            count++;
        }
        position += shm_record_bytes(record->type, record->length);
    }
    return count;
}
