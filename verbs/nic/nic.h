/* What the verbs and mlx5 providers share: all of their control plane but making the queues. */
#pragma once

#include "verbs/nic/transport.h"

/* The start of both NIC providers' completion sources. */
struct nic_cq {
    struct completion_source source;
    struct ibv_cq *cq;
    struct ibv_cq_ex *extended;      /* the same queue, if it was made that way */
    struct ibv_comp_channel *events; /* NULL if the poller spins */
    struct alarm alarm;
    uint32_t events_taken;
    bool armed;
    bool has_lids; /* `extended` gives the LID of a datagram's source */
};

/* The way to a peer, and the numbers of the first packets on it. */
struct nic_path {
    struct ibv_ah_attr address;
    uint32_t pkey_index;
    uint32_t send_psn;
    uint32_t receive_psn;
};

/* See credit_qp.c. All zeroes while both ends take writes. */
struct credit_qps {
    struct credit_qp *inlet;
    struct credit_qp *outlet;
    uint32_t peer_inlet;
    uint32_t peer_key;
    uint32_t send_psn;
    uint32_t receive_psn;
    _Atomic bool may_write;
};

/* The start of both NIC providers' state for a QP. */
struct nic_qp {
    struct ibv_qp *qp;
    struct peal_transport transport;
    const struct region *regions; /* the runtime's slots */
    struct ibv_mr *inbound_mr;    /* the credit words that the peer writes */
    struct ibv_mr *outbound_mr;   /* those that this end sends */
    uint64_t inbound_iova;
    struct remote_extent peer_words; /* the peer's inbound ones */
    union ibv_gid gid;
    uint16_t pkey_indexes[2];   /* of the P_Keys that its endpoint offers */
    struct ibv_ece offered_ece; /* all zeroes for none */
    struct ibv_ece agreed_ece;  /* likewise */
    struct nic_path path;
    bool is_roce;
    bool has_path; /* rdma_cm has given it, so the two endpoints need not */
    struct credit_words *words;
    struct credit_qps credit_qps;
};

static inline const struct peal_transport *nic_transport(const struct connection *connection)
{
    return &((const struct nic_qp *)connection->state)->transport;
}

/* The address that goes with an SGE's key. The poller holds the region. */
INLINE uint64_t sge_iova(const struct nic_qp *nic, const struct sge *sge)
{
    return (uintptr_t)sge->address + (sge->region ? nic->regions[sge->region].iova_offset : 0);
}

/* In cq.c. Makes the CQ. Either way, nic_cq_close() may follow. */
int nic_cq_open(struct nic_cq *nic, const struct source_setup *setup);
/* The last step of opening that may fail: from then on a sleeping poller can reach the CQ. */
int nic_cq_watch(struct nic_cq *nic, const struct source_setup *setup);
void nic_cq_close(struct nic_cq *nic);

/* In connect.c. The GID can be changed until the QP is connected. */
void nic_qp_take_gid(struct connection *connection, const struct ibv_gid_entry *gid, struct endpoint *local);
/* Has the QP connected along a path that rdma_cm gave. */
void nic_qp_take_path(struct connection *connection, const struct nic_path *path);
struct nic_path nic_path_between(const struct connection *connection, const struct endpoint *local,
                                 const struct endpoint *peer_end);
/* Fills in all of an endpoint that needs no QP, and chooses the GID and the P_Keys. */
int nic_describe(struct connection *connection, struct endpoint *local);
/* What the path and the connection's settings come to. */
struct ibv_qp_attr nic_attributes(const struct connection *connection, const struct nic_path *path,
                                  uint32_t mtu);
/* The access flags for those of `rights` that the QP can serve. */
uint32_t nic_rights(const struct connection *connection, uint32_t rights);
/* The reads and atomics that the QP would have in flight, if its peer served as many. */
uint32_t nic_initiator_depth(const struct connection *connection);

/* In credit_qp.c. Makes the inlet, if `local` needs one. Either way, credit_qps_close() may follow. */
int credit_qps_describe(struct connection *connection, struct endpoint *local);
int credit_qps_check_peer(const struct endpoint *local, const struct endpoint *peer);
void credit_qps_agree(struct connection *connection, const struct endpoint *peer);
void credit_qps_halt(const struct connection *connection);
void credit_qps_close(struct connection *connection);

/* In datagram.c. Makes the event of a UD QP's next receive, which has succeeded, tell of the datagram alone.
 */
void nic_take_datagram(const struct connection *connection, struct event *event, uint32_t qp_number,
                       uint16_t lid, bool has_grh);
void nic_destinations_close(struct destinations *cache); /* it may be NULL */

/* These are the functions of struct provider, from the other files of this folder. */
int nic_domain_start(struct domain *domain);
void nic_domain_stop(struct domain *domain);
void nic_srq_close(struct srq *srq);
int nic_windows_open(const struct domain *domain, struct windows *windows);
void nic_windows_close(struct windows *windows);
int nic_qp_describe(struct connection *connection, struct endpoint *local);
int nic_qp_take_route(struct connection *connection, const struct in6_addr *route, struct endpoint *local);
int nic_check_peer(const struct endpoint *local, const struct endpoint *peer);
int nic_qp_check_peer(const struct endpoint *local, const struct endpoint *peer);
int nic_qp_connect(struct connection *connection, const struct connection_ends *ends,
                   struct connection_limits *limits);
void nic_qp_agree(struct connection *connection, const struct endpoint *peer);
int credit_qps_introduce(const struct connection *connection);
int credit_qp_poll(struct connection *connection);
bool credit_qp_post(struct connection *connection);
void nic_resolve(const struct connection *connection, const struct endpoint *local,
                 struct destination *destination);
int nic_import(const struct domain *domain, const struct descriptor *descriptor, struct import *import);
void nic_qp_halt(struct connection *connection);
void nic_qp_destroy(struct connection *connection);
void nic_qp_close(struct connection *connection);

/* Begins the initializer of a NIC provider's struct provider. */
#define NIC_PROVIDER                                                                                        \
    .is_verbs = true, .writes_credits = true, .flushes = true, .domain_start = nic_domain_start,            \
    .domain_stop = nic_domain_stop, .check_transport = nic_check_transport, .srq_close = nic_srq_close,     \
    .describe = nic_qp_describe, .take_route = nic_qp_take_route, .check_peer = nic_qp_check_peer,          \
    .is_down = domain_port_is_down, .connect = nic_qp_connect, .agree = nic_qp_agree, .import = nic_import, \
    .windows_open = nic_windows_open, .windows_close = nic_windows_close, .connection_halt = nic_qp_halt,   \
    .connection_destroy = nic_qp_destroy, .connection_close = nic_qp_close, .resolve = nic_resolve,         \
    .introduce = credit_qps_introduce, .poll_credit_qp = credit_qp_poll, .post_credit_qp = credit_qp_post

INLINE void event_stamp(struct event *event, const struct domain *domain, uint64_t ticks)
{
    event->flags |= EVENT_STAMPED;
    event->timestamp_ns = domain_ticks_to_ns(domain, ticks);
}

int16_t nic_status(enum ibv_wc_status status);
