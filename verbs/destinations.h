/*
 * A UD QP's cache of address handles, one for each port that it sends to. The QP's poller owns it. Making a
 * handle can take a second, so the poller lends `sought` to another thread for that.
 */
#pragma once

#include <peal/transport.h>
#include <string.h>

#include "ring/base/compiler.h"

enum {
    GRH_BYTES = 40, /* that a NIC keeps at the start of a datagram's receive */
    GRH_SOURCE_AT = 8,
    GRH_IPV4_SOURCE_AT = 32,
    DATAGRAM_BYTES_MAX = 4096,
    DESTINATION_BITS = 10,
    DESTINATIONS = 1 << DESTINATION_BITS,
    DESTINATION_WAYS = 16, /* the places in which one port may be cached */
};

struct destination {
    uint8_t gid[16];
    uint32_t lid;
    bool is_used;
    struct ibv_ah *ah;  /* NULL if the port could not be reached */
    const void *vector; /* mlx5: the handle's address vector */
    int64_t retry_ns;   /* without `ah`: when to try again */
};

struct destinations {
    uint32_t qkey; /* the QP's own */
    uint32_t evictions;
    struct destination *place; /* where `sought` will go; NULL unless that is lent */
    struct destination sought; /* it is lent with the handle that it replaces, if any */
    struct destination all[DESTINATIONS + DESTINATION_WAYS - 1];
};

/* The first of the address's ways. */
static inline struct destination *destination_ways(struct destinations *cache,
                                                   const struct peal_datagram_address *address)
{
    uint32_t words[4];
    uint64_t hash = address->lid;

    memcpy(words, address->gid, sizeof words);
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        hash = (hash ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
    return &cache->all[hash >> (64 - DESTINATION_BITS)];
}

static inline struct destination *destination_find(struct destinations *cache,
                                                   const struct peal_datagram_address *address)
{
    struct destination *ways = destination_ways(cache, address);

    for (struct destination *way = ways; way < ways + DESTINATION_WAYS; way++)
        if (way->is_used && way->lid == address->lid && memcmp(way->gid, address->gid, sizeof way->gid) == 0)
            return way;
    return NULL;
}

/* A place for an address that is not cached: a free one, or else each of its ways in turn. */
static inline struct destination *destination_victim(struct destinations *cache,
                                                     const struct peal_datagram_address *address)
{
    struct destination *ways = destination_ways(cache, address);

    for (struct destination *way = ways; way < ways + DESTINATION_WAYS; way++)
        if (!way->is_used)
            return way;
    return &ways[cache->evictions++ % DESTINATION_WAYS];
}

/* The sender's GID. RoCE v2 over IPv4 puts an IPv4 header at the end of the GRH's room. */
static inline void grh_read_source(const uint8_t *grh, bool is_ipv4, uint8_t gid[16])
{
    static const uint8_t ipv4_prefix[12] = {[10] = 0xff, 0xff};

    if (is_ipv4) {
        memcpy(gid, ipv4_prefix, sizeof ipv4_prefix);
        memcpy(gid + sizeof ipv4_prefix, grh + GRH_IPV4_SOURCE_AT, 4);
    } else {
        memcpy(gid, grh + GRH_SOURCE_AT, 16);
    }
}

/* The GRH's room, just before a received datagram's bytes, is reused for its source. */
static inline void *datagram_source(void *bytes)
{
    return (uint8_t *)bytes - GRH_BYTES;
}
