/* Judges each completion and event as the application gets it. On a worker or in a handler. */
#include <inttypes.h>

#include "tests/stress/simulation/model.h"

void op_resolve(struct op *op, enum fate fate)
{
    op->stream->awaited -= is_awaited(op);
    op->stream->open -= op->places;
    op->stream->queue->open -= op->places;
    op->fate = fate;
    buffer_poison(op);
    census->successes += fate == FATE_SUCCEEDED;
    if (fate == FATE_SUCCEEDED && world.phase == PHASE_CHAOS)
        cuts_note_success(op);
    census->may_arrive += fate == FATE_MAY_ARRIVE;
    census->never_sent += fate == FATE_NEVER_SENT;
}

void op_abandon(struct op *op)
{
    op->stream->awaited -= is_awaited(op);
    op->abandoned = true;
}

static bool status_is_excused(const struct end *end, int status)
{
    const unsigned excuses = excuses_of(end);

    switch (status) {
    case -ECANCELED:
    case -ECONNRESET:
        return excuses;
    case -ETIMEDOUT:
        /* On tcp the peer can die before the two ends have found each other. */
        return world.provider == PEAL_PROVIDER_TCP ? excuses & EXCUSE_DEATH : excuses && world.nic;
    case -ECONNABORTED:
        return excuses && (world.nic || world.has_cuts);
    case -EPIPE:
    case -ESHUTDOWN:
        return end->peer->excuses & (EXCUSE_CLOSED | EXCUSE_DRAINING | EXCUSE_BEREAVED);
    case -ESTALE:
        return end->excuses & EXCUSE_STALE;
    case -EACCES:
        return excuses & (EXCUSE_REVOKED | EXCUSE_INJECTED);
    case -EMSGSIZE:
        return end->excuses & EXCUSE_SHORT_RECEIVE;
    case -EREMOTEIO:
        return end->peer->excuses & EXCUSE_SHORT_RECEIVE || end->excuses & EXCUSE_INJECTED;
    case -ECONNREFUSED:
        return end->excuses & EXCUSE_REJECTED;
    case -EHOSTDOWN:
        return excuses & EXCUSE_DEATH;
    case -EIO:
    case -EFAULT:
        return end->excuses & EXCUSE_INJECTED;
    default:
        return false;
    }
}

/* Messages. */

static struct stream *stream_of_message(const struct end *end, const struct peal_completion *message,
                                        const uint8_t *bytes)
{
    uint32_t index = 0;

    if (message->flags & PEAL_HAS_IMMEDIATE) {
        REQUIRE(message->immediate < world.op_count && world.ops[message->immediate].stream->end == end->peer,
                "data: end %u got immediate data that its peer never sent", end->id);
        return world.ops[message->immediate].stream;
    }
    if (message->length > 0 && bytes)
        index = stream_named_by(bytes[0]);
    REQUIRE(index < RECEIVE_STREAM && end->peer->streams[index].queue,
            "data: end %u got a message that nobody sent", end->id);
    return &end->peer->streams[index];
}

static const struct op *take_message(struct end *end, const struct peal_completion *message,
                                     const uint8_t *bytes)
{
    REQUIRE(message->flags & PEAL_WRITTEN ? !message->data : message->length <= end->receive_size,
            "data: end %u got too much", end->id);

    struct stream *stream = stream_of_message(end, message, bytes);
    struct op *op = stream->last_arrived->next;
    for (; op && (op->fate == FATE_REFUSED || !notifies(op)); op = op->next) {
        REQUIRE(op->fate == FATE_REFUSED || op->kind != PEAL_WRITE || write_is_whole(op),
                "order: end %u was notified before the write of op %u was whole", end->id, op->id);
        cuts_consume(op);
    }
    REQUIRE(op, "exactly once: end %u got more messages than were sent", end->id);
    TRACE("op %u arrives at end %u", op->id, end->id);

    const uint32_t flags = (op->flags & PEAL_IMMEDIATE ? PEAL_HAS_IMMEDIATE : 0U) |
                           (op->kind == PEAL_WRITE ? PEAL_WRITTEN : 0U) |
                           (op->flags & PEAL_INVALIDATE ? PEAL_INVALIDATED : 0U);
    REQUIRE(message->flags == flags &&
                (!flags || message->immediate == (flags == PEAL_INVALIDATED ? op->token.key : op->id)) &&
                message->length == op->length,
            "order: end %u was due op %u, and got %" PRIu64 " bytes with flags %#x and immediate data %u",
            end->id, op->id, message->length, message->flags, message->immediate);
    REQUIRE(op->kind == PEAL_WRITE ? write_is_whole(op) : memcmp(bytes, op->contents, op->length) == 0,
            "data: op %u arrived with the wrong bytes", op->id);
    cuts_consume(op);
    op->arrived = true;
    stream->last_arrived = op;
    stream->unarrived--;
    if (++end->arrivals == world.arrivals_wanted)
        world.actions_left = 0;
    census->counter_wraps += end->arrivals == STEPS_TO_WRAP + 1;
    census->messages++;
    census->invalidations += flags == PEAL_INVALIDATED;
    census->pooled_messages += end->shares_pool;
    return op;
}

