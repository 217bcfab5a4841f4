/*
 * A provider's control plane: opening, describing, connecting, importing and closing. What it does for each
 * operation is in data_path.h. docs/providers.md says how to write one.
 */
#pragma once

#include <netinet/in.h>

#include "verbs/memory/mapping.h"
#include "verbs/net/secret.h"
#include "verbs/services.h"
#include "verbs/tally.h"

/* Variants, which a channel's settings choose in place of its domain's provider. */
enum {
    PROVIDER_MLX5_DC = 15, /* a channel's `place` has four bits for it */
};

/* One line for each provider: its constant in enum peal_provider, and its folder. */
/* clang-format off */
#define FOR_EACH_PROVIDER(X)        \
    X(PEAL_PROVIDER_SHM, shm)       \
    X(PEAL_PROVIDER_VERBS, ibverbs) \
    X(PEAL_PROVIDER_MLX5, mlx5)     \
    X(PROVIDER_MLX5_DC, dc)         \
    X(PEAL_PROVIDER_TCP, tcp)       \
    X(PEAL_PROVIDER_EFA, efa)
/* clang-format on */

struct connection_setup {
    const struct peal_transport *transport;
    uint32_t send_depth;
    uint32_t receive_depth;
    uint32_t send_sges;
    uint32_t receive_sges;
    uint32_t receive_size;      /* of the buffers that the runtime posts; 0 if the application posts them */
    uint32_t access;            /* the rights that the peer may use */
    uint32_t qkey;              /* for UD */
    const struct srq *srq;      /* if set, the connection's own receives are only counted */
    struct credit_words *words; /* the channel's */
    /* NULL unless the channel can resume. Then a send is over only once the peer's end has taken it. */
    struct tally *tally;
    struct op *credit_op; /* the provider sets this to the operation that sends the peer its credits */
};

/* The two ends of a connection that is being made. */
struct connection_ends {
    const struct endpoint *local;
    const struct endpoint *peer;
    bool is_peal;       /* a plain verbs peer neither sends nor understands credits */
    int64_t timeout_ns; /* the channel's; the handshake of a prepared channel has no deadline of its own */
};

/* The socket of a handshake whose endpoints are exchanged, for a provider that goes on with it. */
struct taken_socket {
    int fd;
    bool is_dialer;
    const struct session *session; /* open if the ends have proved a secret */
    bool is_for_resuming; /* if the handshake is abandoned, another connection may take this one's address */
    /* Ends the handshake, never from inside take_socket(). The error text of a failure is set. */
    void (*done)(struct taken_socket *taken, int result);

    /* Set by the provider. `state` is NULL again by the time of `done`. */
    void *state;
    void (*catch_up)(struct taken_socket *taken);           /* reads what has come so far */
    void (*abandon)(struct taken_socket *taken, int cause); /* the handshake has ended first */
};

/* What both ends can do. */
struct connection_limits {
    uint32_t mtu; /* 0 if there are no packets */
    uint32_t read_depth;
    bool is_spoilt; /* after a failure: the connection cannot be tried again */
};

enum move_progress {
    MOVE_IDLE,    /* there is nothing to do before the next EVENT_PEER_MOVES */
    MOVE_WAITING, /* call again */
    MOVE_AT_REST, /* leave() may follow; neither end has a request in flight, or will post one */
    MOVE_REFUSED, /* the connection cannot get to that source, and goes on where it is */
};

/* A peer's region, on its way to being a remote. */
struct import {
    struct runtime_id peer;
    uint32_t peer_domain;
    uid_t peer_user;

    /* The provider gives each extent its address and key, and may map a lone one. */
    struct remote_extent *extents;
    uint32_t extent_count;
    uint32_t flags;               /* from enum peal_region_flags */
    uint64_t address;             /* where the region starts at the peer; 0 once it is mapped here */
    struct peer_mapping *mapping; /* NULL unless the region is shared; the caller frees it either way */
    bool is_without_atomics;      /* the region takes them only through another of the peer's devices */
};

/*
 * Functions that return an int give 0, or a negative errno with the error text set. Those marked optional may
 * be NULL.
 */
struct provider {
    enum peal_provider kind;
    uint32_t variant;    /* or 0. A variant has no functions for domains, SRQs or imports */
    const char *setting; /* that chooses the variant, as a message names it */

