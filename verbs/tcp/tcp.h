/*
 * The tcp provider's state, and what its files share.
 *
 * A link is a TCP connection between two pollers, and carries one stream. The control thread makes it,
 * sends its heartbeats, sees it hang up and frees it. The poller does all else with the socket.
 */
#pragma once

#include "verbs/net/acceptor.h"
#include "verbs/soft/stream.h"

/* The control thread's, but where marked. */
struct tcp_link {
    struct watch watch; /* its descriptor is constant */
    struct list node;
    struct peer peer;
    uint32_t peer_poller;
    uint8_t key[TCP_KEY_BYTES]; /* random, and known only to the two ends */
    bool was_dialed;
    bool is_private;      /* to one channel, which can resume */
    bool is_retiring;     /* it takes no further channel */
    _Atomic int cause;    /* why it has ended, or 0; the poller reads it */
    _Atomic bool is_shut; /* this end has closed its half; the poller reads it */
    uint32_t references;  /* one until it is detached, and one for each join or message that names it */
    struct mailbox_message detach;

    /* The poller's. */
    struct mailbox_message failure;
    _Atomic bool has_heard; /* since the control thread last looked */
    _Atomic bool is_parked; /* see tcp_take_beats(); it is cleared only under the stream's lock */
    bool is_attached;
    bool is_watched;  /* by epoll; a link that has long been hot is not */
    bool awaits_room; /* epoll is to tell of that */
    struct stream stream;
};

/* A poller's links. */
struct tcp_source {
    struct streams streams;
    struct alarm alarm; /* an epoll set of their sockets */
    uint32_t link_count;
    struct tcp_link *hot; /* the last that had traffic; until `cool_ns`, every poll reads its socket */
    int64_t cool_ns;
    uint32_t streak; /* polls in which it, and no other, has had traffic */
    int64_t look_ns; /* when the other sockets are next looked at */
};

/* The domain's state. The control thread's, but where marked. */
struct tcp_domain {
    const struct domain *domain;
    uint8_t key[TCP_KEY_BYTES]; /* constant; makes the tickets */
    struct list links;
    struct list joins;
    struct list bindings;

    /* Guards the opening of the listener for prepared channels. `place` is constant once it has a port. */
    pthread_mutex_t lock;
    struct tcp_place place;
    struct acceptor acceptor;
};

INLINE struct tcp_source *tcp_source_of(struct completion_source *source)
{
    return container_of(source, struct tcp_source, streams.source);
}

INLINE struct tcp_link *tcp_link_of(struct stream *stream)
{
    return container_of(stream, struct tcp_link, stream);
}

/* In source.c. Opening and closing run off the poller. */
extern const struct stream_carrier tcp_carrier;
int tcp_source_open(const struct source_setup *setup, struct completion_source **opened);
void tcp_source_close(struct completion_source *base);
void tcp_source_look_soon(struct completion_source *base);
void tcp_source_attach(struct tcp_link *link);
/* `link` may be NULL. */
void tcp_source_set_hot(struct tcp_source *source, struct tcp_link *link);
void tcp_source_unwatch(struct tcp_link *link);
/*
 * On the control thread. Returns whether there were any. A link on which the poller has found only heartbeats
 * is parked: epoll tells of no input that is too short for a record, and this reads the heartbeats instead.
 */
bool tcp_take_beats(struct tcp_link *link);
/* Finds the links that have input or room. */
void tcp_source_look(struct tcp_source *source);

/* One end of a channel, as the other end names it. */
struct tcp_end {
    struct stream_peer channel;
    uint32_t poller;
};

/* In link.c, on the control thread. Takes `fd` if it succeeds, and a binding must then follow. */
int tcp_link_open(struct completion_source *source, const struct tcp_end *peer, int fd,
                  const uint8_t key[TCP_KEY_BYTES], bool was_dialed, struct tcp_link **opened);
/* The next link after `link`, or the first after NULL, that could take a channel to this peer. Or NULL. */
struct tcp_link *tcp_link_next(struct completion_source *source, const struct tcp_end *peer,
                               const struct tcp_link *link);
void tcp_link_release(struct tcp_link *link);
/* Once the pollers have stopped. Waits up to close_timeout for the peers' kernels to have all that was sent.
 */
void tcp_links_close(struct tcp_domain *tcp);

/* With neither, the QP may take records from the link, until a later verdict. */
struct tcp_verdict {
    bool is_joined;
    int cause; /* why the join has failed; the peer is told so on the link, if there is one */
};

/* Tells a poller what has become of a QP's join. It is made in advance, so that telling cannot fail. */
struct tcp_binding {
    struct mailbox_message message;
    struct list node;
    struct completion_source *source;
    uint32_t address;
    struct stream_peer peer;
    struct tcp_link *link;
    struct tcp_verdict verdict;
};

/* Any thread. Returns NULL for want of memory. free() a binding that is not sent. */
struct tcp_binding *tcp_binding_make(struct completion_source *source, uint32_t address);
/* On the control thread. */
void tcp_binding_send(struct tcp_binding *binding, struct tcp_link *link, const struct stream_peer *peer,
                      struct tcp_verdict verdict);
