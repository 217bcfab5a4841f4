/*
 * Takes any record of a peer's, on the poller. The peer can change its area at any moment, so a header is
 * copied out before any of it is checked or used. Only payloads are read in place.
 *
 * Reporting an event may stop the QP, so no code after a report may assume that the QP still runs.
 */
#include <errno.h>

#include "ring/base/clock.h"
#include "verbs/shm/shm.h"

/* Keeps the compiler from going back to the shared original of a copy. */
#define forget_source() atomic_signal_fence(memory_order_seq_cst)

void shm_fail(struct shm_qp *shm, int status)
{
    shm_end(shm);
    shm_report(shm, (struct event){EVENT_ENDED, .status = (int16_t)status});
}

static bool qp_may_use(const struct shm_qp *shm, const struct shm_link *link)
{
    const struct shm_link *bound = load_relaxed(&shm->link);

    return likely(bound == link) || !bound || link == shm->move.previous;
}

static void owe_ack(struct shm_qp *shm, const struct shm_record *record)
{
    if (record->flags & RECORD_WANTS_ACK) {
        shm->acks_owed++;
        shm_await_turn(shm);
    }
}

static int take_message(struct shm_qp *shm, const struct shm_record *record, const uint8_t *payload)
{
    struct connection *connection = shm->connection;
    struct event event = {EVENT_RECEIVED, EVENT_IMMEDIATE, .immediate = (uint32_t)record->details.immediate};

    /* The peer has sent without a credit. */
    if (connection->receives.retired == connection->receives.queued)
        return -EPROTO;

    const struct op *receive = receive_next(&connection->receives);
    if (record->type == RECORD_NOTIFY) {
        event.length = record->details.size;
        event.flags |= EVENT_WRITTEN;
    } else if (record->length > receive->length - connection->receives.placed_bytes) {
        connection->receives.placed_bytes = 0;
        shm->reason = CLOSE_TOO_LONG;
        shm_report(shm, (struct event){EVENT_RECEIVED, .status = -EMSGSIZE});
        return -EMSGSIZE;
    } else if (record->flags & RECORD_INVALIDATE &&
               !window_find_open(connection_windows(connection), event.immediate)) {
        shm->reason = CLOSE_ACCESS;
        return -EACCES;
    } else {
        cpu_scatter(receive, connection->receives.placed_bytes, payload, record->length);
        connection->receives.placed_bytes += record->length;
        if (record->flags & RECORD_MORE) {
            shm->messages_in = NULL;
            return 0;
        }
        if (record->flags & RECORD_INVALIDATE)
            event.flags = EVENT_INVALIDATED;
        else if (!(record->flags & RECORD_IMMEDIATE))
            event = (struct event){.kind = EVENT_RECEIVED};
        event.length = connection->receives.placed_bytes;
    }
    connection->receives.placed_bytes = 0;
    if (shm->has_started && shm->receive_size > 0)
        shm->messages_in = load_relaxed(&shm->link);
    if (shm->stamps) {
        event.flags |= EVENT_STAMPED;
        event.timestamp_ns = (uint64_t)clock_now_ns();
    }
    owe_ack(shm, record);
    shm_report(shm, event);
    return 0;
}

static int take_request(struct shm_qp *shm, const struct shm_record *record, const uint8_t *payload)
{
    shm_report(shm, (struct event){EVENT_CREDIT, .counter = record->count});
    /* The buffer of a message that is partly placed must stay the next. */
    if (record->type == RECORD_FORFEIT && shm->connection->receives.placed_bytes == 0)
        shm_report(shm, (struct event){EVENT_FORFEIT, .counter = (uint32_t)record->details.size});
    if (record->type == RECORD_CREDIT || record->type == RECORD_FORFEIT)
        return 0;
    if (record->type == RECORD_MESSAGE || record->type == RECORD_SEND || record->type == RECORD_NOTIFY)
        return take_message(shm, record, payload);

    const int status = shm_serve(shm, record, payload);
    if (status == 0)
        owe_ack(shm, record);
    return status;
}

static const struct op *oldest_unanswered(const struct shm_qp *shm)
{
    return shm->awaited[shm->acks_received & shm->awaited_mask].op;
}

static void take_ack(struct shm_qp *shm)
{
    shm->reads_open -= op_has_response(oldest_unanswered(shm)->kind);
    shm->bytes_filled = 0;
    shm->acks_received++;
}

static int take_data(struct shm_qp *shm, const struct shm_record *record, const uint8_t *payload)
{
    if (shm->acks_wanted == shm->acks_received)
        return -EPROTO;

    const struct op *op = oldest_unanswered(shm);
    const uint64_t left = op->length - shm->bytes_filled;
    const bool last = !(record->flags & RECORD_MORE);
    if (!op_has_response(op->kind) || record->length > left || last != (record->length == left))
        return -EPROTO;
    cpu_scatter(op, shm->bytes_filled, payload, record->length);
    shm->bytes_filled += record->length;
    if (last)
        take_ack(shm);
    return 0;
}

