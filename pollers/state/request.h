/*
 * A request stands for an operation, a receive buffer or an event. One half belongs to a queue's thread and
 * the other to a poller. The halves share no cache line, so only the ring entries defined here pass between
 * the two.
 */
#pragma once

#include <endian.h>
#include <peal/submit.h>

#include "ring/base/copy.h"
#include "ring/base/list.h"
#include "ring/mailbox.h"
#include "ring/ring.h"
#include "verbs/provider.h"

_Static_assert((int)OP_SEND == PEAL_SEND && (int)OP_WRITE == PEAL_WRITE && (int)OP_READ == PEAL_READ &&
                   (int)OP_FETCH_ADD == PEAL_FETCH_ADD && (int)OP_COMPARE_SWAP == PEAL_COMPARE_SWAP &&
                   (int)OP_MASKED_FETCH_ADD == PEAL_MASKED_FETCH_ADD &&
                   (int)OP_MASKED_COMPARE_SWAP == PEAL_MASKED_COMPARE_SWAP &&
                   (int)OP_RECEIVE == PEAL_RECEIVE && (int)OP_WINDOW_OPEN == PEAL_WINDOW_OPEN &&
                   (int)OP_WINDOW_CLOSE == PEAL_WINDOW_CLOSE,
               "kinds pass through unchanged");
_Static_assert((int)OP_QUIET == PEAL_QUIET && (int)OP_FENCE == PEAL_FENCE &&
                   (int)OP_IMMEDIATE == PEAL_IMMEDIATE && (int)OP_TRACE == PEAL_TRACE &&
                   (int)OP_WARM == PEAL_WARM && (int)EVENT_IMMEDIATE == PEAL_HAS_IMMEDIATE &&
                   (int)EVENT_WRITTEN == PEAL_WRITTEN && (int)EVENT_STAMPED == PEAL_HAS_TIMESTAMP &&
                   (int)OP_INVALIDATE == PEAL_INVALIDATE && (int)EVENT_INVALIDATED == PEAL_INVALIDATED,
               "flags pass through unchanged");
_Static_assert(SGES_MAX == PEAL_SLICES_MAX && COPY_SHORT_MAX == PEAL_COPY_MAX, "the limits agree");
_Static_assert(sizeof(struct masked_operands) == sizeof(struct peal_masked) &&
                   MASKED_OPERANDS_OFFSET + sizeof(struct peal_masked) <= PEAL_COPY_MAX,
               "masked operands are copied to the payload");

/* Private flags of struct outcome, beside the public completion flags. */
enum {
    OUTCOME_POSITION = 1 << 13, /* the value is a closed channel's position */
    OUTCOME_CARRIED = 1 << 14,  /* the message is in its completion entry, and not yet in its buffer */
    OUTCOME_WIDE = 1 << 15,     /* the rest of the result is in the payload */
};

/* How an operation ended. It fits in two registers. */
struct outcome {
    uint64_t value; /* a receive's length, or an atomic's result */
    uint32_t immediate;
    int16_t status;
    uint16_t flags;
};

enum record_state {
    RECORD_PENDING,
    RECORD_QUIET, /* pending, and freed without a completion if it succeeds */
    RECORD_FREE,
    RECORD_CACHED,
    RECORD_HELD,    /* a buffer that the application has yet to release */
    RECORD_CLAIMED, /* a send that the application is writing in place */
    /* These come last: see queue_cache(). */
    RECORD_ABANDONED, /* pending, and freed without a completion */
    RECORD_OF_FEED,   /* pending, and a subscription's */
    RECORD_BARRIER,   /* a queue's `barrier`, which is never handed out */
};

/* The half of a request that belongs to the thread of the queue on which it completes. */
struct record {
    /* Laid out as the start of a struct peal_completion, ready to be copied out for a plain success. */
    uint64_t tag;
    int64_t ticket;
    uint64_t channel;
    void *data;
    uint64_t length;
    uint32_t zeroes[2];
    uint16_t kind;
    uint16_t no_flags;
    uint32_t buffer;

