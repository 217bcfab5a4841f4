/*
 * The packets of a feed on mcast://, each one UD datagram. Any thread. Numbers are big-endian.
 *
 *     "pmc1"   kind (1)   flags (1)   port (2)   run (8)   number (8)   and then, by kind:
 *
 *     MESSAGE  to the group, or to one that asked    the message
 *     BEAT     to the group                          serial (8); history, message_size, data QP (4 each)
 *     ANSWER   to a subscriber, behind its repairs   the same
 *     REQUEST  to the QP that sent the beats         serial (8), a bit for each message wanted (32)
 *     LEAVE    to that QP too                        nothing
 *
 * The magic's last character is the version. A later release may add kinds, flags, and fields at the end of
 * any packet but a MESSAGE. With a secret, each is sealed as seal.h says.
 */
#pragma once

#include "ring/base/compiler.h"

enum {
    PACKET_HEADER_BYTES = 24,
    PACKET_CLEAR_BYTES = 8, /* up to the port: a seal leaves these readable */
    PACKET_FORM_AT = 2,
    PACKET_CONTROL_BYTES = 64, /* of the longest packet that is not a MESSAGE */
    PACKET_MAX_BYTES = 4096,   /* the largest MTU */
    PACKET_WANTED_MAX = 256,
    PACKET_HISTORY_MAX = 1 << 24,
    MCAST_BEAT_NS = 100000000, /* the most between two beats, or between a subscriber's requests */
    MCAST_QUIET_BEATS = 10,    /* no shorter silence is taken to mean anything */
};

/* The magic's third character. */
enum packet_form {
    PACKET_PLAIN = 'c',
    PACKET_SEALED = 's',
};

enum packet_kind {
    PACKET_MESSAGE = 1,
    PACKET_BEAT,
    PACKET_ANSWER,
    PACKET_REQUEST,
    PACKET_LEAVE,
};

enum packet_flags {
    PACKET_HAS_ENDED = 1 << 0, /* the feed is closed, and `number` is its last */
};

struct packet {
    enum packet_kind kind;
    uint8_t flags;
    uint16_t port;
    uint64_t run;    /* random, for each opening of a feed */
    uint64_t number; /* a MESSAGE's; the newest, in a BEAT or ANSWER; that of a REQUEST's first bit */
    uint64_t serial; /* grows with each BEAT, and with each REQUEST, whose ANSWER repeats it */

    /* Of a BEAT or ANSWER. */
    uint32_t history;
    uint32_t message_size;
    uint32_t data_qp; /* which sends each message for the first time */

    uint8_t wanted[PACKET_WANTED_MAX / 8]; /* lowest bit first */

    /* Of a MESSAGE. Encoding leaves it to the caller to put the message behind the header. */
    const uint8_t *message;
    uint32_t length;
};

/* Returns the packet's length. */
size_t packet_encode(const struct packet *packet, uint8_t *bytes);
/* False for anything but a whole packet of a known kind, with every field in range. Sets no error text. */
bool packet_decode(struct packet *packet, const uint8_t *bytes, size_t length);

/* Whether it starts as a beat of an open feed at this port does, sealed or not. */
bool packet_looks_like_beat(const uint8_t *bytes, size_t length, uint16_t port);

/* How many beats a peer may miss. */
static inline int64_t mcast_patience(int64_t peer_timeout_ns)
{
    return MAX(peer_timeout_ns / MCAST_BEAT_NS, MCAST_QUIET_BEATS);
}
