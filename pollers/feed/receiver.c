/* Puts a multicast feed's datagrams in order, and asks for those that were lost. Runs on the poller. */
#include "pollers/feed/receiver.h"

#include <errno.h>

#include "ring/base/clock.h"

enum {
    DATAGRAMS_PER_PASS = 32,
    SHORTEST_RETRY_NS = 2000000,
    GOODBYES = 3, /* as any may be lost */
};

static struct broadcast_cursor cursor_at(const struct receiver *receiver, uint64_t number)
{
    struct broadcast_cursor cursor = *receiver->reader;

    broadcast_seek(&cursor, number);
    return cursor;
}

/* The oldest message that can still come. */
static uint64_t oldest_kept(const struct receiver *receiver)
{
    return receiver->newest + 1 - (receiver->cause ? 0 : MIN(receiver->newest, receiver->feed.history));
}

/* Only news shows that the publisher lives: whatever has been heard before may be a recording. */
static void note_life(struct receiver *receiver)
{
    receiver->silent_ticks = 0;
    receiver->has_rival = false;
}

static void take_serial(struct receiver *receiver, uint64_t *latest, uint64_t serial)
{
    if (serial <= *latest)
        return;
    *latest = serial;
    note_life(receiver);
}

/* The reader is kept within a lap of the newest, so no slot that it has yet to read is overwritten. */
static void hear_of(struct receiver *receiver, uint64_t number)
{
    if (number <= receiver->newest)
        return;
    note_life(receiver);
    receiver->newest = number;
    store_relaxed(&receiver->reader->ring->newest, number);
    broadcast_catch_up(receiver->reader, receiver->reader->history);
}

static void take_message(struct receiver *receiver, const struct packet *packet)
{
    hear_of(receiver, packet->number);
    if (packet->number < receiver->reader->next)
        return;

    const struct broadcast_cursor cursor = cursor_at(receiver, packet->number);
    struct broadcast_slot *slot = broadcast_slot(&cursor);
    memcpy((void *)slot->words, packet->message, packet->length);
    store_relaxed(&slot->length, packet->length);
    store_relaxed(&slot->stamp, 2 * packet->number);
}

static void take_answer(struct receiver *receiver, uint64_t serial)
{
    if (serial < receiver->first_serial || serial > receiver->serial)
        return;
    take_serial(receiver, &receiver->answered_serial, serial);
    receiver->was_answered = true;
    receiver->is_stale &= serial < receiver->fresh_serial;
    if (!receiver->is_asking || serial != receiver->serial)
        return;
    receiver->is_asking = false;
    receiver->retry_ns =
        MIN(MAX(2 * (clock_now_ns() - receiver->asked_ns), SHORTEST_RETRY_NS), MCAST_BEAT_NS);
}

static void take(struct receiver *receiver, struct ud_datagram *datagram)
{
    struct packet packet;

    if (!unseal_packet(receiver->seal, datagram) ||
        !packet_decode(&packet, datagram->bytes, datagram->length) || packet.port != receiver->feed.port)
        return;
    if (unlikely(!receiver_is_publishers(receiver, &packet, &datagram->source))) {
        receiver->has_rival |= packet.run != receiver->feed.run && packet.kind == PACKET_BEAT &&
                               !(packet.flags & PACKET_HAS_ENDED) &&
                               receiver_allows_host(receiver, &datagram->source);
        return;
    }
    if (likely(packet.kind == PACKET_MESSAGE)) {
        receiver->was_repaired |= datagram->source.qp_number != receiver->feed.data_qp;
        if (packet.length <= receiver->feed.message_size)
            take_message(receiver, &packet);
    } else if (packet.kind == PACKET_BEAT || packet.kind == PACKET_ANSWER) {
        hear_of(receiver, packet.number);
        receiver->has_ended |= packet.flags & PACKET_HAS_ENDED;
        if (packet.kind == PACKET_ANSWER)
            take_answer(receiver, packet.serial);
        else
            take_serial(receiver, &receiver->beat_serial, packet.serial);
    }
}

/* An answer that is on its way says nothing of what has been dropped since its request. */
static void doubt_newest(struct receiver *receiver)
{
    receiver->is_stale = true;
    receiver->is_asking = false;
    receiver->fresh_serial = receiver->serial + 1;
}

static bool take_some(struct receiver *receiver, uint32_t most)
{
    struct ud_datagram datagram;
    uint32_t count = 0;

    for (; count < most && receiver->cause == 0 && ud_receive(receiver->ud, &datagram); count++)
        take(receiver, &datagram);
    receiver->burst += count;
    if (count == most)
        return true;
    if (unlikely(receiver->burst >= RECEIVER_DEPTH / 2))
        doubt_newest(receiver);
    receiver->burst = 0;
    return count > 0;
}

static void find_hole(struct receiver *receiver)
{
    broadcast_seek(&receiver->hole, MAX(receiver->reader->next, oldest_kept(receiver)));
    while (receiver->hole.next <= receiver->newest && broadcast_has_next(&receiver->hole))
        broadcast_advance(&receiver->hole);
}