    uint8_t state;
    bool was_quiet;        /* while it is cached */
    uint16_t poller_index; /* of the channel; kept between the two loops of peal_submit() */
    uint32_t index;
    struct list node;       /* in the cache; or only `next`, in a stack */
    struct outcome outcome; /* while it is cached */
    union {
        struct extras *extras;
        struct subscription *subscription; /* for the messages of a feed */
    };
    uint8_t *payload; /* a copy of `extras->payload`, whose line the poller reads */
};

#define RECORD_COMPLETION_BYTES offsetof(struct record, state)
_Static_assert(RECORD_COMPLETION_BYTES == offsetof(struct peal_completion, value) &&
                   offsetof(struct record, kind) == offsetof(struct peal_completion, kind) &&
                   offsetof(struct record, length) == offsetof(struct peal_completion, length),
               "a record begins as a completion does");

/*
 * Several slices: the submitter writes them, and the poller turns each into an SGE in place. A send's copied
 * header is a slice of region 0, and lies in the payload. A send whose only slice is of region 0 has its
 * bytes at `staged`.
 */
union gather_entry {
    struct peal_slice slice;
    struct sge sge;
};
_Static_assert(sizeof(union gather_entry) == sizeof(struct sge), "a list of entries is one of SGEs");

/*
 * The rarely used parts of a request. They belong to the queue's thread, but to the poller while it has the
 * request.
 */
struct extras {
    uint8_t *payload;     /* PEAL_COPY_MAX registered bytes: a copy that has to wait, or an atomic's result */
    const uint32_t *keys; /* the payload's lkeys, by domain; each is set before its domain has a channel */
    /* Where a claim or a long copy is written: the payload, the copy space or a bounce buffer. */
    uint8_t *staged;
    const uint32_t *staged_keys; /* this and the next are not set for the payload */
    struct copy_span *span;
    /* For PEAL_TRACE. */
    uint64_t submitted_ticks;
    uint64_t taken_ticks;
    uint64_t posted_ticks;
    uint64_t finished_ticks;
    uint64_t cached_ticks;
    struct remote_extent keyed; /* every address, under the key of a remote from peal_remote_of() */
    union {
        /* With OP_PART. The last part's completion stands for all, and its extras have the other two. */
        struct {
            struct extras *last_part;
            struct outcome earlier_parts;
            uint64_t bytes_before;
        };
        struct peal_datagram_address to;
    };
    uint16_t receive_number;         /* see struct receipt */
    uint32_t region_slots[SGES_MAX]; /* of the slices, for untaken.c */
    union gather_entry list[SGES_MAX];
};

/* Where a finished request goes. */
enum route {
    ROUTE_LOCAL,   /* to the poller's own queue */
    ROUTE_HANDLER, /* to its channel's handler */
    ROUTE_RING,    /* over a completion ring */
    /* To its channel's handler, which has moved away from the poller whose queue the request is of. */
    ROUTE_INHERITED,
    /* The channel's own requests. */
    ROUTE_CREDIT,
    ROUTE_PIECE,
    ROUTE_RAIL,   /* a lane's part in an operation of its channel */
    ROUTE_MARKER, /* never posted: it shows when every request ahead of it has been */
};

/* What request_finish() must do, beyond delivering the outcome. */
enum duty {
    DUTY_REGIONS = 1 << 0,    /* drop the regions that the SGEs hold */
    DUTY_RESULT = 1 << 1,     /* read an atomic's result from the payload */
    DUTY_DOOMED = 1 << 2,     /* fail with `outcome` in place of -ECANCELED */
    DUTY_UNRESOLVED = 1 << 3, /* the SGEs have offsets in their regions, in place of addresses */
    DUTY_TRACE = 1 << 4,
    DUTY_AWAITS_PEER = 1 << 5, /* stop counting it among its queue's waiting operations */
    DUTY_PART = 1 << 6,        /* pass the outcome through outcome_of_part() */
    DUTY_CLOSES = 1 << 7,      /* its SGE is a window's, whose region stays held if the request fails */
};

struct request {
    struct record record;

