/*
 * A link joins two pollers, and carries all the channels between them.
 *
 * Each side makes the area that it writes, and hands it over on a socket that it dials, so neither waits for
 * the other. A side that is dialed first dials back. Afterwards a socket carries only wake-ups, and
 * its end says that the peer is gone. A poller's link to itself is one area and no socket.
 */
#ifndef PEAL_VERBS_SHM_LINK_H
#define PEAL_VERBS_SHM_LINK_H

#include "ring/list.h"
#include "ring/mailbox.h"
#include "verbs/provider.h"
#include "verbs/shm/format.h"

/* A RECORD_CLOSE that found the ring full. It outlives its channel, whose close cannot wait for the peer. */
struct farewell {
    uint32_t address;
    uint32_t acks;
    uint32_t reason;
};

/* An unpublished record to which more messages of its channel and length may be added. */
struct open_bundle {
    const struct qp *qp; /* NULL if there is none */
    struct shm_record *record;
    uint64_t length;
    uint8_t *next;
    const uint8_t *last; /* where the last message that fits would start */
};

struct shm_link {
    /* The outbound half. It is made first, and is then the poller's. */
    struct ring_writer out;
    struct open_bundle bundle;
    struct shm_area *out_area;
    uint32_t bulk_written;
    uint32_t bulk_freed; /* as last seen */
    bool peer_may_sleep;
    bool lane_batches; /* its last batch by the lane had several operations */
    int dialed_fd;     /* -1 if there is nobody to dial */

    /* The inbound half: the poller's, once attached. */
    struct ring_reader in;
    struct shm_area *in_area;
    uint32_t bulk_read;
    uint32_t bulk_returned;
    struct list node;
    uint64_t number;    /* among its engine's, from 1 */
    struct alarm alarm; /* on the accepted socket */

    /* Oldest first. The pages are touched only if the peer stops reading. */
    struct farewell *farewells;
    uint32_t farewell_capacity;
    uint32_t first_farewell;
    uint32_t farewell_count;

    _Atomic bool broken;   /* the poller has given up on the peer */
    struct mailbox *owner; /* gets `breakage` then */
    struct note breakage;
};

/* Off the poller. */
void shm_link_init(struct shm_link *link);
/* Makes the outbound half, and returns its area's memfd or a negative errno. */
int shm_link_make_outbound(struct shm_link *link, uint32_t max_channels);
/* Makes the inbound half from a peer's memfd. On success it owns the socket. */
int shm_link_accept(struct shm_link *link, int memfd, int socket_fd, int epoll_fd);
/* Makes the inbound half from the outbound one. */
void shm_link_loop_back(struct shm_link *link);
/* Tells the peer that it has ended, even if a forked child holds the sockets too. */
void shm_link_hang_up(const struct shm_link *link);
void shm_link_close(struct shm_link *link);

/* Off the poller, before the channel starts. */
void shm_qp_bind(struct qp *qp, struct shm_link *link, uint32_t peer_address, bool peer_has_pool);

/* On the poller. */
void shm_link_attach(struct completion_source *source, struct shm_link *link);
void shm_link_detach(struct completion_source *source, struct shm_link *link);
RARE void shm_link_break(struct shm_link *link);
RARE void shm_link_signal(const struct shm_link *link);

/* Whether its inbound half is attached, and still trusted. */
INLINE bool shm_link_is_read(const struct shm_link *link)
{
    return !list_is_empty(&link->node) && !load_relaxed(&link->broken);
}

INLINE void shm_link_wake_peer(const struct shm_link *link)
{
    if (link->peer_may_sleep && sleep_flag_claim(&link->out_area->reader_asleep))
        shm_link_signal(link);
}

INLINE void shm_link_return_room(struct shm_link *link)
{
    bool returned = ring_return_room(&link->in);

    if (unlikely(link->bulk_read - link->bulk_returned >= SHM_BULK_BYTES / 4)) {
        link->bulk_returned = link->bulk_read;
        /* BULK ROOM: the bytes are read before they are overwritten. Pairs with bulk_has_room(). */
        store_release(&link->in_area->bulk_consumed, link->bulk_read);
        returned = true;
    }
    /* A peer that found a ring full may have gone to sleep on it. */
    if (unlikely(returned))
        shm_link_wake_peer(link);
}

/* The doorbell, for a peer that spins. */
INLINE bool shm_link_show(struct shm_link *link)
{
    if (!ring_publish(&link->out))
        return false;
    if (link->bundle.qp)
        link->bundle.qp = NULL;
    return true;
}

/* The doorbell. */
INLINE bool shm_link_publish(struct shm_link *link)
{
    if (!shm_link_show(link))
        return false;
    shm_link_wake_peer(link);
    return true;
}

#endif
