/*
 * Sends a multicast feed's beats and repairs, on the feed's own thread. Work is rationed in rounds. A
 * subscriber has one request at a time, which its next replaces, so asking more often gains it nothing.
 */
#include "runtime/feed/repair.h"

#include <stdlib.h>

#include "ring/base/clock.h"

enum {
    IDLE_ROUND_NS = 10000000, /* without subscribers */
    NEAR_SERIALS = 1024,
};

struct asker {
    struct list in_bucket;
    struct list in_turn;
    struct ud_peer peer;
    struct packet request;
    uint32_t next_bit;
    int64_t silent_beats;
    bool has_left; /* it is kept for a while, as its requests may be late and its address handle in use */
};

static void count(struct repairer *repairer, int change)
{
    store_relaxed(&repairer->subscriber_count, load_relaxed(&repairer->subscriber_count) + (uint32_t)change);
}

static bool is_full(const struct repairer *repairer)
{
    return load_relaxed(&repairer->subscriber_count) >= repairer->max_subscribers ||
           repairer->asker_count >= 2 * (size_t)repairer->max_subscribers + REPAIR_BUCKETS;
}

static void end_turns(struct asker *asker)
{
    list_remove(&asker->in_turn);
    list_init(&asker->in_turn);
}

static void dismiss(struct repairer *repairer, struct asker *asker)
{
    if (asker->has_left)
        return;
    asker->has_left = true;
    asker->silent_beats = 0;
    end_turns(asker);
    count(repairer, -1);
}

static void asker_free(struct repairer *repairer, struct asker *asker)
{
    dismiss(repairer, asker);
    list_remove(&asker->in_bucket);
    repairer->asker_count--;
    ud_peer_close(&asker->peer);
    free(asker);
}

static struct list *bucket_of(struct repairer *repairer, const struct ud_source *source)
{
    return &repairer->buckets[(source->qp_number + source->gid[sizeof source->gid - 1]) % REPAIR_BUCKETS];
}

static struct asker *find(struct repairer *repairer, const struct ud_source *source)
{
    list_for_each (node, bucket_of(repairer, source)) {
        struct asker *asker = container_of(node, struct asker, in_bucket);
        if (asker->peer.source.qp_number == source->qp_number && ud_is_same_port(&asker->peer.source, source))
            return asker;
    }
    return NULL;
}

/*
 * Returns a new subscriber, as one that has left. Finding that a host cannot be reached may take a second, so
 * those that are enrolled then have this thread to themselves for as long again.
 */
static struct asker *enrol(struct repairer *repairer, const struct ud_source *source)
{
    const int64_t start_ns = clock_now_ns();
    struct asker *asker = start_ns < repairer->enrols_from_ns ? NULL : calloc(1, sizeof *asker);

    if (!asker)
        return NULL;
    asker->peer.source = *source;
    if (ud_peer_open(repairer->ud, &asker->peer) < 0) {
        repairer->enrols_from_ns = 2 * clock_now_ns() - start_ns;
        free(asker);
        return NULL;
    }
    asker->has_left = true;
    list_init(&asker->in_turn);
    list_append(bucket_of(repairer, source), &asker->in_bucket);
    repairer->asker_count++;
    return asker;
}

static void take(struct repairer *repairer, const struct ud_datagram *datagram)
{
    struct packet packet;

    if (!packet_decode(&packet, datagram->bytes, datagram->length) || packet.run != repairer->feed.run)
        return;

    struct asker *asker = find(repairer, &datagram->source);
    if (packet.kind == PACKET_LEAVE && asker)
        dismiss(repairer, asker);
    if (packet.kind != PACKET_REQUEST)
        return;
    /* A request that its goodbye overtook is ignored. A far serial is from a new QP of that number. */
    if (asker && asker->has_left && packet.serial - asker->request.serial + NEAR_SERIALS < 2 * NEAR_SERIALS)
        return;
    if (!asker || asker->has_left) {
        /* A subscriber that cannot be taken now will ask again. */
        if (is_full(repairer) || (!asker && !(asker = enrol(repairer, &datagram->source))))
            return;
        asker->has_left = false;
        count(repairer, 1);
    }
    asker->request = packet;
    asker->next_bit = 0;
    asker->silent_beats = 0;
    if (list_is_empty(&asker->in_turn))
        list_append(&repairer->asking, &asker->in_turn);
}

