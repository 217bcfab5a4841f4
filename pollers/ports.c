/* The poller's end of its queues' rings: submissions in, and notices out. */
#include "pollers/intake.h"
#include "pollers/lane.h"
#include "pollers/roster.h"
#include "pollers/stages.h"

enum {
    SUBMISSIONS_PER_PASS = 256, /* from one port */
};

static OUT_OF_LINE void take_any(struct poller *poller, struct port *port, const struct submission *entry)
{
    struct channel *channel = channel_at(poller->crew, entry->channel);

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

/* Returns whether the operation has gone by the shm lane. */
INLINE bool take_lane(struct poller *poller, const struct submission *entry)
{
    const struct peal_queue *tables = poller->local;
    struct channel *channel = &tables->channels[id_index(entry->channel)];

    if (entry->kind == WORK_SEND)
        return entry->flags == WORK_COPIED && entry->length <= SUBMISSION_SEND_BYTES &&
               slot_is_live(&channel->slot, entry->channel) &&
               lane_send(poller, channel, entry->send_bytes, entry->length);
    if (entry->kind != WORK_WRITE || entry->flags != WORK_COPIED || entry->length > SUBMISSION_WRITE_BYTES)
        return false;

    const struct remote *remote = &tables->remotes[id_index(entry->remote)];
    return slot_is_live(&channel->slot, entry->channel) && slot_is_live(&remote->slot, entry->remote) &&
           lane_write_mapped(poller, channel, remote, entry->offset, entry->write_bytes, entry->length);
}

INLINE void take_submission(struct poller *poller, struct port *port, const struct submission *entry)
{
    if (!take_lane(poller, entry)) {
        take_any(poller, port, entry);
        return;
    }
    /* Its notice is published after the doorbell. */
    if (!entry->is_quiet && likely(port_has_room(port))) {
        port_notify(poller, port, &port->table.records[entry->index], (struct outcome){0});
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

INLINE bool serve_ports(struct poller *poller, bool all)
{
    bool moved = false;

    roster_enter();
    /* Pairs with ROSTER in roster.c. */
    const struct roster *roster = load_acquire(&poller->roster);
    for (uint32_t i = 0; roster && i < roster->count; i++) {
        struct port *port = roster->ports[i];
        const struct submission *entry = ring_take(&port->submit_reader);
        if (entry) {
            take_submissions(poller, port, entry, all);
            moved = true;
        }
        if (unlikely(port->overflow.first))
            moved |= retry_overflow(poller, port);
    }
    roster_leave();
    return moved;
}

bool poller_take_in(struct poller *poller)
{
    return serve_ports(poller, false);
}

void poller_drain_rings(struct poller *poller)
{
    serve_ports(poller, true);
}

static void publish_port(struct poller *poller, struct port *port)
{
    ring_publish(&port->notice_writer);
    /* These only free records, and would have put a second cache miss before the notice that is waited for.
     */
    if (port->silent.first) {
        for (struct fifo_node *node; (node = fifo_pop(&port->silent));)
            request_deliver(poller, request_in(node), (struct outcome){0});
        ring_publish(&port->notice_writer);
    }
    port->is_unpublished = false;
    if (port->queue_sleeper)
        sleeper_wake(port->queue_sleeper);
}

void poller_publish(struct poller *poller)
{
    /* Its last notice may be all that a closed queue waits for, and its memory must outlast the wake-up. */
    roster_enter();
    for (struct fifo_node *node; (node = fifo_pop(&poller->unpublished));)
        publish_port(poller, container_of(node, struct port, unpublished_node));
    roster_leave();
}