static void send_to_publisher(struct receiver *receiver, struct packet *packet)
{
    uint8_t *buffer = ud_send_buffer(receiver->ud);

    packet->port = receiver->feed.port;
    packet->run = receiver->feed.run;
    if (buffer)
        ud_send(receiver->ud, &receiver->publisher,
                seal_packet(receiver->seal, buffer, packet_encode(packet, buffer)));
}

/* A request for nothing shows life, and gets the newest number. Joining must not wait behind repairs. */
static void ask(struct receiver *receiver)
{
    struct broadcast_cursor cursor = receiver->hole;
    struct packet request = {PACKET_REQUEST, .number = cursor.next, .serial = ++receiver->serial};

    for (uint32_t i = 0; receiver->was_answered && i < PACKET_WANTED_MAX && cursor.next <= receiver->newest;
         i++) {
        if (!broadcast_has_next(&cursor))
            request.wanted[i / 8] |= (uint8_t)(1U << i % 8);
        broadcast_advance(&cursor);
    }
    receiver->is_asking = true;
    receiver->asked_ns = receiver->quiet_since_ns = clock_now_ns();
    send_to_publisher(receiver, &request);
}

void receiver_say_goodbye(struct receiver *receiver)
{
    for (int i = 0; i < GOODBYES; i++)
        send_to_publisher(receiver, &(struct packet){.kind = PACKET_LEAVE});
}

/* Ticks are counted as they are seen, so a poller that stood still does not blame the publisher. */
static RARE void take_tick(struct receiver *receiver, uint32_t ticks)
{
    receiver->seen_ticks = ticks;
    if (++receiver->silent_ticks > (receiver->has_rival ? MCAST_QUIET_BEATS : receiver->patience))
        receiver->cause = receiver->has_ended ? -ESHUTDOWN : receiver->has_rival ? -ECONNRESET : -EHOSTDOWN;
    else if (!receiver_awaits_answer(receiver))
        ask(receiver);
}

/* While repairs are coming, asking again would only have those that are on their way sent twice. */
static void ask_if_due(struct receiver *receiver)
{
    if (receiver->is_asking) {
        const int64_t now_ns = clock_now_ns();
        if (receiver->was_repaired)
            receiver->quiet_since_ns = now_ns;
        receiver->was_repaired = false;
        if (now_ns - receiver->quiet_since_ns < receiver->retry_ns)
            return;
        receiver->retry_ns = MIN(2 * receiver->retry_ns, MCAST_BEAT_NS);
    }
    ask(receiver);
}

bool receiver_poll(struct receiver *receiver)
{
    if (unlikely(receiver->cause))
        return false;

    const bool moved = take_some(receiver, DATAGRAMS_PER_PASS);
    const uint32_t ticks = load_relaxed(&receiver->ticks);
    find_hole(receiver);
    if (unlikely(receiver->has_ended) && receiver->hole.next > receiver->newest) {
        receiver->cause = -ESHUTDOWN;
        receiver_say_goodbye(receiver);
        return true;
    }
    if (unlikely(ticks != receiver->seen_ticks))
        take_tick(receiver, ticks);
    if (unlikely(receiver_awaits_answer(receiver)))
        ask_if_due(receiver);
    return moved || receiver->cause;
}

void receiver_skip(struct receiver *receiver, bool is_on_poller)
{
    if (is_on_poller) {
        (void)take_some(receiver, 2 * RECEIVER_DEPTH);
        receiver->holds_for_skip |= receiver->is_stale;
    }
    if (!is_on_poller || receiver->holds_for_skip)
        store_relaxed(&receiver->is_skipping, true);
}

bool receiver_place_reader(struct receiver *receiver)
{
    struct broadcast_cursor *reader = receiver->reader;

    if (unlikely(load_relaxed(&receiver->is_skipping))) {
        /* A CQ that stays full for a whole queue's worth is being filled as fast as it is read. */
        const bool must_hold =
            receiver->cause == 0 &&
            (receiver->is_stale || (receiver->burst > 0 && receiver->burst < 2 * RECEIVER_DEPTH));
        if (receiver->holds_for_skip)
            broadcast_catch_up(reader, 1);
        receiver->holds_for_skip = must_hold;
        if (must_hold)
            return false;
        store_relaxed(&receiver->is_skipping, false);
    }
    while (unlikely(reader->next < oldest_kept(receiver)) && !broadcast_has_next(reader))
        broadcast_advance(reader);
    return true;
}

void receiver_start(struct receiver *receiver)
{
    receiver->has_started = true;
    receiver->serial = receiver->first_serial - 1;
    receiver->beat_serial = receiver->feed.serial;
    receiver->newest = receiver->feed.number;
    receiver->hole = *receiver->reader;
    receiver->retry_ns = SHORTEST_RETRY_NS;
    doubt_newest(receiver);
}
