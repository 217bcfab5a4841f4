/*
 * Beats for a feed on mcast://, and answers its subscribers' requests, on a thread of the feed's own. That
 * thread only reads the ring, as a subscriber on shm does, and has a QP of its own. So the publishing thread
 * neither waits for it nor works for it.
 */
#pragma once

#include "ring/broadcast.h"
#include "runtime/feed/askers.h"
#include "verbs/mcast/seal.h"

enum {
    REPAIR_DEPTH = 256, /* of its send queue, and of its receive queue */
    REPAIR_ROUND_NS = 1000000,
    REPAIR_ROUND_READS = 4096,
    REPAIR_ROUND_BYTES = 768 << 10,
    REPAIR_LEAST_BYTES = 1 << 10, /* that a packet counts for */
};

struct repairer {
    /* Set before it runs. */
    struct ud *ud;
    struct seal seal;
    struct membership *membership;
    struct broadcast_cursor start; /* of the ring */
    struct packet feed;            /* what every beat says */
    int64_t linger_ns;
    struct askers askers;

    _Atomic bool is_ending; /* set by the publishing thread */

    struct list asking;  /* hosts, whose turns go round */
    struct list resting; /* subscribers that wait for the next round */
    uint64_t round;
    int64_t reads_left;
    int64_t bytes_left;
    uint64_t seen; /* the newest message at the last round */
    int64_t beat_ns;
    int64_t beat_pause_ns;
    int64_t sweep_ns;
};

/* Returns once the feed has ended, and its subscribers have left or `linger_ns` has passed. */
void repairer_run(struct repairer *repairer);

/* Copies a message from the ring into a datagram. Returns its length, or 0 if the ring lacks the message. */
INLINE size_t message_packet_fill(uint8_t *buffer, const struct packet *feed, struct broadcast_cursor *cursor)
{
    struct packet packet = {PACKET_MESSAGE, .port = feed->port, .run = feed->run, .number = cursor->next};

    return broadcast_read(cursor, buffer + PACKET_HEADER_BYTES, &packet.length) == BROADCAST_TAKEN
               ? packet_encode(&packet, buffer)
               : 0;
}
