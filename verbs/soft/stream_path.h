/*
 * The data path of a provider that runs on streams. Its own data_path.h includes this, and adds
 * provider_is_ready() and provider_poll(), which find the streams that have input or room. Runs on the
 * poller.
 */
#pragma once

#include "verbs/data_path.h"
#include "verbs/soft/stream.h"

enum {
    STREAMS_PER_POLL = 64,
};

INLINE bool provider_may_spare_number(const struct connection *connection)
{
    (void)connection;
    return false;
}

INLINE enum posted provider_post(struct connection *connection, const struct op *op, bool is_stored)
{
    struct stream_qp *qp = connection->state;

    if (!is_stored || unlikely(op->flags & OP_WARM))
        return POST_LATER;
    if (unlikely(op->kind == OP_CREDIT)) {
        qp->owes_status = true;
        qp->forfeits += op->immediate;
        qp->unnumbered++;
        return POST_OVER;
    }

    struct stream_wqe *wqe = stream_wqe_at(qp, connection->sends.queued);
    wqe->op = *op;
    wqe->awaits = AWAITS_ACK;
    wqe->is_bulk = false;
    if (op->kind == OP_SEND) {
        if (qp->peer_has_buffers && !(op->flags & OP_INVALIDATE))
            wqe->awaits = AWAITS_DELIVERY;
    } else if (op_is_window(op->kind)) {
        wqe->awaits = AWAITS_NOTHING;
    } else {
        wqe->op.remote = op->extent->key;
        wqe->op.offset = op->extent->address + op->offset;
        /* Only a descriptor, whose key is a long one, has the device's key too. */
        if (op->length >= STREAM_BULK_BYTES && qp->bulk_kinds & 1U << op->kind &&
            wqe->op.remote > UINT32_MAX) {
            wqe->is_bulk = true;
            wqe->device_address = op->extent->device_address + op->offset;
            wqe->device_key = op->extent->device_key;
        }
    }
    return wqe->awaits == AWAITS_ACK || unlikely(!qp->stream || qp->stream->lacks_room) ? POST_AWAITS_PEER
                                                                                        : POST_NUMBERED;
}

INLINE void provider_expect_send(const struct connection *connection)
{
    (void)connection;
}

INLINE bool provider_has_nop(void)
{
    return false;
}

INLINE bool provider_gathers_doorbells(void)
{
    return true;
}

INLINE bool provider_has_unrung(const struct connection *connection)
{
    return connection->sends.queued != connection->sends.posted ||
           ((const struct stream_qp *)connection->state)->unnumbered > 0;
}

INLINE struct doorbell provider_ring(struct connection *connection, bool signals, bool lacks_credit)
{
    struct stream_qp *qp = connection->state;
    const uint32_t requests = connection->sends.queued - connection->sends.posted + qp->unnumbered;
    const uint32_t flags = qp->unnumbered > 0 ? DOORBELL_FINISHES : 0;

    (void)signals;
    (void)lacks_credit;
    qp->unnumbered = 0;
    connection->sends.posted = connection->sends.queued;
    stream_qp_await_turn(qp);
    return (struct doorbell){requests, connection->sends.retired, flags};
}

INLINE uint32_t provider_take_credits(struct connection *connection, uint32_t known)
{
    (void)connection;
    return known;
}

INLINE bool provider_leaves_copy(void)
{
    return true;
}

INLINE bool provider_next_message(struct connection *connection, struct message *message)
{
    struct stream_qp *qp = connection->state;
    struct stream *stream = qp->stream;
    struct stream_record record;

    if (unlikely(!stream))
        return false;

    const uint8_t *bytes = stream->buffer + stream->start;
    const uint32_t buffered = stream->end - stream->start;
    if (stream_record_decode(&record, bytes, buffered) != STREAM_HEADER_BYTES ||
        record.address != connection->address || record.length > buffered - STREAM_HEADER_BYTES ||
        !stream_is_plain(qp, &record) || record.acks != qp->acks_received)
        return false;
    if (qp->tells_delivery)
        qp->acks_owed++;
    else
        stream_qp_took_message(qp);
    stream_qp_learn_position(qp, record.position);
    *message = (struct message){record.length, record.credits, .bytes = bytes + STREAM_HEADER_BYTES};
    stream->start += STREAM_HEADER_BYTES + record.length;
    return true;
}

