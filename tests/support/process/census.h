/* What this process holds, as the kernel and the allocator see it. */
#pragma once

#include <stdint.h>

enum holding {
    DESCRIPTORS,
    THREADS,
    SHARED_MAPPINGS,
    MAPPINGS,
    MAPPED_BYTES, /* without the address space that is only reserved */
    RESIDENT_BYTES,
    HEAP_BYTES, /* allocated and not freed */
    HOLDINGS
};

struct census {
    int64_t of[HOLDINGS];
};

extern const char *const holding_names[HOLDINGS];

struct census census_take(void);
int64_t census_descriptors(void);
int64_t census_threads(void);
/* Of links and shared regions: the mappings of memfds that peal made. */
int64_t census_peal_mappings(void);
