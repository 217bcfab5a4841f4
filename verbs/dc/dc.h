/*
 * The state of the mlx5 provider's DC variant. A poller has one target (DCT) on its shared pool, and a pool
 * of initiators (DCIs). A connection is only an address: it holds an initiator while it has requests in
 * flight, and keeps that one until they have all completed, which keeps their order.
 *
 * A target's CQE does not say who sent a message, so the immediate data holds the connection's *name*. The
 * application's own immediate data is written to a ring at the receiver, just ahead of its message.
 */
#pragma once

#include <pthread.h>

#include "ring/base/list.h"
#include "verbs/mlx5/queues.h"

/* The simulator has few channels, and so builds with fewer. */
#ifndef DC_INITIATORS
#define DC_INITIATORS 32
#endif

enum {
    DC_ORDINARY = DC_INITIATORS * 3 / 4, /* the other initiators are the reserve: see initiators.c */
    DC_DEPTH = 128,                      /* the most requests that an initiator has in flight */
};

/* A name is this bit, then random bits, then the channel's slot. */
#define DC_HAS_IMMEDIATE (UINT32_C(1) << 31)

enum dc_state {
    DC_AWAY, /* new, in the reserve, or being reset; it has its bit in `away` */
    DC_FREE,
    DC_HELD,
    DC_PROBING, /* its holder may post once the peer has answered a probe */
    DC_DOOMED,  /* it has failed, or its holder has stopped with requests in flight */
};

/* The poller's, but for `needs_reset`. */
struct dc_initiator {
    struct dc_initiator *next_free;
    uint32_t rung_block; /* `qp.next_block` at the last doorbell */
    uint32_t seen_block; /* and at the last look */
    uint8_t state;
    uint8_t index;
    _Atomic bool needs_reset; /* while it is set, only the control thread touches the QP */
    struct mlx5_qp qp;        /* its `connection` is the holder */
};

struct dc_connection {
    struct nic_qp nic; /* its `qp` is the target, which it does not own */
    struct dc_source *source;
    struct dc_initiator *initiator;
    uint32_t turn_end;     /* the first request that may not be posted; `sends.queued` without an initiator */
    uint32_t peer_name;    /* big-endian */
    uint64_t short_inline; /* as in struct mlx5_qp */
    struct mlx5_wqe_av vector;
    uint8_t control_flags; /* of each WQE */

    struct connection *connection;
    const struct srq *srq;
    struct list node;                      /* in `waiting` or `suspects`; or else empty */
    _Atomic(struct dc_initiator *) doomed; /* for the control thread to flush */
    uint32_t name;

    /* The two rings of immediate data. Credits keep a sender from overrunning its peer's. */
    const _Atomic uint32_t *immediates;
    struct ibv_mr *immediates_mr;
    uint64_t immediates_iova;
    uint32_t immediates_taken;
    uint32_t immediates_sent;
    uint32_t peer_immediates_mask;
    struct remote_extent peer_immediates;
};

struct dc_slot {
    _Atomic(struct dc_connection *) connection;
    uint32_t last_name; /* under the source's lock */
};

struct dc_source {
    struct mlx5_cq cq;

    /* The poller's. */
    struct dc_initiator *free;
    struct list waiting;  /* for an initiator, oldest first */
    struct list suspects; /* likewise, but their last probe went unanswered */
    uint32_t away;
    uint32_t looks;
    int64_t next_look_ns;
    bool is_jammed;

    /* Each is written once, under `lock`, before anything that needs it is published. */
    struct dc_slot *slots;
    uint32_t slot_mask;
    uint32_t depth;
    uint32_t plain_entries; /* those of the SRQ; or 0 if CQEs have timestamps, so that no message is plain */
    _Atomic(struct mlx5_shared *) srq;
    _Atomic uint32_t initiator_count;
    struct dc_initiator *initiators[DC_INITIATORS];
    struct ibv_qp *target;
    uint64_t key;
    uint32_t gid_index;
    struct peal_transport transport; /* of the first connection */
    struct ibv_qp_attr attr;         /* what that comes to, for the target and every initiator */

    pthread_mutex_t lock;
    uint32_t connection_count; /* under `lock` */
};

INLINE struct dc_source *dc_source_of(const struct completion_source *source)
{
    return container_of(source, struct dc_source, cq.nic.source);
}

INLINE bool dc_has_waiters(const struct dc_source *source)
{
    return source->cq.nic.source.due_ns != 0;
}

