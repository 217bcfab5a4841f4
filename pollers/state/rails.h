/*
 * What a channel with `rails` keeps on its poller. Rail N is domain N. The channel's own connection is on one
 * rail, and carries all that is short. Each rail also has a *lane*: a channel that the application never
 * sees, whose QP carries the rail's share of a long read or write. The poller owns all this, but where
 * marked.
 */
#pragma once

#include "pollers/state/remote.h"

enum {
    /* Below this, the round trip that keeps order costs more than a second rail of 200 Gb/s gains. */
    STRIPE_MIN_BYTES = 256 << 10,
};

struct rail {
    struct rails *all;
    struct channel *lane; /* once it has carried a request, and until it is finished */

    /* Its part in the striped operation. */
    uint64_t begin;
    uint64_t end;
    uint32_t unfinished; /* of `share` and `read_back` */
    bool is_lost;
    uint32_t stops_before; /* `stops` when the share was posted */
    uint64_t counted[3];   /* of its lane's counters, what the channel's include */
    struct request share;
    struct request read_back;
    struct sge sges[SGES_MAX];

    /* The control thread writes these before it starts a lane. */
    uint32_t peer_domain;
    uint32_t speed_mbps;
    _Atomic uint32_t stops; /* how many of its lanes have been destroyed at both ends */

    struct ibv_mr *buffers_mr; /* the channel's buffers in this domain, unless it was opened there */
};

/* Whether lanes are about to come up, so that it is worth waiting for them. */
enum joining {
    JOINING_NONE,
    JOINING_FIRST,
    JOINING_AGAIN, /* after a failure, when only an atomic that has no other way waits */
};

struct rails {
    struct channel *channel;
    uint32_t count;
    struct request *whole; /* the backlog's first operation, from when it is first shared out */
    uint64_t begin;        /* the bytes of `whole` that are still to be shared out */
    uint64_t end;
    uint64_t placed_requests; /* so many of the channel's own work requests are in the peer's memory */
    bool has_read_back;       /* for the backlog's first operation */
    _Atomic uint32_t joining; /* an enum joining; the control thread's */
    struct rail each[RAILS_MAX];
};

/* On zeroed memory, before the channel is published. */
static inline void rails_init(struct rails *rails, struct channel *channel, uint32_t count)
{
    rails->channel = channel;
    rails->count = count;
    for (uint32_t i = 0; i < count; i++)
        rails->each[i].all = rails;
}

static inline struct rail *rail_of(struct rails *rails, uint32_t domain)
{
    return &rails->each[domain - 1];
}

static inline bool rails_have_in_flight(const struct rails *rails)
{
    for (uint32_t i = 0; i < rails->count; i++)
        if (rails->each[i].unfinished > 0)
            return true;
    return false;
}

/* Whether an operation can be followed by the read that shows it to be in the peer's memory. */
static inline bool terms_let_read(const struct terms *terms)
{
    return terms->access & PEAL_REMOTE_READ && terms->read_depth > 0;
}

/* Under the runtime's lock, while the remote's channel does not post. Gives it the keys of another rail. */
static inline void remote_take_rail(struct remote *remote, uint32_t peer_domain)
{
    for (uint32_t i = 0; i < remote->only.rail_stride; i++) {
        const struct remote_extent *there = extent_on_rail(&remote->extents[i], peer_domain);
        remote->extents[i].key = there->key;
        remote->extents[i].takes_no_atomics = there->takes_no_atomics;
    }
    remote->only.key = remote->extents->key;
    remote->only.takes_no_atomics = remote->extents->takes_no_atomics;
}

/*
 * In stripe.c. As channel_prepare_head(), for a read or a write that is too long for the channel's own
 * connection, or an atomic that its rail cannot take.
 */
bool rails_take_head(struct channel *channel, struct request *whole);
/* A request with ROUTE_RAIL is over. */
void rail_take_back(struct channel *lane, int16_t status);
/* A lane has carried a credit update; or is finished. */
void rail_take_proof(struct channel *lane);
RARE void rail_forget(struct channel *lane);

/* In rekey.c. The lkey, in the domain `to`, of an SGE of one of the channel's requests. */
uint32_t rails_local_key(const struct channel *channel, const struct request *request, const struct sge *sge,
                         uint32_t to);
/* The channel has a new connection, perhaps in another domain. */
RARE void rails_take_connection(struct channel *channel);
