/* What the control threads of cm:// peers tell each other. */
#pragma once

#include "verbs/endpoint.h"
#include "verbs/net/wire.h"

enum cm_message_kind {
    CM_BEAT = 1,
    CM_READY,
    CM_STARTED,
    CM_GOODBYE,
};

/* A message about one channel. */
struct cm_message {
    uint32_t kind; /* an enum cm_message_kind */
    struct runtime_id from;
    uint32_t from_address;
    struct endpoint endpoint; /* with CM_READY */
};

struct datagram {
    struct runtime_id to; /* a queue pair's number may be given to another runtime */
    uint32_t to_address;
    uint32_t from_qp;
    struct cm_message message;
};

/* Seals the frame in `wire`, and returns its length. */
size_t datagram_encode(struct wire *wire, const struct datagram *datagram);
/* Returns false if the bytes are not a datagram of this version. */
bool datagram_decode(struct datagram *datagram, const uint8_t *bytes, size_t length);
