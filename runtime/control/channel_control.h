/* The control side of a channel: who its peer is, and how far its set-up and teardown have come. */
#pragma once

#include "runtime/control/job.h"

struct channel_control;

struct private_data {
    uint32_t length;
    uint8_t bytes[PEAL_PLAIN_ACCEPT_MAX]; /* only a plain peer has more than PEAL_PRIVATE_MAX */
};

/* Carries goodbyes for a provider without `watches_peers`: a control socket, or rdma_cm. Control thread. */
struct carrier {
    void (*catch_up)(struct channel_control *control);  /* reads what the peer has sent so far */
    void (*hang_up)(struct channel_control *control);   /* tells the peer how the stopped channel has ended */
    void (*establish)(struct channel_control *control); /* optional: for ASYNC_ESTABLISHED */
    void (*call_back)(struct channel_control *control); /* with a resumer: asks the peer to dial again */
    void (*ask_to_pause)(
        struct channel_control *control); /* with a resumer: has the peer get COMMAND_PAUSE */
    /* With rails: has the peer's rail_keeper hear these bytes, which are whole 32-bit words. */
    void (*relay)(struct channel_control *control, const uint8_t *bytes, size_t length);
};

/* Replaces the connection of a channel with a resume_timeout: see runtime/connect/resume/. Control thread. */
struct resumer {
    void (*take_events)(struct channel_control *control, uint32_t events);
    void (*interrupt)(struct channel_control *control, int cause); /* under the runtime's lock */
    void (*end_attempt)(struct channel_control *control,
                        int result); /* the first handshake has succeeded, or a later one ended */
    /* For the end that dials. Replaces a sound connection, with nothing in flight, if the listener admits
     * that within `limit_ns` and the channel's timeout. */
    void (*replace)(struct channel_control *control, int64_t limit_ns);
    const char *listener_address; /* at the end that is dialed: of the listener that accepted it */
    bool peer_has_paused;         /* the last connection is cut by agreement, and has not failed */
    bool dials;                   /* and is not dialed */
};

/* Moves a channel to another poller: see runtime/move.c. Control thread. */
struct mover {
    void (*take_events)(struct channel_control *control, uint32_t events);
    /* For a resumer whose channel has no connection. CONTROL_DETACHED comes again afterwards. */
    void (*hand_over)(struct channel_control *control);
    uint32_t to; /* the poller's index */
};

/* Looks after a channel with rails, or one of its lanes: see runtime/connect/rails/. Control thread. */
struct rail_keeper {
    /* Sees the poller's events first, and again if they are put off. It may pin the channel. */
    void (*heed)(struct channel_control *control, uint32_t events);
    void (*forget)(struct channel_control *control); /* the channel is about to be freed */
    void (*hear)(struct channel_control *control, uint32_t word);
};

/* Under the runtime's lock, but for what is constant or marked as the control thread's. */
struct channel_control {
    struct list node;
    struct peal_runtime *runtime;
    struct channel *channel;
    struct peal_channel handle;
    struct peal_queue *queue; /* gets the channel's events; may be NULL */
    struct endpoint local;

    bool has_address; /* not a prepared channel: the control thread makes the handshake */
    bool handshaking; /* a handshake has begun, so no other may */
    bool joined;      /* the terms are agreed, and the channel can receive */
    bool connected;   /* the poller has been told to start */
    bool has_peal_peer;
    bool is_interrupted;
    bool destroyed; /* the connection is destroyed; no command may be sent from now on */
    struct runtime_id peer;
    uint32_t peer_domain;
    uint32_t peer_address;
    struct list remotes;
    int64_t drain_ns;
    int64_t settle_ns;
    int64_t timeout_ns;       /* for the handshake */
    uint64_t peer_timeout_ns; /* the peer's */

    /* A pinned channel's connection is left alone, and its poller's events wait in `postponed`. */
    uint32_t pins;
    uint32_t postponed;
    struct mover *mover;     /* NULL unless it is moving; only the control thread clears this */
    bool is_between_pollers; /* its commands wait in `held_commands` */
    uint32_t held_commands;
    /* The control thread's. */
    struct handshake *handshake;                                  /* NULL unless under way */
    void (*cut_handshake_short)(struct channel_control *control); /* set with `handshake` */
    const struct carrier *carrier;                                /* until either end has closed */
    void *carrier_state;
    struct list among_peers;         /* in the carrier's struct peer */
    struct resumer *resumer;         /* allocated, or NULL */
    struct rail_keeper *rail_keeper; /* or NULL */
    int64_t interrupted_ns;          /* when it last was, or 0 */
    bool lacks_connection;           /* the last is destroyed */
    struct timer timer;
    struct timer settle_timer;
    int told_cause; /* -ESHUTDOWN or -ECONNRESET, once the carrier has told how the peer ended; else 0 */
    bool has_halted;
    bool beat_was_withheld;
    bool has_seen_beat;
    uint64_t cqes_at_beat;
    int64_t silent_ns;                  /* of the peer, by the provider's beat() */
    struct channel_control *next_stuck; /* during a beat */
    struct job resolving;               /* pins the channel */
    struct job freeing;
    /* Connects the QPs for credits, in steps. */
    struct introduction {
        struct job step; /* pins the channel */
        struct timer pause;
        int64_t pause_ns;
        int64_t due_ns;
        int result;
    } introduction;
};