static size_t beat_fill(const struct repairer *repairer, uint8_t *buffer, enum packet_kind kind,
                        uint32_t serial)
{
    struct packet beat = repairer->feed;

    beat.kind = kind;
    beat.serial = serial;
    beat.flags |= is_full(repairer) ? PACKET_IS_FULL : 0;
    beat.number = broadcast_newest(repairer->start.ring);
    return packet_encode(&beat, buffer);
}

/* The next message that the subscriber wants and the ring holds; or else the answer, which ends its turns. */
static size_t reply_fill(const struct repairer *repairer, struct asker *asker, uint8_t *buffer)
{
    while (asker->next_bit < PACKET_WANTED_MAX) {
        const uint32_t bit = asker->next_bit++;
        const uint64_t number = asker->request.number + bit;
        /* Only the slots of kept messages are read, and never the one that is being written. */
        if (!(asker->request.wanted[bit / 8] >> bit % 8 & 1) || number > repairer->known ||
            number + repairer->start.history <= repairer->known)
            continue;

        struct broadcast_cursor cursor = repairer->start;
        broadcast_seek(&cursor, number);

        const size_t length = message_packet_fill(buffer, &repairer->feed, &cursor);
        if (length > 0)
            return length;
    }
    end_turns(asker);
    return beat_fill(repairer, buffer, PACKET_ANSWER, asker->request.serial);
}

static void serve(struct repairer *repairer)
{
    struct ud_datagram datagram;
    uint8_t *buffer;

    for (; repairer->reads_left > 0 && ud_receive(repairer->ud, &datagram); repairer->reads_left--)
        take(repairer, &datagram);
    repairer->known = broadcast_newest(repairer->start.ring);
    while (!list_is_empty(&repairer->asking) && repairer->sends_left > 0 && repairer->bytes_left > 0 &&
           (buffer = ud_send_buffer(repairer->ud))) {
        struct asker *asker = container_of(repairer->asking.next, struct asker, in_turn);
        list_remove(&asker->in_turn);
        list_append(&repairer->asking, &asker->in_turn);

        const size_t length = reply_fill(repairer, asker, buffer);
        ud_send(repairer->ud, &asker->peer, length);
        repairer->sends_left--;
        repairer->bytes_left -= (int64_t)length;
    }
}

/* Beats are counted, not timed, so a publisher that was frozen does not blame its subscribers. */
static void sweep(struct repairer *repairer, bool takes_all)
{
    for (size_t i = 0; i < REPAIR_BUCKETS; i++) {
        list_for_each (node, &repairer->buckets[i]) {
            struct asker *asker = container_of(node, struct asker, in_bucket);
            if (++asker->silent_beats > (asker->has_left ? MCAST_QUIET_BEATS : repairer->patience) ||
                takes_all)
                asker_free(repairer, asker);
        }
    }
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
    ud_send(repairer->ud, NULL, beat_fill(repairer, buffer, PACKET_BEAT, 0));
    repairer->beat_ns = now_ns;
    repairer->beat_pause_ns = MIN(2 * repairer->beat_pause_ns + REPAIR_ROUND_NS, MCAST_BEAT_NS);
}

static void run_round(struct repairer *repairer)
{
    const int64_t start_ns = clock_now_ns();

    repairer->reads_left = repairer->sends_left = REPAIR_ROUND_PACKETS;
    repairer->bytes_left = REPAIR_ROUND_BYTES;
    beat_if_due(repairer, start_ns);
    if (start_ns - repairer->sweep_ns >= MCAST_BEAT_NS) {
        repairer->sweep_ns = start_ns;
        sweep(repairer, false);
        membership_renew(repairer->membership);
    }
    for (;;) {
        serve(repairer);

        const int64_t round_ns = load_relaxed(&repairer->subscriber_count) ? REPAIR_ROUND_NS : IDLE_ROUND_NS;
        const int64_t left_ns = start_ns + round_ns - clock_now_ns();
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
    for (size_t i = 0; i < REPAIR_BUCKETS; i++)
        list_init(&repairer->buckets[i]);
    /* Pairs with ENDING in sender.c. */
    while (!load_acquire(&repairer->is_ending))
        run_round(repairer);

    const int64_t deadline_ns = deadline_after(repairer->linger_ns);
    repairer->feed.flags |= PACKET_HAS_ENDED;
    repairer->beat_pause_ns = 0;
    do
        run_round(repairer);
    while (load_relaxed(&repairer->subscriber_count) > 0 && clock_now_ns() < deadline_ns);
    sweep(repairer, true);
}
