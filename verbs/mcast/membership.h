/* A port's membership of a multicast group, through rdma_cm. Any thread but a poller. */
#ifndef PEAL_VERBS_MCAST_MEMBERSHIP_H
#define PEAL_VERBS_MCAST_MEMBERSHIP_H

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

/* It starts as zeroes, and is constant once joined. Its PD is its own, so it keeps no domain open. */
struct membership {
    struct rdma_event_channel *events;
    struct rdma_cm_id *id;
    struct ibv_pd *pd;
    struct ibv_ah_attr path; /* to the group */
    struct ibv_ah *ah;
    uint32_t qp_number;
    uint32_t qkey;
    uint16_t pkey_index;
    uint32_t mtu;
};

/* Sets the error text if it fails. Either way, membership_leave() may follow. */
int membership_join(struct membership *membership, const struct membership_terms *terms);
void membership_leave(struct membership *membership);

#endif
