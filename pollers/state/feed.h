/* A feed's shared memory, in host byte order. Only the publisher's process can write it. */
#pragma once

#include "ring/broadcast.h"

enum {
    FEED_FORMAT = 1, /* of this header, and of the broadcast ring behind it */
    FEED_HISTORY_MAX = 1 << 24,
    FEED_MESSAGE_MAX = 1 << 20,
};

/* The packets of one byte that a publisher sends on a subscriber's socket. */
enum feed_notice {
    FEED_WAKE_UP,
    FEED_DISPLACED, /* the hang-up that follows is no death: a newcomer has been given this place */
};

/* Written by the publisher's control thread. */
struct feed_header {
    /* Subscribers that may sleep are sent a packet once the message of this number is published. */
    CACHE_ALIGNED _Atomic uint64_t wakes_at;
    _Atomic uint64_t beats;
    _Atomic uint32_t has_ended; /* set before the sockets close, to tell a close from a death */
};

struct feed_shape {
    uint32_t history;
    uint32_t message_size;
};

static inline size_t feed_bytes(struct feed_shape shape)
{
    return sizeof(struct feed_header) + broadcast_bytes(shape.history, shape.message_size);
}

static inline struct broadcast_cursor feed_cursor(struct feed_header *header, struct feed_shape shape)
{
    return broadcast_open((struct broadcast *)(void *)(header + 1), shape.history, shape.message_size);
}
