/* Lists the mappings that are withheld from forked children. Runs on any thread, and in fork(). */
#include "verbs/os/withheld.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "verbs/base/error.h"

struct mapping {
    void *address;
    size_t length;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *mappings; /* a tsearch() tree */

static int by_address(const void *left, const void *right)
{
    const uintptr_t first = (uintptr_t)((const struct mapping *)left)->address;
    const uintptr_t second = (uintptr_t)((const struct mapping *)right)->address;

    return (first > second) - (first < second);
}

static void lock_mappings(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_mappings(void)
{
    pthread_mutex_unlock(&lock);
}

static void reserve(const void *node, VISIT visit, int depth)
{
    const struct mapping *mapping = *(struct mapping *const *)node;

    (void)depth;
    if (visit == postorder || visit == leaf)
        (void)mmap(mapping->address, mapping->length, PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
}

static void start_child(void)
{
    const int saved_errno = errno;

    twalk(mappings, reserve);
    unlock_mappings();
    errno = saved_errno;
}

/* At load time, so that start_child() runs before the application's fork handlers can map anything. */
__attribute__((constructor)) static void watch_forks(void)
{
    (void)pthread_atfork(lock_mappings, unlock_mappings, start_child);
}

int withheld_add(void *address, size_t length)
{
    struct mapping *mapping = malloc(sizeof *mapping);
    struct mapping **listed = NULL;

    if (mapping) {
        *mapping = (struct mapping){address, length};
        lock_mappings();
        listed = tsearch(mapping, &mappings, by_address);
        /* An entry that a child has inherited may be for an address that it could not reserve. */
        if (listed && *listed == mapping)
            mapping = NULL;
        else if (listed)
            **listed = *mapping;
        unlock_mappings();
        free(mapping);
    }
    if (!listed)
        return refuse(ENOMEM, "no memory to keep a mapping from forked children");
    (void)madvise(address, length, MADV_DONTFORK);
    return 0;
}

void withheld_remove(void *address)
{
    const struct mapping key = {.address = address};

    lock_mappings();
    struct mapping **listed = tfind(&key, &mappings, by_address);
    struct mapping *mapping = listed ? *listed : NULL;
    if (mapping)
        tdelete(&key, &mappings, by_address);
    unlock_mappings();
    free(mapping);
}
