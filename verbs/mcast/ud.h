/*
 * A UD QP that sends to a multicast group and to its members, with its CQs and buffers. One thread uses it at
 * a time. Sending and receiving never wait. A QP that fails, as on a link that is down, is reset in one of
 * those calls, and keeps its number.
 */
#pragma once

#include <string.h>

#include "verbs/mcast/membership.h"

struct ud;

struct ud_shape {
    uint32_t send_depth; /* a power of two, from 32 */
    uint32_t send_bytes;
    uint32_t receive_depth;
    bool hears_group;
    bool has_events; /* a datagram makes ud_fd() readable */
};

/* Where a datagram came from, as the devices say and not as its sender does. */
struct ud_source {
    uint8_t gid[16];
    uint32_t qp_number;
    uint16_t lid;
};

struct ud_datagram {
    struct ud_source source;
    uint8_t *bytes;
    size_t length;
};

struct ud_peer {
    struct ud_source source;
    struct ibv_ah *ah;
};

static inline bool ud_is_same_port(const struct ud_source *a, const struct ud_source *b)
{
    return memcmp(a->gid, b->gid, sizeof a->gid) == 0;
}

/* Sets the error text if it fails. Either way, ud_close() may follow. */
int ud_open(struct ud **opened, const struct membership *membership, struct ud_shape shape);
void ud_close(struct ud *ud);
uint32_t ud_number(const struct ud *ud);

/* Makes the way back to `peer->source`. Any thread. On RoCE the kernel can wait a second for the MAC address.
 */
int ud_peer_open(const struct ud *ud, struct ud_peer *peer);
void ud_peer_close(struct ud_peer *peer);

/* The buffer of the next send; or NULL while the send queue is full or broken. */
uint8_t *ud_send_buffer(struct ud *ud);
/* Sends that buffer to a peer, or to the group if that is NULL. */
void ud_send(struct ud *ud, const struct ud_peer *to, size_t length);
/* The datagram's bytes last until the next call on the QP. */
bool ud_receive(struct ud *ud, struct ud_datagram *datagram);

/* -1 without `has_events`. Once it is readable, call ud_rearm() and then receive all that there is. */
int ud_fd(const struct ud *ud);
void ud_rearm(struct ud *ud);
