/* Hands slots out and takes them back, under the runtime's lock. */
#include "verbs/memory/table.h"

#include "verbs/base/error.h"
#include "verbs/os/pages.h"
#include "verbs/os/random.h"

enum {
    /* Free slots that wait before the oldest is reused, so that an ended object can still be described. */
    QUARANTINE = 64,
};

static struct slot *slot_at(const struct table *table, uint32_t index)
{
    return table_at(table, index, table->stride);
}

int table_open(struct table *table, uint32_t limit, size_t stride)
{
    /* A random first generation tells this table's handles from another's. */
    *table = (struct table){
        .capacity = limit + 1, .stride = (uint32_t)stride, .used = 1, .generation = (uint32_t)random_u64()};
    table->slots = pages_reserve(table->capacity * stride, "a table of handles");
    if (!table->slots)
        return -ENOMEM;

    /* No id that leads to slot 0 can equal this, whose index is in range and not 0. */
    struct slot *none = slot_at(table, 0);
    store_relaxed(&none->id, 1);
    slot_publish(none);
    return 0;
}

void table_close(struct table *table)
{
    pages_free(table->slots, (size_t)table->capacity * table->stride);
}

void *table_take(struct table *table)
{
    const bool exhausted = table->used == table->capacity;
    uint32_t index;

    if (table->free_count > (exhausted ? 0 : QUARANTINE)) {
        index = table->first_free;
        table->first_free = slot_at(table, index)->next_free;
        table->free_count--;
    } else if (!exhausted) {
        index = table->used++;
    } else {
        return NULL;
    }

    struct slot *slot = slot_at(table, index);
    const uint64_t last = load_relaxed(&slot->id);
    const uint32_t generation = last ? (uint32_t)(last >> 32) + 1 : table->generation;
    store_relaxed(&slot->id, (uint64_t)generation << 32 | index);
    return slot;
}

void table_return(struct table *table, struct slot *slot)
{
    const uint32_t index = id_index(load_relaxed(&slot->id));

    store_relaxed(&slot->open, 0);
    store_relaxed(&slot->live, 0);
    if (table->free_count++ == 0)
        table->first_free = index;
    else
        slot_at(table, table->last_free)->next_free = index;
    table->last_free = index;
}
