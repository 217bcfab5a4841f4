/* The life of streams and of their QPs. stream.h and verbs/provider.h say where each function runs. */
#include "verbs/soft/stream.h"

#include <stdlib.h>

#include "ring/base/lines.h"
#include "verbs/base/error.h"
#include "verbs/os/pages.h"

int streams_open(struct streams *set, const struct source_setup *setup)
{
    set->source.provider = setup->domain->provider;
    set->source.domain = setup->domain;
    set->source.capacity = UINT32_MAX; /* events are made as they are asked for, so none can overrun */
    list_init(&set->all);
    list_init(&set->senders);
    list_init(&set->readers);
    list_init(&set->settling);
    list_init(&set->delayed);
    list_init(&set->unconfirmed);
    set->holds = setup->holds;
    set->slot_count = setup->max_channels + 1;
    set->slots = pages_reserve(set->slot_count * sizeof *set->slots, "a poller's channels");
    return set->slots ? 0 : -ENOMEM;
}

void streams_close(struct streams *set)
{
    pages_free(set->slots, set->slot_count * sizeof *set->slots);
}

void stream_init(struct stream *stream, const struct stream_carrier *carrier, struct streams *set)
{
    stream->carrier = carrier;
    stream->set = set;
    stream->ahead = STREAM_BUFFERED_BYTES;
    list_init(&stream->node);
    list_init(&stream->qps);
    list_init(&stream->reader);
    list_init(&stream->sender);
    list_init(&stream->turns);
    list_init(&stream->short_turns);
    list_init(&stream->batched);
}

void stream_destroy(struct stream *stream)
{
    free(stream->goodbyes);
}

void stream_attach(struct stream *stream)
{
    list_append(&stream->set->all, &stream->node);
    stream_note_use(stream);
}

/* From here on no batch needs the memory of the QP's operations. */
static void quiesce(struct stream_qp *qp)
{
    qp->has_ended = true;
    qp->fault = 0;
    if (!list_is_empty(&qp->batched))
        stream_spill(qp->stream);
    stream_unlist(&qp->batched);
    stream_unlist(&qp->unconfirmed);
    stream_unlist(&qp->delayed);
    qp->sent = qp->built;
}

void stream_qp_end(struct stream_qp *qp)
{
    quiesce(qp);
    if (stream_qp_settle(qp))
        stream_qp_report(qp, (struct event){EVENT_SENT, .counter = qp->settled - 1});
}

void stream_qp_fail(struct stream_qp *qp, int status)
{
    stream_qp_end(qp);
    stream_qp_report(qp, (struct event){EVENT_ENDED, .status = (int16_t)status});
}

static void unbind(struct stream_qp *qp)
{
    stream_unlist(&qp->node);
    stream_unlist(&qp->turn);
    /* The rest of a payload is skipped, whichever QP has this address by then. */
    if (qp->stream && qp->stream->record.address == qp->connection->address)
        qp->stream->record.address = 0;
    if (qp->stream)
        stream_note_use(qp->stream);
    qp->stream = NULL;
    store_relaxed(&qp->joined_to, NULL);
}

void stream_fail(struct stream *stream, int cause)
{
    struct streams *set = stream->set;

    if (stream->cause)
        return;
    stream->cause = cause;
    stream_spill(stream);
    while (!list_is_empty(&stream->qps)) {
        struct stream_qp *qp = container_of(stream->qps.next, struct stream_qp, node);
        if (!list_is_empty(&qp->unconfirmed))
            stream_qp_confirm(qp);
        if (load_relaxed(&qp->joined_to))
            stream_qp_fail(qp, cause);
        unbind(qp);
    }
    stream_unlist(&stream->node);
    stream_unlist(&stream->reader);
    stream_unlist(&stream->sender);
    if (set->active == stream)
        set->active = NULL;
    stream->carrier->failed(stream);
}

static bool peers_equal(const struct stream_peer *a, const struct stream_peer *b)
{
    return a->address == b->address && runtime_id_equal(&a->runtime, &b->runtime);
}

static struct stream_record goodbye_of(const struct stream_qp *qp, uint32_t peer_address)
{
    const struct connection *connection = qp->connection;

    return (struct stream_record){STREAM_CLOSE,
                                  .address = peer_address,
                                  .credits = connection->receives.retired,
                                  .acks = qp->acks_owed,
                                  .position = (uint32_t)load_relaxed(&connection->handed->count),
                                  .immediate = qp->reason};
}

/* The goodbye of a QP that has gone, and may have been freed long ago. */
static struct stream_record late_goodbye(const struct streams *set, uint32_t address, uint32_t peer_address)
{
    const uint32_t slot = address & ADDRESS_SLOT_MASK;
    struct stream_record goodbye = stream_goodbye(peer_address, CLOSE_FAILED);

    if (slot < set->slot_count && set->slots[slot].last_stopped == address) {
        goodbye.immediate = set->slots[slot].last_reason;
        if (goodbye.immediate == CLOSE_ACCESS || goodbye.immediate == CLOSE_TOO_LONG)
            goodbye.acks = set->slots[slot].last_acks;
    }
    return goodbye;
}

