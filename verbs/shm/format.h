/*
 * The memory through which one poller writes to another: a ring of records, and a ring of bytes for the
 * payloads that do not fit in theirs. Both are in host byte order. Any change here raises SHM_FORMAT.
 */
#ifndef PEAL_VERBS_SHM_FORMAT_H
#define PEAL_VERBS_SHM_FORMAT_H

#include "ring/ring.h"

enum {
    SHM_FORMAT = 1,
    SHM_RECORDS = 1024,
    SHM_BULK_BYTES = 512 << 10,
    SHM_CHUNK_BYTES = 32 << 10, /* the most in one record, so that the two copies of a transfer overlap */
    SHM_READ_DEPTH = 16,        /* reads and atomics that a channel may have unanswered */
    SHM_SHORT_BYTES = 40,
    SHM_SHORT_WRITE_BYTES = 24,
    SHM_BUNDLE_MESSAGES = 5, /* the most in one record */
};

/* Positions in the bulk ring start one lap short of 2^32, for the reason that COUNTER_ORIGIN gives. */
#define SHM_BULK_ORIGIN (0U - SHM_BULK_BYTES)

enum record_type {
    /* Requests. `count` is the number of receives that the sender has posted. */
    RECORD_SEND = 1,
    RECORD_WRITE,
    RECORD_NOTIFY, /* the immediate data of the write before it; `size` is that write's length */
    RECORD_READ,
    RECORD_FETCH_ADD,
    RECORD_COMPARE_SWAP,
    RECORD_MASKED_FETCH_ADD, /* `size` is the target's, and the payload is a struct masked_operands */
    RECORD_MASKED_COMPARE_SWAP,
    RECORD_CREDIT,
    /* Answers. `count` is the number of requests with RECORD_WANTS_ACK that the sender has finished. */
    RECORD_ACK,
    RECORD_DATA,  /* for the next such request, which the last chunk finishes */
    RECORD_CLOSE, /* `immediate` is an enum close_reason */
    /* A channel has started, and `immediate` is its address: if ours has ended, or ever does, say so. */
    RECORD_HELLO,
};

enum record_flags {
    RECORD_MORE = 1 << 0, /* another chunk follows */
    RECORD_IMMEDIATE = 1 << 1,
    RECORD_WANTS_ACK = 1 << 2,
};

enum close_reason {
    CLOSE_ORDERLY = 1,
    CLOSE_FAILED,
    CLOSE_ACCESS,   /* the next unfinished request was refused */
    CLOSE_TOO_LONG, /* the next unfinished request did not fit its receive */
};

struct shm_record {
    struct ring_mark mark;
    uint8_t type;
    uint8_t flags;
    uint16_t repeats; /* further messages of the same length, in a plain short send */
    uint32_t address; /* of the channel at the reader */
    uint32_t length;  /* of the payload: here if it fits, else next in the bulk ring */
    uint32_t count;
    uint32_t immediate;
    union {
        uint8_t bytes[SHM_SHORT_BYTES];
        struct {
            uint64_t key;
            uint64_t offset;
            union {
                uint8_t write_bytes[SHM_SHORT_WRITE_BYTES];
                uint64_t size;
                struct {
                    uint64_t operand;
                    uint64_t expected;
                };
            };
        };
    };
};
_Static_assert(sizeof(struct shm_record) == RING_SLOT_BYTES, "a record is one slot");

/* The ring of records follows it. */
struct shm_area {
    CACHE_ALIGNED _Atomic uint32_t reader_asleep;
    CACHE_ALIGNED _Atomic uint32_t bulk_consumed;
    CACHE_ALIGNED _Atomic uint32_t beats; /* of the writer's control thread */
    _Atomic uint32_t retirement; /* how far both sides have agreed to give the link up: see runtime/links.c */
    _Alignas(4096) uint8_t bulk[SHM_BULK_BYTES];
};

static inline size_t shm_area_bytes(void)
{
    return sizeof(struct shm_area) + ring_bytes(SHM_RECORDS);
}

static inline struct ring *shm_area_ring(struct shm_area *area)
{
    return (struct ring *)(void *)(area + 1);
}

INLINE uint32_t shm_short_limit(uint32_t type)
{
    return type == RECORD_WRITE ? SHM_SHORT_WRITE_BYTES : SHM_SHORT_BYTES;
}

INLINE bool shm_bundle_fits(uint32_t messages, uint32_t length)
{
    return messages <= SHM_BUNDLE_MESSAGES && messages * length <= SHM_SHORT_BYTES;
}

/*
 * Where a chunk starts, given where the last one ended. Both sides work it out, so no position is ever taken
 * from a peer. A chunk is whole cache lines and never wraps.
 */
INLINE uint32_t shm_bulk_start(uint32_t position, uint32_t length)
{
    const uint32_t to_end = SHM_BULK_BYTES - position % SHM_BULK_BYTES;

    return length <= to_end ? position : position + to_end;
}

INLINE uint32_t shm_bulk_end(uint32_t start, uint32_t length)
{
    return start + (uint32_t)round_up(length, RING_SLOT_BYTES);
}

#endif
