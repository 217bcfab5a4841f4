/*
 * Submitting a send, a write or a read on the channel's own poller: from the caller's arguments into the
 * provider's work request, with no call between. This is compiled once for each provider, and a queue calls
 * the version that it last needed. Other pollers' channels, refusals and a full queue go to submit.c.
 */
#pragma once

#include "pollers/channel/post.h"
#include "pollers/channel/split.h"
#include "pollers/queue/checks.h"

INLINE bool may_accept(const struct peal_queue *local, const struct channel *channel, uint32_t flags)
{
    if (unlikely(channel->local_share->used[0] >= local->channel_cap))
        return false;
    return likely(!(flags & ~flags_for(PEAL_SEND))) && likely(local->free);
}

/* Takes the queue's first free record. The caller has put the tag there already, which frees a register. */
INLINE struct request *take_request(struct peal_queue *local, struct channel *channel, struct share *share,
                                    enum op_kind kind, size_t length, uint32_t flags)
{
    struct record *record = local->free;

    request_route(request_with(record), local->handler_mask & channel->handlers_route);
    record_describe(record, kind, load_relaxed(&channel->slot.id), length);
    record_take(local, record, &share->used[0], flags);
    return request_with(record);
}

/* The provider has written the work request. A quiet operation that is thereby finished needs no record. */
INLINE int64_t accept_posted(struct peal_queue *local, struct channel *channel, struct share *share,
                             enum op_kind kind, size_t length, uint32_t flags, enum posted posted)
{
    if (posted == POST_OVER) {
        note_posted(local->local, channel, NULL, kind == OP_SEND, length, 0, posted);
        return TICKET_OF_NOTHING;
    }

    struct request *request = take_request(local, channel, share, kind, length, flags & PEAL_QUIET);
    note_posted(local->local, channel, request, kind == OP_SEND, length, flags, posted);
    return record_renew_ticket(&request->record);
}

/*
 * For a copy that could not be posted. The fast path did not check whether the copy is too long or its
 * channel has just ended, since posting fails in both cases.
 */
INLINE bool may_wait(const struct channel *channel, size_t length)
{
    return likely(length <= PEAL_COPY_MAX) && likely(load_relaxed(&channel->slot.open));
}

static OUT_OF_LINE int64_t store_send(struct peal_queue *local, struct channel *channel, const void *data,
                                      size_t length, uint32_t flags)
{
    /* Where posting is the copy, a longer send that can go now needs no copy space. */
    if (provider_leaves_copy() && !provider_gathers_doorbells() && !KEEPS_OPERATIONS &&
        length > PEAL_COPY_MAX && channel_may_post_now(channel) && find_credit(channel)) {
        const enum posted posted =
            provider_post(&channel->connection,
                          &(struct op){OP_SEND, 1, (uint16_t)(flags & flags_for(PEAL_SEND)), .length = length,
                                       .local = {(uint8_t *)data, length, 0, 0}},
                          true);
        if (posted <= POST_OVER)
            return accept_posted(local, channel, channel->local_share, OP_SEND, length, flags, posted);
    }
    if (!may_wait(channel, length))
        return submit_send_copy(local, (struct peal_channel){load_relaxed(&channel->slot.id)}, data, length,
                                local->free->tag, flags);

    struct request *request = take_request(local, channel, channel->local_share, OP_SEND, length, flags);
    store_copy(channel, request, NULL, 0, data, length, flags, OP_SEND);
    return record_renew_ticket(&request->record);
}

static OUT_OF_LINE int64_t store_write(struct peal_queue *local, const struct remote *remote, uint64_t offset,
                                       const void *data, size_t length, uint32_t flags)
{
    if (!may_wait(remote->home, length))
        return submit_write_copy(local, (struct peal_remote){load_relaxed(&remote->slot.id)}, offset, data,
                                 length, local->free->tag, flags);

    struct request *request =
        take_request(local, remote->home, remote->home->local_share, OP_WRITE, length, flags);
    store_copy(remote->home, request, &remote->only, offset, data, length, flags, OP_WRITE);
    return record_renew_ticket(&request->record);
}

