/* An application's thread: it uses its queue at random, and then as a well-behaved program would. */
#include <stdlib.h>

#include "tests/stress/simulation/model.h"

enum {
    REAP_MAX = 16,
};

void worker_open_queue(struct worker *worker)
{
    struct queue *queue = worker->poller ? &worker->node->locals[worker->poller] : malloc(sizeof *queue);

    REQUIRE(queue, "simulator: out of memory");
    *queue = (struct queue){.depth = world.queue_depth, .cap = world.channel_cap, .notifies_room = one_in(2)};
    MUST(peal_queue_open(worker->node->runtime,
                         PEAL_QUEUE_OPTIONS(.flags = queue->notifies_room ? PEAL_NOTIFY_ROOM : 0,
                                            .poller = worker->poller, .channel_cap = queue->cap),
                         &queue->handle));
    worker->queue = queue;
}

static int64_t any_timeout_ns(void)
{
    return one_in(8) ? between(1, 30) * schedule.tick_ns : 0;
}

/* Mostly one that works, and sometimes one that ended long ago. */
static struct end *any_end(const struct node *node)
{
    const bool takes_ended = one_in(32);
    struct end *chosen = NULL;
    uint32_t seen = 0;

    for (EACH_END(end))
        if (end->node == node && end->is_ready && (takes_ended || end->stage < STAGE_REFUSING) &&
            one_in(++seen))
            chosen = end;
    return chosen;
}

static void release_some(struct worker *worker, uint32_t count)
{
    for (; count > 0 && worker->held_count > 0; count--) {
        struct held *held = &worker->held[below(worker->held_count)];
        release_held(worker->queue, held);
        *held = worker->held[--worker->held_count];
    }
}

static int reap(struct worker *worker, uint32_t capacity, int64_t timeout_ns)
{
    struct peal_completion completions[REAP_MAX];
    const int count = peal_reap(worker->queue->handle, completions, capacity, timeout_ns);

    REQUIRE(count >= 0 && count <= (int)capacity, "exactly once: reaping gave %d", count);
    note_flushed(worker->queue);
    for (int i = 0; i < count; i++) {
        const struct op *arrived = take_reaped(worker->queue, &completions[i]);
        REQUIRE(worker->held_count < HELD_MAX, "simulator: too many messages are held");
        if (arrived)
            worker->held[worker->held_count++] = (struct held){completions[i], arrived};
    }
    return count;
}

static struct op *any_awaited(struct stream *stream)
{
    struct op *chosen = NULL;
    uint32_t seen = 0;

    while (stream->last_unawaited->next && !is_awaited(stream->last_unawaited->next))
        stream->last_unawaited = stream->last_unawaited->next;
    for (struct op *op = stream->last_unawaited->next; op && seen < stream->awaited; op = op->next)
        if (is_awaited(op) && one_in(++seen))
            chosen = op;
    return chosen;
}

static bool wait_for(struct worker *worker, const struct op *op, int64_t timeout_ns)
{
    struct peal_queue *queue = worker->queue->handle;
    struct peal_completion completion;
    const int result = peal_wait(queue, op->ticket, &completion, timeout_ns);

    note_flushed(worker->queue);
    if (result == -ETIME)
        return false;
    REQUIRE(result != -ENOENT && completion.tag == op->id && completion.status == result,
            "exactly once: waiting for op %u gave %d", op->id, result);
    take_waited(worker->queue, &completion);
    REQUIRE(peal_wait(queue, op->ticket, NULL, 0) == -ENOENT, "stale handles: op %u was waited for twice",
            op->id);
    return true;
}

static void use_ticket(struct worker *worker, struct stream *stream)
{
    struct op *op = any_awaited(stream);

    if (op && one_in(4)) {
        TRACE("op %u is abandoned", op->id);
        op_abandon(op);
        REQUIRE(peal_abandon(worker->queue->handle, op->ticket) == 0, "exactly once: cannot abandon op %u",
                op->id);
    } else if (op && wait_for(worker, op, any_timeout_ns())) {
        const struct op *other = any_awaited(stream);
        REQUIRE(!other || other > op || wait_for(worker, other, 0), "order: op %u completed before op %u",
                op->id, other->id);
    }
}

