/*
 * Beats for a feed on mcast://, and answers its subscribers' requests, on a thread of the feed's own. That
 * thread only reads the ring, as a subscriber on shm does, and has a QP of its own. So the publishing thread
 * neither waits for it nor works for it.
 */
#pragma once

#include "ring/base/list.h"
#include "ring/broadcast.h"
#include "verbs/mcast/packet.h"
#include "verbs/mcast/ud.h"

enum {
    REPAIR_ROUND_NS = 1000000,
    REPAIR_ROUND_PACKETS = 256, /* read in a round, and as many sent */
    REPAIR_ROUND_BYTES = 256 << 10,
    REPAIR_BUCKETS = 256,
};

struct repairer {
    /* Set before it runs. */
    struct ud *ud;
    struct membership *membership;
    struct broadcast_cursor start; /* of the ring */
    struct packet feed;            /* what every beat says */
    uint32_t max_subscribers;
    int64_t patience; /* in beats */
    int64_t linger_ns;

    _Atomic bool is_ending; /* set by the publishing thread */
    _Atomic uint32_t subscriber_count;

    struct list buckets[REPAIR_BUCKETS]; /* of subscribers, by QP number */
    struct list asking;                  /* those with a request, whose turns go round */
    size_t asker_count;                  /* with those that have just left */
    int64_t reads_left;
    int64_t sends_left;
    int64_t bytes_left;
    uint64_t known; /* the newest message when requests were last read */
    uint64_t seen;  /* the newest message at the last round */
    int64_t beat_ns;
    int64_t beat_pause_ns;
    int64_t sweep_ns;
    int64_t enrols_from_ns;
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
