/* What the records of a shm link and of a stream have in common. A change raises both formats. Any thread. */
#pragma once

#include "verbs/op.h"

enum {
    ADDRESS_SLOT_MASK = 0xffff, /* the part of an address that is a channel's slot */
};

/* Why a channel has ended, as its last record tells the peer. */
enum close_reason {
    CLOSE_ORDERLY = 1,
    CLOSE_FAILED,
    CLOSE_ACCESS,   /* the oldest request that is not acknowledged was refused */
    CLOSE_TOO_LONG, /* that request did not fit its receive */
};

/* The words that a one-sided request has behind its header. */
struct request_details {
    uint64_t key;
    uint64_t offset;
    union {
        uint64_t size; /* of a read or a masked atomic's target; or what is left of a write */
        uint64_t operand;
    };
    union {
        uint64_t expected;
        uint64_t immediate; /* on shm */
        uint64_t
            whole; /* on a stream, of a write with immediate data: the length that the receiver is told */
    };
};

/* Of a read or an atomic. */
static inline struct request_details details_of_read(const struct op *op, uint64_t key, uint64_t offset)
{
    const bool has_size = op->kind == OP_READ || op_is_masked(op->kind);
    return (struct request_details){
        key, offset, {has_size ? op->length : op->operand}, {has_size ? 0 : op->expected}};
}
