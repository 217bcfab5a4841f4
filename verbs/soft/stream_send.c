/* Turns the work of a stream's QPs into batches of records, for the carrier. On the poller, but for beats. */
#include <stdlib.h>
#include <time.h>

#include "ring/base/cancel.h"
#include "ring/base/clock.h"
#include "verbs/soft/cpu.h"
#include "verbs/soft/stream.h"

enum {
    ACK_DELAY_NS = 50000,
    /* The carrier is asked only about a peer whose poller is slow to acknowledge, and ever more seldom. */
    CONFIRM_FIRST_NS = 1000000,
    CONFIRM_LAST_NS = 64000000,
    LOCK_SPINS = 1024,
    LOCK_NAP_NS = 10000,
    GOODBYES_MAX = 4 * (ADDRESS_SLOT_MASK + 1), /* more than a peer that reads nothing can rightly be owed */
};

_Static_assert(STREAM_MASKED_COMPARE_SWAP - STREAM_WRITE == OP_MASKED_COMPARE_SWAP - OP_WRITE,
               "one-sided requests are in one order");

bool stream_try_lock(struct stream *stream)
{
    return !atomic_exchange_explicit(&stream->is_sending, true, memory_order_acquire);
}

/* The other thread holds the lock for calls that do not block, and only if the poller has been idle. */
static RARE void await_lock(struct stream *stream)
{
    PUT_OFF_CANCELLATION();

    /* Yielding would not let that thread run on the core of a real-time poller. */
    for (uint32_t spins = 0; !stream_try_lock(stream); spins++)
        if (spins < LOCK_SPINS)
            cpu_relax();
        else
            (void)nanosleep(&(struct timespec){.tv_nsec = LOCK_NAP_NS}, NULL);
}

void stream_lock(struct stream *stream)
{
    if (unlikely(!stream_try_lock(stream)))
        await_lock(stream);
}

void stream_unlock(struct stream *stream)
{
    store_release(&stream->is_sending, false);
}

/* The longest payload that the batch can still take. */
static int32_t room_in(const struct stream_batch *batch)
{
    return (batch->is_lone ? STREAM_LONE_BATCH_BYTES : STREAM_BATCH_BYTES) - STREAM_HEADER_MAX -
           (int32_t)batch->bytes;
}

/* For any short record, whole. */
static bool has_room(const struct stream_batch *batch)
{
    return room_in(batch) >= STREAM_BUFFERED_BYTES && batch->count + 1 + SGES_MAX <= STREAM_BATCH_IOVS &&
           batch->staged + STREAM_HEADER_MAX + STREAM_COPIED_BYTES <= STREAM_STAGE_BYTES;
}

/* Adds `length` bytes of the stage to the batch, and returns them. */
static uint8_t *stage(struct stream *stream, uint32_t length)
{
    struct stream_batch *batch = &stream->batch;
    uint8_t *bytes = stream->stage + batch->staged;
    struct iovec *next = &batch->iovs[batch->count];

    if (batch->count > 0 && (uint8_t *)next[-1].iov_base + next[-1].iov_len == bytes) {
        next[-1].iov_len += length;
    } else {
        *next = (struct iovec){bytes, length};
        batch->count++;
    }
    batch->staged += length;
    batch->bytes += length;
    return bytes;
}

/* The caller has written `count` more of the batch's `iovs`. */
static void borrow(struct stream_batch *batch, uint32_t count, uint32_t length)
{
    batch->count += count;
    batch->bytes += length;
    batch->borrows = true;
}

/* Every record carries the QP's counts, so a channel with traffic both ways sends nothing else. */
INLINE void add_header(struct stream_qp *qp, struct stream_record record)
{
    struct connection *connection = qp->connection;

    if (likely(qp->has_started && !qp->has_ended))
        connection->advertised = connection->receives.queued;
    qp->owes_status = false;
    stream_unlist(&qp->delayed);
    qp->acks_sent =
        qp->responder.reply_count > 0 ? responder_oldest(&qp->responder)->sequence : qp->acks_owed;
    record.address = qp->peer.address;
    record.credits = connection->advertised;
    record.acks = qp->acks_sent;
    record.position = (uint32_t)load_relaxed(&connection->handed->count);
    (void)stream_record_encode(record, stage(qp->stream, stream_header_bytes(record.type)));
}