void release_held(struct queue *queue, const struct held *held)
{
    REQUIRE(held->op->kind == PEAL_WRITE ||
                memcmp(held->message.data, held->op->contents, held->op->length) == 0,
            "buffers: the message of op %u changed while it was held", held->op->id);
    REQUIRE(peal_release(queue->handle, &held->message) == 0, "buffers: cannot release op %u: %s",
            held->op->id, peal_error());
    REQUIRE(!one_in(16) || peal_release(queue->handle, &held->message) == -EINVAL,
            "stale handles: the message of op %u was released twice", held->op->id);
}

static const struct op *take_event(const struct queue *queue, const struct peal_completion *event)
{
    REQUIRE(event->tag < world.end_count, "data: an event has the tag %" PRIu64, event->tag);

    struct end *end = &world.ends[event->tag];
    REQUIRE(end->stage != STAGE_ENDED && !end->is_muted, "exactly once: end %u has an event after its last",
            end->id);
    REQUIRE(event->channel.id == end->channel.id &&
                queue == (end->receiver ? end->receiver->queue : &end->node->locals[end->poller]),
            "data: an event of end %u went astray", end->id);
    if (event->kind == PEAL_MESSAGE) {
        REQUIRE(event->status == 0, "data: end %u got a message with status %d", end->id, event->status);
        REQUIRE(!end->alignment || !event->data ||
                    ((uintptr_t)event->data + end->header) % end->alignment == 0,
                "buffers: a message of end %u is not aligned", end->id);
        census->aligned_messages += end->alignment && event->data;
        return take_message(end, event, event->data);
    }

    if (world.has_cuts && event->kind != PEAL_ACCEPTED && event->kind != PEAL_CONNECTED)
        cuts_take_event(end, event);
    if (world.has_cuts && event->kind != PEAL_CLOSED)
        return NULL;

    TRACE("end %u is closed with %d", end->id, event->status);
    REQUIRE(event->kind == PEAL_CLOSED, "data: end %u has an event of kind %u", end->id, event->kind);
    REQUIRE(event->status == 0 || event->status == -ECANCELED
                ? end->excuses & (EXCUSE_CLOSED | EXCUSE_DRAINING | EXCUSE_BEREAVED)
                : status_is_excused(end, event->status),
            "isolation: end %u closed with %d, and had no cause to", end->id, event->status);
    REQUIRE(event->position <= (end->peer ? end->peer->arrivals : 0),
            "position: end %u counts %" PRIu64 " messages, which its peer was not handed", end->id,
            event->position);
    end->stage = STAGE_ENDED;
    return NULL;
}

/* Operations. */

static void check_success(const struct op *op, const struct peal_completion *completion)
{
    static uint8_t bytes[LONGEST_OP];

    REQUIRE(!(op->flags & PEAL_QUIET), "exactly once: the quiet op %u reported success", op->id);
    if (op->kind == PEAL_RECEIVE || (op->kind == PEAL_READ && op->arena))
        buffer_read(op, bytes);
    if (op->kind == PEAL_RECEIVE) {
        take_message(op->stream->end, completion, bytes);
        return;
    }
    REQUIRE(completion->length == op->length && completion->flags == 0,
            "data: op %u has the wrong length or flags", op->id);
    if (op->kind == PEAL_READ)
        REQUIRE(memcmp(bytes, op->contents, op->length) == 0, "data: op %u read the wrong bytes", op->id);
    else if (op->kind == PEAL_WRITE)
        REQUIRE(world.nic_settings.late_placement || write_is_whole(op),
                "not early: op %u succeeded before its write was whole", op->id);
    else if (is_atomic(op))
        REQUIRE(completion->value == op->value &&
                    is_all((const uint8_t *)&completion->values[1], op->length - 8, 0),
                "order: the atomic op %u found %" PRIu64 " and not %" PRIu64, op->id, completion->value,
                op->value);
}

static enum fate check_failure(const struct op *op, const struct peal_completion *completion)
{
    struct end *end = op->stream->end;
    const bool had_time =
        excuses_of(end) == EXCUSE_DRAINING && !end->peer->excuses && clock_ns < end->drain_deadline_ns;

