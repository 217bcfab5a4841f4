/* Chooses the source address of a queue pair. */
#ifndef PEAL_VERBS_GID_H
#define PEAL_VERBS_GID_H

#include <netinet/in.h>
#include <string.h>

#include "verbs/domain.h"

/*
 * `route` is the local address by which this host reaches the peer, with IPv4 mapped into IPv6, or NULL if
 * that is not known. The table is read anew each time, since addresses come and go.
 */
int gid_choose(const struct domain *domain, const struct in6_addr *route, struct ibv_gid_entry *choice);

static inline bool gid_is_ipv4(const uint8_t gid[16])
{
    static const uint8_t prefix[12] = {[10] = 0xff, [11] = 0xff};

    return memcmp(gid, prefix, sizeof prefix) == 0;
}

#endif
