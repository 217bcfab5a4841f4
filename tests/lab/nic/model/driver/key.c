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
    struct object *owner; /* an MR, a window or an indirect key; NULL in the cache */
    struct key *next;
};

/* A stack for each power of two of pages. The first, which no MR has, is for windows and indirect keys. */
static struct key *cache[NIC_MAX_DEVICES][ORDERS];

static struct key **stack_for(const struct object *owner)
{
    if (owner->kind != OBJECT_MR)
        return &cache[owner->context->device][0];

    const struct mr *mr = (const struct mr *)owner;
    uint64_t page_bytes = (unsigned)getpagesize();
    uint64_t last_page = (mr->address % page_bytes + mr->bytes - 1) / page_bytes;
    unsigned order = SMALLEST_ORDER;
    while (last_page >> order)
        order++;
    return &cache[mr->object.context->device][order];
}

uint32_t key_take(struct object *owner)
{
    static uint32_t keys_made;
    struct key **stack = stack_for(owner), *key = *stack;
    if (key && nic.settings.reuse_keys) {
        *stack = key->next;
    } else {
        key = object_create(NULL, OBJECT_KEY, sizeof *key);
        /* With the node mixed in, two processes that do the same things still get different keys. */
        key->value = key->object.handle << HANDLE_SHIFT | (nic.node + keys_made++) % VARIANTS;
    }
    key->owner = owner;
    return key->value;
}

void key_give_back(const struct object *owner, uint32_t value)
{
    struct key **stack = stack_for(owner), *key = object_find_anywhere(OBJECT_KEY, value >> HANDLE_SHIFT);
    if (!nic.settings.reuse_keys) {
        object_release(&key->object);
        return;
    }
    key->owner = NULL;
    key->next = *stack;
    *stack = key;
}

static struct object *owner_at_index(uint32_t key)
{
    const struct key *found = object_find_anywhere(OBJECT_KEY, key >> HANDLE_SHIFT);
    return found ? found->owner : NULL;
}

struct mr *mr_find(uint32_t key)
{
    struct mr *mr = (struct mr *)owner_at_index(key);
    return mr && mr->object.kind == OBJECT_MR && mr->key == key ? mr : NULL;
}

/* Valid or free, and whatever the key's low byte. */
struct indirect *indirect_at_index(uint32_t key)
{
    struct object *owner = owner_at_index(key);
    return owner && owner->kind != OBJECT_MR ? (struct indirect *)owner : NULL;
}

struct indirect *indirect_find(uint32_t key)
{
    struct indirect *indirect = indirect_at_index(key);
    return indirect && !indirect->is_free && indirect->key == key ? indirect : NULL;
}
