/* The steps of a channel's life that are not inline. Each group names its file, and its thread. */
#pragma once

#include "pollers/state/move.h"
#include "pollers/state/outage.h"
#include "pollers/state/rails.h"

/* In setup.c, off the poller. */
struct channel_setup {
    struct poller *poller;
    const struct provider *provider; /* the domain's, or a variant */
    struct completion_source *source;
    struct peal_queue *queue; /* takes the channel's events, unless a handler does */
    peal_handler *handler;
    void *context;
    uint64_t tag;
    bool tentative;         /* no events unless the channel starts, or gets a message */
    enum peal_kind opening; /* the first event: PEAL_ACCEPTED, PEAL_CONNECTED, or 0 for none */
    uint32_t send_depth;
    uint32_t receive_depth;
    struct buffer_shape buffers; /* of size 0 if the application posts the receives */
    enum connection_type type;
    uint32_t qkey;
    bool shares_pool;
    enum pool_kind pool_kind;
    bool resumes;   /* only if the provider has a resumable_path_of() */
    uint32_t rails; /* 0, or at least 2 with `resumes` */
    const struct peal_transport *transport;
};

/* Builds a channel in a slot that is not yet published. channel_close() may follow, even after a failure. */
int channel_open(struct channel *channel, const struct channel_setup *setup);
/* Posts the channel's first receives, once the connection can take them. */
int channel_post_buffers(struct channel *channel);
/* Hands the channel to its poller and to submitters. */
void channel_publish(struct channel *channel);
/* Frees the channel, and destroys its connection if that is still there. No poller may be using it. */
void channel_close(struct channel *channel);
/* While the channel is detached. Closing returns false if the device can still reach the credit words. */
bool channel_close_connection(struct channel *channel);
int channel_reopen_connection(struct channel *channel);
/* NULL if the provider's channels cannot resume. */
const struct path *resumable_path_of(const struct provider *provider);

static inline void channel_command(struct channel *channel, uint32_t commands)
{
    mailbox_flags_send(&channel->poller->mailbox, &channel->commands, commands);
}

static inline void channel_tell_control(struct channel *channel, uint32_t control_events)
{
    mailbox_flags_send(channel->poller->set->control, &channel->control_events, control_events);
}

/* In end.c, on the poller. */
void channel_take_commands(struct mailbox_message *message);
void channel_take_unimport(struct mailbox_message *message);
/* Every operation that preceded an unimport has been posted, so the remote can be freed. */
void channel_marker_passed(struct channel *channel, struct request *marker);
RARE void channel_fail(struct channel *channel, int cause);
/* As channel_fail(), but a channel that outlives the cause is only interrupted. */
RARE void channel_lose_connection(struct channel *channel, int cause);
RARE void channel_stop_posting(struct channel *channel, enum phase phase);
/* The connection is destroyed, and its source drained. */
RARE void channel_forget_connection(struct channel *channel);
/* An event has come back, or a buffer that will not be posted again. The channel may be gone afterwards. */
RARE void channel_count_returned(struct channel *channel, const struct request *request);
RARE void channel_take_end(struct channel *channel, const struct event *event);
/* The device has refused the first request that is not posted, if there is one. */
RARE void channel_post_failed(struct channel *channel, bool is_receive);
RARE void channel_send_failed(struct channel *channel, uint32_t counter, int16_t status);
/* The operation that the provider has half sent gets its number, since the peer may have seen some of it. */
RARE void channel_number_midway(struct channel *channel);
/* Delivers the channel's first event, if it has one. */
RARE void channel_announce(struct channel *channel);
/* Moves an ending channel on, if it can. The channel may be gone when this returns. */
RARE void channel_advance(struct channel *channel);

/*
 * In intake.c, on the poller. Checks the handles in a request's operation again, holds its regions, and posts
 * it or leaves it in a backlog. The caller has set its route.
 */
void channel_take(struct poller *poller, uint64_t id, struct request *request);

/* In signals.c, on the poller. Before a doorbell: returns true if it need ask for no CQE. */
bool channel_spares_cqe(struct channel *channel);
/* For a channel that has just stopped with unsignalled requests: rings a NOP, whose CQE will settle them. */
RARE void channel_signal_last(struct channel *channel);
/* As poller_ask_for_cqes(), for one channel that has not stopped. */
RARE void channel_ask_for_cqe(struct channel *channel);

/* In position.c, on any thread. Until the position is final, the caller must keep the channel allocated. */
uint64_t channel_position(struct channel *channel, bool is_final);
/* Needs no such care. Returns false unless the channel is open under `id`. */
bool channel_read_flow(struct channel *channel, uint64_t id, struct peal_flow *flow);
/* Before a channel that is no longer open is freed. */
void channel_await_flow_readers(struct channel *channel);

/* In upkeep.c, under the runtime's lock. Returns the commands that a channel needs for having been idle. */
uint32_t channel_upkeep(struct channel *channel);
/* On the poller. Gives up all credits but one, in the credit update that is about to be posted. */
RARE void channel_forfeit(struct channel *channel);

/* In postpone.c, on the poller. Queues postponed events for the handler again. False if room still lacks. */
bool channel_end_postponing(struct channel *channel);

/* In events.c, on the poller. These are a source's `report` and `connection_at`. */
void poller_take_event(struct completion_source *source, struct connection *connection,
                       const struct event *event);
struct connection *poller_find_connection(const struct completion_source *source, uint32_t address);

/* In backlog.c, on the poller. Finishes an operation with OP_WARM, whether or not it was written. */
RARE void channel_finish_warming(struct channel *channel, struct request *request);
/* Handles a backlog's head that is not a plain work request. Returns false if the head has to wait. */
bool channel_prepare_head(struct channel *channel, struct request *request);
/* Caches the address that was sought. */
RARE void channel_take_resolved(struct channel *channel);
/* Closes a window that the peer has invalidated. It may be NULL. */
void channel_drop_window(struct channel *channel, struct window *window);
/* The connection is destroyed, and its windows with it. */
RARE void channel_drop_windows(struct channel *channel);
/* Whether the QP for credits can take an update now. If not, the channel is activated once it can. */
RARE bool channel_claim_credit_qp(struct channel *channel);
RARE enum posted channel_post_on_credit_qp(struct channel *channel);
/* Arranges for a channel to go on, after a flush that ended with `posted`. */
void channel_after_turn(struct channel *channel, enum posted posted);
/* Arranges for poller_tell_of_credit() when the channel could post a send, or has ended. */
RARE void channel_watch(struct poller *poller, uint64_t id);
/* Checks up to `limit` of a poller's stalled channels, each once, and returns whether any can go on. */
bool poller_look_at_stalled(struct poller *poller, uint32_t limit);
