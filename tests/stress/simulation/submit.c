/* Submits operations, and judges each acceptance and refusal. On a worker or in a handler. */
#include "tests/stress/simulation/model.h"

#include <string.h>

enum {
    BATCH_MAX = 4,
};

struct batch {
    struct stream *stream;
    uint32_t count, places;
    struct op *ops[BATCH_MAX];
    struct peal_op requests[BATCH_MAX];
    struct peal_slice slices[BATCH_MAX][PEAL_TRANSFER_SLICES_MAX];
    struct peal_masked masked[BATCH_MAX];
    int64_t tickets[BATCH_MAX];
    bool must_be_refused;
};

/* NULL if an earlier queue had the stream: nothing orders the two. */
struct stream *stream_of(struct end *end, uint32_t index, struct queue *queue)
{
    struct stream *stream = &end->streams[index];

    if (!stream->queue) {
        *stream = (struct stream){.end = end, .queue = queue};
        stream->last = stream->last_reaped = stream->last_arrived = stream->last_unawaited = &stream->head;
    }
    return stream->queue == queue ? stream : NULL;
}

/* The region that an operation names a slice of, if any. */
static const struct memory *memory_of(const struct op *op)
{
    return op->kind == PEAL_WINDOW_OPEN ? op->stream->end->window : op->arena;
}

/* The furthest that any region or remote of the operation has come. */
static enum stage stage_of_handles(const struct op *op)
{
    return MAX(memory_of(op) ? memory_of(op)->stage : STAGE_LIVE,
               is_one_sided(op) && !op->has_token ? op->stream->end->remote_stage : STAGE_LIVE);
}

static void mark_race(struct op *op, bool ends_channel)
{
    op->raced = true;
    op->stream->end->excuses |= ends_channel ? EXCUSE_STALE : 0U;
}

static void note_races_in(const struct queue *queue, const struct memory *arena, const struct end *end,
                          bool remote_only)
{
    for (struct op *op = queue ? queue->unflushed : NULL; op; op = op->next_unflushed)
        if (op->fate < FATE_PENDING &&
            (arena ? memory_of(op) == arena : op->stream->end == end && (!remote_only || is_one_sided(op))))
            mark_race(op, arena || remote_only);
}

void note_races(struct node *node, const struct memory *arena, const struct end *end, bool remote_only)
{
    for (uint32_t i = 0; i < node->worker_count; i++)
        note_races_in(node->workers[i].queue, arena, end, remote_only);
    for (uint32_t poller = 1; poller <= node->ring_pollers; poller++)
        note_races_in(&node->locals[poller], arena, end, remote_only);
}

void note_flushed(struct queue *queue)
{
    queue->unflushed = NULL;
}

/* Before the call, since the peer may have the operation by the time that it returns. */
static void announce(struct batch *batch, struct op *op)
{
    struct stream *stream = batch->stream;
    const enum stage stage = MAX(stage_of_handles(op), stream->end->stage);

    batch->ops[batch->count++] = op;
    batch->places += op->places;
    batch->must_be_refused |= stage >= STAGE_REFUSING || op->is_bad;
    if (stage == STAGE_ENDING)
        mark_race(op, stage_of_handles(op) == STAGE_ENDING);
    stream->last = stream->last->next = op;
    stream->unarrived += notifies(op);
    op->next_unflushed = stream->queue->unflushed;
    stream->queue->unflushed = op;
    TRACE("op %u on end %u: kind %u, flags %#x, %u bytes, offset %u, region %td", op->id, stream->end->id,
          op->kind, op->flags, op->length, op->offset, op->arena ? op->arena - world.memories : -1);
}

/* The window is the operation's own copy, so that a call that is refused leaves nothing behind. */
static int64_t call_for_lens(struct peal_queue *queue, struct op *op)
{
    const struct end *end = op->stream->end;
    struct peal_window window = {end->channel, op->token};
    const int64_t result =
        op->kind == PEAL_WINDOW_CLOSE
            ? peal_window_close(queue, &window, op->id, op->flags)
            : peal_window_open(queue, &window, peal_slice_of(end->window->region, op->offset, op->length),
                               PEAL_REMOTE_WRITE, op->id, op->flags);

    op->token = window.token;
    return result;
}

