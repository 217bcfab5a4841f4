/* A port's membership of a multicast group, through rdma_cm. Any thread but a poller. */
#pragma once

#include <netinet/in.h>
#include <rdma/rdma_cma.h>

#include "ring/base/compiler.h"

struct membership_terms {
    struct sockaddr_in group;
    char device[IBV_SYSFS_NAME_MAX]; /* empty if the runtime has no NIC */
    uint8_t port;
    uint8_t traffic_class;
    int64_t deadline_ns;
};

/* An address handle for the group. It lasts as long as its membership, since a sender may still hold it. */
struct group_handle {
    struct ibv_ah *ah;
    uint16_t lid;
    struct group_handle *older;
};

/*
 * It starts as zeroes. Once it has joined, only membership_renew() changes it. Its PD is its own, so it keeps
 * no domain open.
 */
struct membership {
    struct rdma_event_channel *events;
    struct rdma_cm_id *id;
    struct ibv_pd *pd;
    struct sockaddr_in group;
    bool has_lapsed;         /* and no new join is under way */
    struct ibv_ah_attr path; /* to the group, as first joined */
    _Atomic(struct group_handle *) handle;
    union ibv_gid gid; /* that its packets come from */
    uint32_t qp_number;
    uint32_t qkey;
    uint16_t pkey_index;
    uint32_t mtu;
};

/* Sets the error text if it fails. Either way, membership_leave() may follow. */
int membership_join(struct membership *membership, const struct membership_terms *terms);
/* Joins again if the kernel has dropped the membership. One thread calls it now and then. It does not wait.
 */
void membership_renew(struct membership *membership);
void membership_leave(struct membership *membership);
