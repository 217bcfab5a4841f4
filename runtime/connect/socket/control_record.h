/* The records on a control socket, which have the version of the frames that came before them. Any thread. */
#pragma once

#include <string.h>

#include "verbs/net/wire.h"

enum control_record_kind {
    CONTROL_RECORD_BEAT = 1,
    CONTROL_RECORD_JOIN,
    CONTROL_RECORD_GOODBYE,
    CONTROL_RECORD_FAILED,
    CONTROL_RECORD_CALL_BACK, /* the listener's end has lost its connection, and waits to resume */
    CONTROL_RECORD_RELAY,     /* in place of `from`, it has the next four bytes for the channel's rails */
    CONTROL_RECORD_PAUSE,     /* the sender's end is moving, and has nothing in flight */
};

/* In the upper bits of its kind, a JOIN has the number of its attempt to resume, and a GOODBYE its channel's
 * `taken`. */
enum {
    CONTROL_RECORD_KIND_BITS = 8,
};

/* Channels are named by their endpoints' addresses. */
struct control_record {
    uint32_t kind; /* an enum control_record_kind, or one that a later release adds */
    uint32_t to;
    uint32_t from;
};

struct control_record_bytes {
    uint8_t bytes[3 * sizeof(uint32_t)];
};

static inline void control_record_fields(struct wire *wire, struct control_record *record)
{
    wire_u32(wire, &record->kind);
    wire_u32(wire, &record->to);
    wire_u32(wire, &record->from);
}

static inline struct control_record_bytes control_record_encode(uint32_t kind, uint32_t to, uint32_t from)
{
    struct control_record_bytes encoded;
    struct wire wire;

    wire_start_encoding_bare(&wire);
    control_record_fields(&wire, &(struct control_record){kind, to, from});
    memcpy(&encoded, wire.bytes, sizeof encoded);
    return encoded;
}

static inline struct control_record control_record_decode(struct control_record_bytes encoded)
{
    struct control_record record = {0};
    struct wire wire;

    wire_start_decoding_bare(&wire, &encoded, sizeof encoded);
    control_record_fields(&wire, &record);
    return record;
}
