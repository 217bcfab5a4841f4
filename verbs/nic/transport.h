/* Holds transport settings against a domain, and turns them into the numbers that verbs wants. */
#pragma once

#include "verbs/provider.h"

enum {
    PKEY_FULL_MEMBER = 0x8000,
    PKEY_PARTITION = 0x7fff,
};

int nic_check_transport(const struct peal_transport *transport, const struct domain *domain);

/* Refuses if the port is down. */
int domain_query_port(const struct domain *domain, struct ibv_port_attr *port);
bool domain_port_is_down(const struct domain *domain);

static inline uint32_t port_mtu_bytes(const struct ibv_port_attr *port)
{
    return UINT32_C(128) << port->active_mtu;
}

/*
 * Finds two entries of an InfiniBand port's P_Key table: the first, and the first of a full member, or else
 * the first again. If the two are in one partition, the full member's is both. So is the one of a pkey_index.
 */
int find_pkeys(const struct peal_transport *transport, const struct domain *domain, uint16_t indexes[2],
               uint16_t pkeys[2]);

/* Each is the code of the shortest time that is at least as long. */
uint8_t ack_timeout_code(int64_t timeout_ns);
uint8_t rnr_timer_code(int64_t timer_ns);
/* The code of the longest ack timeout with which a request gives up within peer_timeout. */
uint8_t default_ack_timeout_code(int64_t peer_timeout_ns);
