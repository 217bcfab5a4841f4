/*
 * Stores an operation in its request, and turns its handles into addresses. Runs on the poller.
 *
 * The submitter checked the handles, but any may have ended since, so the poller checks them again. Nothing
 * that is live here can end before the poller lets it.
 */
#include "pollers/channel/split.h"

/* The channel is gone and its earlier requests have all completed, so failing this one now keeps order. */
static RARE void fail_without_channel(struct poller *poller, struct request *request)
{
    const struct outcome outcome = {.status = -ECANCELED,
                                    .flags = request->op.kind == OP_RECEIVE ? 0 : PEAL_NEVER_SENT};

    if (request->route == ROUTE_HANDLER)
        request->route = ROUTE_LOCAL;
    counter_add(&poller->counters.errors, 1);
    request_deliver(poller, request,
                    request->op.flags & OP_PART ? outcome_of_part(request, outcome) : outcome);
}

/* A stale handle ends the channel. Otherwise a later send could announce a write that was never made. */
static RARE void fail_stale(struct channel *channel, struct request *request)
{
    if (request->op.flags & OP_WARM) {
        channel_finish_warming(channel, request);
        return;
    }
    request_doom(request, -ESTALE);
    if (request->op.kind == OP_RECEIVE)
        fifo_push(&channel->receive_backlog, &request->node);
    else
        channel_push_backlog(channel, request);
    channel_fail(channel, -ESTALE);
}

/* Gives the request real SGEs if they all fit its list, as those of a send or a receive always do. */
static void resolve_list(struct channel *channel, struct request *request)
{
    const struct region_holds *holds = &channel->poller->holds;
    struct op *op = &request->op;
    struct sge sges[SGES_MAX] = {0};
    struct op resolved = {.list = sges};

    split_gather(channel, request, 0, UINT64_MAX, SGES_MAX, &resolved);
    if (resolved.length < op->length) {
        op->flags |= OP_SPREAD;
        return;
    }
    for (uint32_t i = 0; i < resolved.sge_count; i++)
        region_hold_again(holds, sges[i].region);
    for (uint32_t i = 0; i < op->sge_count; i++)
        region_drop(holds, op->list[i].region);
    memcpy(op->list, sges, resolved.sge_count * sizeof sges[0]);
    op->sge_count = resolved.sge_count;
    request->duties = DUTY_REGIONS;
}

/* For several slices, a region of several extents, or staged bytes. Returns false if a region has gone. */
static OUT_OF_LINE bool hold_list(struct channel *channel, struct request *request)
{
    union gather_entry *list = request->extras->list;
    struct op *op = &request->op;
    const uint32_t count = op->sge_count;

    if (count == 1 && op->slice.region.id == 0) {
        const struct extras *extras = request->extras;
        op->local = (struct sge){extras->staged, op->length, extras->staged_keys[channel->domain], 0};
        request->duties = 0;
        return true;
    }
    if (count == 1)
        list->slice = op->slice;
    request->duties = DUTY_REGIONS | DUTY_UNRESOLVED;
    op->flags |= OP_LISTED;
    op->list = &list->sge;
    op->sge_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        const struct peal_slice slice = list[i].slice;
        if (slice.length == 0)
            continue;
        if (slice.region.id == 0) {
            region_hold_again(&channel->poller->holds, 0);
            list[op->sge_count++].sge = (struct sge){request->extras->payload, slice.length,
                                                     request->extras->keys[channel->domain], 0};
            continue;
        }
        if (!region_hold(&channel->poller->holds, slice.region.id))
            return false;
        list[op->sge_count++].sge =
            (struct sge){(uint8_t *)(uintptr_t)slice.offset, slice.length, 0, id_index(slice.region.id)};
    }
    resolve_list(channel, request);
    return true;
}

/*
 * Points an operation at its local bytes, holding their regions. Returns false if one has gone. The bounds
 * were checked at submit, against the same generation of each region.
 */
INLINE bool hold_bytes(struct channel *channel, struct request *request)
{
    const struct region_holds *holds = &channel->poller->holds;
    struct op *op = &request->op;

    if (op->flags & OP_COPIED || op_is_atomic(op->kind) || op->length == 0) {
        request->duties = op_is_atomic(op->kind) ? DUTY_RESULT : 0;
        point_at_payload(channel, request);
        return true;
    }
    if (likely(op->sge_count == 1)) {
        const struct peal_slice slice = op->slice;
        const struct region *region = region_hold(holds, slice.region.id);
        if (likely(region && region->extents == &region->only)) {
            op->local =
                sge_in(&region->only, slice.offset, slice.length, channel->domain, id_index(slice.region.id));
            request->duties = DUTY_REGIONS;
            return true;
        }
        if (region)
            region_drop(holds, id_index(slice.region.id));
    }
    return hold_list(channel, request);
}

static OUT_OF_LINE bool find_window(const struct channel *channel, struct op *op)
{
    op->window = window_find(connection_windows(&channel->connection), op->immediate);
    op->flags |= OP_UNREADY;
    op->length = 0; /* no bytes move */
    return op->window;
}

/* Points an operation at its remote extent or its window. Returns false if there is none. */
INLINE bool find_target(const struct channel *channel, struct request *request)
{
    struct op *op = &request->op;

    if (unlikely(op_is_window(op->kind)))
        return find_window(channel, op);
    if (remote_is_keyed(op->remote)) {
        op->extent = request_take_key(request, op->remote);
        return true;
    }

    const struct remote *remote = remote_at(channel->poller->set, op->remote);
    if (unlikely(!slot_is_live(&remote->slot, op->remote)))
        return false;
    op->extent = remote->extents;
    if (likely(remote->extents == &remote->only))
        return true;
    split_locate(op);
    if (op->length > op->extent->length - op->offset)
        op->flags |= OP_SPREAD;
    return true;
}

static void take_receive(struct channel *channel, struct request *request)
{
    struct receive_queue *receives = &channel->connection.receives;

    handed_add(&channel->handed, request->op.immediate);
    if (unlikely(channel->pool))
        fifo_push(&channel->pool_share.idle, &request->node);
    else if (likely(!channel->receive_backlog.first &&
                    receives->queued - receives->retired < channel->receive_depth))
        receive_push(receives, &request->op);
    else
        fifo_push(&channel->receive_backlog, &request->node);
    channel_activate(channel->poller, channel);
}

void channel_take(struct poller *poller, uint64_t id, struct request *request)
{
    struct channel *channel = channel_at(poller->set, id);
    struct op *op = &request->op;

    if (unlikely(!slot_is_live(&channel->slot, id))) {
        if (channel_is_moving(channel, id))
            move_park(poller, channel, request);
        else
            fail_without_channel(poller, request);
        return;
    }

    const bool is_held = hold_bytes(channel, request);
    if (unlikely(op->flags & OP_PART))
        request->duties |= DUTY_PART;
    if (unlikely(!is_held ||
                 (op->kind != OP_SEND && op->kind != OP_RECEIVE && !find_target(channel, request))))
        fail_stale(channel, request);
    else if (op->kind == OP_RECEIVE)
        take_receive(channel, request);
    else
        channel->path->post(channel, request);
}
