/*
 * Takes a stream's records, in whatever pieces the carrier gives them. Runs on the poller.
 *
 * A short record is taken once it is whole in the stream's buffer. The payload of a long one is received
 * straight into its place, which is looked up again for every piece, so a slow peer can hold no region.
 * Reporting an event may stop the QP, so no code after a report may assume that the QP still runs.
 */
#include "ring/base/clock.h"
#include "verbs/soft/cpu.h"
#include "verbs/soft/stream.h"

/* The QP that takes this record; or NULL, if the record is to be skipped. */
static struct stream_qp *taker_of(const struct stream *stream, const struct stream_record *record)
{
    struct stream_qp *qp = streams_find(stream->set, record->address);

    return likely(qp && qp->stream == stream && !qp->has_ended) ? qp : NULL;
}

/* `reads_open` must not be 0. */
static const struct stream_wqe *oldest_read(struct stream_qp *qp)
{
    return stream_wqe_at(qp, qp->reads[qp->first_read % RESPONDER_DEPTH]);
}

/* Only its data acknowledges a read. */
static int take_acks(struct stream_qp *qp, uint32_t acks)
{
    const uint32_t limit = qp->reads_open > 0 ? oldest_read(qp)->sequence : qp->acks_wanted;

    if (acks - qp->acks_received > limit - qp->acks_received)
        return -EPROTO;
    if (acks != qp->acks_received)
        stream_qp_will_settle(qp);
    qp->acks_received = acks;
    return 0;
}

/* Finds the oldest request that is not acknowledged, if the peer may have seen it and it is not finished. */
static bool find_unacked(struct stream_qp *qp, uint32_t *number)
{
    for (*number = qp->settled; *number != qp->built + (qp->bytes_built > 0); ++*number) {
        const struct stream_wqe *wqe = stream_wqe_at(qp, *number);
        if (wqe->sequence == qp->acks_received && wqe->awaits != AWAITS_NOTHING)
            return wqe->awaits == AWAITS_ACK;
    }
    return false;
}

static void take_close(struct stream_qp *qp, const struct stream_record *record)
{
    const uint32_t reason = record->immediate;

    /* A peer that had forgotten the channel has no count to give. */
    (void)take_acks(qp, record->acks);

    uint32_t refused = 0;
    struct event event = {EVENT_ENDED, EVENT_GOODBYE,
                          .status = reason == CLOSE_ORDERLY ? -ESHUTDOWN : -ECONNRESET,
                          .counter = record->credits};
    if ((reason == CLOSE_ACCESS || reason == CLOSE_TOO_LONG) && find_unacked(qp, &refused))
        event = (struct event){EVENT_SENT, .status = reason == CLOSE_ACCESS ? -EACCES : -EREMOTEIO,
                               .counter = refused};
    /* A stream that is the QP's alone has no further use, and need not wait for a heartbeat to be closed. */
    if (stream_qp_may_resume(qp))
        qp->stream->doom = -ESHUTDOWN;
    stream_qp_end(qp);
    stream_qp_report(qp, event);
}

static int refuse_access(struct stream_qp *qp)
{
    qp->reason = CLOSE_ACCESS;
    return -EACCES;
}

static void owe_ack(struct stream_qp *qp)
{
    qp->acks_owed++;
    stream_qp_await_turn(qp);
}

static int serve_read(struct stream_qp *qp, const struct stream_record *record, const uint8_t *payload)
{
    struct masked_operands operands;
    const enum op_kind kind = OP_WRITE + (record->type - (uint32_t)STREAM_WRITE);

    stream_order_words(memcpy(&operands, payload, record->length), record->length);

    const int status = responder_read(&qp->responder, kind, qp->acks_owed, &record->details, &operands);
    if (status < 0)
        return status == -EACCES ? refuse_access(qp) : status;
    qp->stream->set->is_urgent = true;
    owe_ack(qp);
    return 0;
}