/*
 * `place` is read before the handle is checked: pairs with OWNER in setup.c. Only the channel's poller, which
 * is this thread, can end the channel, so both stay good.
 */
INLINE bool may_send(const struct peal_queue *local, struct peal_channel handle, size_t length,
                     struct channel **channel)
{
    if (unlikely(id_index(handle.id) >= local->channel_slots))
        return false;
    *channel = &local->channels[id_index(handle.id)];
    return likely(load_acquire(&(*channel)->place) == local->place) &&
           likely(slot_is_open(&(*channel)->slot, handle.id)) &&
           likely(length <= load_relaxed(&(*channel)->max_send));
}

static OUT_OF_LINE int64_t send_with_record(struct peal_queue *local, struct channel *channel,
                                            const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    struct share *share = channel->local_share;

    if (unlikely(!may_accept(local, channel, flags)))
        return submit_send_copy(local, (struct peal_channel){load_relaxed(&channel->slot.id)}, data, length,
                                tag, flags);

    local->free->tag = tag;

    const enum posted posted =
        try_write_copy(channel, request_with(local->free), NULL, 0, data, length, flags, OP_SEND);
    return unlikely(posted > POST_OVER)
               ? store_send(local, channel, data, length, flags)
               : accept_posted(local, channel, share, OP_SEND, length, flags, posted);
}
/* A quiet send that is finished once written takes no record, so it needs no room in the queue. */
static int64_t send_copy(struct peal_queue *local, struct peal_channel handle, const void *data,
                         size_t length, uint64_t tag, uint32_t flags)
{
    struct channel *channel = NULL;

    if (unlikely(!may_send(local, handle, length, &channel)) || unlikely(!data))
        return submit_send_copy(local, handle, data, length, tag, flags);
    if (!KEEPS_OPERATIONS && (flags & ~(uint32_t)PEAL_WARM) == PEAL_QUIET &&
        provider_may_spare_number(&channel->connection) &&
        likely(try_write_copy(channel, NULL, NULL, 0, data, length, PEAL_QUIET | (flags & PEAL_WARM),
                              OP_SEND) == POST_OVER))
        return accept_posted(local, channel, NULL, OP_SEND, length, 0, POST_OVER);
    return send_with_record(local, channel, data, length, tag, flags);
}

/* Holds a slice's region and returns it, if the operation may use the slice and one SGE can carry it. */
INLINE const struct region *hold_slice(const struct channel *channel, const struct peal_slice *slice,
                                       enum op_kind kind)
{
    const uint64_t id = slice->region.id;
    const struct region *region = region_hold(&channel->poller->holds, id);

    if (unlikely(!region))
        return NULL;
    if (likely(slot_is_open(&region->slot, id) && region->extents == &region->only &&
               load_relaxed(&region->usable_in) & load_relaxed(&channel->domain_bit) && slice->length > 0 &&
               range_fits(slice->offset, slice->length, load_relaxed(&region->length)) &&
               !(kind == OP_READ && load_relaxed(&region->flags) & PEAL_READ_ONLY)))
        return region;
    region_drop(&channel->poller->holds, id_index(id));
    return NULL;
}

