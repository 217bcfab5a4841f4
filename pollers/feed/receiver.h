/*
 * A subscriber's end of a feed on mcast://. It is the joining thread's, and then the poller's.
 *
 * It puts each message in its slot of a private broadcast ring, in whatever order they come, and the ring is
 * then read as a feed on shm is. The reader stops at a hole. The receiver asks the publisher for holes, and
 * moves the reader past those that the publisher no longer keeps.
 */
#pragma once

#include "ring/broadcast.h"
#include "verbs/mcast/packet.h"
#include "verbs/mcast/seal.h"

enum {
    RECEIVER_DEPTH = 512, /* of its receive queue, and the least that its ring holds */
};

struct receiver {
    /* Constant once it follows a publisher. */
    struct ud *ud;
    struct seal *seal;
    const struct ud_source *host; /* the only port that may publish; or NULL */
    struct ud_peer publisher;
    struct packet feed;              /* the beat that it started from */
    struct broadcast_cursor *reader; /* the subscription's */
    int64_t patience;                /* in ticks */

    _Atomic uint32_t ticks;   /* one for each MCAST_BEAT_NS, from another thread */
    _Atomic bool is_skipping; /* raised by the queue's thread */

    struct broadcast_cursor hole; /* the first message that is still wanted, and has not come */
    uint64_t newest;              /* that has been heard of */
    uint32_t seen_ticks;
    int64_t silent_ticks;     /* since a new message, a new beat or a new answer */
    uint64_t beat_serial;     /* of the latest beat */
    uint64_t answered_serial; /* of the latest request that has had an answer */
    uint32_t burst;           /* datagrams since the CQ was last empty */
    bool is_stale; /* the receive queue may have overflowed, so `newest` is in doubt until an answer */
    uint64_t fresh_serial; /* of the first request whose answer ends that doubt */
    bool has_rival;        /* another run has beaten in this silence */
    bool has_started;
    bool has_ended;
    bool was_answered;
    bool holds_for_skip;
    int cause; /* why no more will come */

    uint64_t first_serial; /* random, so that no recorded answer fits a request */
    uint64_t serial;       /* of the last request */
    bool is_asking;        /* it has had no answer */
    bool was_repaired;     /* since `quiet_since_ns` was set */
    int64_t asked_ns;
    int64_t quiet_since_ns;
    int64_t retry_ns;
};

/* Starts at the reader's place in its ring, whose `newest` is that of `feed`. */
void receiver_start(struct receiver *receiver);
/* Takes some datagrams, and sends any request that is due. Returns whether anything came. */
bool receiver_poll(struct receiver *receiver);
/*
 * On the queue's thread, which then skips to the ring's `newest`. If the receive queue may have overflowed,
 * the poller holds messages back until the publisher has said what is newest, and skips to that.
 */
void receiver_skip(struct receiver *receiver, bool is_on_poller);
/* Moves the reader past what will never come. Returns false if a skip must first learn what is newest. */
bool receiver_place_reader(struct receiver *receiver);
/* Lets the publisher forget this subscriber. */
void receiver_say_goodbye(struct receiver *receiver);

/* Every member of the group knows the run, so it is the source that shows a packet to be the publisher's. */
INLINE bool receiver_is_publishers(const struct receiver *receiver, const struct packet *packet,
                                   const struct ud_source *source)
{
    return packet->run == receiver->feed.run && ud_is_same_port(source, &receiver->publisher.source) &&
           (source->qp_number == receiver->feed.data_qp ||
            source->qp_number == receiver->publisher.source.qp_number);
}

INLINE bool receiver_allows_host(const struct receiver *receiver, const struct ud_source *source)
{
    return !receiver->host || ud_is_same_port(source, receiver->host);
}

/* Whether the poller must come back, even if no datagram wakes it. */
INLINE bool receiver_awaits_answer(const struct receiver *receiver)
{
    return receiver->cause == 0 && (receiver->hole.next <= receiver->newest || receiver->is_stale);
}