    if (completion->status == -ENOLINK && op->has_own_word && !world.spares_cuts &&
        (completion->flags == PEAL_MAY_ARRIVE || (has_rails && completion->flags == PEAL_NEVER_SENT))) {
        census->unknown_atomics++;
        return FATE_UNKNOWN;
    }
    REQUIRE(status_is_excused(end, completion->status) && (completion->status != -ESTALE || op->raced),
            "isolation: op %u failed with %d, and had no cause to", op->id, completion->status);
    REQUIRE(!had_time || op->raced || op->kind == PEAL_RECEIVE,
            "closing: op %u was submitted in time, and not drained", op->id);
    REQUIRE(op->kind == PEAL_RECEIVE || completion->flags == PEAL_NEVER_SENT ||
                completion->flags == PEAL_MAY_ARRIVE,
            "never sent: op %u failed with the flags %#x", op->id, completion->flags);
    advance(&end->stage, STAGE_ENDING);
    census->refused_accesses += completion->status == -EACCES;
    return completion->flags == PEAL_NEVER_SENT ? FATE_NEVER_SENT : FATE_MAY_ARRIVE;
}

static struct op *take_result(const struct queue *queue, const struct peal_completion *completion)
{
    REQUIRE(completion->tag < world.op_count, "data: a completion has the tag %" PRIu64, completion->tag);

    struct op *op = &world.ops[completion->tag];
    TRACE("op %u completes with %d, flags %#x", op->id, completion->status, completion->flags);
    REQUIRE(op->fate == FATE_PENDING && !op->abandoned,
            "exactly once: op %u completed, and was not owed that", op->id);
    REQUIRE(op->stream->queue == queue && completion->kind == op->kind && completion->ticket == op->ticket &&
                completion->channel.id == op->stream->end->channel.id,
            "data: the completion of op %u describes another", op->id);
    if (completion->status == 0)
        check_success(op, completion);
    op_resolve(op, completion->status == 0 ? FATE_SUCCEEDED : check_failure(op, completion));
    return op;
}

static void record(const struct peal_completion *completion)
{
    trace_mix(completion->tag << 32 | (uint32_t)completion->status);
    trace_mix(completion->length << 32 | (uint32_t)completion->kind << 16 | completion->flags);
    note_progress();
}

void take_waited(struct queue *queue, const struct peal_completion *completion)
{
    record(completion);
    take_result(queue, completion);
}

const struct op *take_reaped(struct queue *queue, const struct peal_completion *completion)
{
    record(completion);
    if (completion->kind == PEAL_ROOM) {
        REQUIRE(queue->notifies_room, "full or dead: a queue that did not ask was told of room");
        queue->is_owed_room = false;
        return NULL;
    }
    if (completion->kind >= PEAL_MESSAGE)
        return take_event(queue, completion);

    /* Whatever was submitted before it is over. A quiet one that had failed would have been reaped by now. */
    struct op *op = take_result(queue, completion);
    for (struct op *earlier = op->stream->last_reaped->next; earlier != op; earlier = earlier->next) {
        REQUIRE(!is_awaited(earlier), "order: op %u completed before op %u", op->id, earlier->id);
        if (earlier->fate == FATE_PENDING)
            op_resolve(earlier, earlier->abandoned ? FATE_UNKNOWN : FATE_SUCCEEDED);
    }
    op->stream->last_reaped = op;
    return NULL;
}

/* It keeps at most one message, and never the only buffer, since no later call would release that. */
void handle(struct peal_queue *local, const struct peal_completion *completion, void *context)
{
    struct end *end = context;
    struct queue *queue = moves_follow(end);

    queue->handle = local;
    if (completion->kind == PEAL_MESSAGE && world.phase == PHASE_CHAOS && one_in(16) &&
        peal_postpone(local, completion) == 0)
        return;

    const struct op *arrived = take_reaped(queue, completion);
    if (end->kept.op)
        release_held(queue, &end->kept);
    end->kept.op = NULL;
    if (world.phase != PHASE_CHAOS || !end->is_ready)
        return;

    if (arrived && end->receive_depth > 1 && !end->shares_pool && one_in(4)) {
        REQUIRE(peal_keep(local, completion) == 0, "buffers: cannot keep a message: %s", peal_error());
        end->kept = (struct held){*completion, arrived};
    } else if (arrived && one_in(8)) {
        release_held(queue, &(struct held){*completion, arrived});
    }
    if (one_in(2)) {
        /* What a handler submits needs no flush, but what its thread had submitted before still does. */
        struct op *unflushed = queue->unflushed;
        submit(stream_of(end, HANDLER_STREAM, queue), ONE_OF(1, 1, 1, 2));
        queue->unflushed = unflushed;
    }
    if (world.seed % 2 == 1 && one_in(16))
        tasks_act(end->node, true);
    if (one_in(8))
        peal_flush(local);
}
