/*
 * The records of a stream, and their encoding. Numbers are little-endian. Any change here raises
 * STREAM_FORMAT. These are pure functions, for any thread.
 *
 *     type (1)   flags (1)   zero (2)
 *     length   address   credits   acks   position   immediate   zero      (4 each)
 *     key   offset   size or operand   expected or whole                (8 each; only in one-sided requests)
 *     `length` bytes of payload
 *
 * A byte of 0 between two records is a heartbeat.
 */
#pragma once

#include <endian.h>
#include <errno.h>
#include <string.h>

#include "verbs/soft/request.h"

enum {
    STREAM_FORMAT = 1,
    STREAM_HEADER_BYTES = 32,
    STREAM_HEADER_MAX = STREAM_HEADER_BYTES + sizeof(struct request_details),
    STREAM_LENGTH_MAX = 1 << 20,
};

enum stream_type {
    STREAM_BEAT,
    STREAM_STATUS, /* only the counts; and `immediate` credits are forfeited */
    STREAM_SEND,
    /* One-sided requests, in the order of enum op_kind. */
    STREAM_WRITE, /* `size` is what is left of the write, this record included */
    STREAM_READ,
    STREAM_FETCH_ADD,
    STREAM_COMPARE_SWAP,
    STREAM_MASKED_FETCH_ADD, /* `size` is the target's, and the payload is a struct masked_operands */
    STREAM_MASKED_COMPARE_SWAP,
    STREAM_DATA,  /* for the oldest request that is not acknowledged; the last record acknowledges it */
    STREAM_CLOSE, /* `immediate` is an enum close_reason, and `credits` counts the receives that were used */
};

enum stream_flags {
    STREAM_MORE = 1 << 0, /* another record of this send, write or data follows; it excludes the rest */
    STREAM_IMMEDIATE = 1 << 1,
    STREAM_INVALIDATE = 1 << 2, /* of a send: `immediate` is the key of a window to close */
};

struct stream_record {
    uint8_t type;
    uint8_t flags;
    uint16_t zero;
    uint32_t length;
    uint32_t address; /* of the channel at the reader */
    /* The writer's counts for the channel, modulo 2^32. The first two start at COUNTER_ORIGIN. */
    uint32_t credits;  /* receives that it has posted */
    uint32_t acks;     /* sends and one-sided requests that it has finished */
    uint32_t position; /* messages that its application has been handed */
    uint32_t immediate;
    uint32_t padding; /* 0; the kernel copies a long payload faster if it stays aligned */

    struct request_details details;
};

/* From a QP that has no counts to give. */
static inline struct stream_record stream_goodbye(uint32_t address, enum close_reason reason)
{
    return (struct stream_record){STREAM_CLOSE, .address = address, .credits = COUNTER_ORIGIN,
                                  .acks = COUNTER_ORIGIN, .immediate = reason};
}

INLINE uint32_t stream_header_bytes(uint32_t type)
{
    return type >= STREAM_WRITE && type <= STREAM_MASKED_COMPARE_SWAP ? STREAM_HEADER_MAX
                                                                      : STREAM_HEADER_BYTES;
}

/* Turns 64-bit words from the host's order to the wire's, or back. */
INLINE void stream_order_words(void *words, size_t bytes)
{
    for (uint8_t *place = words; BYTE_ORDER != LITTLE_ENDIAN && bytes > 0; place += 8, bytes -= 8) {
        uint64_t word;
        memcpy(&word, place, sizeof word);
        word = htole64(word);
        memcpy(place, &word, sizeof word);
    }
}

INLINE void stream_order_header(struct stream_record *record)
{
    record->length = htole32(record->length);
    record->address = htole32(record->address);
    record->credits = htole32(record->credits);
    record->acks = htole32(record->acks);
    record->position = htole32(record->position);
    record->immediate = htole32(record->immediate);
}

/* Returns the header's length. */
INLINE uint32_t stream_record_encode(struct stream_record record, uint8_t *bytes)
{
    stream_order_header(&record);
    memcpy(bytes, &record, STREAM_HEADER_BYTES);
    if (stream_header_bytes(record.type) == STREAM_HEADER_BYTES)
        return STREAM_HEADER_BYTES;
    memcpy(bytes + STREAM_HEADER_BYTES, &record.details, sizeof record.details);
    stream_order_words(bytes + STREAM_HEADER_BYTES, sizeof record.details);
    return STREAM_HEADER_MAX;
}

INLINE bool stream_record_is_valid(const struct stream_record *record)
{
    const uint32_t flags = record->flags;
    const bool has_more = flags == STREAM_MORE;

    if ((record->zero | record->padding) != 0 || record->length > STREAM_LENGTH_MAX ||
        (has_more && record->length == 0))
        return false;
    switch (record->type) {
    case STREAM_SEND:
        return has_more || flags == 0 || flags == STREAM_IMMEDIATE || flags == STREAM_INVALIDATE;
    case STREAM_WRITE:
        return has_more ? record->length < record->details.size
                        : record->length == record->details.size && (flags == 0 || flags == STREAM_IMMEDIATE);
    case STREAM_DATA:
        return has_more || flags == 0;
    case STREAM_MASKED_FETCH_ADD:
    case STREAM_MASKED_COMPARE_SWAP:
        return flags == 0 && record->length == sizeof(struct masked_operands);
    default:
        return flags == 0 && record->length == 0;
    }
}

/*
 * Decodes the header at the start of `length` bytes. Returns the header's length; 0 if more bytes are needed;
 * or -EPROTO. A heartbeat sets only `type`, and only a one-sided request sets `details`.
 */
INLINE int stream_record_decode(struct stream_record *record, const uint8_t *bytes, size_t length)
{
    if (length == 0)
        return 0;
    record->type = bytes[0];
    if (unlikely(record->type == STREAM_BEAT || record->type > STREAM_CLOSE))
        return record->type == STREAM_BEAT ? 1 : -EPROTO;

    const uint32_t header_bytes = stream_header_bytes(record->type);
    if (length < header_bytes)
        return 0;
    memcpy(record, bytes, STREAM_HEADER_BYTES);
    stream_order_header(record);
    if (header_bytes > STREAM_HEADER_BYTES) {
        memcpy(&record->details, bytes + STREAM_HEADER_BYTES, sizeof record->details);
        stream_order_words(&record->details, sizeof record->details);
    }
    return likely(stream_record_is_valid(record)) ? (int)header_bytes : -EPROTO;
}