static int check_send(struct stream_qp *qp, const struct stream_record *record)
{
    struct receive_queue *receives = &qp->connection->receives;

    /* The peer has sent without a credit. */
    if (!receive_is_posted(receives))
        return -EPROTO;
    if (record->length <= receive_next(receives)->length - receives->placed_bytes)
        return 0;
    receives->placed_bytes = 0;
    qp->reason = CLOSE_TOO_LONG;
    stream_qp_end(qp);
    stream_qp_report(qp, (struct event){EVENT_RECEIVED, .status = -EMSGSIZE});
    return -EMSGSIZE;
}

/* The receiver is told `whole`, and will take that many bytes to be in its region. */
static int check_announced_write(struct stream_qp *qp, const struct stream_record *record)
{
    if (!receive_is_posted(&qp->connection->receives) || record->details.whole < record->details.size)
        return -EPROTO;
    return responder_may_have_written(&qp->responder, record->details.key,
                                      record->details.offset + record->details.size, record->details.whole)
               ? 0
               : refuse_access(qp);
}

static int check_data(struct stream_qp *qp, const struct stream_record *record)
{
    if (qp->reads_open == 0 || oldest_read(qp)->sequence != qp->acks_received)
        return -EPROTO;

    const struct op *op = &oldest_read(qp)->op;
    const uint64_t left = op->length - qp->bytes_filled;
    const bool fits = record->flags & STREAM_MORE ? record->length < left : record->length == left;
    return fits ? 0 : -EPROTO;
}

/* Does all that needs only a header, or a short payload. These return 0, or why the QP must end. */
static int begin(struct stream_qp *qp, const struct stream_record *record, const uint8_t *payload)
{
    const bool is_amid_send = qp->connection->receives.placed_bytes > 0;

    stream_qp_learn_position(qp, record->position);
    if (record->type == STREAM_CLOSE) {
        take_close(qp, record);
        return 0;
    }
    if (take_acks(qp, record->acks) < 0)
        return -EPROTO;
    stream_qp_report(qp, (struct event){EVENT_CREDIT, .counter = record->credits});
    if (record->type == STREAM_SEND)
        return check_send(qp, record);
    if (record->type == STREAM_DATA)
        return check_data(qp, record);
    if (record->type == STREAM_STATUS && record->immediate == 0)
        return 0;
    if (is_amid_send)
        return -EPROTO;
    if (record->type == STREAM_STATUS)
        stream_qp_report(qp, (struct event){EVENT_FORFEIT, .counter = record->immediate});
    else if (record->type != STREAM_WRITE)
        return serve_read(qp, record, payload);
    return record->flags & STREAM_IMMEDIATE ? check_announced_write(qp, record) : 0;
}

static void deliver(struct stream_qp *qp, const struct stream_record *record, uint64_t length, uint8_t flags)
{
    struct event event = {EVENT_RECEIVED, flags, .length = length};

    if (record->flags & (STREAM_IMMEDIATE | STREAM_INVALIDATE)) {
        event.flags |= record->flags & STREAM_IMMEDIATE ? EVENT_IMMEDIATE : EVENT_INVALIDATED;
        event.immediate = record->immediate;
    }
    if (qp->stamps) {
        event.flags |= EVENT_STAMPED;
        event.timestamp_ns = (uint64_t)clock_now_ns();
    }
    qp->connection->receives.placed_bytes = 0;
    stream_qp_report(qp, event);
}

static void finish_read(struct stream_qp *qp)
{
    const struct op *op = &oldest_read(qp)->op;

    if (op_is_atomic(op->kind))
        stream_order_words(op->local.address, op->length);
    qp->bytes_filled = 0;
    qp->reads_open--;
    qp->first_read++;
    qp->acks_received++;
    stream_qp_will_settle(qp);
    stream_qp_await_turn(qp);
}