/* Adds the next record of a send or a write, and returns whether that was its last. */
INLINE bool add_chunk(struct stream_qp *qp, const struct op *op, struct stream_record record)
{
    struct stream_batch *batch = &qp->stream->batch;
    const uint64_t left = op->length - qp->bytes_built;

    record.length = (uint32_t)MIN(left, (uint32_t)room_in(batch));
    if (record.length < left)
        record.flags = STREAM_MORE;
    record.immediate = record.flags & (STREAM_IMMEDIATE | STREAM_INVALIDATE) ? op->immediate : 0;
    add_header(qp, record);
    if (record.length <= STREAM_COPIED_BYTES)
        cpu_gather(stage(qp->stream, record.length), op, qp->bytes_built, record.length);
    else
        borrow(batch, stream_list_sges(op, qp->bytes_built, record.length, &batch->iovs[batch->count]),
               record.length);
    qp->bytes_built = record.length < left ? qp->bytes_built + record.length : 0;
    return record.length == left;
}

static void add_read(struct stream_qp *qp, const struct stream_wqe *wqe)
{
    const struct op *op = &wqe->op;
    const bool is_masked = op_is_masked(op->kind);
    const uint32_t length = is_masked ? sizeof(struct masked_operands) : 0;

    add_header(qp, (struct stream_record){(uint8_t)(STREAM_WRITE + op->kind - OP_WRITE), .length = length,
                                          .details = details_of_read(op, op->remote, op->offset)});
    if (is_masked)
        stream_order_words(memcpy(stage(qp->stream, length), op_operands(op), length), length);
    qp->reads[(qp->first_read + qp->reads_open++) % RESPONDER_DEPTH] = qp->built;
}

/* Whether the QP has a request that was rung, and need not wait for an earlier read. */
static bool may_build(struct stream_qp *qp)
{
    if (qp->built == qp->connection->sends.posted || unlikely(qp->has_ended))
        return false;
    if (unlikely(stream_wqe_at(qp, qp->built)->is_bulk))
        return qp->settled == qp->built && !qp->has_bulk;
    if (likely(qp->reads_open == 0))
        return true;

    const struct op *op = &stream_wqe_at(qp, qp->built)->op;
    return !(op->flags & OP_FENCE) && !(op_has_response(op->kind) && qp->reads_open == RESPONDER_DEPTH);
}

/* A window's request has no record: its table is all that there is to change, and the channel did that. */
static void build_request(struct stream_qp *qp)
{
    struct stream_wqe *wqe = stream_wqe_at(qp, qp->built);
    const struct op *op = &wqe->op;
    const uint8_t immediate = op->flags & OP_IMMEDIATE ? STREAM_IMMEDIATE : 0;
    bool is_whole = true;

    if (unlikely(wqe->is_bulk)) {
        qp->has_bulk = wqe->is_bulk = qp->stream->carrier->start_bulk(qp->stream, wqe);
        return;
    }
    qp->has_bulk = false;
    if (op->kind == OP_SEND) {
        const uint8_t flags = op->flags & OP_INVALIDATE ? STREAM_INVALIDATE : immediate;
        is_whole = add_chunk(qp, op, (struct stream_record){STREAM_SEND, .flags = flags});
    } else if (op->kind == OP_WRITE) {
        const uint64_t whole = op->length + (op->flags & OP_PIECE ? op->bytes_before : 0);
        const struct request_details details = {op->remote, op->offset + qp->bytes_built,
                                                .size = op->length - qp->bytes_built,
                                                .whole = immediate ? whole : 0};
        is_whole = add_chunk(qp, op, (struct stream_record){STREAM_WRITE, immediate, .details = details});
    } else if (op_has_response(op->kind)) {
        add_read(qp, wqe);
    }
    qp->built += is_whole;
    wqe->sequence = qp->acks_wanted;
    qp->acks_wanted += is_whole && wqe->awaits != AWAITS_NOTHING;
    qp->has_asked = true;
    stream_enlist(&qp->stream->batched, &qp->batched);
}

/* What is left of a write with immediate data is a record without bytes, which tells the peer. */
void stream_qp_end_bulk(struct stream_qp *qp, bool has_moved)
{
    struct stream_wqe *wqe = stream_wqe_at(qp, qp->built);

    if (qp->has_ended)
        return;
    wqe->is_bulk = false;
    if (has_moved && wqe->op.flags & OP_IMMEDIATE) {
        qp->bytes_built = wqe->op.length;
    } else if (has_moved) {
        wqe->awaits = AWAITS_NOTHING;
        qp->has_bulk = false;
        qp->sent = ++qp->built;
        stream_qp_will_settle(qp);
    }
    stream_qp_await_turn(qp);
}

