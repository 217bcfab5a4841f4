/*
 * Sends a multicast feed's beats and repairs, on the feed's own thread. Work is rationed in rounds. Hosts
 * take turns, a packet at a time, and so do the subscribers of each. A subscriber has one request at a time,
 * which its next replaces, so asking more often gains it nothing.
 */
#include "runtime/feed/repair.h"

#include "ring/base/clock.h"

enum {
    IDLE_ROUND_NS = 10000000, /* without subscribers */
    SENDS_BETWEEN_READS = 16,
};

static void queue_turn(struct repairer *repairer, struct asker *asker)
{
    list_append(&asker->host->asking, &asker->in_turn);
    if (list_is_empty(&asker->host->in_turn))
        list_append(&repairer->asking, &asker->host->in_turn);
}

static void read_requests(struct repairer *repairer)
{
    struct ud_datagram datagram;
    struct packet packet;

    for (; repairer->reads_left > 0 && ud_receive(repairer->ud, &datagram); repairer->reads_left--) {
        if (!unseal_packet(&repairer->seal, &datagram) ||
            !packet_decode(&packet, datagram.bytes, datagram.length) || packet.run != repairer->feed.run)
            continue;

        struct asker *asker = askers_hear(&repairer->askers, &datagram.source, &packet);
        if (asker && list_is_empty(&asker->in_turn))
            queue_turn(repairer, asker);
    }
}

static int64_t *bytes_this_round(const struct repairer *repairer, struct ration *ration)
{
    if (ration->round != repairer->round)
        *ration = (struct ration){.round = repairer->round};
    return &ration->bytes;
}

/*
 * A subscriber goes on only while it and its host have had less than is left. So one subscriber leaves two
 * thirds of a round, and one host half, to those that ask later in the round.
 */
static struct asker *next_in_turn(struct repairer *repairer)
{
    while (!list_is_empty(&repairer->asking)) {
        struct host *host = container_of(repairer->asking.next, struct host, in_turn);
        leave_list(&host->in_turn);
        if (list_is_empty(&host->asking))
            continue;

        struct asker *asker = container_of(host->asking.next, struct asker, in_turn);
        const int64_t had_bytes =
            *bytes_this_round(repairer, &asker->ration) + *bytes_this_round(repairer, &host->ration);
        const bool may_go = host->has_path && had_bytes < repairer->bytes_left;
        list_append(&repairer->asking, &host->in_turn);
        list_remove(&asker->in_turn);
        list_append(may_go ? &host->asking : &repairer->resting, &asker->in_turn);
        if (may_go)
            return asker;
    }
    return NULL;
}

static size_t beat_fill(const struct repairer *repairer, uint8_t *buffer, enum packet_kind kind,
                        uint64_t serial, uint64_t newest)
{
    struct packet beat = repairer->feed;

    beat.kind = kind;
    beat.serial = serial;
    beat.number = newest;
    return packet_encode(&beat, buffer);
}

/* The next message that the subscriber wants and the ring holds; or else the answer, which ends its turns. */
static size_t reply_fill(const struct repairer *repairer, struct asker *asker, uint8_t *buffer,
                         uint64_t newest)
{
    while (asker->next_bit < PACKET_WANTED_MAX) {
        const uint32_t bit = asker->next_bit++;
        const uint64_t number = asker->request.number + bit;
        /* Only the slots of kept messages are read, and never the one that is being written. */
        if (!(asker->request.wanted[bit / 8] >> bit % 8 & 1) || number > newest ||
            number + repairer->start.history <= newest)
            continue;

        struct broadcast_cursor cursor = repairer->start;
        broadcast_seek(&cursor, number);

        const size_t length = message_packet_fill(buffer, &repairer->feed, &cursor);
        if (length > 0)
            return length;
    }
    leave_list(&asker->in_turn);
    return beat_fill(repairer, buffer, PACKET_ANSWER, asker->request.serial, newest);
}

