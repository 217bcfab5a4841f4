/*
 * The local socket, named after a runtime's ID, through which shm peers pass memfds. A client sends one
 * packet: it offers half of a link, or asks for a shared region and gets one packet back.
 *
 * The socket is open to this process's user, and to the users that the runtime has channels with. With a
 * secret, a region is asked for after the challenges of secret.h. An offer cannot wait for those, since its
 * sender may send and exit. So an offer is signed for this socket and for the memfd that it brings.
 */
#pragma once

#include "verbs/net/acceptor.h"
#include "verbs/net/secret.h"
#include "verbs/services.h"

/* How a dialing poller names itself and the poller that it wants. */
struct link_offer {
    uint32_t format;
    struct runtime_id from;
    uint32_t from_poller;
    uint32_t to_poller;
    uint32_t may_sleep;
    uint64_t peer_timeout_ns; /* as in struct endpoint */
    uid_t user;               /* not sent: the kernel tells it */
};

/* The control thread's. */
struct shm_listener {
    /* Set by the link table. `take_offer` takes the socket. A `memfd` that was lost is a negative errno. */
    const struct domain *domain;
    void (*take_offer)(struct shm_listener *listener, const struct link_offer *offer, int memfd,
                       int socket_fd);

    struct acceptor acceptor;
};

int shm_listener_open(struct shm_listener *listener);
/* Any thread. Makes clients see the process's present user, who may have changed since the socket opened. */
int shm_listener_follow_user(const struct shm_listener *listener);

/* Returns a socket to a peer's listener, which must belong to `user`. */
int shm_listener_dial(const struct runtime_id *peer, uid_t user);
/* `secret` may be NULL. */
int shm_listener_offer(int fd, const struct secret *secret, const struct link_offer *offer, int memfd);

enum region_part {
    PART_BYTES,
    PART_TRAILER, /* with DESCRIPTOR_TRAILER_APART */
};

/* Waits for a peer to hand over a memfd of a shared region, and returns it. */
int shm_listener_fetch_region(const struct domain *domain, const struct runtime_id *peer, uid_t user,
                              uint64_t shm_key, enum region_part part);