static void borrow_reply(struct stream_qp *qp, const uint8_t *bytes, uint32_t length)
{
    struct stream_batch *batch = &qp->stream->batch;
    const uint64_t key = responder_oldest(&qp->responder)->key;

    qp->stream->set->holders += batch->hold_count == 0;
    region_hold_again(qp->responder.holds, batch->holds[batch->hold_count++] = qp->responder.held);
    batch->borrows_window |= key <= UINT32_MAX && key & WINDOW_KEY_BIT;
    batch->iovs[batch->count] = (struct iovec){(void *)bytes, length};
    borrow(batch, 1, length);
}

static void build_reply(struct stream_qp *qp)
{
    const struct reply *reply = responder_oldest(&qp->responder);
    const uint32_t length = (uint32_t)MIN(reply->left, (uint32_t)room_in(&qp->stream->batch));
    const uint8_t *bytes = responder_hold_chunk(&qp->responder, length);

    if (unlikely(!bytes)) {
        /* The read's region has gone meanwhile. That read is at fault, whatever came later. */
        qp->acks_owed = reply->sequence;
        qp->responder.reply_count = 0;
        qp->reason = CLOSE_ACCESS;
        qp->has_ended = true;
        qp->fault = -EACCES;
        stream_qp_will_settle(qp);
        return;
    }
    add_header(qp,
               (struct stream_record){STREAM_DATA, length < reply->left ? STREAM_MORE : 0, .length = length});
    if (length > STREAM_COPIED_BYTES)
        borrow_reply(qp, bytes, length);
    else
        stream_order_words(memcpy(stage(qp->stream, length), bytes, length), reply->is_value ? length : 0);
    qp->acks_sent += responder_drop_chunk(&qp->responder, length, true);
}

/* Credits are forfeited between messages, and behind those that were sent with the earlier ones. */
static bool may_forfeit(const struct stream_qp *qp)
{
    return unlikely(qp->forfeits > 0) && qp->built == qp->connection->sends.posted;
}

static bool owes_status(const struct stream_qp *qp)
{
    return (qp->owes_status || (qp->acks_sent != qp->acks_owed && qp->responder.reply_count == 0) ||
            may_forfeit(qp)) &&
           !qp->has_ended;
}

static void build_status(struct stream_qp *qp)
{
    const uint32_t forfeits = may_forfeit(qp) ? qp->forfeits : 0;

    qp->forfeits -= forfeits;
    add_header(qp, (struct stream_record){STREAM_STATUS, .immediate = forfeits});
}

/* Returns whether the QP has sent all that it can. */
static bool take_turn(struct stream_qp *qp)
{
    while (has_room(&qp->stream->batch)) {
        const bool has_request = may_build(qp);
        if (qp->responder.reply_count > 0 && (!has_request || (qp->answers_next ^= true)))
            build_reply(qp);
        else if (has_request)
            build_request(qp);
        else if (owes_status(qp))
            build_status(qp);
        else
            return true;
    }
    return !may_build(qp) && qp->responder.reply_count == 0 && !owes_status(qp);
}

void stream_qp_await_turn(struct stream_qp *qp)
{
    struct stream *stream = load_relaxed(&qp->joined_to);
    const bool has_request = may_build(qp);
    const bool has_reply = qp->responder.reply_count > 0;

    if (!stream || !(has_request || has_reply || owes_status(qp)))
        return;

    const bool is_long = (has_request && stream_wqe_at(qp, qp->built)->op.length > STREAM_BUFFERED_BYTES) ||
                         (has_reply && responder_oldest(&qp->responder)->left > STREAM_BUFFERED_BYTES);
    stream_enlist(is_long ? &stream->turns : &stream->short_turns, &qp->turn);
    if (likely(!stream->lacks_room))
        stream_has_room(stream);
}

void stream_qp_confirm(struct stream_qp *qp)
{
    if (!qp->stream->carrier->has_delivered(qp->stream))
        return;
    qp->delivered = qp->sent;
    stream_unlist(&qp->unconfirmed);
    stream_qp_will_settle(qp);
}

