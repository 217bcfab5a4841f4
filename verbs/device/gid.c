/* Ranks a port's GIDs by how likely each is to reach a peer. */
#include "verbs/device/gid.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdlib.h>
#include <unistd.h>

#include "verbs/base/error.h"
#include "verbs/device/inventory.h"
#include "verbs/device/text.h"

enum rank {
    RANK_ROCE_V1, /* not routed, and many fabrics do not carry it */
    RANK_ROCE_V1_ROUTE,
    RANK_LINK_LOCAL,
    RANK_IPV6,
    RANK_IPV4,
    RANK_ROUTE,
    RANK_INFINIBAND,
};

int gid_read_table(struct ibv_context *context, uint8_t port, struct gid_table *table)
{
    struct ibv_device_attr device;
    size_t capacity = 1; /* the query takes the entries of every port, or none */
    const int result = device_query(context, &device);

    if (result < 0)
        return result;
    for (uint32_t each = 1; each <= device.phys_port_cnt; each++) {
        struct ibv_port_attr attr;
        errno = ibv_query_port(context, (uint8_t)each, &attr);
        if (errno)
            return refuse_errno("cannot query port %u of %s", each, device_name(context));
        capacity += (size_t)attr.gid_tbl_len;
    }
    struct ibv_gid_entry *all = calloc(capacity, sizeof *all);
    if (!all)
        return refuse(ENOMEM, "no memory to read the GIDs of %s", device_name(context));

    const ssize_t count = ibv_query_gid_table(context, all, capacity, 0);
    if (count < 0) {
        free(all);
        errno = (int)-count;
        return refuse_errno("cannot read the GIDs of %s", device_name(context));
    }
    *table = (struct gid_table){.entries = all};
    for (ssize_t i = 0; i < count; i++)
        if (all[i].port_num == port)
            all[table->count++] = all[i];
    return 0;
}

static bool is_route(const struct ibv_gid_entry *entry, const struct in6_addr *route)
{
    return route && memcmp(entry->gid.raw, route, sizeof *route) == 0;
}

static bool is_link_local(const uint8_t gid[16])
{
    return gid_is_ipv4(gid) ? gid[12] == 169 && gid[13] == 254 : gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80;
}

static enum rank rank_of(const struct ibv_gid_entry *entry, const struct in6_addr *route)
{
    if (entry->gid_type == IBV_GID_TYPE_IB)
        return RANK_INFINIBAND;
    if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
        return is_route(entry, route) ? RANK_ROCE_V1_ROUTE : RANK_ROCE_V1;
    if (is_route(entry, route))
        return RANK_ROUTE;
    if (is_link_local(entry->gid.raw))
        return RANK_LINK_LOCAL;
    return gid_is_ipv4(entry->gid.raw) ? RANK_IPV4 : RANK_IPV6;
}

/* Binds a socket to the GID's address on its interface. Returns 0 or an errno. */
static int try_to_bind(const struct ibv_gid_entry *entry, const char *interface)
{
    const bool is_ipv4 = gid_is_ipv4(entry->gid.raw);
    struct sockaddr_in ipv4 = {.sin_family = AF_INET};
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6};
    const int fd = socket(is_ipv4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return errno;
    memcpy(&ipv4.sin_addr, &entry->gid.raw[12], sizeof ipv4.sin_addr);
    memcpy(&ipv6.sin6_addr, entry->gid.raw, sizeof ipv6.sin6_addr);

    const bool is_bound =
        setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface, (socklen_t)strlen(interface)) == 0 &&
        (is_ipv4 ? bind(fd, (struct sockaddr *)&ipv4, sizeof ipv4)
                 : bind(fd, (struct sockaddr *)&ipv6, sizeof ipv6)) == 0;
    const int cause = is_bound ? 0 : errno;
    close(fd);
    return cause;
}

/*
 * The table has the GIDs of every network namespace, and each numbers its interfaces for itself. So both the
 * interface and the address must be here. If the kernel will not say, the GID counts as this namespace's.
 */
static bool is_foreign(const struct ibv_gid_entry *entry)
{
    char interface[IF_NAMESIZE];

    if (entry->ndev_ifindex == 0 || entry->gid_type == IBV_GID_TYPE_IB)
        return false;
    if (!if_indextoname(entry->ndev_ifindex, interface))
        return errno == ENXIO;

    const int cause = try_to_bind(entry, interface);
    return cause == EADDRNOTAVAIL || cause == EAFNOSUPPORT;
}

