/*
 * A link joins two pollers, and carries all the channels between them.
 *
 * Each side makes the area that it writes, and hands it over on a socket that it dials, so neither waits for
 * the other. A side that is dialed first dials back. Afterwards a socket carries only wake-ups, and a hang-up
 * means that the peer is gone. A poller's link to itself is one area and no socket.
 */
#pragma once

#include "ring/base/list.h"
#include "ring/mailbox.h"
#include "verbs/provider.h"
#include "verbs/shm/format.h"

/* A RECORD_CLOSE that found the ring full. The link keeps it, since a close cannot wait for the peer. */
struct goodbye {
    uint32_t address;
    uint32_t acks;
    uint32_t reason;
    uint32_t messages; /* how many the closed channel received */
    uint32_t flags;    /* enum record_flags */
};

enum link_state {
    LINK_HALF, /* the peer's half has yet to come */
    LINK_WHOLE,
    LINK_ENDED,
};

struct shm_link {
    /* The inbound half: the poller's, once attached. */
    struct ring_reader in;
    uint32_t last_heard; /* the address of the QP that had the link's last RECORD_MESSAGE */
    struct list node;    /* in a circle of its source's links, which has no head */
    struct list turns;   /* QPs that wait for room in `out` */
    struct shm_area *in_area;
    uint32_t in_position_lines;
    uint64_t number;    /* unique in its source, from 1; 0 unless the link is attached */
    struct alarm alarm; /* on the accepted socket */

    /* The outbound half. It is made first, and is then the poller's. */
    struct ring_writer out;
    struct shm_area *out_area;
    uint32_t out_position_lines;
    bool peer_may_sleep;
    int dialed_fd; /* -1 if there is nobody to dial */

    /* Oldest first. The pages are touched only if the peer stops reading. */
    struct goodbye *goodbyes;
    uint32_t goodbye_capacity;
    uint32_t first_goodbye;
    uint32_t goodbye_count;

    _Atomic(enum link_state) state; /* written under the link table's lock */
    _Atomic bool broken;            /* the poller has given up on the peer */
    struct mailbox *owner;          /* the control thread's; gets `breakage` once the link is broken */
    struct mailbox_message breakage;
};

/* Off the poller. */
void shm_link_init(struct shm_link *link);
/* Makes the outbound half, and returns its area's memfd or a negative errno. */
int shm_link_make_outbound(struct shm_link *link, uint32_t max_channels);
/* Makes the inbound half from a peer's memfd. On success the link owns the socket. */
int shm_link_accept(struct shm_link *link, int memfd, int socket_fd, int epoll_fd);
/* Makes the inbound half from the outbound half, for a poller's link to itself. */
void shm_link_loop_back(struct shm_link *link);
/* Tells the peer that the link has ended, even if a forked child holds the sockets too. */
void shm_link_hang_up(const struct shm_link *link);
void shm_link_close(struct shm_link *link);

/* On the poller. */
RARE void shm_link_break(struct shm_link *link);
RARE void shm_link_signal(const struct shm_link *link);

/* Whether the link's inbound half is attached, and still trusted. */
INLINE bool shm_link_is_read(const struct shm_link *link)
{
    return link->number > 0 && !load_relaxed(&link->broken);
}

/* Whether the peer sleeps, and it falls to the caller to signal it. */
INLINE bool shm_link_claim_sleeper(const struct shm_link *link)
{
    return link->peer_may_sleep && sleep_flag_claim(&link->out_area->reader_asleep);
}

INLINE void shm_link_wake_peer(const struct shm_link *link)
{
    if (shm_link_claim_sleeper(link))
        shm_link_signal(link);
}

INLINE struct shm_link *shm_link_after(const struct shm_link *link)
{
    return container_of(link->node.next, struct shm_link, node);
}

INLINE void shm_link_return_room(struct shm_link *link)
{
    /* A peer that found the ring full may have gone to sleep on it. */
    if (unlikely(ring_return_room(&link->in)))
        shm_link_wake_peer(link);
}

/* The doorbell. */
INLINE void shm_link_publish(struct shm_link *link)
{
    if (ring_publish(&link->out))
        shm_link_wake_peer(link);
}