void streams_keep_time(struct streams *set, bool does_all)
{
    const int64_t now_ns = clock_now_ns();

    if (set->ack_ns == 0)
        set->ack_ns = now_ns + ACK_DELAY_NS;
    while ((now_ns >= set->ack_ns || does_all) && !list_is_empty(&set->delayed)) {
        struct stream_qp *qp = container_of(set->delayed.next, struct stream_qp, delayed);
        stream_unlist(&qp->delayed);
        stream_qp_await_turn(qp);
    }
    if (set->confirm_ns == 0)
        set->confirm_ns = now_ns + (set->confirm_period_ns = CONFIRM_FIRST_NS);
    if (now_ns >= set->confirm_ns || does_all) {
        list_for_each_of (struct stream_qp, qp, &set->unconfirmed, unconfirmed)
            stream_qp_confirm(qp);
        set->confirm_period_ns = MIN(2 * set->confirm_period_ns, CONFIRM_LAST_NS);
        set->confirm_ns = now_ns + set->confirm_period_ns;
    }
    set->source.due_ns = MIN(list_is_empty(&set->delayed) ? NEVER : set->ack_ns,
                             list_is_empty(&set->unconfirmed) ? NEVER : set->confirm_ns);
}

static void give_turns(struct stream *stream, struct list *turns)
{
    while (!list_is_empty(turns) && has_room(&stream->batch)) {
        struct stream_qp *qp = container_of(turns->next, struct stream_qp, turn);
        stream_unlist(&qp->turn);
        if (!take_turn(qp))
            list_append(&stream->turns, &qp->turn);
    }
}

/* Short work goes ahead of long transfers, but not so as to starve them. */
static void build_batch(struct stream *stream)
{
    while (unlikely(stream->goodbye_count > 0) && has_room(&stream->batch))
        (void)stream_record_encode(stream->goodbyes[--stream->goodbye_count],
                                   stage(stream, STREAM_HEADER_BYTES));
    stream->batch.is_lone &=
        list_is_empty(&stream->short_turns) && stream->turns.next == stream->turns.previous;
    if (unlikely(stream->turns_go_first))
        give_turns(stream, &stream->turns);
    give_turns(stream, &stream->short_turns);
    stream->turns_go_first = !stream->turns_go_first && !has_room(&stream->batch);
    give_turns(stream, &stream->turns);
}

/* Under the lock, on either thread. Returns whether the carrier took anything. */
static bool send_batch(struct stream *stream)
{
    struct stream_batch *batch = &stream->batch;
    const ssize_t sent =
        stream->carrier->send(stream, &batch->iovs[batch->first], batch->count - batch->first);

    batch->refusal = (int)MIN(sent, 0);
    for (size_t left = (size_t)MAX(sent, 0); left > 0;) {
        struct iovec *iov = &batch->iovs[batch->first];
        const size_t length = MIN(left, iov->iov_len);
        iov->iov_base = (uint8_t *)iov->iov_base + length;
        batch->first += (iov->iov_len -= length) == 0;
        left -= length;
    }
    return sent > 0;
}

static void drop_borrowed(struct stream *stream)
{
    struct stream_batch *batch = &stream->batch;

    stream->set->holders -= batch->hold_count > 0;
    while (batch->hold_count > 0)
        region_drop(stream->set->holds, batch->holds[--batch->hold_count]);
    batch->borrows = batch->borrows_window = false;
}

static void finish_batch(struct stream *stream)
{
    struct stream_batch *batch = &stream->batch;

    if (batch->borrows)
        drop_borrowed(stream);
    batch->first = batch->count = batch->staged = batch->bytes = 0;
    while (!list_is_empty(&stream->batched)) {
        struct stream_qp *qp = container_of(stream->batched.next, struct stream_qp, batched);
        stream_unlist(&qp->batched);
        qp->sent = qp->built;
        if (stream_qp_may_settle(qp))
            stream_qp_will_settle(qp);
        if (list_is_empty(&stream->set->unconfirmed))
            stream->set->confirm_ns = 0;
        if (qp->peer_has_buffers && stream->carrier->has_delivered && qp->settled != qp->sent)
            stream_enlist(&stream->set->unconfirmed, &qp->unconfirmed);
    }
}

static void spill(struct stream *stream)
{
    struct stream_batch *batch = &stream->batch;
    size_t length = 0;

    if (!batch->borrows)
        return;
    for (const struct iovec *iov = &batch->iovs[batch->first]; iov < &batch->iovs[batch->count]; iov++) {
        memcpy(stream->spill + length, iov->iov_base, iov->iov_len);
        length += iov->iov_len;
    }
    batch->iovs[0] = (struct iovec){stream->spill, length};
    batch->first = 0;
    batch->count = length > 0;
    drop_borrowed(stream);
}