/* Unless it KEEPS_OPERATIONS, the request keeps nothing of the send but the region that it holds. */
static int64_t send_slice(struct peal_queue *local, struct peal_channel handle,
                          const struct peal_slice *slice, uint64_t tag, uint32_t flags)
{
    const uint64_t id = slice->region.id;
    const uint64_t length = slice->length;
    struct channel *channel = NULL;
    const struct region *region =
        likely(may_send(local, handle, length, &channel) && may_accept(local, channel, flags))
            ? hold_slice(channel, slice, OP_SEND)
            : NULL;
    enum posted posted = POST_LATER;

    if (likely(region && channel_may_post_now(channel) && !awaits_fence(channel, flags) &&
               find_credit(channel)))
        posted =
            provider_post(&channel->connection,
                          &(struct op){OP_SEND, 1, (uint16_t)(flags & flags_for(PEAL_SEND)), .length = length,
                                       .local = sge_in(&region->only, slice->offset, length, channel->domain,
                                                       id_index(id))},
                          true);
    if (region && posted > POST_AWAITS_PEER)
        region_drop(&local->local->holds, id_index(id));
    if (unlikely(posted > POST_OVER))
        return submit_send(local, handle, slice, tag, flags);

    struct request *request = request_with(local->free);
    request->record.tag = tag;
    const int64_t ticket =
        accept_posted(local, channel, channel->local_share, OP_SEND, length, flags, posted);
    if (posted != POST_OVER) {
        channel_signal_next(channel);
        request->duties |= DUTY_REGIONS;
        request->op.flags = 0;
        request->op.sge_count = 1;
        request->op.local.region = id_index(id);
    }
    if (KEEPS_OPERATIONS)
        request->op =
            (struct op){OP_SEND, 1, (uint16_t)flags, .length = length,
                        .local = sge_in(&region->only, slice->offset, length, channel->domain, id_index(id))};
    return ticket;
}

/* The queue's first free record has the tag and the key. */
static OUT_OF_LINE int64_t store_keyed(struct peal_queue *local, struct channel *channel, uint64_t offset,
                                       const void *data, size_t length, uint32_t flags)
{
    const struct remote_extent *extent = &local->free->extras->keyed;
    const struct peal_channel handle = {load_relaxed(&channel->slot.id)};

    if (!may_wait(channel, length))
        return submit_write_copy(local, peal_remote_of(handle, (uint32_t)extent->key), offset, data, length,
                                 local->free->tag, flags);

    struct request *request = take_request(local, channel, channel->local_share, OP_WRITE, length, flags);
    store_copy(channel, request, extent, offset, data, length, flags, OP_WRITE);
    return record_renew_ticket(&request->record);
}

/* For a remote that has no slot. As in may_send(), `place` is read before the handle is checked. */
INLINE int64_t write_keyed_copy(struct peal_queue *local, struct peal_remote handle, uint64_t offset,
                                const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    if (likely(keyed_remote_slot(handle.id) < local->channel_slots)) {
        struct channel *channel = &local->channels[keyed_remote_slot(handle.id)];
        uint64_t end;
        if (likely(load_acquire(&channel->place) == local->place) &&
            likely(load_acquire(&channel->copy_remote_bits) == id_index(handle.id)) &&
            likely(!__builtin_add_overflow(offset, length, &end)) && likely(data) &&
            may_accept(local, channel, flags)) {
            local->free->tag = tag;
            const enum posted posted =
                try_write_copy(channel, request_with(local->free),
                               KEEPS_OPERATIONS ? request_take_key(request_with(local->free), handle.id)
                                                : &(struct remote_extent){.key = handle.id >> 32},
                               offset, data, length, flags, OP_WRITE);
            if (likely(posted <= POST_OVER))
                return accept_posted(local, channel, channel->local_share, OP_WRITE, length, flags, posted);
            (void)request_take_key(request_with(local->free), handle.id);
            return store_keyed(local, channel, offset, data, length, flags);
        }
    }
    return submit_write_copy(local, handle, offset, data, length, tag, flags);
}