/* The first of the highest rank, among all entries or those of this namespace. NULL if there is none. */
static const struct ibv_gid_entry *find_best(const struct gid_table *table, const struct in6_addr *route,
                                             bool may_be_foreign)
{
    for (int rank = RANK_INFINIBAND; rank >= RANK_ROCE_V1; rank--)
        for (const struct ibv_gid_entry *entry = table->entries; entry < table->entries + table->count;
             entry++)
            if ((int)rank_of(entry, route) == rank && (may_be_foreign || !is_foreign(entry)))
                return entry;
    return NULL;
}

static void explain(struct gid_choice *choice, const char *why)
{
    static const char *const types[] = {[IBV_GID_TYPE_IB] = "InfiniBand",
                                        [IBV_GID_TYPE_ROCE_V1] = "RoCE v1",
                                        [IBV_GID_TYPE_ROCE_V2] = "RoCE v2"};
    const struct ibv_gid_entry *entry = &choice->entry;
    char address[INET6_ADDRSTRLEN];

    if (gid_is_ipv4(entry->gid.raw))
        inet_ntop(AF_INET, &entry->gid.raw[12], address, sizeof address);
    else
        inet_ntop(AF_INET6, entry->gid.raw, address, sizeof address);
    snprintf(choice->reason, sizeof choice->reason, "GID %u (%s, %s) %s", entry->gid_index,
             entry->gid_type < ARRAY_LENGTH(types) ? types[entry->gid_type] : "of an unknown type", address,
             why);
}

static void take_best(const struct gid_table *table, const struct in6_addr *route, struct gid_choice *choice)
{
    static const char *const reasons[] = {
        [RANK_ROCE_V1] = "is the best there is: the port has no RoCE v2 entry, so no router will pass it",
        [RANK_ROCE_V1_ROUTE] = "is this host's address towards the peer; the port has no RoCE v2 entry",
        [RANK_LINK_LOCAL] =
            "is the best there is, but link-local: to pass a router, give the interface an address",
        [RANK_IPV6] = "is the first routable RoCE v2 entry, and none is IPv4",
        [RANK_IPV4] = "is the first routable RoCE v2 entry for IPv4",
        [RANK_ROUTE] = "is the address by which this host routes to the peer",
        [RANK_INFINIBAND] = "is the port's own; within a subnet, InfiniBand goes by LID",
    };
    const struct ibv_gid_entry *any = find_best(table, route, true);
    const struct ibv_gid_entry *own = find_best(table, route, false);

    /* A foreign one can still work, since the kernel routes in the GID's namespace. */
    choice->entry = own ? *own : *any;
    explain(choice, reasons[rank_of(&choice->entry, route)]);
    if (own && own != any)
        text_append(choice->reason, sizeof choice->reason,
                    "; those of other network namespaces are left out");
}

static int take_forced(struct ibv_context *context, uint8_t port, const struct gid_table *table,
                       uint32_t index, struct gid_choice *choice)
{
    char valid[160] = "";
    struct ibv_port_attr attr = {0};

    for (size_t i = 0; i < table->count; i++) {
        if (table->entries[i].gid_index == index) {
            choice->entry = table->entries[i];
            explain(choice, "was asked for");
            return 0;
        }
        text_append(valid, sizeof valid, "%s%u", i ? ", " : "", table->entries[i].gid_index);
    }
    const bool past_end = ibv_query_port(context, port, &attr) == 0 && index >= (uint32_t)attr.gid_tbl_len;
    return refuse(
        past_end ? EINVAL : ENODATA,
        "GID index %u is %s the table of %s port %u, which runs from 0 to %d; the valid ones are: %s", index,
        past_end ? "past the end of" : "a hole in", device_name(context), port, attr.gid_tbl_len - 1,
        table->count ? valid : "none");
}

int gid_select(struct ibv_context *context, uint8_t port, int32_t forced_index, const struct in6_addr *route,
               struct gid_choice *choice)
{
    struct gid_table table = {0};
    int result = gid_read_table(context, port, &table);

    if (result < 0)
        return result;
    if (forced_index != GID_INDEX_ANY)
        result = take_forced(context, port, &table, (uint32_t)forced_index, choice);
    else if (table.count > 0)
        take_best(&table, route, choice);
    else
        result = refuse(EADDRNOTAVAIL, "port %u of %s has no GID: give its network interface an address",
                        port, device_name(context));
    free(table.entries);
    return result;
}
