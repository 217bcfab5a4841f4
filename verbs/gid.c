/* Ranks a port's GIDs by how likely each is to reach a peer. */
#include "verbs/gid.h"

#include <stdlib.h>
#include <string.h>

#include "verbs/error.h"

enum rank {
    RANK_ROCE_V1 = 1, /* not routed, and many fabrics do not carry it */
    RANK_LINK_LOCAL,
    RANK_IPV6,
    RANK_IPV4,
    RANK_ROUTE,
};

static enum rank rank_of(const struct ibv_gid_entry *entry, const struct in6_addr *route)
{
    struct in6_addr address;

    memcpy(&address, entry->gid.raw, sizeof address);
    if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
        return RANK_ROCE_V1;
    if (route && IN6_ARE_ADDR_EQUAL(route, &address))
        return RANK_ROUTE;
    if (gid_is_ipv4(entry->gid.raw))
        return address.s6_addr[12] == 169 && address.s6_addr[13] == 254 ? RANK_LINK_LOCAL : RANK_IPV4;
    return IN6_IS_ADDR_LINKLOCAL(&address) ? RANK_LINK_LOCAL : RANK_IPV6;
}

int gid_choose(const struct domain *domain, const struct in6_addr *route, struct ibv_gid_entry *choice)
{
    size_t capacity = 1; /* the query takes the entries of every port, or none */

    for (uint32_t port = 1; port <= domain->device.phys_port_cnt; port++) {
        struct ibv_port_attr attr;
        if (ibv_query_port(domain->context, (uint8_t)port, &attr) == 0)
            capacity += (size_t)attr.gid_tbl_len;
    }
    struct ibv_gid_entry *entries = calloc(capacity, sizeof *entries);
    if (!entries)
        return refuse(ENOMEM, "no memory to read the GIDs of %s", domain_name(domain));

    const ssize_t count = ibv_query_gid_table(domain->context, entries, capacity, 0);
    const struct ibv_gid_entry *best = NULL;
    for (ssize_t i = 0; i < count; i++)
        if (entries[i].port_num == domain->port &&
            (!best || rank_of(&entries[i], route) > rank_of(best, route)))
            best = &entries[i];
    if (best)
        *choice = *best;
    const bool found = best != NULL;
    free(entries);

    if (count < 0) {
        errno = (int)-count;
        return refuse_errno("cannot read the GIDs of %s", domain_name(domain));
    }
    return found ? 0
                 : refuse(EADDRNOTAVAIL, "port %u of %s has no GID: give its network interface an address",
                          domain->port, domain_name(domain));
}
