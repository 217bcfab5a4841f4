/*
 * The memory through which one poller writes to another: one ring of records of every size, each a header and
 * then its payload. It is in host byte order. Any change here raises SHM_FORMAT.
 */
#pragma once

#include "ring/ring.h"
#include "verbs/soft/request.h"

enum {
    SHM_FORMAT = 2,
    SHM_RING_BYTES = 512 << 10,
    SHM_CHUNK_BYTES = 32 << 10, /* the longest payload, so that the two copies of a transfer overlap */
    SHM_POSITIONS_PER_LINE = RING_LINE_BYTES / sizeof(uint64_t),
};

enum record_type {
    /* Requests. `count` is the number of receives that the sender has posted. */
    RECORD_MESSAGE = 1, /* a whole send into one of the runtime's buffers; it has no `details` */
    RECORD_CREDIT,      /* only `count`; no `details` either */
    RECORD_SEND,        /* any other send, or a chunk of one */
    RECORD_WRITE,       /* with a key of 32 bits, `size` is what is left of the write, this chunk included */
    RECORD_NOTIFY,      /* the immediate data of the write before it; `size` is that write's length */
    RECORD_READ,
    RECORD_FETCH_ADD,
    RECORD_COMPARE_SWAP,
    RECORD_MASKED_FETCH_ADD, /* `size` is the target's, and the payload is a struct masked_operands */
    RECORD_MASKED_COMPARE_SWAP,
    RECORD_FORFEIT, /* of `size` credits */
    /* Answers. `count` is the number of requests with RECORD_WANTS_ACK that the sender has finished. */
    RECORD_ACK,
    RECORD_DATA,  /* for the next such request, which the last chunk finishes */
    RECORD_CLOSE, /* `immediate` is an enum close_reason, and `size` the messages that the sender took */
    /* A channel has started, at address `immediate`. It is owed a CLOSE once the reader's end stops. */
    RECORD_HELLO,
    RECORD_MOVE, /* `immediate` is an enum move_word: see move.c */
};

enum move_word {
    MOVE_ASK = 1, /* `size` is the index of the poller that the sender would move to */
    MOVE_FOLLOW,
    MOVE_STAY,
    MOVE_ARRIVE,
};

enum record_flags {
    RECORD_NUMBERED = 1 << 0, /* of a message; only its writer looks at this */
    RECORD_MORE = 1 << 1,     /* another chunk follows */
    RECORD_IMMEDIATE = 1 << 2,
    RECORD_WANTS_ACK = 1 << 3,
    RECORD_INVALIDATE = 1 << 4, /* of a send's last chunk: `immediate` is the key of a window to close */
    RECORD_EARLY = 1 << 5,      /* of a CLOSE: the reader's end is moving here, and may have yet to arrive */
};

struct shm_record {
    struct ring_mark mark;
    uint8_t type;
    uint8_t flags;
    uint16_t length;  /* of the payload */
    uint32_t address; /* of the channel at the reader; 0 if the record was withdrawn */
    uint32_t count;
    struct request_details details;
};

/* The start of a memfd. The ring follows, then a line of positions for every eight of the writer's slots. */
struct shm_area {
    CACHE_ALIGNED _Atomic uint32_t reader_asleep;
    CACHE_ALIGNED _Atomic uint32_t beats; /* of the writer's control thread */
    _Atomic uint32_t retirement; /* how far both sides have agreed to give the link up: see link_table.c */
};

static inline size_t shm_area_bytes(void)
{
    return sizeof(struct shm_area) + ring_bytes(SHM_RING_BYTES, RING_LINE_BYTES + SHM_CHUNK_BYTES);
}

/*
 * Where the area's reader keeps a channel's position. Neighbouring slots, which two threads may write, share
 * no cache line.
 */
static inline _Atomic uint64_t *shm_area_position(struct shm_area *area, uint32_t lines, uint32_t slot)
{
    _Atomic uint64_t *words = (_Atomic uint64_t *)(void *)((uint8_t *)area + shm_area_bytes());

    return slot < lines * SHM_POSITIONS_PER_LINE
               ? &words[slot % lines * SHM_POSITIONS_PER_LINE + slot / lines]
               : NULL;
}

static inline struct ring *shm_area_ring(struct shm_area *area)
{
    return (struct ring *)(void *)(area + 1);
}

INLINE uint32_t shm_header_bytes(uint32_t type)
{
    return type <= RECORD_CREDIT ? offsetof(struct shm_record, details) : sizeof(struct shm_record);
}

/* A long message starts a line of its own, so that both of its copies move whole lines. */
INLINE uint32_t shm_payload_offset(uint32_t type, size_t length)
{
    if (type != RECORD_MESSAGE || likely(length <= COPY_SHORT_MAX))
        return shm_header_bytes(type);
    __asm__(""); /* keeps this a branch, which the copy that follows shares */
    return RING_LINE_BYTES;
}

INLINE uint32_t shm_record_bytes(uint32_t type, size_t length)
{
    return ring_entry_bytes(shm_payload_offset(type, length) + length);
}
