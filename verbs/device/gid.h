/* Reads a port's GIDs, and chooses the source address of a queue pair. Calls that fail set the message. */
#pragma once

#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <peal/device.h>
#include <string.h>

#include "ring/base/compiler.h"

enum {
    GID_INDEX_ANY = -1,
};

struct gid_choice {
    struct ibv_gid_entry entry;
    char reason[PEAL_REASON_BYTES];
};

/*
 * `forced_index` is GID_INDEX_ANY or the entry to take: -ENODATA for a hole, -EINVAL past the table's end.
 * `route` is the local address by which this host reaches the peer, with IPv4 mapped into IPv6, or NULL if
 * that is not known. The table is read anew each time, since addresses come and go.
 */
int gid_select(struct ibv_context *context, uint8_t port, int32_t forced_index, const struct in6_addr *route,
               struct gid_choice *choice);

/* A port's entries, without the holes. */
struct gid_table {
    struct ibv_gid_entry *entries; /* the caller frees them */
    size_t count;
};

int gid_read_table(struct ibv_context *context, uint8_t port, struct gid_table *table);

static inline bool gid_is_ipv4(const uint8_t gid[16])
{
    static const uint8_t prefix[12] = {[10] = 0xff, [11] = 0xff};

    return memcmp(gid, prefix, sizeof prefix) == 0;
}
