/* The table from handles to objects, which all of a process's contexts share. Any thread. */
#include "tests/lab/nic/model/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIRST_HANDLE = 2, /* a key is a handle and a byte, and 0x100 is MLX5_INVALID_LKEY */
    FIRST_CAPACITY = 1024,
};

static struct object **table;
static uint32_t capacity, occupied, cursor;

/* Hardware does not run out of memory halfway through a request, so there is no honest way to go on. */
static void *require(void *memory)
{
    if (!memory) {
        fputs("software NIC: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *allocate(size_t bytes)
{
    return require(calloc(1, bytes ? bytes : 1));
}

void *reallocate(void *memory, size_t bytes)
{
    return require(realloc(memory, bytes));
}

/* The cursor goes round a table that is at least half empty, so a stale handle stays invalid for long. */
static uint32_t free_handle(void)
{
    if (occupied >= capacity / 2) {
        uint32_t grown = capacity ? 2 * capacity : FIRST_CAPACITY;
        table = reallocate(table, grown * sizeof(struct object *));
        memset(table + capacity, 0, (grown - capacity) * sizeof(struct object *));
        capacity = grown;
    }
    do
        cursor = (cursor + 1) % capacity;
    while (cursor < FIRST_HANDLE || table[cursor]);
    return cursor;
}

void *object_create(struct context *context, enum object_kind kind, size_t bytes)
{
    struct object *object = allocate(bytes);
    *object = (struct object){.kind = kind, .handle = free_handle(), .context = context};
    table[object->handle] = object;
    occupied++;
    nic.live[kind]++;
    return object;
}

void *object_find_anywhere(enum object_kind kind, uint64_t handle)
{
    struct object *object = handle < capacity ? table[handle] : NULL;
    return object && object->kind == kind ? object : NULL;
}

void *object_find(const struct context *context, enum object_kind kind, uint64_t handle)
{
    struct object *object = object_find_anywhere(kind, handle);
    return object && object->context == context ? object : NULL;
}

/* In the order of their handles, starting from NULL. */
void *object_next(enum object_kind kind, const struct object *previous)
{
    struct object *object = NULL;
    for (uint32_t handle = previous ? previous->handle + 1 : FIRST_HANDLE; !object && handle < capacity;
         handle++)
        object = object_find_anywhere(kind, handle);
    return object;
}

static void detach(struct object *object)
{
    switch (object->kind) {
    case OBJECT_QP:
        qp_detach((struct qp *)object);
        break;
    case OBJECT_SRQ:
        ((struct srq *)object)->pd->users--;
        break;
    case OBJECT_AH:
        ((struct ah *)object)->pd->users--;
        break;
    case OBJECT_CQ:
        cq_detach((struct cq *)object);
        break;
    case OBJECT_WINDOW:
    case OBJECT_MKEY:
        indirect_detach((struct indirect *)object);
        break;
    case OBJECT_MR:
        mr_detach((struct mr *)object);
        break;
    case OBJECT_UAR:
        uar_detach((struct uar *)object);
        break;
    default:
        break;
    }
}

/* Touches none of the application's memory, which may be gone by the time that a context closes. */
void object_release(struct object *object)
{
    (nic.settings.efa ? efa_detach : detach)(object);
    table[object->handle] = NULL;
    occupied--;
    nic.live[object->kind]--;
    free(object);
}

void objects_release_all(const struct context *context)
{
    for (enum object_kind kind = 0; kind < OBJECT_KINDS; kind++) {
        for (uint32_t handle = FIRST_HANDLE; handle < capacity; handle++) {
            struct object *object = object_find(context, kind, handle);
            if (object)
                object_release(object);
        }
    }
}