static void keep_arena(struct node *node, uint32_t room)
{
    if (node->arena->size - node->arena->used < room || (node->arena->stage != STAGE_LIVE && one_in(4)))
        arena_renew(node);
}

/* Returns whether some channel is still without one. */
static bool post_receives(struct worker *worker, uint32_t wanted)
{
    bool lacking = false;

    for (EACH_END(end)) {
        if (end->receiver != worker || end->delivery != TO_OWN_RECEIVES || !end->is_ready || end->is_muted ||
            end->stage >= STAGE_REFUSING)
            continue;
        struct stream *stream = stream_of(end, RECEIVE_STREAM, worker->queue);
        keep_arena(worker->node, end->receive_size);
        if (stream->open < wanted)
            submit(stream, ONE_OF(1, 1, 2, 3));
        lacking |= stream->open == 0;
    }
    return lacking;
}

static void act(struct worker *worker)
{
    struct end *end = any_end(worker->node);
    struct stream *stream = end ? stream_of(end, worker->index, worker->queue) : NULL;

    if (end && has_moves && one_in(world.move_odds))
        moves_act(end);
    if (stream && below(100) < world.submit_share) {
        keep_arena(worker->node, world.longest);
        for (uint32_t left = ONE_OF(1, 1, 1, 2, 8); left > 0 && submit(stream, ONE_OF(1, 1, 1, 1, 2, 4));)
            left--;
        return;
    }
    switch (below(8)) {
    case 0:
        peal_flush(worker->queue->handle);
        note_flushed(worker->queue);
        break;
    case 1:
        if (stream)
            use_ticket(worker, stream);
        break;
    case 2:
    case 3:
        release_some(worker, ONE_OF(1, 4, HELD_MAX));
        post_receives(worker, ONE_OF(1, 4, 64));
        break;
    default:
        reap(worker, ONE_OF(0, 1, 3, REAP_MAX, REAP_MAX), any_timeout_ns());
    }
}

/* Where it can, it sleeps with no timeout, so a lost wake-up stops all progress. */
static void behave(struct worker *worker)
{
    struct peal_queue *queue = worker->queue->handle;

    release_some(worker, HELD_MAX);
    const bool lacks_receives = post_receives(worker, MIN(2, worker->queue->cap));
    if (reap(worker, REAP_MAX, 0) > 0 || lacks_receives || worker->node->config.idle == PEAL_IDLE_SPIN ||
        peal_queue_arm(queue) != 0)
        return;
    while (world.phase == PHASE_HEALING && !system_poll(peal_queue_fd(queue)))
        continue;
}

void *worker_run(void *argument)
{
    struct worker *worker = argument;

    worker_open_queue(worker);
    for (; world.phase == PHASE_CHAOS; fiber_yield()) {
        /* The actions are saved for when there are channels. */
        if (!any_end(worker->node) && !one_in(8)) {
            fiber_sleep(50 * schedule.tick_ns);
            continue;
        }
        if (one_in(world.fault_odds))
            fault_from_within(worker);
        else if (world.seed % 2 == 1 && one_in(8))
            tasks_act(worker->node, false);
        else
            act(worker);
        world.actions_left -= world.actions_left > 0;
        note_progress();
    }
    for (; world.phase == PHASE_HEALING; fiber_yield())
        behave(worker);
    REQUIRE(!worker->queue->is_owed_room, "full or dead: a queue was never told that it had room again");
    REQUIRE(reap(worker, REAP_MAX, 0) == 0, "progress: a queue slept through a completion");
    peal_queue_close(worker->queue->handle);
    return NULL;
}