static int take_close(struct shm_qp *shm, uint64_t reason)
{
    const bool has_unfinished = shm->acks_wanted != shm->acks_received || shm->connection->is_midway;

    shm_end(shm);
    if ((reason != CLOSE_ACCESS && reason != CLOSE_TOO_LONG) || !has_unfinished)
        return reason == CLOSE_ORDERLY ? -ESHUTDOWN : -ECONNRESET;

    const int16_t status = reason == CLOSE_ACCESS ? -EACCES : -EREMOTEIO;
    shm_report(shm, (struct event){EVENT_SENT, .status = status, .counter = shm_settled(shm)});
    return status;
}

static int take_answer(struct shm_qp *shm, const struct shm_record *record, const uint8_t *payload)
{
    const uint32_t acks = shm->acks_received;

    /* A peer that had forgotten the channel has no count to give. */
    if (record->count - acks <= shm->acks_wanted - acks)
        while (shm->acks_received != record->count)
            take_ack(shm);
    else if (record->type != RECORD_CLOSE)
        return -EPROTO;

    const int status = record->type == RECORD_DATA ? take_data(shm, record, payload) : 0;
    if (shm->acks_received != acks)
        shm_report(shm, (struct event){EVENT_SENT, .counter = shm_settled(shm) - 1});
    return record->type == RECORD_CLOSE ? take_close(shm, record->details.immediate) : status;
}

/* The close reason of a QP that has ended, and may have been freed long ago. */
static enum close_reason how_it_ended(const struct shm_source *source, uint32_t address)
{
    const uint32_t slot = address & ADDRESS_SLOT_MASK;

    return slot < source->slot_count && source->closed_in_order[slot] == address ? CLOSE_ORDERLY
                                                                                 : CLOSE_FAILED;
}

static void take_hello(struct shm_qp *shm, struct shm_link *link, uint32_t sender, enum close_reason reason)
{
    if (!shm || shm->stopped_untold) {
        shm_say_goodbye(link, (struct goodbye){sender, COUNTER_ORIGIN, .reason = reason});
    } else if (!qp_may_use(shm, link)) {
        /* The QP is on an earlier link to this peer, which has ended and taken its goodbye along. */
        shm_say_goodbye(link, (struct goodbye){sender, COUNTER_ORIGIN, .reason = CLOSE_FAILED});
    } else {
        shm->hello_link = link->number;
        shm->hello_address = sender;
        shm_share_position(shm);
    }
}

/* `status` is what has come of taking the record. */
INLINE void end_if_failed(struct shm_qp *shm, const struct shm_record *record, int status)
{
    if (status == -ESHUTDOWN)
        shm_report(shm, (struct event){EVENT_ENDED, .status = -ESHUTDOWN,
                                       .counter = COUNTER_ORIGIN + (uint32_t)record->details.size});
    else if (status < 0)
        shm_fail(shm, status);
}

void shm_take_goodbye(struct shm_qp *shm, struct goodbye goodbye)
{
    end_if_failed(shm, &(struct shm_record){.details.size = goodbye.messages},
                  take_close(shm, goodbye.reason));
}

static RARE void keep_early_goodbye(const struct shm_source *source, const struct shm_link *link,
                                    const struct shm_record *record)
{
    const uint32_t slot = record->address & ADDRESS_SLOT_MASK;

    if (slot < source->slot_count)
        source->early_goodbyes[slot] =
            (struct early_goodbye){link,
                                   {record->address, record->count, (uint32_t)record->details.immediate,
                                    (uint32_t)record->details.size, record->flags}};
}

void shm_take_record(struct shm_source *source, struct shm_link *link, const struct shm_record *shared)
{
    struct shm_record record = {0};

    memcpy(&record.type, &shared->type, offsetof(struct shm_record, details) - sizeof record.mark);
    forget_source();
    if (record.type < RECORD_MESSAGE || record.type > RECORD_MOVE || record.length > SHM_CHUNK_BYTES) {
        shm_link_break(link);
        return;
    }
    if (shm_header_bytes(record.type) == sizeof record)
        record.details = shared->details;
    else
        record.flags = 0;
    forget_source();
    ring_skip(&link->in, shm_record_bytes(record.type, record.length));

    const uint8_t *payload = (const uint8_t *)shared + shm_payload_offset(record.type, record.length);
    struct shm_qp *shm = shm_qp_named(source, record.address);
    if (record.type == RECORD_HELLO) {
        take_hello(shm, link, (uint32_t)record.details.immediate, how_it_ended(source, record.address));
    } else if (shm && !shm->ended && qp_may_use(shm, link)) {
        end_if_failed(shm, &record,
                      record.type < RECORD_ACK     ? take_request(shm, &record, payload)
                      : record.type != RECORD_MOVE ? take_answer(shm, &record, payload)
                                                   : shm_take_move(shm, link, &record));
    } else if (!shm && record.type == RECORD_CLOSE && record.flags & RECORD_EARLY) {
        keep_early_goodbye(source, link, &record);
    }
}
