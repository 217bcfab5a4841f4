/*
 * Finds accepted operations that are still in a submit ring, by the handles that their submitters saved. The
 * poller knows nothing of those operations yet, so whoever ends a channel, a remote or a region looks here
 * first. Any thread.
 */
#include "pollers/poller/queue_table.h"

/*
 * Reads a word that a queue's thread writes with plain stores, which keep its submit short. The value matters
 * only if the write happened before this search began.
 */
static OUT_OF_LINE __attribute__((no_sanitize("thread"))) uint32_t peek(const volatile uint32_t *word)
{
    return *word;
}

/* Reads as peek() does. Returns the channel of the record's operation, or 0 if the record has none pending.
 */
static OUT_OF_LINE __attribute__((no_sanitize("thread"))) uint64_t
peek_channel(const volatile struct record *record)
{
    const uint8_t state = record->state;

    return state == RECORD_FREE || state == RECORD_CACHED ? 0 : record->channel;
}

static bool names_region(const struct request *request, uint32_t shape, uint32_t slot)
{
    for (uint32_t i = 1; i < (shape & SHAPE_SLICE_COUNT); i++)
        if (peek(&request->extras->region_slots[i]) == slot)
            return true;
    return shape >> SHAPE_REGION_SHIFT == slot;
}

static bool names(const struct ring_pair *pair, uint32_t index, enum handle_kind kind, uint64_t id)
{
    const uint64_t channel_id = peek_channel(&pair->requests[index].record);
    const uint64_t target = load_relaxed(&pair->handles[index].target);

    /* Positions wrap, so the last entry of a record that has lain idle for 4 GiB seems to be in the ring. */
    if (channel_id == 0)
        return false;
    if (kind == HANDLE_CHANNEL || kind == HANDLE_CHANNEL_WITH_RECEIVES)
        return channel_id == id && (target != 0 || kind != HANDLE_CHANNEL);
    if (kind == HANDLE_REMOTE)
        return load_relaxed(&pair->handles[index].shape) & SHAPE_ONE_SIDED && target == id;
    return names_region(&pair->requests[index], load_relaxed(&pair->handles[index].shape), id_index(id));
}

struct ring_pair *untaken_find(const struct poller *poller, enum handle_kind kind, uint64_t id)
{
    /* Pairs with TABLE in queue_table.c. */
    const struct queue_table *table = load_acquire(&poller->queue_table);

    for (uint32_t i = 0; table && i < table->count; i++) {
        struct ring_pair *pair = table->pairs[i];
        /* Pairs with TAKEN in ring_pairs.c. */
        const uint32_t taken = (uint32_t)load_acquire(&pair->taken);
        const uint32_t untaken_bytes = peek(&pair->submit_writer.next) - taken;

        for (uint32_t index = 1; untaken_bytes > 0 && index <= pair->record_count; index++)
            /* Pairs with HANDLES in pollers/queue/accept.h. */
            if (load_acquire(&pair->handles[index].end) - taken - 1 < untaken_bytes &&
                names(pair, index, kind, id))
                return pair;
    }
    return NULL;
}

bool untaken_on_channel(struct poller *poller, uint64_t channel_id)
{
    queue_table_enter(poller);
    const bool found = untaken_find(poller, HANDLE_CHANNEL, channel_id) != NULL;
    queue_table_leave(poller);
    return found;
}