/* The payload is in its place. */
static int finish(struct stream_qp *qp, const struct stream_record *record)
{
    struct connection *connection = qp->connection;

    if (record->flags & STREAM_MORE)
        return 0;
    if (record->flags & STREAM_INVALIDATE &&
        !window_find_open(connection_windows(connection), record->immediate))
        return refuse_access(qp);
    if (record->type == STREAM_WRITE)
        owe_ack(qp);
    if (record->type == STREAM_SEND)
        stream_qp_took_message(qp);
    if (record->type == STREAM_DATA)
        finish_read(qp);
    else if (record->type == STREAM_SEND)
        deliver(qp, record, connection->receives.placed_bytes, 0);
    else if (record->flags & STREAM_IMMEDIATE)
        deliver(qp, record, record->details.whole, EVENT_WRITTEN);
    return 0;
}

/*
 * Lists where the next `length` bytes of the payload go, which are not 0. Returns the count of `iovs`, or 0
 * if the peer may not write there. All that is left of a write is checked before any of it lands.
 */
static uint32_t hold_place(struct stream_qp *qp, const struct stream_record *record, uint32_t length,
                           struct iovec *iovs)
{
    const struct receive_queue *receives = &qp->connection->receives;

    if (record->type == STREAM_SEND)
        return stream_list_sges(receive_next(receives), receives->placed_bytes, length, iovs);
    if (record->type == STREAM_DATA)
        return stream_list_sges(&oldest_read(qp)->op, qp->bytes_filled, length, iovs);
    *iovs = (struct iovec){responder_hold_target(&qp->responder, record->details.key, record->details.offset,
                                                 record->details.size),
                           length};
    cpu_follow_earlier_writes();
    return iovs->iov_base != NULL;
}

static void leave_place(struct stream_qp *qp, struct stream_record *record, uint32_t placed)
{
    if (record->type == STREAM_SEND) {
        qp->connection->receives.placed_bytes += placed;
    } else if (record->type == STREAM_DATA) {
        qp->bytes_filled += placed;
    } else {
        region_drop(qp->responder.holds, qp->responder.held);
        record->details.offset += placed;
        record->details.size -= placed;
    }
}

/*
 * Receives `direct` bytes into `count` of `iovs`, which has room for one more, and what follows them into the
 * buffer. Returns how many bytes came, or why the stream must fail.
 */
static ssize_t receive(struct stream *stream, struct iovec *iovs, uint32_t count, uint32_t direct,
                       uint32_t missing)
{
    const uint32_t wanted = MAX(stream->ahead, missing);

    stream->end -= stream->start;
    if (stream->end > 0)
        memmove(stream->buffer, stream->buffer + stream->start, stream->end);
    stream->start = 0;
    iovs[count] = (struct iovec){stream->buffer + stream->end, wanted};

    const ssize_t result = stream->carrier->receive(stream, iovs, count + 1);
    const uint32_t received = (uint32_t)MAX(result, 0);
    stream->end += received - MIN(received, direct);
    stream->budget_bytes -= MIN(stream->budget_bytes, received);
    stream->may_receive = received == direct + wanted;
    if (stream->may_receive && stream->ahead >= STREAM_BUFFERED_BYTES)
        stream->ahead = MIN(2 * stream->ahead, STREAM_AHEAD_BYTES);
    return result;
}

static bool may_receive(const struct stream *stream)
{
    return stream->may_receive && stream->budget_bytes > 0;
}

static enum stream_step fail(struct stream *stream, ssize_t cause)
{
    stream_fail(stream, (int)cause);
    return STEP_TOOK;
}

static enum stream_step fill_buffer(struct stream *stream, uint32_t missing)
{
    struct iovec iov;
    const ssize_t result = may_receive(stream) ? receive(stream, &iov, 0, 0, missing) : 0;

    return result < 0 ? fail(stream, result) : result > 0 ? STEP_WAITED : STEP_IDLE;
}

static enum stream_step end_if(struct stream_qp *qp, int status)
{
    if (unlikely(status < 0))
        stream_qp_fail(qp, status);
    return STEP_TOOK;
}

