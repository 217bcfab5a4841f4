/*
 * A queue's copy space: registered memory for the sends that are copied or claimed, and are too long for a
 * request's payload. The queue's thread owns it, and a poller only reads the bytes.
 */
#pragma once

#include "pollers/state/request.h"
#include "verbs/memory/registration.h"

enum {
    COPY_BLOCK_BYTES = 512,
    BOUNCE_BUFFERS_PER_CHANNEL = 4,
};

/* A run of blocks. It is in use for as long as its record is not free and has this ticket. */
struct copy_span {
    const struct record *record; /* NULL unless a span starts at this block */
    int64_t ticket;
    uint32_t blocks;
    uint32_t channel_slot;
};

/* The counts include spans that are over, until a search or a sweep comes across them. */
struct copy_space {
    uint8_t *bytes;
    struct copy_span *spans; /* by first block */
    uint32_t *held;          /* blocks, by channel slot */
    uint32_t blocks;
    uint32_t used;
    uint32_t cursor; /* where the next search starts; never inside a span */
};

/* Memory of its own for one send that is too long for the space. */
struct bounce_buffer {
    struct bounce_buffer *next;
    struct copy_span span; /* of no blocks */
    struct range range;
    struct registration registration;
    CACHE_ALIGNED uint8_t bytes[];
};

/* Whether a send goes in the space. It may take half, so that one stalled send cannot take it all. */
INLINE bool copy_space_holds(const struct copy_space *space, size_t length)
{
    return length <= (size_t)space->blocks * (COPY_BLOCK_BYTES / 2);
}

INLINE bool copy_span_is_in_use(const struct copy_span *span)
{
    return span->record && span->record->ticket == span->ticket && span->record->state != RECORD_FREE;
}

/* In queue/copy_space.c. Returns room that the channel may take, or NULL. Takes nothing. */
uint8_t *copy_space_find(struct copy_space *space, uint32_t channel_slot, size_t length, bool has_credit);
/* Gives what copy_space_find() has just found to a record, which has its channel, length and ticket. */
void copy_space_take(struct copy_space *space, uint8_t *bytes, const struct record *record);
/* Drops the spans that are over, and returns whether none is left. */
bool copy_space_sweep(struct copy_space *space);
