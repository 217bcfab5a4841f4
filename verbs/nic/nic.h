/* What the verbs and mlx5 providers share: completion channels, and the states of a queue pair. */
#ifndef PEAL_VERBS_NIC_NIC_H
#define PEAL_VERBS_NIC_NIC_H

#include <netinet/in.h>

#include "verbs/endpoint.h"
#include "verbs/nic/transport.h"
#include "verbs/provider.h"

/* The start of both NIC providers' completion sources. */
struct nic_cq {
    struct completion_source source;
    struct ibv_cq *cq;
    struct ibv_cq_ex *extended;      /* the same queue, if it was made that way */
    struct ibv_comp_channel *events; /* NULL if the poller spins */
    struct alarm alarm;
    uint32_t events_taken;
    bool armed;
};

/* The start of both NIC providers' state for a QP. */
struct nic_qp {
    struct ibv_qp *qp;
    struct peal_transport transport;
};

static inline const struct peal_transport *nic_transport(const struct connection *connection)
{
    return &((const struct nic_qp *)connection->state)->transport;
}

/* Makes the completion queue. Either way, nic_cq_close() may follow. */
int nic_cq_open(struct nic_cq *nic, const struct source_setup *setup);
/* The last step of opening that may fail: from then on a sleeping poller can reach the CQ. */
int nic_cq_watch(struct nic_cq *nic, const struct source_setup *setup);
void nic_cq_close(struct nic_cq *nic);

struct ibv_qp_cap nic_capacities(const struct connection *connection, const struct connection_setup *setup);

/* Makes a new queue pair able to take receives, and fills in its endpoint. */
int nic_qp_prepare(struct connection *connection, const struct peal_transport *transport,
                   struct endpoint *local);
/* Its GID can be changed until it is connected. See gid_select() for `route`. */
int nic_qp_choose_gid(const struct connection *connection, const struct in6_addr *route,
                      struct ibv_gid_entry *gid);
void nic_qp_take_gid(struct connection *connection, const struct ibv_gid_entry *gid, struct endpoint *local);

/* What both ends can do. */
struct nic_terms {
    uint32_t mtu;
    uint32_t read_depth;
};

/* The way to a peer, and the numbers of the first packets on it. */
struct nic_path {
    struct ibv_ah_attr address;
    uint32_t pkey_index;
    uint32_t send_psn;
    uint32_t receive_psn;
};

/* The path that two endpoints give. */
struct nic_path nic_path_between(const struct connection *connection, const struct endpoint *local,
                                 const struct nic_endpoint *peer);

/* The reads and atomics that it would have in flight, if its peer served as many. */
uint32_t nic_initiator_depth(const struct connection *connection);

/* Refuses a peer that this end cannot talk to, and leaves the queue pair as it was. */
int nic_check_peer(const struct endpoint *local, const struct nic_endpoint *peer);

/* Makes it ready to receive and to send. A peer that is not peal sends no credits. */
int nic_qp_connect(struct connection *connection, const struct endpoint *local,
                   const struct nic_endpoint *peer, const struct nic_path *path, bool has_credits,
                   struct nic_terms *terms);

void nic_qp_halt(struct connection *connection);
void nic_qp_destroy(struct connection *connection);

INLINE void event_stamp(struct event *event, const struct domain *domain, uint64_t ticks)
{
    event->flags |= EVENT_STAMPED;
    event->timestamp_ns = domain_ticks_to_ns(domain, ticks);
}

int16_t nic_status(enum ibv_wc_status status);

#endif
