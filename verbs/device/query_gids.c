/* The public questions about GIDs. Each opens the device, and closes it again. */
#include <net/if.h>
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

#include "ring/base/cancel.h"
#include "verbs/device/array.h"
#include "verbs/device/gid.h"
#include "verbs/device/inventory.h"

_Static_assert((int)PEAL_GID_INFINIBAND == IBV_GID_TYPE_IB && (int)PEAL_GID_ROCE_V1 == IBV_GID_TYPE_ROCE_V1 &&
                   (int)PEAL_GID_ROCE_V2 == IBV_GID_TYPE_ROCE_V2,
               "GID types pass through unchanged");

/* Returns the port's number. */
static int open_port(const char *device, uint32_t port, struct ibv_context **context)
{
    struct peal_port_attributes attributes;
    int result = device_open_named(device, context);

    if (result < 0)
        return result;
    result = device_query_port(*context, port, &attributes);
    if (result < 0)
        ibv_close_device(*context);
    return result < 0 ? result : (int)attributes.port;
}

static int select_on(const char *device, uint32_t port, int32_t forced_index, const struct in6_addr *route,
                     struct gid_choice *choice)
{
    struct ibv_context *context;
    const int number = open_port(device, port, &context);

    if (number < 0)
        return number;
    const int result = gid_select(context, (uint8_t)number, forced_index, route, choice);
    ibv_close_device(context);
    return result;
}

static struct peal_gid_entry translate(const struct ibv_gid_entry *raw)
{
    struct peal_gid_entry entry = {.size = sizeof entry,
                                   .port = raw->port_num,
                                   .index = raw->gid_index,
                                   .type = (enum peal_gid_type)raw->gid_type,
                                   .interface_index = raw->ndev_ifindex};

    memcpy(entry.gid.bytes, raw->gid.raw, sizeof entry.gid.bytes);
    if (raw->ndev_ifindex && !if_indextoname(raw->ndev_ifindex, entry.interface))
        entry.interface[0] = '\0';
    return entry;
}

int peal_gid_entry(const char *device, uint32_t port, uint32_t index, struct peal_gid_entry *entry)
{
    PUT_OFF_CANCELLATION();
    struct gid_choice choice;

    if (index > INT32_MAX)
        return refuse(EINVAL, "GID index %u is past the end of any table", index);
    const int result = select_on(device, port, (int32_t)index, NULL, &choice);
    if (result < 0)
        return result;
    const struct peal_gid_entry ours = translate(&choice.entry);
    return sized_write(entry, &ours, sizeof ours, "peal_gid_entry");
}

int peal_gid(const char *device, uint32_t port, uint32_t index, struct peal_gid *gid)
{
    PUT_OFF_CANCELLATION();
    struct peal_gid_entry entry = {.size = sizeof entry};

    if (!gid)
        return refuse(EINVAL, "the place for the GID is NULL");
    const int result = peal_gid_entry(device, port, index, &entry);
    if (result == 0)
        *gid = entry.gid;
    return result;
}

int peal_gid_type(const char *device, uint32_t port, uint32_t index)
{
    PUT_OFF_CANCELLATION();
    struct peal_gid_entry entry = {.size = sizeof entry};
    const int result = peal_gid_entry(device, port, index, &entry);

    return result < 0 ? result : (int)entry.type;
}

int peal_gid_table(const char *device, uint32_t port, struct peal_gid_entry *entries, size_t capacity)
{
    PUT_OFF_CANCELLATION();
    const struct array array = {entries, capacity, "peal_gid_entry"};
    struct gid_table table = {0};
    struct ibv_context *context;
    const int number = open_port(device, port, &context);

    if (number < 0)
        return number;
    int result = gid_read_table(context, (uint8_t)number, &table);
    ibv_close_device(context);
    for (size_t i = 0; result == 0 && i < table.count; i++) {
        const struct peal_gid_entry entry = translate(&table.entries[i]);
        result = array_write(&array, i, &entry, sizeof entry);
    }
    free(table.entries);
    return result < 0 ? result : (int)table.count;
}

/* Connecting a datagram socket looks the route up, and sends nothing. */
static int find_route(const char *peer, struct in6_addr *route)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_DGRAM};
    struct addrinfo *remote;
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
    } local = {0};
    socklen_t length = sizeof local;
    int result = 0;

    const int found = getaddrinfo(peer, "4791", &hints, &remote);
    if (found == EAI_MEMORY)
        return refuse(ENOMEM, "no memory to read the peer's address");
    if (found != 0)
        return refuse(EINVAL, "the peer \"%.100s\" is not a numeric IPv4 or IPv6 address", peer);
    const int fd = socket(remote->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, remote->ai_addr, remote->ai_addrlen) != 0 ||
        getsockname(fd, &local.any, &length) != 0) {
        result =
            refuse_errno(fd < 0 ? "cannot look for a route to %s" : "this host has no route to %s", peer);
    } else if (local.any.sa_family == AF_INET6) {
        *route = local.ipv6.sin6_addr;
    } else {
        *route = (struct in6_addr){.s6_addr = {[10] = 0xff, [11] = 0xff}};
        memcpy(&route->s6_addr[12], &local.ipv4.sin_addr, sizeof local.ipv4.sin_addr);
    }
    if (fd >= 0)
        close(fd);
    freeaddrinfo(remote);
    return result;
}

int peal_gid_choose(const char *device, uint32_t port, const char *peer, struct peal_gid_choice *choice)
{
    PUT_OFF_CANCELLATION();
    struct in6_addr route;
    struct gid_choice chosen;
    int result = peer ? find_route(peer, &route) : 0;

    if (result == 0)
        result = select_on(device, port, GID_INDEX_ANY, peer ? &route : NULL, &chosen);
    if (result < 0)
        return result;
    struct peal_gid_choice ours = {.port = chosen.entry.port_num, .index = chosen.entry.gid_index};
    memcpy(ours.reason, chosen.reason, sizeof ours.reason);
    return sized_write(choice, &ours, sizeof ours, "peal_gid_choice");
}
