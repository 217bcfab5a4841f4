/*
 * One operation, as each side sees it. The application thread has a record and the poller a request, in
 * separate arrays, so that the only lines which pass between them are the rings' and the payload's.
 */
#ifndef PEAL_POLLERS_REQUEST_H
#define PEAL_POLLERS_REQUEST_H

#include <peal/submit.h>

#include "ring/list.h"
#include "ring/mailbox.h"
#include "ring/ring.h"
#include "verbs/provider.h"

_Static_assert((int)WORK_SEND == PEAL_SEND && (int)WORK_WRITE == PEAL_WRITE && (int)WORK_READ == PEAL_READ &&
                   (int)WORK_FETCH_ADD == PEAL_FETCH_ADD && (int)WORK_COMPARE_SWAP == PEAL_COMPARE_SWAP &&
                   (int)WORK_MASKED_FETCH_ADD == PEAL_MASKED_FETCH_ADD &&
                   (int)WORK_MASKED_COMPARE_SWAP == PEAL_MASKED_COMPARE_SWAP &&
                   (int)WORK_RECEIVE == PEAL_RECEIVE,
               "kinds pass through unchanged");
_Static_assert((int)WORK_FENCE == PEAL_FENCE && (int)WORK_IMMEDIATE == PEAL_IMMEDIATE &&
                   (int)WORK_TRACE == PEAL_TRACE && (int)WORK_WARM == PEAL_WARM &&
                   (int)EVENT_IMMEDIATE == PEAL_HAS_IMMEDIATE && (int)EVENT_WRITTEN == PEAL_WRITTEN &&
                   (int)EVENT_STAMPED == PEAL_HAS_TIMESTAMP,
               "flags pass through unchanged");
_Static_assert(SGES_MAX == PEAL_SLICES_MAX, "a slice becomes a segment");

_Static_assert(sizeof(struct masked_operands) == sizeof(struct peal_masked) &&
                   MASKED_OPERANDS_OFFSET + sizeof(struct peal_masked) <= PEAL_COPY_MAX,
               "masked operands are copied to the payload");

/* Beside the completion flags. */
enum {
    OUTCOME_RUN = 1 << 13,     /* its notice names `immediate` more writes or sends, which all succeeded */
    OUTCOME_CARRIED = 1 << 14, /* the message is in its notice, and not yet in its buffer */
    OUTCOME_WIDE = 1 << 15,    /* the rest of the result is in the payload */
};

/* How an operation ended. It fits in two registers. */
struct outcome {
    uint64_t value; /* a receive's length, or an atomic's result */
    uint32_t immediate;
    int16_t status;
    uint16_t flags;
};

enum record_state {
    RECORD_FREE,
    RECORD_PENDING,
    RECORD_QUIET,     /* pending, and freed unseen if it succeeds */
    RECORD_ABANDONED, /* pending, and freed unseen */
    RECORD_CACHED,
    RECORD_HELD, /* a buffer that the application has */
};

_Static_assert(RECORD_QUIET == RECORD_PENDING + 1, "see record_take()");

/* Owned by the thread of the queue that it completes on. */
struct record {
    struct peal_completion completion;
    struct list node; /* in the cache; or only `next`, in a stack */
    struct request *request;
    uint8_t *payload; /* PEAL_COPY_MAX registered bytes */
    uint32_t index;
    uint8_t state;
    uint64_t submitted_ticks; /* with PEAL_TRACE */
};

/* Where a finished request goes. */
enum route {
    ROUTE_LOCAL,   /* to the cache of the poller's own queue */
    ROUTE_PORT,    /* over a completion ring */
    ROUTE_HANDLER, /* to its channel's handler */
    /* The channel's own requests. */
    ROUTE_CREDIT,
    ROUTE_PIECE,
    ROUTE_MARKER, /* never posted: it finds out when all before it have been */
};

enum duty {
    DUTY_REGIONS = 1 << 0,    /* its segments hold regions */
    DUTY_RESULT = 1 << 1,     /* its payload will be an atomic's result */
    DUTY_DOOMED = 1 << 2,     /* `outcome` says how it fails, when its turn comes */
    DUTY_UNRESOLVED = 1 << 3, /* its segments have offsets in their regions, in place of addresses */
    DUTY_TRACE = 1 << 4,
};

/* Owned by the poller of the channel that it is on. */
struct request {
    struct work work;
    struct sge single;
    uint8_t route;
    uint8_t duties;
    struct record *record;
    struct port *port;
    union {
        struct {
            struct fifo_node
                node; /* in a backlog, behind a full completion ring, or among the handler calls */
            struct outcome outcome;
        };
        struct { /* a buffer that is released by mail */
            struct note note;
            struct channel *home;
        };
    };
    uint8_t *payload;
    /* The queue's thread reads these, if the outcome says so. */
    uint64_t timestamp_ns;
    uint64_t taken_ticks;
    uint64_t posted_ticks;
    uint64_t finished_ticks;
};

INLINE struct request *request_of(struct work *work)
{
    return container_of(work, struct request, work);
}

INLINE struct request *request_in(struct fifo_node *node)
{
    return container_of(node, struct request, node);
}

/* Several slices: the submitter writes them, and the poller turns each into a segment in place. */
union gather_entry {
    struct peal_slice slice;
    struct sge sge;
};
_Static_assert(sizeof(union gather_entry) == sizeof(struct sge), "a list of entries is one of segments");

enum {
    SUBMISSION_RETURN = 0, /* in place of a kind: a buffer or an event goes back to its channel */
    SUBMISSION_SEND_BYTES = 32,
    SUBMISSION_WRITE_BYTES = 16,
    NOTICE_BYTES = 32,
    NOTICE_FOLLOWERS = NOTICE_BYTES / sizeof(uint32_t),
};

/* An entry of a submit ring. A payload that does not fit is in the request's own buffer already. */
struct submission {
    struct ring_mark mark;
    uint8_t kind;
    uint8_t flags; /* from enum work_flags */
    uint8_t slice_count;
    bool is_quiet;
    uint32_t index;
    uint32_t immediate;
    uint64_t channel;
    uint64_t length;
    union {
        uint8_t send_bytes[SUBMISSION_SEND_BYTES];
        struct request *returned;
        struct {
            uint64_t remote;
            uint64_t offset;
            union {
                uint8_t write_bytes[SUBMISSION_WRITE_BYTES];
                struct {
                    uint64_t region; /* of a lone slice */
                    uint64_t region_offset;
                };
                struct {
                    uint64_t operand;
                    uint64_t expected;
                };
            };
        };
    };
};
_Static_assert(sizeof(struct submission) == RING_SLOT_BYTES, "a submission is one slot");

INLINE bool fits_in_submission(uint32_t kind, uint64_t length)
{
    return length <= (kind == WORK_SEND ? SUBMISSION_SEND_BYTES : SUBMISSION_WRITE_BYTES);
}

/* An entry of a completion ring. */
struct notice {
    struct ring_mark mark;
    struct record *record;
    struct outcome outcome;
    union {
        uint8_t bytes[NOTICE_BYTES];
        uint32_t followers[NOTICE_FOLLOWERS]; /* indices of records */
    };
};
_Static_assert(sizeof(struct notice) == RING_SLOT_BYTES, "a notice is one slot");

#endif