    /* Traits. Code above verbs/ tests these, and never `kind`, to learn what the provider can do. */
    const char *scheme;   /* the prefix of its own addresses, if it needs no device; or NULL */
    bool is_local;        /* it has one way to a peer on this host, so nothing to resume, stripe or share */
    bool cpu_moves_bytes; /* so any receive will do, and atomics are the CPU's */
    bool maps_regions;    /* import() maps a shared region of the peer's */
    bool is_verbs;        /* a connection is a QP, which plain verbs peers can reach; it may be UC or UD */
    bool writes_credits;  /* into the peer's credit words, which raises no event there */
    bool watches_peers;   /* it carries heartbeats and goodbyes, and needs no control socket */
    bool flushes;         /* after connection_halt(), what was posted is reported as cancelled */
    bool wide_results_big_endian; /* word by word, for masked atomics of more than one word */
    /* If not 0, its connections are all on a pool, whose buffers take so many bytes behind each message. */
    uint8_t pool_trailer;

    /*
     * The last step of opening a domain. domain_stop() follows if domain_start() has set `state`: on the
     * control thread, while that runs and the domain has been open.
     */
    int (*domain_start)(struct domain *domain);
    void (*domain_stop)(struct domain *domain);
    int (*check_transport)(const struct peal_transport *transport,
                           const struct domain *domain); /* optional */
    bool (*is_down)(const struct domain *domain);        /* optional: its port is, at this moment */

    /* Sources and SRQs, off the poller. Without srq_open(), a pool needs no help from the provider. */
    int (*source_open)(const struct source_setup *setup, struct completion_source **source);
    void (*source_close)(struct completion_source *source);
    int (*srq_open)(struct srq *srq); /* posts every buffer; either way, srq_close() follows */
    void (*srq_close)(struct srq *srq);

    /* A connection's life off the poller, in order. connection_close() follows once `state` is set. */
    int (*connection_open)(struct connection *connection, const struct connection_setup *setup);
    int (*describe)(struct connection *connection, struct endpoint *local);
    void (*connection_publish)(struct connection *connection); /* optional: the channel is built */
    /* Optional, on the control thread. `route` is this host's address on the way to the peer. */
    int (*take_route)(struct connection *connection, const struct in6_addr *route, struct endpoint *local);
    /* Optional. Refuses at once a peer that connect() would refuse. */
    int (*check_peer)(const struct endpoint *local, const struct endpoint *peer);
    /*
     * Never waits for the peer's process. Afterwards the connection can receive. On RoCE it can wait a second
     * for the peer's MAC address, and then gives -EAGAIN.
     */
    int (*connect)(struct connection *connection, const struct connection_ends *ends,
                   struct connection_limits *limits);
    /* Optional. Takes the peer's whole endpoint, which rdma_cm may bring only after connect(). */
    void (*agree)(struct connection *connection, const struct endpoint *peer);
    /*
     * After agree(), if either endpoint has a `credit_qp`: a step towards connecting the QPs for credits.
     * Gives -EAGAIN while it is to be called again. May wait as connect() does.
     */
    int (*introduce)(const struct connection *connection);
    /* Optional, on the control thread, after a handshake over a socket. It owns the socket if it succeeds. */
    int (*take_socket)(struct connection *connection, const struct endpoint *peer,
                       struct taken_socket *taken);
    /* For UD. Replaces the destination's address handle, or leaves it none. May wait as connect() does. */
    void (*resolve)(const struct connection *connection, const struct endpoint *local,
                    struct destination *destination);
    /* May wait for the peer. The connection can end meanwhile, so it is not passed. */
    int (*import)(const struct domain *domain, const struct descriptor *descriptor, struct import *import);
    /* Gives `count` zeroed windows their keys, in order, and sets `turn_mask`. A failure leaves none. */
    int (*windows_open)(const struct domain *domain, struct windows *windows);
    void (*windows_close)(struct windows *windows); /* optional; connection_destroy() does this too */
    uint64_t (*position)(const struct connection *connection); /* NULL if the credit words have it */
    /*
     * Optional, on the control thread, once in each period for a prepared channel. Sends the peer a
     * heartbeat, and returns whether one has come since the last call.
     */
    bool (*beat)(const struct connection *connection);
    void (*tend)(const struct connection *connection);      /* on the control thread, after EVENT_UNTENDED */
    void (*connection_halt)(struct connection *connection); /* optional: sets the error state */
    void (*connection_destroy)(struct connection *connection); /* optional: the device lets go of buffers */
    /*
     * Optional, for a connection whose peer can outlast connection_destroy(). Gives 0 once none of the peer's
     * requests can land; or else how long to wait, while drained() is called, before asking again.
     */
    int64_t (*fence)(struct connection *connection);
    void (*connection_close)(struct connection *connection);

