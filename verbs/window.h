/*
 * A connection's memory windows. The thread that allocates them fills in their first keys, and the poller
 * owns them from then on. A provider that serves its peer with the CPU checks requests against this table.
 */
#pragma once

#include "verbs/op.h"

#define WINDOW_BYTES_MAX (UINT64_C(1) << 31) /* what one entry of an mlx5 key covers */

struct window {
    uint32_t key;
    uint32_t previous_key; /* which a device needs in order to bind the window again */
    uint32_t rights;       /* 0 while it is closed */
    uint32_t bound_at;     /* the verbs provider's number for the last bind */
    struct sge bytes;      /* while it is open, their region is held */
    struct ibv_mw *mw;
};

struct windows {
    uint32_t count;
    uint32_t turn_mask; /* the low bits of a key, which count its window's openings */
    /* The regions of closings that have failed, and so may be bound still. It has room for a send queue's. */
    uint32_t *unclosed;
    uint32_t unclosed_count;
    struct window all[]; /* in the order of their keys */
};

INLINE uint32_t window_next_key(uint32_t key, uint32_t turn_mask)
{
    return (key & ~turn_mask) | ((key + 1) & turn_mask);
}

/* The window that has this key at some opening, or NULL. `windows` may be NULL. */
static inline struct window *window_find(struct windows *windows, uint32_t key)
{
    for (uint32_t low = 0, high = windows ? windows->count : 0; low < high;) {
        const uint32_t middle = (low + high) / 2;
        struct window *window = &windows->all[middle];
        if (((window->key ^ key) & ~windows->turn_mask) == 0)
            return window;
        if (window->key < key)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

/* The window that is open under this key, or NULL. */
static inline struct window *window_find_open(struct windows *windows, uint32_t key)
{
    struct window *window = window_find(windows, key);

    return window && window->rights && window->key == key ? window : NULL;
}