void stream_spill(struct stream *stream)
{
    stream_lock(stream);
    spill(stream);
    stream_unlock(stream);
}

void streams_let_go(struct streams *set)
{
    list_for_each_of (struct stream, stream, &set->all, node)
        if (stream->batch.hold_count > 0)
            stream_spill(stream);
}

void stream_note_use(struct stream *stream)
{
    store_relaxed(&stream->is_unused,
                  list_is_empty(&stream->qps) && stream->goodbye_count == 0 && stream->batch.bytes == 0);
}

/* A reset does not fail the stream here: what the peer sent last is still to be taken, and then the end. */
bool stream_transmit(struct stream *stream)
{
    struct stream_batch *batch = &stream->batch;

    stream_unlist(&stream->sender);
    if (unlikely(stream->cause))
        return false;
    stream_lock(stream);

    const bool is_new = batch->bytes == 0 && !batch->refusal;
    const bool is_shared = !list_is_empty(&stream->short_turns);
    if (likely(is_new))
        build_batch(stream);

    const bool has_sent = batch->first != batch->count && !batch->refusal && send_batch(stream);
    const bool is_whole = batch->first == batch->count && !batch->refusal;
    const int refusal = batch->refusal;
    batch->is_lone = batch->bytes > STREAM_BATCH_BYTES / 2 && is_new && is_whole && !is_shared;
    if (likely(is_whole))
        finish_batch(stream);
    else if (batch->borrows_window)
        spill(stream); /* the window can close at any moment */
    stream_unlock(stream);

    if (likely(has_sent)) {
        store_relaxed(&stream->has_sent, true);
        stream->set->active = stream;
    }
    stream->lacks_room = !is_whole;
    if (unlikely(refusal) && refusal != -ECONNRESET)
        stream_doom(stream, refusal);
    else if (unlikely(!is_whole && !refusal))
        stream->carrier->await_room(stream);
    else if (is_whole && (!list_is_empty(&stream->turns) || !list_is_empty(&stream->short_turns) ||
                          stream->goodbye_count > 0))
        stream_has_room(stream);
    if (unlikely(list_is_empty(&stream->qps)))
        stream_note_use(stream);
    return has_sent;
}

bool streams_transmit(struct streams *set)
{
    const struct list *last = set->senders.previous;
    bool moved = false;

    set->is_urgent = false;
    for (const struct list *node = &set->senders; node != last;) {
        node = set->senders.next;
        moved |= stream_transmit(container_of(set->senders.next, struct stream, sender));
    }
    return moved;
}

void streams_ring(struct completion_source *source)
{
    (void)streams_transmit(streams_of(source));
}

static bool make_room_for_goodbye(struct stream *stream)
{
    const uint32_t capacity = MAX(2 * stream->goodbye_capacity, 16);
    struct stream_record *goodbyes =
        capacity <= GOODBYES_MAX ? realloc(stream->goodbyes, capacity * sizeof *goodbyes) : NULL;

    if (!goodbyes) {
        stream_doom(stream, capacity <= GOODBYES_MAX ? -ENOMEM : -EPROTO);
        return false;
    }
    stream->goodbyes = goodbyes;
    stream->goodbye_capacity = capacity;
    return true;
}

/* It allocates only behind a batch that waits, so that a shortage of memory ends no healthy stream. */
void stream_say_goodbye(struct stream *stream, struct stream_record goodbye)
{
    if (stream->cause)
        return;
    if (stream->batch.bytes == 0) {
        stream_lock(stream);
        (void)stream_record_encode(goodbye, stage(stream, STREAM_HEADER_BYTES));
        stream_unlock(stream);
    } else if (stream->goodbye_count < stream->goodbye_capacity || make_room_for_goodbye(stream)) {
        stream->goodbyes[stream->goodbye_count++] = goodbye;
    }
    (void)stream_transmit(stream);
}

/* A batch that waits may have stopped inside a record, so more of that is sent in place of a heartbeat. */
void stream_beat(struct stream *stream)
{
    const struct stream_batch *batch = &stream->batch;
    uint8_t beat = STREAM_BEAT;

    if (atomic_exchange_explicit(&stream->has_sent, false, memory_order_relaxed) || !stream_try_lock(stream))
        return;
    if (!batch->refusal && batch->first != batch->count)
        (void)send_batch(stream);
    else if (!batch->refusal)
        (void)stream->carrier->send(stream, &(struct iovec){&beat, sizeof beat}, 1);
    stream_unlock(stream);
}
