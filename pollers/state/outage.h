/*
 * What a channel with a resume_timeout keeps in order to replace its connection. pollers/resume/outage.c has
 * the steps. The poller owns it, but for the fields that say otherwise.
 */
#pragma once

#include <errno.h>

#include "pollers/state/channel.h"
#include "verbs/tally.h"

enum outage_stage {
    OUTAGE_NONE,
    OUTAGE_FLUSHING, /* the lost connection may still report what it has carried */
    OUTAGE_FLUSHED,  /* waiting for the control thread to destroy it */
    OUTAGE_DETACHED, /* the control thread has `connection.state`, and makes the next */
};

struct outage {
    uint8_t stage;
    bool is_unproven;     /* the new connection has yet to carry anything */
    bool peer_would_move; /* and has asked this end to cut the connection, once that is at rest */
    bool must_rest;       /* COMMAND_REST has come, on this connection */
    bool event_is_out[2];
    uint8_t next_event;  /* 0 for PEAL_INTERRUPTED, 1 for PEAL_RESUMED */
    uint8_t events_owed; /* that many, by turns */

    /* Requests that the lost connection has flushed stay in its queues. */
    uint32_t flushed_sends_end; /* with the channel's `has_failed_send` */
    uint32_t flushed_receives;
    uint32_t doubtful; /* the backlog's first so many requests may have reached the peer */

    /* Connections that were lost with the oldest unfinished operation on them, and when the first was. */
    uint32_t setbacks;
    int64_t first_setback_ns;

    /* What a new connection has reported before COMMAND_RESUME. Each counts only if it has its kind. */
    struct event early_credit;
    struct event early_end;

    /* Counted as in the peer's tally. Both leave out what is in the backlog. */
    _Atomic uint32_t earlier_messages; /* sent on the earlier connections; any thread reads it */
    uint32_t messages_confirmed;       /* while detached */
    uint32_t atomics_sent;

    /* Shared with the control thread. */
    _Atomic int32_t commanded_cause;
    _Atomic int32_t cause; /* of the interruption */
    struct tally own;      /* whole from CONTROL_DETACHED on */
    struct tally peers;    /* written before COMMAND_RESUME */
    struct connection_setup setup;
    struct peal_transport transport;
};

/* Whether a connection that ends so may have been lost on the way, through no fault of either end. */
static inline bool cause_is_of_link(int cause)
{
    return cause == -ECANCELED || cause == -ECONNABORTED || cause == -ECONNRESET || cause == -ETIMEDOUT ||
           cause == -EHOSTDOWN || cause == -ENETDOWN || cause == -EADDRNOTAVAIL;
}

/* With rails, what a device fails, and a device that fails, are also left to another rail. */
static inline bool cause_is_of_rail(int cause)
{
    return cause_is_of_link(cause) || cause == -EIO || cause == -ENODEV;
}

/* Whether a failure with this cause interrupts the channel, and does not end it. */
static inline bool channel_outlives(const struct channel *channel, int cause)
{
    return channel->outage && channel->phase < PHASE_STOPPED &&
           (channel->rails ? cause_is_of_rail(cause) : cause_is_of_link(cause));
}

/* In outage.c, on the poller. The channel outlives `cause`, and may be interrupted already. */
RARE void outage_begin(struct channel *channel, int cause);
/* The same, for the failure of the send with this number. */
RARE void outage_take_failed_send(struct channel *channel, uint32_t counter, int16_t status);
/* Once the lost connection has reported all that it will. */
RARE void outage_end_flush(struct channel *channel);
/* For COMMAND_DETACH. */
RARE void outage_detach(struct channel *channel);
/* For COMMAND_RESUME. Returns false if the peer's tally cannot be right. */
RARE bool outage_attach(struct channel *channel);
/* The connection has carried a credit update, or had EVENT_HEARD. */
RARE void outage_take_proof(struct channel *channel);
/* A buffer or an event has come back from the application. */
RARE void outage_take_back(struct channel *channel, const struct request *request);

/* In replay.c, on the poller. Puts every unfinished operation back in the backlog. Returns whether any was
 * sent. */
RARE bool replay_gather(struct channel *channel);
/* Skips those that the peer's tally shows must not be repeated. Returns false if it cannot be right. */
RARE bool replay_heed_tally(struct channel *channel);
/* Completes a skipped operation at the head of the backlog. The operations before it are over. */
RARE void replay_finish_skipped(struct channel *channel);
