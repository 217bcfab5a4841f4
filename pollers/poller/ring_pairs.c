/* The poller's end of its queues' rings: submissions in, and notices out. */
#include "pollers/intake.h"
#include "pollers/lane.h"
#include "pollers/poller/queue_table.h"
#include "pollers/stages.h"
#include "verbs/mlx5/cq.h"

enum {
    SUBMISSIONS_PER_PASS = 64, /* from one port, so that its thread can reap these while it sends the next */
};

static OUT_OF_LINE void take_any(struct poller *poller, struct port *port, const struct submission *entry)
{
    struct channel *channel = channel_at(poller->set, entry->channel);

    if (entry->kind == SUBMISSION_RETURN) {
        channel_take_back(poller, channel, entry->returned);
        return;
    }

    struct request *request = &port->table.requests[entry->index];
    request->route = ROUTE_PORT;
    request->port = port;
    if (entry->flags & WORK_COPIED && fits_in_submission(entry->kind, entry->length))
        copy_short(request->payload, entry->kind == WORK_SEND ? entry->send_bytes : entry->write_bytes,
                   entry->length);
    intake(poller, channel, request, &port->table, entry);
}

static OUT_OF_LINE void send_in_batch(struct poller *poller, struct channel *channel,
                                      const struct submission *entry)
{
    if (lane_may_append(&channel->qp, entry->length))
        lane_bundle(poller, channel, entry->send_bytes, entry->length);
    else
        lane_send(poller, channel, entry->send_bytes, entry->length, false);
}

INLINE bool send_by_lane(struct poller *poller, struct channel *channel, const struct submission *entry)
{
    if (entry->flags != WORK_COPIED || entry->length > SUBMISSION_SEND_BYTES ||
        !slot_is_live(&channel->slot, entry->channel) || !lane_may_send(channel, entry->length))
        return false;
    if (lane_is_lone(channel->qp.lane))
        lane_send(poller, channel, entry->send_bytes, entry->length, true);
    else
        send_in_batch(poller, channel, entry);
    return true;
}

/* Returns whether the operation has gone by the shm lane. */
INLINE bool take_lane(struct poller *poller, const struct submission *entry)
{
    const struct peal_queue *tables = poller->local;
    struct channel *channel = &tables->channels[id_index(entry->channel)];

    if (entry->kind == WORK_SEND)
        return send_by_lane(poller, channel, entry);
    if (entry->kind != WORK_WRITE || entry->flags != WORK_COPIED || entry->length > SUBMISSION_WRITE_BYTES)
        return false;

    const struct remote *remote = &tables->remotes[id_index(entry->remote)];
    return slot_is_live(&channel->slot, entry->channel) && slot_is_live(&remote->slot, entry->remote) &&
           lane_write_mapped(poller, channel, remote, entry->offset, entry->write_bytes, entry->length);
}

/* The notices of a batch share lines, each of which is a cache miss for both threads. */
INLINE void notify_success(struct poller *poller, struct port *port, uint32_t index)
{
    struct notice *run = port->run;

    if (run && run->outcome.immediate < NOTICE_FOLLOWERS) {
        run->outcome.flags = OUTCOME_RUN;
        run->followers[run->outcome.immediate++] = index;
    } else {
        port->run = port_notify(poller, port, &port->table.records[index], (struct outcome){0});
    }
}

INLINE void take_submission(struct poller *poller, struct port *port, const struct submission *entry)
{
    if (!take_lane(poller, entry)) {
        take_any(poller, port, entry);
        return;
    }
    /* Its notice is published after the doorbell. */
    if (!entry->is_quiet && likely(port_has_room(port))) {
        notify_success(poller, port, entry->index);
        return;
    }

    struct request *request = &port->table.requests[entry->index];
    request->route = ROUTE_PORT;
    request->port = port;
    request->outcome = (struct outcome){0};
    port_touch(poller, port);
    fifo_push(entry->is_quiet ? &port->silent : &port->overflow, &request->node);
}

