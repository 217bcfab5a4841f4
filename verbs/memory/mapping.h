/* A peer's shared region, as this process maps it. Any thread but a poller's makes and frees one. */
#pragma once

#include <stdlib.h>

#include "ring/base/list.h"
#include "verbs/os/pages.h"

struct peer_mapping {
    void *bytes;         /* NULL for a file that cannot be sealed */
    size_t length;       /* with the trailer, if that is in the same memfd */
    void *trailer_apart; /* a page, or NULL */
    bool is_writable;

    /* Under the runtime's lock. The mapping lasts while it has a remote or a pointer. */
    bool has_remote;
    uint64_t pointers; /* from peal_map() */
    struct list node;  /* in the runtime's list, while it has pointers */
};

/* `mapping` may be NULL, or mapped only in part. */
static inline void peer_mapping_free(struct peer_mapping *mapping)
{
    if (!mapping)
        return;
    pages_free(mapping->bytes, mapping->length);
    pages_free(mapping->trailer_apart, page_bytes());
    free(mapping);
}
