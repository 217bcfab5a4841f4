/* Holds transport settings against a domain, and turns them into the numbers that verbs wants. */
#ifndef PEAL_VERBS_NIC_TRANSPORT_H
#define PEAL_VERBS_NIC_TRANSPORT_H

#include "verbs/provider.h"

int nic_check_transport(const struct peal_transport *transport, const struct domain *domain);

/* Refuses if the port is down. */
int domain_query_port(const struct domain *domain, struct ibv_port_attr *port);

static inline uint32_t port_mtu_bytes(const struct ibv_port_attr *port)
{
    return UINT32_C(128) << port->active_mtu;
}

/* Each is the code of the shortest time that is at least as long. */
uint8_t ack_timeout_code(int64_t timeout_ns);
uint8_t rnr_timer_code(int64_t timer_ns);

#endif
