/* Finds a provider's state by a queue pair's number, which is all that some CQEs say. One for each CQ. */
#pragma once

#include <infiniband/verbs.h>

#include "ring/base/compiler.h"

enum {
    QP_NUMBER_MASK = 0xffffff,
    DIRECTORY_BITS = 12, /* of a queue-pair number, at each of two levels */
};

struct directory_leaf {
    _Atomic(void *) entries[1 << DIRECTORY_BITS];
};

/* All zeroes is an empty one. */
struct directory {
    _Atomic(struct directory_leaf *) leaves[1 << DIRECTORY_BITS];
};

/* Off the poller. Calls `create` until it gives a queue pair whose number can be filed. NULL sets errno. */
struct ibv_qp *directory_create_qp(struct directory *directory, struct ibv_qp *(*create)(void *argument),
                                   void *argument);
/* For the number of such a queue pair. NULL takes it out, once its CQEs are drained. */
void directory_file(struct directory *directory, uint32_t number, void *state);
void directory_close(struct directory *directory);

/* On the poller. */
INLINE void *directory_find(const struct directory *directory, uint32_t number)
{
    /* Both pair with ENTRY in directory.c. */
    const struct directory_leaf *leaf = load_acquire(&directory->leaves[number >> DIRECTORY_BITS]);

    return likely(leaf) ? load_acquire(&leaf->entries[number & ((1 << DIRECTORY_BITS) - 1)]) : NULL;
}
