/* What a runtime does for its providers, which start no thread and know nothing of channels. */
#ifndef PEAL_VERBS_SERVICES_H
#define PEAL_VERBS_SERVICES_H

#include "verbs/endpoint.h"
#include "verbs/net/event_loop.h"
#include "verbs/source.h"

#define PEER_ON_ANY_POLLER UINT32_MAX

/*
 * Another runtime, as one carrier of heartbeats reaches it: a shm link, a control socket or a UD QP. The
 * carrier embeds this, and the control thread calls it once for each period. Removing `node` ends the calls.
 */
struct peer {
    bool (*has_beaten)(struct peer *peer); /* since the last call */
    void (*beat)(struct peer *peer);       /* this and the next may remove the peer */
    void (*give_up)(struct peer *peer);    /* it has been silent for peer_timeout */
    struct runtime_id id;
    uint32_t poller; /* the one that the beats speak for; or PEER_ON_ANY_POLLER, for those of `channels` */

    struct list node;
    struct list channels;
    int64_t silent_ns;
};

/* Something that has happened to a connection, and that no completion tells. */
struct async_event {
    enum async_event_kind {
        ASYNC_NONE,
        ASYNC_FAILED,      /* with `cause` */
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
    uint32_t max_channels;
    bool may_sleep; /* the pollers */

    /* Any thread. Finds or makes a poller's source in the domain, and refuses a poller that there is not. */
    int (*find_source)(const struct domain *domain, uint32_t poller, struct completion_source **source);
    /* An application's thread. Waits to read, and steps that thread's direct pollers meanwhile. */
    int (*await)(const struct domain *domain, int fd, int64_t deadline_ns);

    /* The rest are for the control thread. The second tells each connection what `visit` returns for it. */
    void (*tell)(const struct connection *connection, struct async_event event);
    void (*tell_each)(const struct domain *domain, connection_visitor *visit, void *argument);
    /* Starts heartbeats with a peer that has its functions, `id` and `poller`. */
    void (*watch_peer)(const struct domain *domain, struct peer *peer);
    /* Makes the beats frequent enough for a peer with this peer_timeout. */
    void (*keep_up_with)(const struct domain *domain, uint64_t peer_timeout_ns);
};

#endif