static int64_t send_in_place(struct peal_queue *queue, const struct peal_op *op)
{
    void *data = NULL;
    const int64_t claim = peal_claim(queue, op->channel, op->length, &data);

    if (data && op->data)
        memcpy(data, op->data, op->length);
    census->claims += claim > 0;
    return peal_commit(queue, claim, op->length, op->tag, op->flags);
}

/* The short calls have paths of their own. */
static int64_t call_for_one(struct peal_queue *queue, const struct peal_op *op)
{
    const bool is_short = !(op->flags & (PEAL_IMMEDIATE | PEAL_INVALIDATE)) &&
                          op->slice_count + (op->data != NULL) < 2 && !one_in(4);

    if (op->kind == PEAL_WINDOW_OPEN || op->kind == PEAL_WINDOW_CLOSE)
        return call_for_lens(queue, &world.ops[op->tag]);
    switch (is_short ? op->kind : 0) {
    case PEAL_SEND:
        return op->slices  ? peal_send(queue, op->channel, *op->slices, op->tag, op->flags)
               : one_in(3) ? send_in_place(queue, op)
                           : peal_send_copy(queue, op->channel, op->data, op->length, op->tag, op->flags);
    case PEAL_WRITE:
        return op->slices
                   ? peal_write(queue, op->remote, op->offset, *op->slices, op->tag, op->flags)
                   : peal_write_copy(queue, op->remote, op->offset, op->data, op->length, op->tag, op->flags);
    case PEAL_READ:
        return peal_read(queue, op->remote, op->offset, *op->slices, op->tag, op->flags);
    case PEAL_FETCH_ADD:
        return peal_fetch_add(queue, op->remote, op->offset, op->operand, op->tag, op->flags);
    case PEAL_COMPARE_SWAP:
        return peal_compare_swap(queue, op->remote, op->offset, op->expected, op->operand, op->tag,
                                 op->flags);
    case PEAL_RECEIVE:
        return peal_receive(queue, op->channel, *op->slices, op->tag, op->flags);
    default:
        return peal_submit(queue, op, 1, NULL);
    }
}

/*
 * At most this much of the channel's share is taken. It may have inherited its share from an ended channel.
 */
static uint32_t share_taken(const struct stream *stream)
{
    const bool receives = stream == &stream->end->streams[RECEIVE_STREAM];
    uint32_t taken = 0;

    for (EACH_END(end))
        for (uint32_t i = 0; i < STREAMS && (end == stream->end || (end < stream->end && excuses_of(end)));
             i++)
            if (end->streams[i].queue == stream->queue && (i == RECEIVE_STREAM) == receives)
                taken += end->streams[i].open;
    return taken;
}

static uint32_t count_long_copies(const struct batch *batch)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < batch->count; i++)
        count += batch->requests[i].kind == PEAL_SEND && batch->requests[i].slice_count == 0 &&
                 batch->requests[i].length > PEAL_COPY_MAX;
    return count;
}

static bool is_justified(const struct batch *batch, int64_t refusal)
{
    const struct queue *queue = batch->stream->queue;
    const struct end *end = batch->stream->end;
    bool is_bad = false, is_stale = false;

    for (uint32_t i = 0; i < batch->count; i++) {
        is_bad |= batch->ops[i]->is_bad;
        is_stale |=
            stage_of_handles(batch->ops[i]) != STAGE_LIVE || (is_one_sided(batch->ops[i]) && excuses_of(end));
    }
    /* Its slot may have gone to another channel during the call, whose limits then give the error. */
    if (refusal != -EAGAIN && !batch->must_be_refused && (end->stage == STAGE_ENDED || end->is_muted))
        return true;
    switch (refusal) {
    case -EAGAIN:
        return (batch->count > 1 || !batch->must_be_refused) &&
               (queue->open + batch->places > queue->depth || queue->has_lost_handler ||
                (count_long_copies(batch) > 0 && queue->open > 0) ||
                share_taken(batch->stream) + batch->places > queue->cap);
    case -E2BIG:
        return batch->places > queue->cap || count_long_copies(batch) > 1;
    case -ENOTCONN:
        return excuses_of(end);
    case -ESTALE:
        return is_stale;
    case -ERANGE:
        return is_bad;
    default:
        return false;
    }
}

