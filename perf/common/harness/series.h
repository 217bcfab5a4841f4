/* Operations and latencies over time, in slots that double in width as a run grows. All zero is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    SERIES_SLOTS = 256,
    SERIES_FIRST_WIDTH_BITS = 16, /* 65 microseconds */
};

struct series_slot {
    uint64_t ops;
    uint64_t sum_ns;
    uint64_t max_ns;
};

struct series {
    unsigned doublings;
    struct series_slot slots[SERIES_SLOTS];
};

void series_widen(struct series *series);
void series_merge(struct series *into, struct series *from);
/* The number of slots up to the last that holds anything. */
size_t series_length(const struct series *series);

static inline unsigned series_width_bits(const struct series *series)
{
    return SERIES_FIRST_WIDTH_BITS + series->doublings;
}

static inline void series_slot_add(struct series_slot *into, struct series_slot from)
{
    into->ops += from.ops;
    into->sum_ns += from.sum_ns;
    if (from.max_ns > into->max_ns)
        into->max_ns = from.max_ns;
}

/* Records one operation with its latency, or any number of operations with a latency of 0. */
static inline void series_record(struct series *series, uint64_t elapsed_ns, uint64_t ops,
                                 uint64_t latency_ns)
{
    while (elapsed_ns >> series_width_bits(series) >= SERIES_SLOTS)
        series_widen(series);
    series_slot_add(&series->slots[elapsed_ns >> series_width_bits(series)],
                    (struct series_slot){ops, latency_ns, latency_ns});
}