void stream_bind(struct stream *stream, uint32_t address, const struct stream_peer *peer, bool is_joined)
{
    struct stream_qp *qp = streams_find(stream->set, address);
    const bool is_foreign =
        qp && (load_relaxed(&qp->joined_to) || (qp->has_started && !peers_equal(peer, &qp->expected)));

    if (!qp || is_foreign || qp->has_stopped) {
        if (is_joined)
            stream_say_goodbye(stream, !qp          ? late_goodbye(stream->set, address, peer->address)
                                       : is_foreign ? stream_goodbye(peer->address, CLOSE_FAILED)
                                                    : goodbye_of(qp, peer->address));
        return;
    }
    if (stream->cause) {
        if (is_joined)
            stream_qp_fail(qp, stream->cause);
        return;
    }
    /* A QP that stays on its stream may be in the middle of a payload. */
    if (qp->stream != stream)
        unbind(qp);
    qp->stream = stream;
    qp->peer = *peer;
    stream_enlist(&stream->qps, &qp->node);
    stream_note_use(stream);
    store_relaxed(&qp->joined_to, is_joined ? stream : NULL);
    stream_qp_await_turn(qp);
}

void streams_give_up(struct streams *set, uint32_t address, int cause)
{
    struct stream_qp *qp = streams_find(set, address);

    if (qp && !qp->has_ended && !load_relaxed(&qp->joined_to))
        stream_qp_fail(qp, cause);
}

static struct stream_slot *slot_of(const struct connection *connection)
{
    return &streams_of(connection->source)->slots[connection->address & ADDRESS_SLOT_MASK];
}

int stream_connection_open(struct connection *connection, const struct connection_setup *setup)
{
    const uint32_t depth = power_of_two_from(setup->send_depth);
    struct stream_qp *qp = lines_alloc(sizeof *qp + depth * sizeof qp->wqes[0]);

    if (!qp)
        return refuse(ENOMEM, "no memory for a channel's state");
    *qp = (struct stream_qp){
        .connection = connection,
        .words = setup->words,
        .receive_size = setup->receive_size,
        .stamps = connection->source->domain->ns_per_tick != 0,
        .settled = connection->sends.posted,
        .sent = connection->sends.posted,
        .built = connection->sends.posted,
        .delivered = connection->sends.posted,
        .position = le64toh(load_relaxed(&setup->words->inbound.position)),
        .acks_wanted = COUNTER_ORIGIN,
        .acks_received = COUNTER_ORIGIN,
        .acks_owed = COUNTER_ORIGIN,
        .acks_sent = COUNTER_ORIGIN,
        .responder = {streams_of(connection->source)->holds, connection, .access = setup->access,
                      .tally = setup->tally},
        .mask = depth - 1,
    };
    list_init(&qp->node);
    list_init(&qp->turn);
    list_init(&qp->batched);
    list_init(&qp->settling);
    list_init(&qp->unconfirmed);
    list_init(&qp->delayed);
    connection->state = qp;
    *setup->credit_op = (struct op){.kind = OP_CREDIT};
    return 0;
}

/* QP: the channel is built before a record can find it. Pairs with streams_find(). */
void stream_connection_publish(struct connection *connection)
{
    store_release(&slot_of(connection)->qp, connection->state);
}

void stream_connect(struct connection *connection, const struct endpoint *peer,
                    struct connection_limits *limits)
{
    struct stream_qp *qp = connection->state;

    qp->expected = (struct stream_peer){peer->runtime, peer->address};
    qp->peer_has_buffers = peer->receive_size > 0 && !stream_qp_may_resume(qp);
    limits->read_depth = RESPONDER_DEPTH;
}

int stream_import(const struct domain *domain, const struct descriptor *descriptor, struct import *import)
{
    (void)domain;
    responder_import(descriptor, import);
    return 0;
}

void stream_start(struct connection *connection)
{
    struct stream_qp *qp = connection->state;

    qp->has_started = true;
    /* The application gave its endpoint to one peer, and has taken that of another. */
    if (load_relaxed(&qp->joined_to) && !qp->has_ended && !peers_equal(&qp->peer, &qp->expected)) {
        qp->has_ended = true;
        qp->fault = -ECONNRESET;
        stream_qp_will_settle(qp);
    }
}

void stream_stop(struct connection *connection, int cause)
{
    struct stream_qp *qp = connection->state;
    struct stream *stream = cause == -ENOLINK ? NULL : load_relaxed(&qp->joined_to);

    quiesce(qp);
    stream_qp_will_settle(qp);
    connection->sends.posted = qp->built + (qp->bytes_built > 0 || qp->has_bulk);
    if (stream && qp->responder.reply_count > 0) {
        stream_qp_await_turn(qp);
        (void)stream_transmit(stream);
    }
    if (qp->responder.reply_count > 0) {
        /* The oldest request that is not acknowledged is then not the one that was refused. */
        qp->acks_owed = responder_oldest(&qp->responder)->sequence;
        qp->reason = 0;
    }
    if (!qp->reason)
        qp->reason = cause == 0 ? CLOSE_ORDERLY : CLOSE_FAILED;
    slot_of(connection)->last_stopped = connection->address;
    slot_of(connection)->last_reason = qp->reason;
    slot_of(connection)->last_acks = qp->acks_owed;
    qp->has_stopped = true;
    stream_unlist(&qp->turn);
    if (stream)
        stream_say_goodbye(stream, goodbye_of(qp, qp->peer.address));
    unbind(qp);
}

/* The QP of an attempt to resume that has failed was never started, and never stopped. */
void stream_drained(struct connection *connection)
{
    if (!((struct stream_qp *)connection->state)->has_stopped)
        stream_stop(connection, -ENOLINK);
}

void stream_forget(struct connection *connection)
{
    stream_unlist(&((struct stream_qp *)connection->state)->settling);
    store_relaxed(&slot_of(connection)->qp, NULL);
}

void stream_connection_close(struct connection *connection)
{
    free(connection->state);
}
