/* Files queue pairs by their numbers. Runs on the threads that make and end channels. */
#include "verbs/nic/directory.h"

#include <errno.h>
#include <stdlib.h>

enum {
    NUMBER_ATTEMPTS = 64,
};

/* NULL for want of memory. */
static _Atomic(void *) *entry_for(struct directory *directory, uint32_t number)
{
    _Atomic(struct directory_leaf *) *branch = &directory->leaves[number >> DIRECTORY_BITS];
    struct directory_leaf *leaf = load_acquire(branch);

    if (!leaf) {
        struct directory_leaf *fresh = calloc(1, sizeof *fresh);
        if (fresh && atomic_compare_exchange_strong(branch, &leaf, fresh))
            leaf = fresh;
        else
            free(fresh);
    }
    return leaf ? &leaf->entries[number & ((1 << DIRECTORY_BITS) - 1)] : NULL;
}

/*
 * A destroyed queue pair's number stays filed until the poller has drained its CQEs, which nothing else
 * tells from a successor's. If the device reuses it sooner, hold on to that queue pair and make another.
 */
struct ibv_qp *directory_create_qp(struct directory *directory, struct ibv_qp *(*create)(void *argument),
                                   void *argument)
{
    struct ibv_qp *held[NUMBER_ATTEMPTS];
    struct ibv_qp *chosen = NULL;
    size_t count = 0;

    while (!chosen && count < NUMBER_ATTEMPTS) {
        struct ibv_qp *qp = create(argument);
        if (!qp)
            break;
        const _Atomic(void *) *entry = entry_for(directory, qp->qp_num);
        if (entry && !load_acquire(entry))
            chosen = qp;
        else
            held[count++] = qp;
    }
    const int cause = count == NUMBER_ATTEMPTS ? EBUSY : errno;
    while (count > 0)
        ibv_destroy_qp(held[--count]);
    errno = cause;
    return chosen;
}

void directory_file(struct directory *directory, uint32_t number, void *state)
{
    /* ENTRY: the state is built before the poller can find it. Pairs with directory_find(). */
    store_release(entry_for(directory, number), state);
}

void directory_close(struct directory *directory)
{
    for (size_t i = 0; i < ARRAY_LENGTH(directory->leaves); i++)
        free(load_relaxed(&directory->leaves[i]));
}