static void take_refusal(const struct batch *batch, int64_t refusal)
{
    struct stream *stream = batch->stream;

    TRACE("op %u is refused with %d", batch->ops[0]->id, (int)refusal);
    REQUIRE(is_justified(batch, refusal),
            "full or dead: op %u was refused with %d, and had no cause to be: %s", batch->ops[0]->id,
            (int)refusal, peal_error());
    for (uint32_t i = 0; i < batch->count; i++) {
        struct op *op = batch->ops[i];
        REQUIRE(!op->arrived, "exactly once: op %u was refused, and arrived", op->id);
        op->fate = FATE_REFUSED;
        stream->atomics -= is_atomic(op);
        stream->unarrived -= notifies(op);
    }
    if (refusal == -ENOTCONN)
        advance(&stream->end->stage, STAGE_REFUSING);
    stream->queue->is_owed_room |= refusal == -EAGAIN && stream->queue->notifies_room;
    census->full_queues += refusal == -EAGAIN;
    census->stale_handles += refusal == -ESTALE || refusal == -ENOTCONN;
}

static uint32_t awaited_in(const struct queue *queue)
{
    uint32_t awaited = 0;

    /* What a handler has brought along from another poller takes no room here. */
    for (EACH_END(end))
        for (uint32_t i = 0; i < STREAMS; i++)
            awaited += end->streams[i].queue == queue && (i != HANDLER_STREAM || end->moves == 0)
                           ? end->streams[i].awaited
                           : 0;
    return awaited;
}

static void take_acceptance(const struct batch *batch)
{
    struct stream *stream = batch->stream;

    REQUIRE(!batch->must_be_refused, "stale handles: op %u was accepted, with a bad range or an ended handle",
            batch->ops[0]->id);
    census->long_copies += count_long_copies(batch);
    for (uint32_t i = 0; i < batch->count; i++) {
        struct op *op = batch->ops[i];
        op->fate = FATE_PENDING;
        op->ticket = batch->tickets[i];
        REQUIRE(op->ticket > 0, "exactly once: op %u has no ticket", op->id);
        stream->open += op->places;
        stream->queue->open += op->places;
        census->headers += op->header > 0;
        census->many_slices += op->places > 1;
        stream->awaited += is_awaited(op);
        if (op->kind == PEAL_WRITE)
            stream->last_write = op;
    }
    REQUIRE(stream->awaited <= stream->queue->cap ||
                (stream == &stream->end->streams[HANDLER_STREAM] && stream->end->moves > 0),
            "isolation: end %u has more than its share of a queue", stream->end->id);
    /* A handler may run inside a reap that has freed room, before the model has seen those completions. */
    REQUIRE(stream == &stream->end->streams[HANDLER_STREAM] ||
                awaited_in(stream->queue) <= most_in_queue(stream->queue->depth),
            "full or dead: op %u was accepted beyond the queue's reserve", batch->ops[0]->id);
}

/* Returns whether they were accepted. */
bool submit(struct stream *stream, uint32_t count)
{
    struct peal_queue *queue = stream->queue->handle;
    struct batch batch = {.stream = stream};

    for (uint32_t i = 0; i < MIN(count, BATCH_MAX); i++) {
        struct op *op = compose(stream, count == 1, &batch.requests[i], batch.slices[i], &batch.masked[i]);
        if (!op)
            break;
        announce(&batch, op);
    }
    if (batch.count == 0)
        return false;

    const int64_t result = batch.count == 1 ? batch.tickets[0] = call_for_one(queue, batch.requests)
                                            : peal_submit(queue, batch.requests, batch.count, batch.tickets);
    trace_mix((uint64_t)result);
    if (result < 0)
        take_refusal(&batch, result);
    else
        take_acceptance(&batch);
    return result >= 0;
}