    /* On the poller. Posting returns false if the device refuses. */
    bool (*srq_post)(struct srq *srq, uint32_t buffer);
    bool (*post_receives)(struct connection *connection); /* optional: posts the queued receives */
    /* Asks for an alarm at the next event. The caller polls once more before it sleeps. */
    void (*arm)(struct completion_source *source);
    /*
     * If the peer has a `credit_qp`. Polling gives 0 if the outbound credit words may be posted to that QP,
     * -EAGAIN if not yet, or the status with which the last post has failed.
     */
    int (*poll_credit_qp)(struct connection *connection);
    bool (*post_credit_qp)(struct connection *connection);
    /* The rest are optional. */
    void (*transmit)(struct completion_source *source); /* see provider_gathers_doorbells() */
    void (*disarm)(struct completion_source *source);
    void (*start)(struct connection *connection); /* the handshake is done */
    void (*wake_peer)(const struct connection *connection);
    /* A `cause` of -ENOLINK says that the channel will resume, so the peer is told nothing. */
    void (*stop)(struct connection *connection, int cause); /* no doorbell will follow: `posted` is final */
    /* Asks whether the peer is still there, in place of a credit update. It may be overdue to be heard. */
    void (*probe)(struct connection *connection, bool is_overdue);
    /*
     * After stop(), in place of `flushes`: whether the goodbye is delivered, or never will be. The provider
     * reports an EVENT_ENDED when the answer may have changed.
     */
    bool (*is_flushed)(struct connection *connection);
    void (*drained)(struct connection *connection); /* the last event has been taken; it may be repeated */
    void (*forget)(struct connection *connection);  /* after connection_destroy() and a drain */
    /*
     * For a connection that can go to another poller's source as it is. `destination` is NULL if only the
     * peer moves. leave() runs on the old poller, and arrive() on the new one, once `source` has changed.
     */
    enum move_progress (*prepare_move)(struct connection *connection, struct completion_source *destination);
    void (*leave)(struct connection *connection);
    void (*arrive)(struct connection *connection);
};

/* Its constant in FOR_EACH_PROVIDER. */
static inline uint32_t provider_number(const struct provider *provider)
{
    return provider->variant ? provider->variant : provider->kind;
}

#define DECLARE_PROVIDER(kind, name) extern const struct provider name##_provider;
FOR_EACH_PROVIDER(DECLARE_PROVIDER)

/* In domain.c, on the calling thread. domain_open() gives -ENODEV or -ENETDOWN if no such NIC is active. */
int domain_open(struct domain *domain, uint32_t index, const struct domain_setup *setup);
/* NULL for PEAL_PROVIDER_AUTO, and for a value that is not from the enum. */
const struct provider *provider_of(enum peal_provider kind);
bool provider_is_deviceless(enum peal_provider kind);
/*
 * Opens the domain of each provider that needs no device, all with the number DOMAIN_SHM. If the setup names
 * one of those providers, its domain gets the target, and is `chosen`.
 */
void domains_open_deviceless(struct domains *domains, const struct domain_setup *setup);
/* The domain whose provider's `scheme` the address begins with, or NULL. */
const struct domain *domains_find_by_scheme(const struct domains *domains, const char *address);
/* Once no channel is left: lets the domain's peers go. domain_close() does so too. */
void domain_stop(struct domain *domain);
void domain_close(struct domain *domain);
/* The domain's provider, or the variant of it that a connection's settings ask for. */
const struct provider *domain_provider_for(const struct domain *domain,
                                           const struct peal_transport *transport, enum connection_type type);
/* For a refusal: the setting that chose the variant, or else the domain's name. */
const char *provider_title(const struct provider *provider, const struct domain *domain);
/* These refuse, with the key, the value and the range, what the domain cannot do. */
int domain_check_transport(const struct domain *domain, const struct peal_transport *transport);
int domain_check_setting(const struct domain *domain, const char *key, uint32_t setting, uint32_t minimum,
                         uint32_t maximum);
