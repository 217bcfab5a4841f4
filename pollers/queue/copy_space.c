/*
 * Allocates from a queue's copy space, on the queue's thread. Nothing frees a span: a later search finds that
 * its record has moved on. So retiring and reaping know nothing of the space, and pay nothing for it.
 */
#include "pollers/state/copy_space.h"

#include "verbs/memory/table.h"

static uint32_t blocks_for(size_t length)
{
    return (uint32_t)((length + COPY_BLOCK_BYTES - 1) / COPY_BLOCK_BYTES);
}

/* Returns whether a span that is in use starts here. One that is over is dropped. */
INLINE bool is_in_use(struct copy_space *space, struct copy_span *span)
{
    if (!span->record)
        return false;
    if (copy_span_is_in_use(span))
        return true;
    space->used -= span->blocks;
    space->held[span->channel_slot] -= span->blocks;
    span->record = NULL;
    return false;
}

bool copy_space_sweep(struct copy_space *space)
{
    for (uint32_t block = 0, left = space->used; left > 0;) {
        struct copy_span *span = &space->spans[block];
        block += span->record ? span->blocks : 1;
        left -= span->record ? span->blocks : 0;
        (void)is_in_use(space, span);
    }
    space->cursor = 0;
    return space->used == 0;
}

/*
 * A channel may take more only while it holds less than half as much as is free. The last quarter is for
 * channels with credit, whose sends will not wait for a peer.
 */
static bool is_within_share(const struct copy_space *space, uint32_t channel_slot, uint32_t wanted,
                            bool has_credit)
{
    const uint32_t free = space->blocks - space->used;

    return 2 * space->held[channel_slot] < free && wanted + (has_credit ? 0 : space->blocks / 4) <= free;
}

static uint8_t *search(struct copy_space *space, uint32_t wanted)
{
    uint32_t start = space->cursor;

    for (uint32_t block = start; start + wanted <= space->blocks;) {
        if (block - start == wanted)
            return space->bytes + (size_t)start * COPY_BLOCK_BYTES;
        if (is_in_use(space, &space->spans[block]))
            start = block += space->spans[block].blocks;
        else
            block++;
    }
    return NULL;
}

uint8_t *copy_space_find(struct copy_space *space, uint32_t channel_slot, size_t length, bool has_credit)
{
    const uint32_t wanted = blocks_for(length);
    uint8_t *bytes = is_within_share(space, channel_slot, wanted, has_credit) ? search(space, wanted) : NULL;

    if (likely(bytes))
        return bytes;
    (void)copy_space_sweep(space);
    return is_within_share(space, channel_slot, wanted, has_credit) ? search(space, wanted) : NULL;
}

void copy_space_take(struct copy_space *space, uint8_t *bytes, const struct record *record)
{
    struct copy_span *span = &space->spans[(size_t)(bytes - space->bytes) / COPY_BLOCK_BYTES];

    record->extras->staged = bytes;
    record->extras->staged_keys = record->extras->keys;
    record->extras->span = span;
    *span = (struct copy_span){record, record->ticket, blocks_for(record->length), id_index(record->channel)};
    space->used += span->blocks;
    space->held[span->channel_slot] += span->blocks;
    space->cursor = (uint32_t)(span - space->spans) + span->blocks;
}
