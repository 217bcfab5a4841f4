/* A poller's source of events in one domain: a CQ, or the rings from its shm peers. The poller owns it. */
#pragma once

#include "ring/mailbox.h"
#include "verbs/connection.h"
#include "verbs/memory/region.h"

enum event_kind {
    EVENT_SENT,       /* this send is over, and so is every one before it */
    EVENT_RECEIVED,   /* the oldest receive is over */
    EVENT_TOOK,       /* a receive from the SRQ is over; `counter` is its buffer */
    EVENT_CREDIT,     /* `counter` is how many receives the peer has posted */
    EVENT_FORFEIT,    /* the peer will never use `counter` of its credits */
    EVENT_ROOM,       /* what got POST_BLOCKED may go on, as may `counter` requests that were put off */
    EVENT_HEARD,      /* the first packet has come, over a connection whose handshake took another way */
    EVENT_UNTENDED,   /* the provider has slow work for its tend() */
    EVENT_PEER_MOVES, /* the provider has work for its prepare_move() */
    /* With -ESHUTDOWN the peer has closed, and `counter` is how many receives it had used. */
    EVENT_ENDED,         /* the connection is over, through no fault of one request */
    EVENT_SOURCE_FAILED, /* names no connection: the source has failed, and all its connections */
};

/* As in enum peal_completion_flags. */
enum event_flags {
    EVENT_IMMEDIATE = 1 << 0,
    EVENT_WRITTEN = 1 << 1,
    EVENT_STAMPED = 1 << 4,
    EVENT_INVALIDATED = 1 << 6,
    EVENT_GOODBYE = 1 << 5,  /* only with EVENT_ENDED: the peer has said so, and so will not resume */
    EVENT_DATAGRAM = 1 << 7, /* stands for PEAL_HAS_SOURCE: see datagram_source() */
};

struct event {
    uint8_t kind;
    uint8_t flags;
    int16_t status;   /* -ECANCELED if it was flushed */
    uint32_t counter; /* of a send, only the low 16 bits count */
    uint64_t length;
    uint32_t immediate;
    uint32_t vendor_syndrome; /* with a status */
    uint64_t timestamp_ns;
};

/* What is left of a reaping thread's array, or two NULLs if none is reaping. Providers only pass it on. */
struct sink {
    struct peal_completion *next;
    struct peal_completion *end;
};

enum {
    CQES_PER_POLL = 32,
};

/* Where a poll looks, if a source has many places. */
enum poll_reach {
    POLL_LIKELY,    /* where provider_is_ready() looks */
    POLL_ANYTHING,  /* there, and then everywhere else if that gave nothing */
    POLL_EVERYTHING /* everywhere */
};

/* A descriptor in a poller's epoll set, and how to consume what made it readable. */
struct alarm {
    int fd;
    void (*clear)(struct alarm *alarm);
};

int alarm_watch(int epoll_fd, struct alarm *alarm);
void alarm_unwatch(int epoll_fd, const struct alarm *alarm);

struct completion_source {
    const struct provider *provider;
    const struct domain *domain;

    /* Set by poller_reserve(). `report` calls no handler. A connection that is gone is NULL in both. */
    void (*report)(struct completion_source *source, struct connection *connection,
                   const struct event *event);
    struct connection *(*connection_at)(const struct completion_source *source, uint32_t address);
    void (*drain)(struct completion_source *source); /* reports all that has arrived so far */
    struct mailbox *mailbox;                         /* the poller's */
    uint32_t poller_index;
    struct poller *poller;
    const struct path *path;
    struct completion_source *next; /* the poller's next older source */

    const struct alarm *alarm; /* a CQ's, in the poller's epoll set; or NULL */
    int64_t due_ns;            /* when it must be polled though no alarm has gone off; or 0 */
    uint32_t drain_polls;      /* enough polls to take every event that was there before they began */
    uint32_t capacity;         /* completions that it has room for */
    _Atomic uint32_t reserved; /* by its connections, so that a CQ cannot overrun; any thread */
    uint32_t pooled;           /* of those, for the pool of plain peers; under the poller's source lock */
    _Atomic int32_t cause;     /* of its EVENT_SOURCE_FAILED, or 0 */
};

struct source_setup {
    const struct domain *domain;
    struct completion_source
        *sibling; /* of the same poller, domain and provider, or NULL; it is closed later */
    uint32_t capacity;
    uint32_t max_channels;
    int epoll_fd; /* -1 if the poller spins */
    const struct region_holds *holds;
    uint32_t poller_index;
    const struct provider *provider; /* the domain's, or a variant */
    uint32_t pool_buffers;           /* that the poller's shared pool has, or would have */
};
