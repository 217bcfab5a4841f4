/*
 * Tells whose memory is whose, by standing in for the C library's allocators and noting each block's caller.
 * Linking census.c is enough to start it. It cannot be used under a sanitizer, which has allocators of its
 * own.
 */
#pragma once

enum owner {
    OWNER_PEAL,
    OWNER_RDMA_CORE,
    OWNER_OTHERS, /* the software NIC, hwloc, and the C library for any of them */
    OWNERS,
};

struct census {
    double bytes[OWNERS]; /* all of each block on the heap, and the resident pages of each mapping */
    double descriptors;
};

struct census census_take(void);
