/* What a runtime does for its providers, which start no thread and know nothing of channels. */
#pragma once

#include "verbs/endpoint.h"
#include "verbs/net/event_loop.h"
#include "verbs/source.h"

#define PEER_ON_ANY_POLLER UINT32_MAX

/*
 * Another runtime, as one carrier of heartbeats reaches it: a shm link, a control socket or a control QP. The
 * carrier embeds this struct. The control thread owns it, and calls its functions once in each period.
 * Removing `node` ends the calls.
 */
struct peer {
    bool (*has_beaten)(struct peer *peer); /* whether a beat has come since the last call */
    void (*beat)(struct peer *peer);       /* sends a beat; may remove `node` */
    void (*give_up)(struct peer *peer);    /* after a silence of peer_timeout; may remove `node` */
    struct runtime_id id;
    uint32_t poller; /* that the beats vouch for; or PEER_ON_ANY_POLLER, for the pollers of `channels` */

    struct list node;
    struct list channels;
    int64_t silent_ns;
};

/* Something that has happened to a connection, and that no completion tells. */
struct async_event {
    enum async_event_kind {
        ASYNC_NONE,
        ASYNC_FAILED,      /* with `cause` */
        ASYNC_PORT_DOWN,   /* its QP may outlive that, but another rail need not wait to find out */
        ASYNC_DOOMED,      /* operations are to be refused now; EVENT_ENDED follows on the poller */
        ASYNC_LAST_WQE,    /* the failed QP will take no more from its SRQ */
        ASYNC_ESTABLISHED, /* the QP has had a packet before its handshake was confirmed */
    } kind;
    int cause;
};

typedef struct async_event connection_visitor(const struct connection *connection, void *argument);

/* Constant once the runtime is open. */
struct runtime_services {
    struct runtime_id id;
    struct event_loop *loop;     /* the control thread's */
    const struct secret *secret; /* NULL without a secret_file */
    const struct table *regions;
    pthread_mutex_t *regions_lock; /* keeps a region that is open from closing */
    int64_t connect_timeout_ns;
    int64_t peer_timeout_ns;
    int64_t close_timeout_ns;
    uint32_t max_channels;
    bool may_sleep; /* whether idle pollers sleep */

    /* Any thread. Finds or makes a poller's source in the domain. Refuses an index that is out of range. */
    int (*find_source)(const struct domain *domain, uint32_t poller, struct completion_source **source);
    /* An application's thread. Waits until `fd` is readable, stepping the thread's direct pollers. */
    int (*await)(const struct domain *domain, int fd, int64_t deadline_ns);

    /*
     * The rest are for the control thread. tell_each() calls `visit` under the runtime's lock for each of the
     * domain's connections, and acts on the event that it returns.
     */
    void (*tell)(const struct connection *connection, struct async_event event);
    void (*tell_each)(const struct domain *domain, connection_visitor *visit, void *argument);
    /* Starts heartbeats with a peer whose functions, `id` and `poller` are set. */
    void (*watch_peer)(const struct domain *domain, struct peer *peer);
    /* Makes the beats frequent enough for a peer with this peer_timeout. */
    void (*keep_up_with)(const struct domain *domain, uint64_t peer_timeout_ns);
};
