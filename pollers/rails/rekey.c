/* Gives a channel's local bytes the lkeys of another rail. Runs on the poller. */
#include "pollers/state/queue.h"

/* A channel with rails uses no indirect key of its own, so each SGE lies in one extent. */
uint32_t rails_local_key(const struct channel *channel, const struct request *request, const struct sge *sge,
                         uint32_t to)
{
    if (sge->region == 0)
        return request->op.kind == OP_SEND && sge->length > 0 && sge->address != request->extras->payload
                   ? request->extras->staged_keys[to]
                   : request->extras->keys[to];
    if (request->duties & DUTY_UNRESOLVED)
        return 0;

    const struct extent *extent = region_at(&channel->poller->set->regions, sge->region)->extents;
    while (extent->registration.keys[channel->domain] != sge->key ||
           !range_fits((uintptr_t)sge->address - extent->range.address, sge->length, extent->range.length))
        extent++;
    return extent->registration.keys[to];
}

static void rekey(const struct channel *channel, struct request *request, uint32_t to)
{
    struct op *op = &request->op;

    if (!(op->flags & OP_LISTED))
        op->local.key = rails_local_key(channel, request, &op->local, to);
    for (uint32_t i = 0; op->flags & OP_LISTED && i < op->sge_count; i++)
        op->list[i].key = rails_local_key(channel, request, &op->list[i], to);
}

static void rekey_all(const struct channel *channel, const struct fifo *requests, uint32_t to)
{
    for (struct fifo_node *node = requests->first; node; node = node->next)
        if (request_in(node)->route != ROUTE_MARKER)
            rekey(channel, request_in(node), to);
}

void rails_take_connection(struct channel *channel)
{
    const struct receive_queue *receives = &channel->connection.receives;
    const uint32_t to = channel->connection.source->domain->index;
    const uint32_t buffers = load_relaxed(&channel->buffer_count);
    const struct ibv_mr *buffers_mr = rail_of(channel->rails, to)->buffers_mr;

    channel->rails->placed_requests = load_relaxed(&channel->counters.work_requests);
    channel->rails->has_read_back = false;
    if (to == channel->domain)
        return;
    rekey_all(channel, &channel->backlog, to);
    rekey_all(channel, &channel->receive_backlog, to);
    for (uint32_t counter = receives->retired; buffers == 0 && counter != receives->queued; counter++)
        rekey(channel, request_of(*receive_at(receives, counter)), to);
    for (uint32_t i = 0; i < buffers; i++)
        channel->requests[i].op.local.key = local_key(buffers_mr ? buffers_mr : channel->buffers_mr);
    channel->domain = to;
}
