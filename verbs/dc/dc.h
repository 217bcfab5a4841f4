/*
 * The state of the mlx5 provider's DC variant. A poller has one target (DCT) on its shared pool, and a pool
 * of initiators (DCIs). A connection is only an address: it holds an initiator while it has requests in
 * flight, and keeps that one until they have all completed, which keeps their order.
 *
 * A target's CQE does not say who sent a message, so each message ends with its connection's secret *name*.
 * One-sided requests go out inside a *bracket*, by which a connection that ends keeps them out: see fence.c.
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
    DC_DEPTH = 64,                       /* the most requests that an initiator has in flight */
    DC_NAME_BYTES = sizeof(uint64_t),
    DC_MARK_UNITS = 2,
    DC_MARK_BLOCKS = 2,
    DC_MARK_BYTES = DC_MARK_BLOCKS * BLOCK_BYTES,
    DC_ORDINARY_BITS = (1 << DC_ORDINARY) - 1,
    DC_STAGED_BYTES = 3 * BLOCK_BYTES,
};

/*
 * A name is this bit, then random bits, then the channel's slot. With the bit, the message stands for the
 * write with immediate data that came before it, and holds that write's length.
 */
#define DC_WRITTEN (UINT64_C(1) << 63)

enum dc_state {
    DC_AWAY, /* new, in the reserve, or being reset; it has its bit in `away` */
    DC_FREE,
    DC_HELD,
    DC_LENT,    /* held, and of the reserve */
    DC_PROBING, /* its holder may post once the peer has answered a probe */
    DC_DOOMED,  /* it has failed, or its holder has stopped with requests in flight */
    DC_PARTING, /* it closes a bracket for a connection that has ended, and may since be gone */
};

/* The poller's, but for `needs_reset`. */
struct dc_initiator {
    struct dc_initiator *next_free;
    uint32_t seen_block; /* `qp.next_block` at the last look */
    uint8_t state;
    uint8_t index;
    _Atomic bool needs_reset; /* while it is set, only the control thread touches the QP */
    /* Control segments: of the two marks, of a bracket's first request, and of its other writes. */
    struct mlx5_wqe_ctrl_seg opening, closing, first, write;
    struct mlx5_qp qp; /* its `connection` is the holder */
};

/* What follows the address vector in the WQE that opens a bracket, or closes one. */
struct dc_mark {
    uint8_t body[DC_MARK_UNITS * UNIT_BYTES];
};

/* A copy that was posted while its connection had no initiator. It waits in its request's payload. */
struct dc_staged {
    struct dc_staged *next;
    uint8_t opcode;
    uint8_t units;
    _Alignas(UNIT_BYTES) uint8_t body[DC_STAGED_BYTES]; /* what follows the address vector */
};
_Static_assert(sizeof(struct dc_staged) <= COPY_SHORT_MAX, "it fits a payload");

struct dc_connection {
    struct nic_qp nic; /* its `qp` is the target, which it does not own */
    struct dc_source *source;
    struct dc_initiator *initiator;
    uint32_t turn_end; /* the first request that may not be posted; `sends.queued` without an initiator */
    bool signals_all;
    uint64_t short_inline; /* as in struct mlx5_qp, with room for a name; 0 if all go to dc_post() */
    uint64_t name;         /* this and the next are little-endian */
    uint64_t peer_name;
    uintptr_t bracket_end; /* the end of the initiator's ring while a bracket is open; or 0 */
    struct mlx5_wqe_av vector;
    struct dc_mark opening, closing;

    struct dc_staged *staged; /* the requests from `sends.posted` to `sends.queued`, oldest first; or NULL */
    struct dc_staged **staged_end;
    int32_t staged_room; /* for further ones; 0 or less without a first */
    bool brackets_sends; /* so that none succeeds that the peer's tally leaves out */

    struct connection *connection;
    struct credit_words *words;
    const struct srq *srq;
    struct list node;                      /* in `waiting` or `suspects`; or else empty */
    _Atomic(struct dc_initiator *) doomed; /* for the control thread to flush */