static int64_t write_copy(struct peal_queue *local, struct peal_remote handle, uint64_t offset,
                          const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    if (likely(id_index(handle.id) < local->remote_slots)) {
        const struct remote *remote = &local->remotes[id_index(handle.id)];
        uint64_t end;
        /* As in may_send(). Pairs with REMOTE in runtime/memory/remotes.c. */
        if (likely(load_acquire(&remote->place) == local->place) &&
            likely(slot_is_open(&remote->slot, handle.id)) &&
            likely(!__builtin_add_overflow(offset, length, &end)) && likely(end < remote->copy_limit) &&
            likely(data) && may_accept(local, remote->home, flags)) {
            struct channel *channel = remote->home;
            local->free->tag = tag;
            const enum posted posted = try_write_copy(channel, request_with(local->free), &remote->only,
                                                      offset, data, length, flags, OP_WRITE);
            return unlikely(posted > POST_OVER)
                       ? store_write(local, remote, offset, data, length, flags)
                       : accept_posted(local, channel, channel->local_share, OP_WRITE, length, flags, posted);
        }
        return submit_write_copy(local, handle, offset, data, length, tag, flags);
    }
    return write_keyed_copy(local, handle, offset, data, length, tag, flags);
}

/*
 * The channel of a remote that this poller reaches, up to `end` and with that right; or NULL. For an imported
 * remote the bytes must lie in the first extent, which is put in `extent`. `place` is read before the handle.
 */
INLINE struct channel *channel_reaching(const struct peal_queue *local, struct peal_remote handle,
                                        uint64_t end, uint32_t right, const struct remote_extent **extent)
{
    if (id_index(handle.id) < local->remote_slots) {
        const struct remote *remote = &local->remotes[id_index(handle.id)];
        *extent = &remote->only;
        return likely(load_acquire(&remote->place) == local->place &&
                      slot_is_open(&remote->slot, handle.id) && load_relaxed(&remote->rights) & right &&
                      end <= remote->only.length && load_relaxed(&remote->home->slot.open))
                   ? remote->home
                   : NULL;
    }
    if (unlikely(keyed_remote_slot(handle.id) >= local->channel_slots))
        return NULL;

    struct channel *channel = &local->channels[keyed_remote_slot(handle.id)];
    return likely(load_acquire(&channel->place) == local->place &&
                  keyed_remote_bits(load_acquire(&channel->slot.open)) == id_index(handle.id) &&
                  load_relaxed(&channel->key_rights) & right)
               ? channel
               : NULL;
}

INLINE int64_t transfer(struct peal_queue *local, struct peal_remote handle, uint64_t offset,
                        const struct peal_slice *slice, uint64_t tag, uint32_t flags, enum op_kind kind)
{
    const uint32_t right = kind == OP_WRITE ? PEAL_REMOTE_WRITE : PEAL_REMOTE_READ;
    const struct remote_extent *extent = NULL;
    uint64_t end;
    struct channel *channel = likely(!__builtin_add_overflow(offset, slice->length, &end))
                                  ? channel_reaching(local, handle, end, right, &extent)
                                  : NULL;
    const struct region *region =
        likely(channel && may_accept(local, channel, flags)) ? hold_slice(channel, slice, kind) : NULL;

    if (unlikely(!region))
        return (kind == OP_WRITE ? submit_write : submit_read)(local, handle, offset, slice, tag, flags);
    local->free->tag = tag;

    struct request *request = take_request(local, channel, channel->local_share, kind, slice->length, flags);
    const int64_t ticket = record_renew_ticket(&request->record);
    struct op *op = &request->op;
    request->duties = DUTY_REGIONS;
    op->extent = extent ? extent : request_take_key(request, handle.id);
    op->offset = offset;
    op->local =
        sge_in(&region->only, slice->offset, slice->length, channel->domain, id_index(slice->region.id));
    op->length = slice->length;
    op->kind = (uint8_t)kind;
    op->sge_count = 1;
    op->flags = (uint16_t)(flags & flags_for(kind));
    post_stored(channel, request);
    return ticket;
}

static int64_t write_slice(struct peal_queue *local, struct peal_remote handle, uint64_t offset,
                           const struct peal_slice *source, uint64_t tag, uint32_t flags)
{
    return transfer(local, handle, offset, source, tag, flags, OP_WRITE);
}

static int64_t read_slice(struct peal_queue *local, struct peal_remote handle, uint64_t offset,
                          const struct peal_slice *destination, uint64_t tag, uint32_t flags)
{
    return transfer(local, handle, offset, destination, tag, flags, OP_READ);
}
