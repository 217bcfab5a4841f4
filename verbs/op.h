/* An operation, in the one form that it has in a submit ring, in a backlog, and for a provider to post. */
#pragma once

#include <peal/base.h>

#include "ring/base/compiler.h"

enum {
    MASKED_WORDS_MAX = 4,
    MASKED_OPERANDS_OFFSET = 64, /* from the start of the result, in a request's payload */
};

/* As struct peal_masked. For fetch-add, the top bit of every word of `mask` is set. */
struct masked_operands {
    uint64_t operand[MASKED_WORDS_MAX];
    uint64_t mask[MASKED_WORDS_MAX];
    uint64_t expected[MASKED_WORDS_MAX];
    uint64_t compare_mask[MASKED_WORDS_MAX];
};

/* Those without a comment are as in enum peal_kind. */
enum op_kind {
    OP_SEND = 1,
    OP_WRITE,
    OP_READ,
    OP_FETCH_ADD,
    OP_COMPARE_SWAP,
    OP_MASKED_FETCH_ADD,
    OP_MASKED_COMPARE_SWAP,
    OP_WINDOW_OPEN,
    OP_WINDOW_CLOSE,
    OP_DATAGRAM, /* a send on a UD QP, once it has its `destination` */
    OP_RECEIVE = 32,
    OP_NOP,    /* only for its CQE: see provider_has_nop() */
    OP_CREDIT, /* without `writes_credits`: carries the count of receives, and forfeits `immediate` credits */
};

enum op_flags {
    /* As in enum peal_op_flags. */
    OP_QUIET = 1 << 0,
    OP_FENCE = 1 << 1,
    OP_IMMEDIATE = 1 << 2,
    OP_TRACE = 1 << 3,
    OP_WARM = 1 << 4,
    OP_INVALIDATE = 1 << 5,

    OP_RINGING = 1 << 6, /* flushed, and the doorbell follows before anything else is done */
    OP_COPIED = 1 << 7,  /* at most PEAL_COPY_MAX bytes, which may go inline */
    OP_LISTED = 1 << 8,  /* its SGEs are in `list` */
    OP_SPREAD = 1 << 9,  /* over several extents, so providers get it only in pieces */
    OP_PIECE = 1 << 10,
    OP_FLUSHED = 1 << 11, /* flushed by its queue, so it may take effect at once */
    OP_PART = 1 << 12,    /* of an operation with more slices than one request holds */
    OP_LAST = 1 << 13,    /* the last piece, or the last part */
    OP_UNREADY = 1 << 14, /* of a window whose state has yet to be brought in line with it */
};

/* A scatter/gather element: local bytes, never empty. */
struct sge {
    uint8_t *address; /* the CPU's: a NIC is given sge_iova() */
    uint64_t length;
    uint32_t key;
    uint32_t region; /* the slot that is held for it; or 0 for the runtime's own memory */
};

/* One extent of a peer's region, as one channel reaches it. A region's extents are an array. */
struct remote_extent {
    uint64_t address;
    uint64_t key;
    uint64_t length;
    bool is_last;
    bool takes_no_atomics; /* with rails: under this key, though it does under another rail's */
    uint8_t rail_stride;   /* with rails, the number of extents; or 0 */
    uint32_t device_key;
    uint8_t *mapping; /* shm: where it is mapped here, or NULL if the peer serves it */
    union {
        const _Atomic uint32_t *ended; /* with a mapping: set once the peer has deregistered it */
        struct remote_extent *on_first_rail;
        uint64_t device_address; /* and `device_key`: for bulk, where the peer's poller serves the rest */
    };
};

/* The same extent, under its key in another of the peer's domains. */
INLINE const struct remote_extent *extent_on_rail(const struct remote_extent *extent, uint32_t peer_domain)
{
    return extent->on_first_rail + (size_t)(peer_domain - 1) * extent->rail_stride;
}

struct datagram_target {
    uint32_t qp_number;
    uint32_t qkey;
};

/*
 * Each union with a handle is filled in by the submitting thread, and the poller replaces the handle with
 * what it names. An atomic has one SGE, for its result; a masked atomic's operands follow the result.
 */
struct op {
    uint8_t kind;
    uint8_t sge_count;
    uint16_t flags;
    uint32_t immediate;
    uint64_t length;
    union {
        uint64_t remote;
        const struct remote_extent *extent; /* needed only until it is posted */
        struct window *window;              /* found by the key in `immediate` */
        const struct destination *destination;
    };
    union {
        uint64_t offset; /* for OP_WINDOW_OPEN, the rights */
        struct datagram_target datagram;
    };
    union {
        struct peal_slice slice;
        struct sge local;
    };
    union {
        struct {
            uint64_t operand;
            uint64_t expected;
        };
        struct {
            struct sge *list;
            uint64_t bytes_before; /* with OP_PIECE: in the earlier pieces */
        };
        uint8_t *payload; /* of a copy that is not stored: room under `local.key`, until it completes */
    };
};

INLINE bool op_is_atomic(uint32_t kind)
{
    return kind >= OP_FETCH_ADD && kind <= OP_MASKED_COMPARE_SWAP;
}

INLINE bool op_is_masked(uint32_t kind)
{
    return kind == OP_MASKED_FETCH_ADD || kind == OP_MASKED_COMPARE_SWAP;
}

INLINE bool op_is_window(uint32_t kind)
{
    return kind == OP_WINDOW_OPEN || kind == OP_WINDOW_CLOSE;
}

/* The rarer work requests, which one comparison tells from the rest. */
INLINE bool op_is_window_or_datagram(uint32_t kind)
{
    return kind >= OP_WINDOW_OPEN && kind <= OP_DATAGRAM;
}

/* Whether the peer answers this kind of operation with data. */
INLINE bool op_has_response(uint32_t kind)
{
    return kind >= OP_READ && kind <= OP_MASKED_COMPARE_SWAP;
}

INLINE bool op_uses_receive(const struct op *op)
{
    return op->kind == OP_SEND || op->flags & OP_IMMEDIATE;
}

INLINE const struct sge *op_sges(const struct op *op)
{
    return op->flags & OP_LISTED ? op->list : &op->local;
}

INLINE const struct masked_operands *op_operands(const struct op *op)
{
    return (const void *)(op->local.address + MASKED_OPERANDS_OFFSET);
}
