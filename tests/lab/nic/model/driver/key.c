/* Memory keys, and the cache in which the driver keeps freed ones for later registrations. Any thread. */
#include "tests/lab/nic/model/model.h"

#include <unistd.h>

enum {
    HANDLE_SHIFT = 8,
    VARIANTS = 251, /* a prime, so that variants do not come round in step with handles */
    SMALLEST_ORDER = 2,
    ORDERS = 64,
};

struct key {
    struct object object;
    uint32_t value;
    struct mr *mr; /* NULL in the cache */
    struct key *next;
};

/* A stack for each power of two of pages. */
static struct key *cache[NIC_MAX_DEVICES][ORDERS];

static struct key **stack_for(const struct mr *mr)
{
    uint64_t page_bytes = (unsigned)getpagesize();
    uint64_t last_page = (mr->address % page_bytes + mr->bytes - 1) / page_bytes;
    unsigned order = SMALLEST_ORDER;
    while (last_page >> order)
        order++;
    return &cache[mr->object.context->device][order];
}

uint32_t key_take(struct mr *mr)
{
    static uint32_t keys_made;
    struct key **stack = stack_for(mr), *key = *stack;
    if (key && nic.settings.reuse_keys) {
        *stack = key->next;
    } else {
        key = object_create(NULL, OBJECT_KEY, sizeof *key);
        /* With the node mixed in, two processes that do the same things still get different keys. */
        key->value = key->object.handle << HANDLE_SHIFT | (nic.node + keys_made++) % VARIANTS;
    }
    key->mr = mr;
    return key->value;
}

void key_give_back(const struct mr *mr)
{
    struct key **stack = stack_for(mr), *key = object_find_anywhere(OBJECT_KEY, mr->key >> HANDLE_SHIFT);
    if (!nic.settings.reuse_keys) {
        object_release(&key->object);
        return;
    }
    key->mr = NULL;
    key->next = *stack;
    *stack = key;
}

struct mr *mr_find(uint32_t key)
{
    const struct key *found = object_find_anywhere(OBJECT_KEY, key >> HANDLE_SHIFT);
    return found && found->value == key ? found->mr : NULL;
}