    /* The half that belongs to the poller of its channel. */
    CACHE_ALIGNED uint8_t route;
    uint8_t duties;
    uint32_t index; /* in its queue's `requests`; 0 if the request is a channel's */
    union {
        struct ring_pair *ring_pair; /* with ROUTE_RING */
        struct request *whole;       /* with ROUTE_PIECE */
        struct poller *origin;       /* with ROUTE_INHERITED */
    };
    struct op op; /* unused by an inline copy that is posted at once */
    union {
        struct {
            /* In a backlog, behind a full completion ring, or among the handler calls. */
            struct fifo_node node;
            struct outcome outcome;
        };
        struct { /* for a buffer that is released through the poller's mailbox */
            struct mailbox_message message;
            struct poller *addressee;
        };
    };
    union {
        struct extras *extras;
        struct pool *lender; /* of a buffer that is a stray: see pool.h */
    };
    uint64_t timestamp_ns; /* read by the queue's thread, with PEAL_HAS_TIMESTAMP */
};
_Static_assert(sizeof(struct request) == 2 * CACHE_LINE_BYTES, "each half is one line");

/* Sets a new request's route and clears the byte after it, with one store. */
INLINE void request_route(struct request *request, uint16_t route)
{
    const uint16_t both = htole16(route);

    memcpy(&request->route, &both, sizeof both);
}

INLINE struct request *request_of(struct op *op)
{
    return container_of(op, struct request, op);
}

INLINE struct request *request_in(struct fifo_node *node)
{
    return container_of(node, struct request, node);
}

/* A remote from peal_remote_of() has no slot. Its id is the key, this bit, and 31 bits of address_of(). */
#define KEYED_REMOTE_BIT (UINT32_C(1) << 31)

INLINE bool remote_is_keyed(uint64_t id)
{
    return id & KEYED_REMOTE_BIT;
}

INLINE const struct remote_extent *request_take_key(const struct request *request, uint64_t remote_id)
{
    request->extras->keyed.key = remote_id >> 32;
    return &request->extras->keyed;
}

enum submission_form {
    SUBMISSION_RETURN,  /* a buffer or an event goes back to its channel */
    SUBMISSION_SIGNAL,  /* the queue needs its records back: see poller_ask_for_cqes() */
    SUBMISSION_WATCH,   /* `returned` is to complete when the channel has credit: see room.c */
    SUBMISSION_SEND,    /* `op` as far as its length, and then the bytes of a plain copy */
    SUBMISSION_WRITE,   /* `op` as far as its offset, likewise */
    SUBMISSION_KEYED,   /* the same, for a remote from peal_remote_of() */
    SUBMISSION_OP,      /* all of `op`; any bytes or slices are in the request's extras */
    SUBMISSION_REQUEST, /* nothing more: the ring is crowded, so the operation is in its request */
};

/* An entry of a submit ring. The form says how much of this struct the entry has. */
struct submission {
    struct ring_mark mark;
    uint32_t index_and_form; /* the form is the low byte */
    uint64_t channel;
    union {
        struct op op;
        struct request *returned;
    };
};

INLINE void submission_address(struct submission *entry, enum submission_form form,
                               const struct record *record)
{
    entry->channel = record->channel;
    entry->index_and_form = record->index << 8 | form;
}

INLINE uint32_t submission_header_bytes(enum submission_form form)
{
    return offsetof(struct submission, op) + (form <= SUBMISSION_WATCH   ? sizeof(struct request *)
                                              : form == SUBMISSION_SEND  ? offsetof(struct op, remote)
                                              : form <= SUBMISSION_KEYED ? offsetof(struct op, local)
                                              : form == SUBMISSION_OP    ? sizeof(struct op)
                                                                         : 0);
}

INLINE bool submission_has_bytes(enum submission_form form)
{
    return form >= SUBMISSION_SEND && form <= SUBMISSION_KEYED;
}

INLINE uint32_t submission_bytes(enum submission_form form, uint64_t length)
{
    return submission_header_bytes(form) + (submission_has_bytes(form) ? ring_entry_bytes(length) : 0);
}

/* An entry of a completion ring. A plain success, of which a cache line holds eight, ends after `index`. */
struct completion_entry {
    struct ring_mark mark;
    uint32_t index; /* of a request that has plainly succeeded, or 0 */
    struct request *request;
    struct outcome outcome;
    uint8_t bytes[]; /* with OUTCOME_CARRIED */
};

#define SUCCESS_ENTRY_BYTES offsetof(struct completion_entry, request)