    /* See fence.c. */
    struct ibv_mr *closing_mr;
    uint64_t peer_retry_ns;
    int64_t barred_ns;            /* the control thread's: when the key that opens a bracket ended; or 0 */
    struct dc_initiator *parting; /* the poller's */
    _Atomic uint64_t silent_ns;   /* for which the peer has answered nothing since `barred_ns` */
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
    _Atomic(struct dc_connection *) *slots;
    uint32_t slot_mask;
    uint32_t depth;
    uint32_t longest;       /* message */
    uint64_t retry_ns;      /* for which an initiator tries a request that gets no answer */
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

INLINE struct dc_initiator *dc_initiator_with(const struct mlx5_qp *qp)
{
    return container_of(qp, struct dc_initiator, qp);
}

/* The initiator of a requester's CQE, or NULL. */
INLINE struct dc_initiator *dc_initiator_of(const struct dc_source *source, const struct mlx5_cqe64 *cqe)
{
    const struct mlx5_qp *qp =
        directory_find(&source->cq.directory, be32toh(cqe->sop_drop_qpn) & QP_NUMBER_MASK);

    return qp ? dc_initiator_with(qp) : NULL;
}

/* The end of the message that a CQE reports, whose entry of the SRQ is in range. 0 if it can have none. */
INLINE uint64_t dc_name_in(const struct dc_source *source, const struct mlx5_cqe64 *cqe)
{
    const uint32_t length = be32toh(cqe->byte_cnt) - DC_NAME_BYTES;
    uint64_t name = 0;

    if (likely(length <= source->longest))
        memcpy(&name, mlx5_shared_buffer(load_relaxed(&source->srq), be16toh(cqe->wqe_counter)) + length,
               sizeof name);
    return name;
}

/* NULL for a name that is stale or forged, or that has DC_WRITTEN. */
INLINE struct dc_connection *dc_find(const struct dc_source *source, uint64_t name)
{
    /* Pairs with NAME in connection.c. */
    struct dc_connection *dc = load_acquire(&source->slots[le64toh(name) & source->slot_mask]);

    return likely(dc && dc->name == name) ? dc : NULL;
}

INLINE void dc_hold(struct dc_connection *dc, struct connection *connection, struct dc_initiator *initiator)
{
    dc->initiator = initiator;
    dc->turn_end = connection->sends.posted + dc->source->depth;
    initiator->state = DC_HELD;
    initiator->qp.connection = connection;
}

/* No initiator is free while a connection waits, so this takes nobody's turn. The connection has none. */
INLINE struct dc_initiator *dc_pop_free(struct dc_source *source)
{
    struct dc_initiator *initiator = source->free;

    if (likely(initiator))
        source->free = initiator->next_free;
    return initiator;
}

INLINE void dc_join_line(struct dc_connection *dc, struct list *line)
{
    list_append(line, &dc->node);
    if (!dc_has_waiters(dc->source))
        dc->source->cq.nic.source.due_ns = 1;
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
/* The initiator is of no use until it has been reset; or with `needs_reset`, until tend() has done so. */
void dc_send_away(struct dc_source *source, struct dc_initiator *initiator, bool needs_reset);
/* One that no connection is waiting for, or else `own` if that has been reset; or NULL. */
struct dc_initiator *dc_take_spare(struct dc_source *source, struct dc_initiator *own);

INLINE bool dc_is_held(const struct dc_initiator *initiator)
{
    return initiator->state == DC_HELD || initiator->state == DC_LENT;
}

/* `is_ordinary` only saves work, if it is known. */
INLINE void dc_let_go(struct dc_source *source, struct connection *connection, struct dc_initiator *initiator,
                      bool is_ordinary)
{
    struct dc_connection *dc = connection->state;

    dc->initiator = NULL;
    dc->turn_end = connection->sends.queued;
    if (likely(is_ordinary && !dc_has_waiters(source)))
        dc_make_free(source, initiator);
    else
        dc_pass_on(source, initiator);
}

/* The holder's request `counter` has succeeded. While others wait, its turn is not prolonged. */
INLINE void dc_note_sent(struct dc_source *source, struct dc_initiator *initiator, uint32_t counter,
                         bool is_ordinary)
{
    struct connection *connection = initiator->qp.connection;
    const uint16_t in_flight = (uint16_t)(connection->sends.queued - counter - 1);

    if (in_flight == 0)
        dc_let_go(source, connection, initiator, is_ordinary);
    else if (!dc_has_waiters(source) && likely(in_flight < source->depth))
        ((struct dc_connection *)connection->state)->turn_end =
            connection->sends.queued - in_flight + source->depth;
}

INLINE uint8_t *dc_block_at(const struct mlx5_qp *qp, uint32_t block)
{
    return qp->send_ring + (size_t)(block & qp->block_mask) * BLOCK_BYTES;
}

INLINE uint8_t *dc_block_after(const struct mlx5_qp *qp, uint8_t *block)
{
    return likely((uintptr_t)block + BLOCK_BYTES != qp->send_ring_end) ? block + BLOCK_BYTES : qp->send_ring;
}

/* The first block of a WQE is its control segment and the address vector. */
INLINE void dc_put_head(uint8_t *request, const struct mlx5_wqe_ctrl_seg *control, uint32_t block,
                        const struct mlx5_wqe_av *vector)
{
    put_control_at(request, control, block);
    /* By units, which the compiler can keep in registers. */
    memcpy(request + UNIT_BYTES, vector, UNIT_BYTES);
    memcpy(request + (size_t)2 * UNIT_BYTES, (const uint8_t *)vector + UNIT_BYTES, UNIT_BYTES);
    memcpy(request + (size_t)3 * UNIT_BYTES, (const uint8_t *)vector + (size_t)2 * UNIT_BYTES, UNIT_BYTES);
}

INLINE void dc_put_opcode(uint8_t *request, uint8_t opcode, uint32_t units)
{
    request[OPCODE_BYTE] = opcode;
    request[UNITS_BYTE] = (uint8_t)units;
}

/* Adds a mark to the ring, and returns it. It fails as the request `counter`. */
INLINE uint8_t *dc_put_mark(const struct dc_connection *dc, struct dc_initiator *initiator, uint32_t counter,
                            bool opens)
{
    struct mlx5_qp *qp = &initiator->qp;
    const uint32_t block = qp->next_block;
    uint8_t *request = dc_block_at(qp, block);

    qp->counters[block & qp->block_mask] = (uint16_t)counter;
    dc_put_head(request, opens ? &initiator->opening : &initiator->closing, block, &dc->vector);
    memcpy(dc_block_after(qp, request), opens ? &dc->opening : &dc->closing, sizeof(struct dc_mark));
    qp->next_block = block + DC_MARK_BLOCKS;
    return request;
}

INLINE uint8_t *dc_close_bracket(struct dc_connection *dc, struct dc_initiator *initiator, uint32_t counter)
{
    dc->bracket_end = 0;
    return dc_put_mark(dc, initiator, counter, false);
}

/* A write of credits needs none: its key ends with the peer's connection. */
INLINE bool dc_needs_bracket(const struct dc_connection *dc, const struct op *op, bool is_stored)
{
    return op->kind != OP_SEND && !(is_stored && op->extent == &dc->nic.peer_words);
}

/* What `next_block` was at the last doorbell, modulo 2^16. A reset makes it 0. */
INLINE uint32_t dc_rung_block(const struct mlx5_qp *qp)
{
    return be32toh(load_relaxed(&qp->records[MLX5_SND_DBR]));
}

INLINE void dc_ring(struct dc_initiator *initiator)
{
    struct mlx5_qp *qp = &initiator->qp;

    mlx5_ring(qp, true, qp->last_request == dc_block_at(qp, dc_rung_block(qp)));
}

/* In requests.c, on the poller. These two write to the connection's initiator. The first takes any stored op.
 */
enum posted dc_post(struct connection *connection, const struct op *op);
void dc_put_probe(const struct dc_connection *dc);
/* Gives the connection an initiator, and moves its staged requests to that one's ring. */
void dc_grant(struct dc_connection *dc, struct dc_initiator *initiator);
/* Each consumes its CQE, and reports it. */
void dc_take_message(struct dc_source *source, const struct mlx5_cqe64 *cqe);
void dc_take_request(struct dc_source *source, const struct mlx5_cqe64 *cqe);

/* In fence.c. Off the poller, these register the key that closes a bracket, and write the two marks. */
int dc_fence_open(struct dc_connection *dc);
void dc_fence_aim(struct dc_connection *dc, const struct nic_endpoint *peer);
/* On the control thread. */
void dc_bar(struct connection *connection);
int64_t dc_fence(struct connection *connection);
/* On the poller. `status` is that of a parting initiator's CQE, or -ECANCELED to take the initiator back. */
void dc_drained(struct connection *connection);
void dc_end_parting(struct dc_source *source, struct dc_initiator *initiator, int status);

/* In queue_pairs.c, off the poller. */
int dc_source_open(const struct source_setup *given, struct completion_source **opened);
void dc_source_close(struct completion_source *base);
/* Under the lock, with `attr` set. */
int dc_open_target(struct dc_source *source, const struct srq *srq);
int dc_add_initiator(struct dc_source *source);
/* On the control thread. Afterwards the device has let go of the initiator's requests. */
void dc_reset(const struct dc_source *source, struct dc_initiator *initiator);
/* Resets those that need it. */
void dc_tend(const struct connection *connection);