/* The initiator of a requester's CQE, or NULL. */
INLINE struct dc_initiator *dc_initiator_of(const struct dc_source *source, const struct mlx5_cqe64 *cqe)
{
    return directory_find(&source->cq.directory, be32toh(cqe->sop_drop_qpn) & QP_NUMBER_MASK);
}

/* NULL for a name that is stale or forged, or that has DC_HAS_IMMEDIATE. */
INLINE struct dc_connection *dc_find(const struct dc_source *source, uint32_t name)
{
    /* Pairs with NAME in connection.c. */
    struct dc_connection *dc = load_acquire(&source->slots[name & source->slot_mask].connection);

    return likely(dc && dc->name == name) ? dc : NULL;
}

INLINE void dc_hold(struct dc_connection *dc, struct connection *connection, struct dc_initiator *initiator)
{
    dc->initiator = initiator;
    dc->turn_end = connection->sends.queued + dc->source->depth;
    initiator->state = DC_HELD;
    initiator->qp.connection = connection;
    initiator->qp.control.fm_ce_se = dc->control_flags;
}

/* No initiator is free while a connection waits, so this takes nobody's turn. */
INLINE bool dc_take_free(struct dc_connection *dc, struct connection *connection)
{
    struct dc_initiator *initiator = dc->source->free;

    if (unlikely(dc->initiator || !initiator))
        return false;
    dc->source->free = initiator->next_free;
    dc_hold(dc, connection, initiator);
    return true;
}

INLINE void dc_make_free(struct dc_source *source, struct dc_initiator *initiator)
{
    initiator->state = DC_FREE;
    initiator->next_free = source->free;
    source->free = initiator;
}

/* In initiators.c, on the poller. Returns true if the connection may post now. If not, an event will say
 * when. */
bool dc_await_turn(struct connection *connection);
/* The initiator has nothing in flight, and its holder has let go. */
void dc_pass_on(struct dc_source *source, struct dc_initiator *initiator);
/* While connections wait. Returns whether one has been given an initiator. */
bool dc_look(struct dc_source *source);
void dc_stop(struct connection *connection, int cause);
void dc_drained(struct connection *connection);

INLINE void dc_let_go(struct dc_source *source, struct connection *connection, struct dc_initiator *initiator)
{
    struct dc_connection *dc = connection->state;

    dc->initiator = NULL;
    dc->turn_end = connection->sends.queued;
    if (likely(!dc_has_waiters(source) && initiator->index < DC_ORDINARY))
        dc_make_free(source, initiator);
    else
        dc_pass_on(source, initiator);
}

/* The holder's request `counter` has succeeded. While others wait, its turn is not prolonged. */
INLINE void dc_note_sent(struct dc_source *source, struct dc_initiator *initiator, uint32_t counter)
{
    struct connection *connection = initiator->qp.connection;
    const uint16_t in_flight = (uint16_t)(connection->sends.queued - counter - 1);

    if (in_flight == 0)
        dc_let_go(source, connection, initiator);
    else if (!dc_has_waiters(source) && likely(in_flight < source->depth))
        ((struct dc_connection *)connection->state)->turn_end =
            connection->sends.queued - in_flight + source->depth;
}

INLINE void dc_ring(struct dc_initiator *initiator)
{
    struct mlx5_qp *qp = &initiator->qp;
    const bool is_lone =
        qp->last_request == qp->send_ring + (size_t)(initiator->rung_block & qp->block_mask) * BLOCK_BYTES;

    initiator->rung_block = qp->next_block;
    mlx5_ring(qp, true, is_lone);
}

/* In requests.c, on the poller. These two write to the connection's initiator. The first takes any stored op.
 */
enum posted dc_post(struct connection *connection, const struct op *op);
void dc_put_probe(const struct dc_connection *dc);
/* Each consumes its CQE, and reports it. */
void dc_take_message(struct dc_source *source, const struct mlx5_cqe64 *cqe);
void dc_take_request(struct dc_source *source, const struct mlx5_cqe64 *cqe);

/* In queue_pairs.c, off the poller. */
int dc_source_open(const struct source_setup *given, struct completion_source **opened);
void dc_source_close(struct completion_source *base);
/* Under the lock, with `attr` set. */
int dc_open_target(struct dc_source *source, const struct srq *srq);
int dc_add_initiator(struct dc_source *source);
/* On the control thread. Afterwards the device has let go of the initiator's requests. */
void dc_reset(const struct dc_source *source, struct dc_initiator *initiator);