struct channel_request {
    const struct peal_channel_options *options; /* as channel_options_read() gives them */
    const struct domain *domain;
    struct poller *preferred; /* may be NULL */
    bool tentative;           /* the application hears nothing of the channel unless it starts */
    enum peal_kind opening;   /* the channel's first event: PEAL_ACCEPTED, PEAL_CONNECTED, or 0 for none */
};

/* What a channel reserves in the CQ of its source. */
static inline uint32_t cq_entries_for(uint32_t send_depth, uint32_t receive_depth)
{
    return send_depth + receive_depth;
}

static inline uint32_t channel_cq_entries(const struct channel *channel)
{
    return cq_entries_for(channel->send_depth, channel->receive_depth);
}

/* Under the lock, while no poller is using the channel's connection. */
static inline void channel_control_set_source(struct channel_control *control,
                                              struct completion_source *source)
{
    control->channel->connection.source = source;
    control->local.domain = source->domain->index;
    store_relaxed(&control->channel->source_domain, source->domain->index);
}

/* A shm link is lost only with its peer, so there the setting means nothing. */
static inline bool options_ask_to_resume(const struct peal_channel_options *options,
                                         const struct domain *domain)
{
    return options->transport.resume_timeout_ns > 0 && !domain->provider->is_local;
}

/* In channel_setup.c. The new channel is pinned. */
int channel_control_open(struct peal_runtime *runtime, const struct channel_request *request,
                         struct channel_control **opened);
/* Whether opening would map so much memory that the control thread must leave it to a job. */
bool channel_control_is_slow_to_open(struct peal_runtime *runtime, const struct channel_request *request);
/* The domain's provider, or the variant of it that the options ask for. */
const struct provider *channel_control_provider(const struct peal_channel_options *options,
                                                const struct domain *domain);
/* Refuses options that no channel in this domain could have. */
int channel_control_check_options(const struct peal_runtime *runtime,
                                  const struct peal_channel_options *options, const struct domain *domain);
/* The domain that options call for, on shm or on a NIC if the runtime has one. */
int channel_control_domain(const struct peal_runtime *runtime, const struct peal_channel_options *options,
                           bool on_shm, const struct domain **domain);
/* Frees all that channel_control_open() made. No poller may be using the channel. */
void channel_control_free(struct channel_control *control);
/* As channel_control_free(), on the control thread. Leaves a large channel to a job. */
void channel_control_free_soon(struct channel_control *control);

/* In channel_control.c. Under the lock. NULL, with the error text set, once the channel has begun to end. */
struct channel_control *channel_control_find(struct peal_runtime *runtime, struct peal_channel handle);
/* On the control thread. The channel that a peer names, whatever its state, or NULL. */
struct channel_control *channel_control_at(struct peal_runtime *runtime, uint32_t address);
int channel_control_pin(struct peal_runtime *runtime, struct peal_channel handle,
                        struct channel_control **control);
void channel_control_unpin(struct channel_control *control);

/* In private_data.c. Copies the application's bytes, and refuses more than `limit`. */
int private_data_read(struct private_data *data, const void *bytes, size_t length, size_t limit);
/* Keeps what the peer sent until the channel's slot is reused. */
void private_data_keep(const struct channel_control *control, const struct private_data *data);

/* In teardown.c. These, as far as channel_control_cut_short(), are called under the lock. */
void channel_control_command(struct channel_control *control, uint32_t commands);
/* Refuses submits at once, though the poller may not be stepped soon. The caller must end the channel. */
void channel_control_refuse_operations(struct channel_control *control);
void channel_control_fail(struct channel_control *control, int cause);
/* On the control thread. Interrupts a channel that can outlive `cause`; or else returns false. */
bool channel_control_interrupt(struct channel_control *control, int cause);
/* Begins an orderly close. Returns false if the channel was ending already. */
bool channel_control_end(struct channel_control *control, int64_t drain_ns);
/* As channel_control_end(), and also shortens a longer drain that has begun. */
void channel_control_cut_short(struct channel_control *control, int64_t drain_ns);
/* For a caller that does not hold the lock. */
void channel_control_lock_and_command(struct channel_control *control, uint32_t commands);
void channel_control_lock_and_fail(struct channel_control *control, int cause);
/* On the control thread, not under the lock. A `cause` of -ESHUTDOWN is the peer's goodbye. */
void channel_control_lose_peer(struct channel_control *control, int cause);
/* The same, if nothing is known but that the way to the peer is lost. */
void channel_control_lose_carrier(struct channel_control *control, int cause);
/* On the control thread, unless that is done already. */
void channel_control_destroy_connection(struct channel_control *control);
/* After that: whether none of the peer's requests can land any more. If one can, `timer` calls `again`. */
bool channel_control_is_fenced(struct channel_control *control, struct timer *timer,
                               void (*again)(struct timer *timer));
/* On the control thread. Ends a channel whose poller is stuck, and tells the peer without that poller. */
void channel_control_abandon(struct channel_control *control);
/* Any thread, while the channel cannot end. Has the provider's introduce() called until it is done. */
void channel_control_introduce(struct channel_control *control);
void channel_control_take_events(struct mailbox_message *message);
void channel_controls_free_all(struct peal_runtime *runtime);
