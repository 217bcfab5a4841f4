/*
 * Turns a submission into a request on its channel. Runs on the poller: for each entry of a submit ring, and
 * inside the submitting call for its own queue.
 *
 * The submitter checked the handles, but any may have ended since, so the poller checks them again. Nothing
 * that is live here can end before the poller lets it.
 */
#ifndef PEAL_POLLERS_INTAKE_H
#define PEAL_POLLERS_INTAKE_H

#include "pollers/finish.h"

RARE void intake_no_channel(struct poller *poller, struct request *request);
RARE void intake_stale(struct channel *channel, struct request *request);
bool intake_list(struct poller *poller, const struct channel *channel, struct request *request,
                 union gather_entry *list, uint32_t count);

/* Holds a slice's region. Its bounds were checked at submit, against this same generation. */
INLINE bool intake_slice(struct poller *poller, const struct channel *channel, struct peal_slice slice,
                         struct segment *segment)
{
    const struct region *region = region_hold(&poller->holds, slice.region.id);

    if (unlikely(!region))
        return false;
    *segment = (struct segment){region->address + slice.offset, slice.length,
                                region->registration.keys[channel->domain], id_index(slice.region.id)};
    return true;
}

/* Points a request at its local bytes. Returns false if a region has gone. */
INLINE bool intake_bytes(struct poller *poller, const struct channel *channel, struct request *request,
                         const struct request_table *table, const struct submission *entry, struct work *work)
{
    work->segments = request->work.segments = &request->single;
    if (entry->flags & WORK_COPIED || work_is_atomic(entry->kind)) {
        request->single.address = request->payload;
        request->single.length = entry->length;
        request->single.key = table->keys[channel->domain];
        request->duties = work_is_atomic(entry->kind) ? DUTY_RESULT : 0;
        work->segment_count = request->work.segment_count = entry->length > 0;
        return true;
    }

    request->duties = DUTY_REGIONS;
    request->work.segment_count = 0;
    if (unlikely(entry->slice_count > 1)) {
        const bool held =
            intake_list(poller, channel, request, table->lists[entry->index], entry->slice_count);
        work->segment_count = request->work.segment_count;
        return held;
    }
    const struct peal_slice slice = {{entry->region}, entry->region_offset, entry->length};
    if (entry->length > 0 && !intake_slice(poller, channel, slice, &request->single))
        return false;
    work->segment_count = request->work.segment_count = entry->length > 0;
    return true;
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

    bool usable = intake_bytes(poller, channel, request, table, entry, &work);
    if (work.kind != WORK_SEND && work.kind != WORK_RECEIVE) {
        const struct remote *remote = remote_at(poller->crew, entry->remote);
        usable = usable && slot_is_live(&remote->slot, entry->remote);
        request->work.window = &remote->window;
        request->work.offset = entry->offset;
        if (work_is_atomic(work.kind)) {
            request->work.operand = entry->operand;
            request->work.expected = entry->expected;
        }
    }

    if (unlikely(!usable))
        intake_stale(channel, request);
    else if (work.kind == WORK_RECEIVE)
        channel_append_receive(poller, channel, request);
    else
        channel_append_send(poller, channel, request, &work);
}

#endif