/* Returns whether there may be more. The publisher's cache line is read only if a packet is to be sent. */
static bool send_replies(struct repairer *repairer)
{
    uint64_t newest = 0;

    for (int sent = 0; sent < SENDS_BETWEEN_READS; sent++) {
        uint8_t *buffer = ud_send_buffer(repairer->ud);
        struct asker *asker = buffer ? next_in_turn(repairer) : NULL;
        if (!asker)
            return false;
        if (sent == 0)
            newest = broadcast_newest(repairer->start.ring);

        const size_t length = reply_fill(repairer, asker, buffer, newest);
        const int64_t cost = (int64_t)MAX(length, (size_t)REPAIR_LEAST_BYTES);
        struct ud_peer to = asker->host->path;
        to.source.qp_number = asker->qp_number;
        ud_send(repairer->ud, &to, seal_packet(&repairer->seal, buffer, length));
        asker->ration.bytes += cost;
        asker->host->ration.bytes += cost;
        repairer->bytes_left -= cost;
    }
    return true;
}

/* Only a beat shows that the last message was lost, so beats come quickly after one, and then ever slower. */
static void beat_if_due(struct repairer *repairer, int64_t now_ns)
{
    const uint64_t newest = broadcast_newest(repairer->start.ring);
    uint8_t *buffer;

    if (newest != repairer->seen)
        repairer->beat_pause_ns = 0;
    const bool is_busy = newest != repairer->seen && !(repairer->feed.flags & PACKET_HAS_ENDED);
    repairer->seen = newest;
    if (now_ns - repairer->beat_ns < (is_busy ? MCAST_BEAT_NS : repairer->beat_pause_ns) ||
        !(buffer = ud_send_buffer(repairer->ud)))
        return;
    ud_send(repairer->ud, NULL,
            seal_packet(&repairer->seal, buffer,
                        beat_fill(repairer, buffer, PACKET_BEAT, repairer->round, newest)));
    repairer->beat_ns = now_ns;
    repairer->beat_pause_ns = MIN(2 * repairer->beat_pause_ns + REPAIR_ROUND_NS, MCAST_BEAT_NS);
}

static bool has_subscribers(const struct repairer *repairer)
{
    return load_relaxed(&repairer->askers.subscriber_count) > 0;
}

static void run_round(struct repairer *repairer)
{
    const int64_t start_ns = clock_now_ns();

    repairer->round++;
    repairer->reads_left = REPAIR_ROUND_READS;
    repairer->bytes_left = REPAIR_ROUND_BYTES;
    beat_if_due(repairer, start_ns);
    askers_take_paths(&repairer->askers);
    if (start_ns - repairer->sweep_ns >= MCAST_BEAT_NS) {
        repairer->sweep_ns = start_ns;
        askers_sweep(&repairer->askers);
        membership_renew(repairer->membership);
    }
    list_for_each (node, &repairer->resting) {
        list_remove(node);
        queue_turn(repairer, container_of(node, struct asker, in_turn));
    }
    for (;;) {
        do
            read_requests(repairer);
        while (send_replies(repairer));

        const int64_t left_ns =
            start_ns + (has_subscribers(repairer) ? REPAIR_ROUND_NS : IDLE_ROUND_NS) - clock_now_ns();
        if (left_ns <= 0)
            return;
        /* Once the round's reading is done, no request ends the sleep. */
        sleep_on(repairer->reads_left > 0 ? ud_fd(repairer->ud) : -1, left_ns);
        ud_rearm(repairer->ud);
    }
}

void repairer_run(struct repairer *repairer)
{
    list_init(&repairer->asking);
    list_init(&repairer->resting);
    askers_open(&repairer->askers);
    /* Pairs with ENDING in sender.c. */
    while (!load_acquire(&repairer->is_ending))
        run_round(repairer);

    const int64_t deadline_ns = deadline_after(repairer->linger_ns);
    repairer->feed.flags |= PACKET_HAS_ENDED;
    repairer->beat_pause_ns = 0;
    do
        run_round(repairer);
    while (has_subscribers(repairer) && clock_now_ns() < deadline_ns);
    askers_close(&repairer->askers);
}
