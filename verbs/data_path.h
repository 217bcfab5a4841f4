/*
 * What a poller asks of a provider for each operation, on the poller's thread.
 *
 * Each provider's data_path.h defines these functions inline, and the poller's own code is compiled once with
 * each of those, in pollers/providers/. So posting and polling make no call from one layer to the other.
 */
#pragma once

#include "verbs/provider.h"

/*
 * The send queue has room, and there is a credit if one is needed. With OP_WARM it is written, then dropped.
 * Unless `is_stored`, it is a copy without immediate data, of a length yet to be checked, and it and its
 * bytes last only for this call; a provider may then leave one with OP_FENCE for later. It has a `payload`
 * unless provider_leaves_copy().
 */
INLINE enum posted provider_post(struct connection *connection, const struct op *op, bool is_stored);
/* Whether a quiet send that could be posted now would be POST_OVER. */
INLINE bool provider_may_spare_number(const struct connection *connection);

enum doorbell_flags {
    DOORBELL_FINISHES = 1 << 0,   /* the sends before `finished` need no event */
    DOORBELL_WAKES_PEER = 1 << 1, /* it sleeps: the caller must call the provider's wake_peer() */
    DOORBELL_FAILED =
        1 << 2, /* the send at `posted`, if there is one, was refused; the connection is of no more use */
    DOORBELL_PUT_OFF = 1 << 3, /* nothing was rung; ring again after EVENT_ROOM */
};

struct doorbell {
    uint32_t requests;
    uint32_t finished;
    uint32_t flags;
};

/* A hint that a short send and its doorbell are likely within some tens of nanoseconds. */
INLINE void provider_expect_send(const struct connection *connection);

INLINE bool provider_has_unrung(const struct connection *connection);
/* Whether it takes OP_NOP, which needs nothing of the peer and so can follow requests that asked for no CQE.
 */
INLINE bool provider_has_nop(void);
/*
 * Rings for all that has been written, which is something. `signals` asks for the last request's CQE, and is
 * true unless provider_has_nop(). `lacks_credit` hints at provider_take_credits().
 */
INLINE struct doorbell provider_ring(struct connection *connection, bool signals, bool lacks_credit);

/*
 * Whether what is rung goes out only with the provider's transmit(), once for all the channels of a flush. It
 * reads no payload before that.
 */
INLINE bool provider_gathers_doorbells(void);

/* Returns the peer's count of receives: `known`, unless a newer one can be had without polling. */
INLINE uint32_t provider_take_credits(struct connection *connection, uint32_t known);

/* Whether to poll. It takes nothing, and costs a few loads at most, so it may be late to see some work. */
INLINE bool provider_is_ready(struct completion_source *source);

/* Passes a bounded number of events to take_sends(), take_messages() or `report`. False if none came. */
INLINE bool provider_poll(struct completion_source *source, enum poll_reach reach, struct sink *sink);

/* A plain message, into one of the runtime's buffers. */
struct message {
    uint32_t length;
    uint32_t credit_limit; /* this and the next: only if provider_leaves_copy() */
    const uint8_t *bytes;
    uint32_t buffer; /* only of an SRQ, as in EVENT_TOOK */
};

INLINE bool provider_leaves_copy(void);
/* Takes the connection's next message, if that is at hand and plain. The caller has a receive for it. */
INLINE bool provider_next_message(struct connection *connection, struct message *message);
/* Before a wait: the connection that had the last plain message, or NULL. */
INLINE struct connection *provider_last_heard(struct completion_source *source);

/* The poller defines the rest. The first two return false to end the poll. The second may call handlers. */
INLINE bool take_sends(struct connection *connection, uint32_t counter,
                       struct sink *sink); /* as EVENT_SENT */
/* It calls provider_next_message(), and the connection has a receive. take_pooled() is its like for an SRQ.
 */
INLINE bool take_messages(struct connection *connection, struct sink *sink);
/* To be called after anything that may have called `report`. */
INLINE void after_reports(const struct completion_source *source, struct sink *sink);
/* NULL if it is gone. */
INLINE struct connection *connection_at_address(const struct completion_source *source, uint32_t address);
