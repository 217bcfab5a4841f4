/*
 * How a subscriber joins a feed on shm, over a Unix socket of packets:
 *
 *     subscriber  SUBSCRIBE  the format that it reads, whether it may sleep, and its peer_timeout
 *     publisher   FEED       the ring's shape, with its memfd; or a WELCOME that refuses
 *
 * With a secret, the challenges of secret.h come first, and both frames are sealed. The socket then stays, so
 * that each end learns of the other's going. The subscriber says no more, and the publisher sends only
 * an enum feed_notice now and then.
 */
#pragma once

#include "pollers/state/feed.h"
#include "verbs/net/secret.h"
#include "verbs/net/socket.h"

struct join_request {
    uint32_t format;
    uint32_t may_sleep;
    uint64_t peer_timeout_ns;
};

/* Finds the socket of a user's feed. `user` is a name or a number, or NULL for this process's. */
int feed_address_read(const char *text, const char *user, struct socket_address *address, uid_t *uid);
/* A proof is good for one address, so that it cannot be relayed from a feed of another name. */
struct binding feed_binding(const struct socket_address *address);

void join_request_fields(struct wire *wire, struct join_request *request);
void feed_shape_fields(struct wire *wire, struct feed_shape *shape);
int feed_shape_check(struct feed_shape shape);
