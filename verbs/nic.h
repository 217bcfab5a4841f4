/* What the verbs and mlx5 providers share: completion channels, and the states of a queue pair. */
#ifndef PEAL_VERBS_NIC_H
#define PEAL_VERBS_NIC_H

#include <netinet/in.h>

#include "verbs/endpoint.h"
#include "verbs/provider.h"

/* The start of both providers' engines. */
struct nic_engine {
    struct engine engine;
    struct ibv_cq *cq;
    struct ibv_comp_channel *events; /* NULL if the poller spins */
    struct alarm alarm;
    uint32_t events_taken;
    bool armed;
};

/* The start of both providers' pair states. */
struct nic_pair {
    struct ibv_qp *qp;
    uint32_t gid_index;
};

/* All but the completion queue, which the provider makes next. Either way, nic_engine_close() may follow. */
int nic_engine_open(struct nic_engine *nic, const struct engine_setup *setup);
void nic_engine_close(struct nic_engine *nic);

struct ibv_qp_cap nic_capacities(const struct domain *domain, const struct pair_setup *setup);

/* Makes a new queue pair able to take receives, and fills in its endpoint. See gid_choose() for `route`. */
int nic_pair_prepare(struct pair *pair, const struct in6_addr *route, struct endpoint *local);

/* What both ends can do. */
struct nic_terms {
    uint32_t mtu;
    uint32_t read_depth;
    uint32_t max_message;
};

/* Makes it ready to receive and to send. A peer that is not peal sends no credits. */
int nic_pair_connect(struct pair *pair, const struct endpoint *local, const struct nic_endpoint *peer,
                     bool has_credits, struct nic_terms *terms);

void nic_pair_halt(struct pair *pair);
void nic_pair_destroy(struct pair *pair);

int16_t nic_status(enum ibv_wc_status status);

#endif