static OUT_OF_LINE void take_submissions(struct poller *poller, struct port *port,
                                         const struct submission *entry, bool all)
{
    uint32_t limit = all ? port->submit_reader.mask + 1 : SUBMISSIONS_PER_PASS;

    do
        take_submission(poller, port, entry);
    while (--limit > 0 && (all || ring_expects_more(&port->submit_reader)) &&
           (entry = ring_take(&port->submit_reader)));
    store_release(&port->taken,
                  (uint64_t)ring_in_batch(&port->submit_reader) << 32 | port->submit_reader.next);
    ring_return_room(&port->submit_reader);
}

static RARE bool retry_overflow(struct poller *poller, struct port *port)
{
    bool moved = false;

    for (; port->overflow.first && ring_has_room(&port->notice_writer); moved = true) {
        const struct request *request = request_in(fifo_pop(&port->overflow));
        port_notify(poller, port, request->record, request->outcome);
    }
    return moved;
}

INLINE bool serve_ports(struct poller *poller, const struct queue_table *queue_table, bool all)
{
    bool moved = false;

    for (uint32_t i = 0; queue_table && i < queue_table->count; i++) {
        struct port *port = queue_table->ports[i];
        const struct submission *entry = ring_take(&port->submit_reader);
        if (entry) {
            take_submissions(poller, port, entry, all);
            moved = true;
        }
        if (unlikely(port->overflow.first))
            moved |= retry_overflow(poller, port);
    }
    return moved;
}

/* Whether the rest of a pass would surely find nothing. libibverbs cannot be asked without taking a CQE. */
INLINE bool poller_is_quiet(struct poller *poller)
{
    for (struct completion_source *source = load_acquire(&poller->sources); source; source = source->next) {
        if (source->provider == &shm_provider ? shm_has_work(shm_source_of(source))
                                              : source->provider != &mlx5_provider || mlx5_has_cqe(source))
            return false;
    }
    return !mailbox_has_mail(&poller->mailbox);
}

INLINE const struct queue_table *enter_queue_table(const struct poller *poller)
{
    queue_table_enter();
    /* Pairs with ROSTER in roster.c. */
    return load_acquire(&poller->queue_table);
}

bool poller_take_in(struct poller *poller, uint32_t looks)
{
    const struct queue_table *queue_table = enter_queue_table(poller);
    bool moved;

    while (!(moved = serve_ports(poller, queue_table, false)) && --looks > 0 && poller_is_quiet(poller))
        continue;
    /* What went by the lane is over, and need not wait for the rest of the pass. */
    if (poller->in_lane && !poller->active.first) {
        lane_ring(poller);
        if (poller->unpublished.first &&
            !container_of(poller->unpublished.first, struct port, unpublished_node)->silent.first)
            poller_publish(poller);
    }
    queue_table_leave();
    return moved;
}

void poller_drain_rings(struct poller *poller)
{
    serve_ports(poller, enter_queue_table(poller), true);
    queue_table_leave();
}

INLINE void publish_port(struct poller *poller, struct port *port)
{
    port->run = NULL;
    /* These only free records, and would have put a second miss before the notice that is waited for. */
    if (port->silent.first) {
        ring_publish(&port->notice_writer);
        for (struct fifo_node *node; (node = fifo_pop(&port->silent));)
            request_deliver(poller, request_in(node), (struct outcome){0});
    }
    port->is_unpublished = false;
    ring_publish(&port->notice_writer);
}

/* Its last notice may be all that a closed queue waits for, and its memory must outlast the wake-up. */
static OUT_OF_LINE void publish_and_wake(struct poller *poller, struct port *port)
{
    queue_table_enter();
    publish_port(poller, port);
    sleeper_wake(port->queue_sleeper);
    queue_table_leave();
}

void poller_publish(struct poller *poller)
{
    for (struct fifo_node *node; (node = fifo_pop(&poller->unpublished));) {
        struct port *port = container_of(node, struct port, unpublished_node);
        if (port->queue_sleeper)
            publish_and_wake(poller, port);
        else
            publish_port(poller, port);
    }
}
