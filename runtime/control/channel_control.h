/* The control side of a channel: who its peer is, and how far its set-up and teardown have come. */
#ifndef PEAL_RUNTIME_CONTROL_CHANNEL_CONTROL_H
#define PEAL_RUNTIME_CONTROL_CHANNEL_CONTROL_H

#include "runtime/control/job.h"

struct channel_control;

struct private_data {
    uint32_t length;
    uint8_t bytes[PEAL_PLAIN_ACCEPT_MAX]; /* only a plain peer has more than PEAL_PRIVATE_MAX */
};

/* What brings word of a channel's end, for a provider that does not: a control socket, or rdma_cm. */
struct carrier {
    void (*catch_up)(struct channel_control *control);  /* takes what the peer has said so far */
    void (*hang_up)(struct channel_control *control);   /* tells the peer how the stopped channel has ended */
    void (*establish)(struct channel_control *control); /* optional: for ASYNC_ESTABLISHED */
};

/* Under the runtime's lock, but for what is constant or marked as the control thread's. */
struct channel_control {
    struct list node;
    struct peal_runtime *runtime;
    struct channel *channel;
    struct peal_channel handle;
    struct peal_queue *queue; /* takes its events */
    struct endpoint local;

    bool has_address; /* the control thread makes its handshake */
    bool handshaking;
    bool joined;
    bool connected;
    bool has_peal_peer;
    bool destroyed; /* its connection is; no command may be sent from now on */
    struct runtime_id peer;
    uint32_t peer_domain;
    uint32_t peer_address;
    struct list remotes;
    int64_t drain_ns;
    int64_t settle_ns;
    int64_t timeout_ns;       /* for the handshake */
    uint64_t peer_timeout_ns; /* the peer's */

    /* While it is pinned, its connection is left alone and the poller's events are put off. */
    uint32_t pins;
    uint32_t postponed;
    /* The control thread's. */
    struct handshake *handshake;                                  /* while that is under way */
    void (*cut_handshake_short)(struct channel_control *control); /* set with it */
    const struct carrier *carrier;                                /* until either end has closed */
    void *carrier_state;
    struct list among_peers; /* in the carrier's struct peer */
    struct timer timer;
    struct timer settle_timer;
    bool heard_goodbye;
    bool has_halted;
    bool beat_was_withheld;
    bool has_seen_beat;
    uint64_t cqes_at_beat;
    struct channel_control *next_stuck; /* during a beat */
    struct job freeing;
};

struct channel_request {
    const struct peal_channel_options *options; /* read already */
    const struct domain *domain;
    struct poller *preferred; /* may be NULL */
    bool tentative;           /* the application hears nothing of it unless it starts */
    enum peal_kind opening;   /* its first event: PEAL_ACCEPTED, PEAL_CONNECTED, or 0 for none */
};

/* In channel_setup.c. The new channel is pinned. */
int channel_control_open(struct peal_runtime *runtime, const struct channel_request *request,
                         struct channel_control **opened);
/* Whether that would map so much memory that the control thread must leave it to a job. */
bool channel_control_is_slow_to_open(struct peal_runtime *runtime, const struct channel_request *request);
/* Refuses options that no channel in this domain could have. */
int channel_control_check_options(const struct peal_runtime *runtime,
                                  const struct peal_channel_options *options, const struct domain *domain);
/* The domain that options call for, on shm or on a NIC if the runtime has one. */
int channel_control_domain(const struct peal_runtime *runtime, const struct peal_channel_options *options,
                           bool on_shm, const struct domain **domain);
/* Frees all that channel_control_open() made. No poller may be using the channel. */
void channel_control_free(struct channel_control *control);
/* The same on the control thread, which leaves a large channel to a job. */
void channel_control_free_soon(struct channel_control *control);

/* In channel_control.c. Under the lock. NULL, with the message set, once the channel has begun to end. */
struct channel_control *channel_control_find(struct peal_runtime *runtime, struct peal_channel handle);
/* On the control thread. The channel that a peer names, whatever its state, or NULL. */
struct channel_control *channel_control_at(struct peal_runtime *runtime, uint32_t address);
int channel_control_pin(struct peal_runtime *runtime, struct peal_channel handle,
                        struct channel_control **control);
void channel_control_unpin(struct channel_control *control);

/* In private_data.c. The first refuses too many bytes. */
int private_data_read(struct private_data *data, const void *bytes, size_t length, size_t limit);
/* Keeps what the peer sent until the channel's slot is reused. */
void private_data_keep(const struct channel_control *control, const struct private_data *data);

/* In teardown.c. The first five are under the lock. */
void channel_control_command(struct channel_control *control, uint32_t commands);
/* At once, though its poller may not be stepped for a long time. The caller sees to it that it ends. */
void channel_control_refuse_operations(struct channel_control *control);
void channel_control_fail(struct channel_control *control, int cause);
/* Returns false if it was ending already. */
bool channel_control_end(struct channel_control *control, int64_t drain_ns);
/* The same, and it shortens a longer drain that has begun. */
void channel_control_cut_short(struct channel_control *control, int64_t drain_ns);
/* On the control thread, which takes the lock. A `cause` of -ESHUTDOWN is the peer's goodbye. */
void channel_control_lose_peer(struct channel_control *control, int cause);
/* Likewise. Ends a channel whose poller is stuck, and tells the peer without waiting for that poller. */
void channel_control_abandon(struct channel_control *control);
void channel_control_take_events(struct mailbox_message *message);
void channel_controls_free_all(struct peal_runtime *runtime);

#endif
