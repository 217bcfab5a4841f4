/*
 * Turns a submission into a request on its channel. Runs on the poller: for each entry of a submit ring, and
 * inside the submitting call for its own queue.
 *
 * The submitter checked the handles, but any may have ended since, so the poller checks them again. Nothing
 * that is live here can end before the poller lets it.
 */
#ifndef PEAL_POLLERS_INTAKE_H
#define PEAL_POLLERS_INTAKE_H

#include "pollers/channel/split.h"
#include "pollers/channel/trace.h"

RARE void intake_no_channel(struct poller *poller, struct request *request);
void intake_warm(struct poller *poller, struct channel *channel, struct request *request);
RARE void intake_stale(struct channel *channel, struct request *request);
/* For several slices, or a region of several extents. Returns false if a region has gone. */
bool intake_list(struct poller *poller, const struct channel *channel, struct request *request,
                 union gather_entry *list, uint32_t count);
/* For a remote of several extents. */
void intake_locate(struct request *request);

/*
 * Points a request at its local bytes, holding their regions. Returns false if one has gone. The bounds were
 * checked at submit, against this same generation.
 */
INLINE bool intake_bytes(struct poller *poller, const struct channel *channel, struct request *request,
                         const struct request_table *table, const struct submission *entry, struct work *work)
{
    request->work.sges = &request->single;
    work->sge_count = request->work.sge_count = entry->length > 0;
    request->duties = work_is_atomic(entry->kind) ? DUTY_RESULT : 0;
    if (entry->flags & WORK_COPIED || work_is_atomic(entry->kind)) {
        request->single.address = request->payload;
        request->single.length = entry->length;
        request->single.key = table->keys[channel->domain];
        return true;
    }
    if (entry->length == 0)
        return true;

    union gather_entry *list = table->lists[entry->index];
    if (likely(entry->slice_count == 1)) {
        const struct region *region = region_hold(&poller->holds, entry->region);
        if (likely(region && region->extents == &region->only)) {
            request->single = sge_in(&region->only, entry->region_offset, entry->length, channel->domain,
                                     id_index(entry->region));
            request->duties = DUTY_REGIONS;
            return true;
        }
        if (region)
            region_drop(&poller->holds, id_index(entry->region));
        list->slice = (struct peal_slice){{entry->region}, entry->region_offset, entry->length};
    }

    const bool held = intake_list(poller, channel, request, list, entry->slice_count);
    work->sge_count = request->work.sge_count;
    work->flags = request->work.flags;
    return held;
}

/* The caller has set the request's route, and put copied bytes in its payload. */
INLINE void intake(struct poller *poller, struct channel *channel, struct request *request,
                   const struct request_table *table, const struct submission *entry)
{
    struct work work = {.kind = entry->kind, .flags = entry->flags, .length = entry->length};

    request->work.kind = work.kind;
    request->work.flags = work.flags;
    request->work.length = work.length;
    request->work.immediate = entry->immediate;
    if (unlikely(!slot_is_live(&channel->slot, entry->channel))) {
        intake_no_channel(poller, request);
        return;
    }
    if (unlikely(work.flags & WORK_WARM)) {
        intake_warm(poller, channel, request);
        return;
    }
    if (unlikely(!intake_bytes(poller, channel, request, table, entry, &work))) {
        intake_stale(channel, request);
        return;
    }
    if (work.kind == WORK_RECEIVE) {
        channel_append_receive(poller, channel, request);
        return;
    }
    poller_count_operation(poller, work.length);
    if (unlikely(work.flags & WORK_TRACE)) {
        work.flags = request->work.flags &= (uint8_t)~WORK_TRACE;
        trace_taken(channel, request);
    }
    if (work.kind != WORK_SEND) {
        const struct remote *remote = remote_at(poller->set, entry->remote);
        if (unlikely(!slot_is_live(&remote->slot, entry->remote))) {
            intake_stale(channel, request);
            return;
        }
        request->work.window = remote->windows;
        request->work.offset = entry->offset;
        if (work_is_atomic(work.kind)) {
            request->work.operand = entry->operand;
            request->work.expected = entry->expected;
        }
        if (unlikely(remote->windows != &remote->only)) {
            intake_locate(request);
            channel_append_send(poller, channel, request, &request->work);
            return;
        }
    }
    channel_append_send(poller, channel, request, &work);
}

#endif
