/* Finds an address on a NIC's port, and joins a group from it. Any thread but a poller. */
#include "verbs/mcast/membership.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ring/base/clock.h"
#include "verbs/base/error.h"
#include "verbs/device/inventory.h"
#include "verbs/net/socket.h"
#include "verbs/os/forks.h"
#include "verbs/os/stack.h"

enum {
    INFINIBAND_GROUP_MTU = 2048, /* a group has the MTU of IPoIB's broadcast group, which rdma_cm hides */
};

struct joining {
    struct membership *membership;
    const struct membership_terms *terms;
};

/* Returns 1 if the address is on the port that is wanted, and the membership's ID is then bound to it. */
static int try_address(const struct joining *joining, struct sockaddr_in address)
{
    struct rdma_cm_id *id;

    address.sin_port = 0;
    if (rdma_create_id(joining->membership->events, &id, NULL, RDMA_PS_UDP) != 0)
        return refuse_errno("cannot make an rdma_cm ID");

    const int cause = rdma_bind_addr(id, (struct sockaddr *)&address) == 0 ? 0 : errno;
    if (cause == 0 && id->verbs && id->port_num == joining->terms->port &&
        strcmp(device_name(id->verbs), joining->terms->device) == 0) {
        joining->membership->id = id;
        return 1;
    }
    rdma_destroy_id(id);
    errno = cause;
    return error_is_shortage(cause) ? refuse_errno("cannot bind an rdma_cm ID") : 0;
}

/* Connecting a datagram socket sends nothing, and binds it to the source address of its route. */
static int try_route(const struct joining *joining)
{
    struct socket_address group = {.length = sizeof joining->terms->group};
    struct sockaddr_in source;
    socklen_t length = sizeof source;

    memcpy(&group.storage, &joining->terms->group, group.length);

    const int fd = socket_dial(&group, SOCK_DGRAM);
    if (fd < 0)
        return error_is_shortage(-fd) ? refuse_errno("cannot look for a route") : 0;

    const bool is_found = getsockname(fd, (struct sockaddr *)&source, &length) == 0;
    close(fd);
    return is_found ? try_address(joining, source) : 0;
}

static int bind_to_port(const struct joining *joining)
{
    struct ifaddrs *all;
    int result = try_route(joining);

    if (result != 0)
        return result;
    if (getifaddrs(&all) != 0)
        return refuse_errno("cannot list this host's addresses");
    for (const struct ifaddrs *one = all; one && result == 0; one = one->ifa_next)
        if (one->ifa_addr && one->ifa_addr->sa_family == AF_INET)
            result = try_address(joining, *(const struct sockaddr_in *)(const void *)one->ifa_addr);
    freeifaddrs(all);
    return result != 0 ? result
                       : refuse(EADDRNOTAVAIL, "rdma_cm finds no IPv4 address on %s port %u",
                                joining->terms->device, joining->terms->port);
}

static int await_join(struct membership *membership, int64_t deadline_ns)
{
    struct pollfd watched = {.fd = membership->events->fd, .events = POLLIN};
    struct rdma_cm_event *event;

    while (poll(&watched, 1, timeout_ms(MAX(deadline_ns - clock_now_ns(), 0))) <= 0)
        if (clock_now_ns() >= deadline_ns)
            return refuse(ETIMEDOUT, "rdma_cm did not join the group in time");
    if (rdma_get_cm_event(membership->events, &event) != 0)
        return refuse_errno("cannot hear from rdma_cm");

    const bool has_joined = event->event == RDMA_CM_EVENT_MULTICAST_JOIN;
    const int cause = event->status < 0 ? -event->status : ENETUNREACH;
    membership->path = event->param.ud.ah_attr;
    membership->qp_number = event->param.ud.qp_num;
    membership->qkey = event->param.ud.qkey;
    rdma_ack_cm_event(event);
    errno = cause;
    return has_joined ? 0 : refuse_errno("the fabric refuses to join the group");
}

/* Has sends to the group go to this LID. Sets errno if it fails. */
static bool take_lid(struct membership *membership, uint16_t lid)
{
    struct group_handle *older = load_relaxed(&membership->handle);
    struct ibv_ah_attr path = membership->path;

    if (older && older->lid == lid)
        return true;

    struct group_handle *handle = malloc(sizeof *handle);
    path.dlid = lid;
    if (!handle || !(handle->ah = ibv_create_ah(membership->pd, &path))) {
        free(handle);
        return false;
    }
    handle->lid = lid;
    handle->older = older;
    /* HANDLE: it is built before a sender can find it. Pairs with ud_send(). */
    store_release(&membership->handle, handle);
    return true;
}