static enum stream_step take_payload(struct stream *stream)
{
    struct stream_record *record = &stream->record;
    struct stream_qp *qp = taker_of(stream, record);
    const bool is_buffered = stream->start != stream->end;
    uint32_t length = is_buffered ? MIN(stream->end - stream->start, stream->left) : stream->left;
    struct iovec iovs[SGES_MAX + 1];
    ssize_t result = 0;

    if (!is_buffered && (!qp || !may_receive(stream)))
        return fill_buffer(stream, MIN(length, STREAM_AHEAD_BYTES));

    const uint32_t count = qp ? hold_place(qp, record, length, iovs) : 0;
    if (qp && count == 0)
        return end_if(qp, refuse_access(qp));
    if (is_buffered) {
        for (uint32_t i = 0, at = stream->start; i < count; at += (uint32_t)iovs[i++].iov_len)
            copy_bytes(iovs[i].iov_base, stream->buffer + at, iovs[i].iov_len);
        stream->start += length;
    } else {
        result = receive(stream, iovs, count, length, 0);
        length = MIN(length, (uint32_t)MAX(result, 0));
    }
    stream->left -= length;
    if (qp)
        leave_place(qp, record, length);
    if (length == 0)
        return result < 0 ? fail(stream, result) : STEP_IDLE;
    return end_if(qp, qp && stream->left == 0 ? finish(qp, record) : 0);
}

static enum stream_step take_header(struct stream *stream, struct stream_qp *qp, uint32_t header_bytes)
{
    struct stream_record *record = &stream->record;
    const bool has_place =
        record->type == STREAM_SEND || record->type == STREAM_WRITE || record->type == STREAM_DATA;

    stream->start += header_bytes;
    stream->left = record->length;

    const int status = qp ? begin(qp, record, stream->buffer + stream->start) : 0;
    if (!qp || status < 0 || !has_place) {
        record->address = 0;
        return end_if(qp, status);
    }
    return record->length > 0 ? STEP_TOOK : end_if(qp, finish(qp, record));
}

enum stream_step stream_step(struct stream *stream, struct stream_qp **heard)
{
    struct stream_record *record = &stream->record;
    const uint32_t buffered = stream->end - stream->start;

    if (unlikely(stream->cause | stream->doom))
        return stream->cause ? STEP_IDLE : fail(stream, stream->doom);
    if (stream->left > 0)
        return take_payload(stream);

    const int result = stream_record_decode(record, stream->buffer + stream->start, buffered);
    if (result <= 0)
        return result < 0 ? fail(stream, result) : fill_buffer(stream, STREAM_HEADER_MAX);
    if (unlikely(record->type == STREAM_BEAT)) {
        stream->start++;
        return STEP_WAITED;
    }

    const uint32_t header_bytes = (uint32_t)result;
    const bool is_short = record->length <= STREAM_BUFFERED_BYTES;
    if (is_short && header_bytes + record->length > buffered)
        return fill_buffer(stream, header_bytes + record->length - buffered);
    /* A long record is likely to be followed by another, whose payload should not be read ahead. */
    stream->ahead =
        is_short ? MAX(stream->ahead, MIN(4 * stream->ahead, STREAM_BUFFERED_BYTES)) : STREAM_HEADER_MAX;

    struct stream_qp *qp = *heard = taker_of(stream, record);
    if (unlikely(!qp) && mailbox_has_mail(&stream->set->mail)) {
        mailbox_run(&stream->set->mail);
        return STEP_TOOK;
    }
    if (qp && is_short && stream_is_plain(qp, record) &&
        likely(receive_is_posted(&qp->connection->receives))) {
        /* What it acknowledges is finished first, and then it is looked at again. */
        return record->acks == qp->acks_received ? STEP_MESSAGES : end_if(qp, take_acks(qp, record->acks));
    }
    return take_header(stream, qp, header_bytes);
}
