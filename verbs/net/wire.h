/*
 * The frame around all that peal encodes for a peer. Numbers are big-endian.
 *
 *     "peal"   type (1)   version (1)   length of the whole frame (2)   fields ...   CRC-32 (4)
 *
 * A later release may append fields, which earlier readers skip. Any other change raises the version.
 */
#pragma once

#include "ring/base/compiler.h"

enum {
    WIRE_VERSION = 1,
    WIRE_HEADER_BYTES = 8,
    WIRE_MAX_BYTES = 8192, /* a descriptor with every extent in every domain */
};

enum wire_type {
    WIRE_ANY, /* for decoding: any type will do, and `type` is then set to the frame's */
    WIRE_ENDPOINT,
    WIRE_DESCRIPTOR,
    WIRE_HELLO,    /* client to listener: an endpoint */
    WIRE_WELCOME,  /* listener to client: a status, then an endpoint or a reason */
    WIRE_READY,    /* client to listener: whether the client has a control socket there already */
    WIRE_LINK,     /* to a runtime's shm socket: offers half of a link */
    WIRE_MAP,      /* to a runtime's shm socket, and back with the memfd of a shared region */
    WIRE_CM_HELLO, /* client to listener: as much of a HELLO as an rdma_cm request holds */
    WIRE_DATAGRAM, /* between the control threads of cm:// peers */
    /* Between runtimes with a secret. */
    WIRE_CHALLENGE,
    WIRE_SEALED,
    WIRE_SIGNED_LINK, /* a LINK, and a tag */
    /* Joining a feed. */
    WIRE_SUBSCRIBE,
    WIRE_FEED,
    /* Putting a tcp channel on a link. */
    WIRE_JOIN,
    WIRE_JOINED,
    WIRE_LANE,     /* only ever in a box: see runtime/connect/rails/lanes.c */
    WIRE_FAREWELL, /* client to listener, in place of a HELLO: its channel has ended during an outage */
};

/*
 * One function describes a format in both directions: each wire_*() field call writes the value when
 * encoding, and sets it when decoding. Running off the end is remembered, and reported at the finish.
 */
struct wire {
    uint8_t bytes[WIRE_MAX_BYTES];
    size_t position;
    size_t end;
    enum wire_type type;
    bool decoding;
    bool overrun;
};

void wire_start_encoding(struct wire *wire, enum wire_type type);
/* Adds the header and the checksum to the frame in `bytes`, and returns the frame's length. */
size_t wire_finish_encoding(struct wire *wire);
/* Finishes the frame and copies it out. Returns its length, or -ENOSPC. NULL and 0 just ask the length. */
int wire_finish_into(struct wire *wire, void *buffer, size_t capacity);

/* Each returns 0, or -EBADMSG or -EPROTONOSUPPORT with the error text set. `frame` may be `bytes`. */
int wire_start_decoding(struct wire *wire, enum wire_type type, const void *frame, size_t length);
int wire_finish_decoding(const struct wire *wire);

/* Refuses a frame that was decoded as WIRE_ANY, if it is not of this type. */
int wire_check_type(const struct wire *wire, enum wire_type type);

/* From a header, the length of its frame or a negative errno. */
int wire_frame_length(const uint8_t header[WIRE_HEADER_BYTES], enum wire_type type);

/*
 * Fields without a frame, for a record whose carrier gives its length. After encoding, the record is the
 * first `position` of `bytes`. After decoding, `overrun` says that the record was too short for its fields.
 */
void wire_start_encoding_bare(struct wire *wire);
void wire_start_decoding_bare(struct wire *wire, const void *record, size_t length);

void wire_u8(struct wire *wire, uint8_t *value);
void wire_u16(struct wire *wire, uint16_t *value);
void wire_u32(struct wire *wire, uint32_t *value);
void wire_u64(struct wire *wire, uint64_t *value);
void wire_bytes(struct wire *wire, void *bytes, size_t length);
/* A 32-bit length, and then that many bytes. */
void wire_blob(struct wire *wire, void *bytes, uint32_t *length, size_t capacity);
