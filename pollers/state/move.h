/*
 * A channel on its way from one poller to another. pollers/move/ has the steps. The struct goes by mail from
 * the control thread to one of the two pollers, and back.
 */
#pragma once

#include "pollers/state/channel.h"

/* Flipped in a channel's `slot.live` while it is between pollers, so that the usual check of its id fails. */
#define LIVE_IS_MOVING (UINT64_C(1) << 63)

enum move_result {
    MOVE_DONE,
    MOVE_NOT_YET,
    MOVE_ENDED, /* the channel has stopped, and stays where it is */
};

struct move {
    /* Constant. */
    struct channel *channel;
    uint64_t id;
    struct peal_queue *queue; /* takes the channel's events; or NULL */
    struct poller *from;
    struct poller *to;

    struct mailbox_message message;
    void (*when_answered)(struct mailbox_message *message); /* on the control thread */
    enum move_result result;
    bool is_hurried; /* the runtime is closing, so no completion ring will get room, and none needs order */

    /* Written by `from`, and then read by `to`. */
    struct fifo late; /* operations that were submitted to `from` after the channel had left */
    const struct path *path;
    uint32_t place;
    uint16_t kept;         /* messages that the handler holds */
    bool has_local_routes; /* an operation completes on the queue of `from` */

    /* What `to` is given before the channel has arrived. */
    struct fifo early;
    struct fifo returned; /* buffers and events */

    _Atomic uint32_t region_bits; /* of the regions that its operations name, and no poller holds */
    /* Of the regions that its operations name, while the move waits for room in a completion ring; else 0. */
    _Atomic uint32_t bits_awaiting_reap;
    struct list node; /* in the runtime's `hand_overs`, under its lock */
};

static inline bool channel_is_moving(const struct channel *channel, uint64_t id)
{
    return slot_is_live(&channel->slot, id ^ LIVE_IS_MOVING);
}

static inline uint32_t region_bit(uint32_t slot)
{
    return UINT32_C(1) << slot % 32;
}

/*
 * A buffer that is out may come back to either poller. Without OP_RECEIVE it goes to move_take_back(). The
 * caller has given the other buffers another kind meanwhile.
 */
static inline void move_mark_buffers_out(const struct channel *channel)
{
    for (uint32_t i = 0; i < load_relaxed(&channel->buffer_count); i++) {
        if (channel->requests[i].op.kind != OP_RECEIVE)
            continue;
        channel->requests[i].op.kind = OP_NOP;
        if (channel->pool)
            channel->requests[i].lender = channel->pool;
    }
}

/* In pause.c, on the poller. For COMMAND_MOVE, COMMAND_PAUSE and COMMAND_REST. */
RARE void pause_take_commands(struct channel *channel, uint32_t commands);
/* Moves a channel with STALL_PAUSE on, if it can. Returns true once there is nothing more to do. */
RARE bool pause_advance(struct channel *channel);

/* In hand_over.c. The steps, in order: each is a `run` for the move's message. The last is for `to`. */
void move_leave(struct mailbox_message *message);
void move_collect(struct mailbox_message *message);
void move_arrive(struct mailbox_message *message);
/* On either poller. Keeps an operation, as its submitter described it, until the channel has arrived. */
RARE void move_park(struct poller *poller, struct channel *channel, struct request *request);
/* On any poller. Takes back an event, or a buffer that was out when its channel moved. */
RARE void move_take_back(struct poller *poller, struct channel *channel, struct request *request);
/* On any thread. Has a poller take back a buffer or an event. */
RARE void request_return_by_mail(struct poller *poller, struct request *request);
/* On the poller. Calls the handler for a request with ROUTE_INHERITED. */
RARE void move_call_handler(struct poller *poller, struct request *request);
/* On any thread. Whether a queue may have an unreaped operation on the channel. */
bool move_concerns(const struct move *move, const struct peal_queue *queue);