static int open_path(struct membership *membership, uint8_t traffic_class)
{
    struct ibv_context *context = membership->id->verbs;
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT};
    struct ibv_port_attr port;
    int mask;

    if (rdma_init_qp_attr(membership->id, &attr, &mask) != 0 ||
        (errno = ibv_query_port(context, membership->id->port_num, &port)) != 0 ||
        ibv_query_gid(context, membership->id->port_num, membership->path.grh.sgid_index, &membership->gid) !=
            0)
        return refuse_errno("cannot query the port of %s", device_name(context));
    membership->pkey_index = attr.pkey_index;
    membership->mtu = 128U << port.active_mtu;
    if (port.link_layer == IBV_LINK_LAYER_ETHERNET)
        membership->path.grh.traffic_class = traffic_class;
    else
        membership->mtu = MIN(membership->mtu, INFINIBAND_GROUP_MTU);
    if (!(membership->pd = ibv_alloc_pd(context)))
        return device_refuse(context, "a protection domain");
    return take_lid(membership, membership->path.dlid)
               ? 0
               : device_refuse(context, "an address handle for the group");
}

/* A publisher is a full member too, as not every subnet manager has others. It attaches no QP. */
static int join(void *argument)
{
    const struct joining *joining = argument;
    struct membership *membership = joining->membership;
    int result;

    membership->group = joining->terms->group;
    forks_hold();
    membership->events = rdma_create_event_channel();
    forks_release(membership->events ? membership->events->fd : -1);
    if (!membership->events)
        return errno == ENOENT || errno == ENODEV
                   ? refuse(ENODEV, "this host has no rdma_cm device: load the module rdma_ucm")
                   : refuse_errno("cannot open rdma_cm");
    if (fcntl(membership->events->fd, F_SETFL, O_NONBLOCK) != 0)
        return refuse_errno("cannot open rdma_cm");
    if ((result = bind_to_port(joining)) < 0)
        return result;
    if (rdma_join_multicast(membership->id, (struct sockaddr *)&membership->group, NULL) != 0)
        return refuse_errno("%s cannot join a multicast group", joining->terms->device);
    result = await_join(membership, joining->terms->deadline_ns);
    return result < 0 ? result : open_path(membership, joining->terms->traffic_class);
}

int membership_join(struct membership *membership, const struct membership_terms *terms)
{
    if (!*terms->device)
        return refuse(
            ENODEV, "mcast:// needs a runtime with a NIC of InfiniBand or RoCE; on one host, use shm://NAME");
    return on_large_stack(join, &(struct joining){membership, terms});
}

/*
 * On InfiniBand the kernel drops every membership when the link goes down or the subnet manager restarts, and
 * the group may then get another LID. A join that fails is reported in the same way, and so is tried again.
 */
void membership_renew(struct membership *membership)
{
    struct sockaddr *group = (struct sockaddr *)&membership->group;
    struct rdma_cm_event *event;

    if (rdma_get_cm_event(membership->events, &event) == 0) {
        const enum rdma_cm_event_type type = event->event;
        const uint16_t lid = event->param.ud.ah_attr.dlid;

        /* Leaving waits for this. */
        rdma_ack_cm_event(event);
        if (type == RDMA_CM_EVENT_MULTICAST_ERROR ||
            (type == RDMA_CM_EVENT_MULTICAST_JOIN && !take_lid(membership, lid))) {
            (void)rdma_leave_multicast(membership->id, group);
            membership->has_lapsed = true;
        }
    }
    if (membership->has_lapsed)
        membership->has_lapsed = rdma_join_multicast(membership->id, group, NULL) != 0;
}

void membership_leave(struct membership *membership)
{
    for (struct group_handle *handle = load_relaxed(&membership->handle), *older; handle; handle = older) {
        older = handle->older;
        ibv_destroy_ah(handle->ah);
        free(handle);
    }
    if (membership->pd)
        ibv_dealloc_pd(membership->pd);
    if (membership->id)
        rdma_destroy_id(membership->id);
    if (membership->events)
        rdma_destroy_event_channel(membership->events);
    *membership = (struct membership){0};
}