INLINE struct connection *provider_last_heard(struct completion_source *source)
{
    (void)source;
    return NULL;
}

/* Whether streams_poll() has anything to do. */
INLINE bool streams_are_ready(const struct streams *set)
{
    return !list_is_empty(&set->senders) || !list_is_empty(&set->readers) || !list_is_empty(&set->settling) ||
           mailbox_has_mail(&set->mail);
}

/* These two return false if the poll should end. */
INLINE bool streams_settle(struct streams *set, struct sink *sink, bool *moved)
{
    while (!list_is_empty(&set->settling)) {
        struct stream_qp *qp = container_of(set->settling.next, struct stream_qp, settling);
        stream_unlist(&qp->settling);
        *moved = true;
        if (unlikely(qp->fault)) {
            stream_qp_fail(qp, qp->fault);
            after_reports(&set->source, sink);
        } else if (stream_qp_settle(qp) && !take_sends(qp->connection, qp->settled - 1, sink)) {
            return false;
        }
    }
    return true;
}

INLINE bool stream_serve(struct stream *stream, struct sink *sink, bool *moved)
{
    struct streams *set = stream->set;
    struct stream_qp *heard = NULL;

    stream->budget_bytes = STREAM_POLL_BYTES;
    for (enum stream_step step; (step = stream_step(stream, &heard)) != STEP_IDLE;) {
        if (step == STEP_WAITED)
            continue;
        *moved = true;
        set->active = stream->cause ? NULL : stream;
        if (step == STEP_TOOK)
            after_reports(&set->source, sink);
        if (!(step == STEP_TOOK ? streams_settle(set, sink, moved) : take_messages(heard->connection, sink)))
            return false;
    }
    return true;
}

/* Before the carrier is asked what has come, since a message may attach a stream. */
INLINE bool streams_take_mail(struct streams *set, struct sink *sink)
{
    if (likely(!mailbox_has_mail(&set->mail)))
        return false;
    mailbox_run(&set->mail);
    after_reports(&set->source, sink);
    return true;
}

/*
 * Sends what is owed, finishes requests, and gives each stream that has input a turn. A mere acknowledgement
 * is left for the next poll, so that it can go with the application's answer.
 */
INLINE bool streams_poll(struct streams *set, enum poll_reach reach, struct sink *sink)
{
    const struct stream *served = NULL;

    if (!list_is_empty(&set->delayed) || !list_is_empty(&set->unconfirmed))
        streams_keep_time(set, reach == POLL_EVERYTHING);
    else
        set->source.due_ns = 0;

    bool moved = !list_is_empty(&set->senders) && streams_transmit(set);

    if (unlikely(set->holders > 0) && load_relaxed(&set->holds->retired))
        streams_let_go(set);

    /* A caller that takes one completion at a time could otherwise never come to the readers. */
    const bool reads_first = set->reads_first;
    bool goes_on = reads_first || streams_settle(set, sink, &moved);
    set->reads_first = !goes_on && !list_is_empty(&set->readers);
    for (uint32_t left = STREAMS_PER_POLL; goes_on && left > 0 && !list_is_empty(&set->readers); left--) {
        struct stream *stream = container_of(set->readers.next, struct stream, reader);
        if (stream == served)
            break;
        goes_on = stream_serve(stream, sink, &moved);
        stream_unlist(&stream->reader);
        if (!stream->cause && (stream->may_receive || (!goes_on && stream->start != stream->end))) {
            list_append(&set->readers, &stream->reader);
            served = served ? served : stream;
        }
    }
    if (reads_first && goes_on)
        (void)streams_settle(set, sink, &moved);
    if (set->is_urgent)
        (void)streams_transmit(set);
    return moved;
}
