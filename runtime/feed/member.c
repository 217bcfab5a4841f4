/*
 * Joins a feed on mcast://, on the calling thread: listens for its one publisher, and then waits for that to
 * answer a request. Afterwards the control thread gives the poller its ticks.
 */
#include <arpa/inet.h>
#include <poll.h>

#include "pollers/feed/receiver.h"
#include "ring/base/clock.h"
#include "runtime/feed/mcast.h"
#include "verbs/base/error.h"
#include "verbs/os/pages.h"
#include "verbs/os/random.h"

enum {
    SEND_DEPTH = 64,
    WAIT_NS = 2000000,
    LISTEN_NS = MCAST_BEAT_NS * 3 / 2, /* in which every publisher beats */
    CHANGES_MAX = 4,                   /* of the publisher that was heard last; a restart makes fewer */
};

struct member {
    struct receiver receiver;
    struct seal seal;
    struct ud_source host;
    struct membership membership;
    struct peal_runtime *runtime;
    struct subscription *subscription;
    struct timer ticker;
    void *ring;
    size_t ring_bytes;
};

/* What has been heard of publishers, while joining. The last to beat is in the receiver. */
struct hearing {
    bool has_publisher;
    int64_t alone_since_ns;
    uint32_t changes;
    struct ud_source rival;    /* the one before it */
    struct ud_source stranger; /* the last whose beat was not taken */
    const char *objection;     /* to that one; NULL if there was none */
};

struct host_name {
    char text[INET6_ADDRSTRLEN];
};

static const uint8_t ipv4_prefix[12] = {[10] = 0xff, 0xff};

static struct host_name host_name(const struct ud_source *source)
{
    const bool is_ipv4 = memcmp(source->gid, ipv4_prefix, sizeof ipv4_prefix) == 0;
    struct host_name name = {""};

    inet_ntop(is_ipv4 ? AF_INET : AF_INET6, source->gid + (is_ipv4 ? sizeof ipv4_prefix : 0), name.text,
              sizeof name.text);
    return name;
}

static int host_read(struct ud_source *host, const char *text)
{
    memcpy(host->gid, ipv4_prefix, sizeof ipv4_prefix);
    return inet_pton(AF_INET, text, host->gid + sizeof ipv4_prefix) == 1 ||
                   inet_pton(AF_INET6, text, host->gid) == 1
               ? 0
               : refuse(EINVAL,
                        "publisher_host is \"%.100s\", and must be an IPv4 address, or on InfiniBand a GID",
                        text);
}

static struct member *member_of(const struct subscription *subscription)
{
    return container_of(subscription->receiver, struct member, receiver);
}

/* Returns whether a tick is due. However long this thread has stood still, that is only one. */
static bool await_datagram(struct member *member, int64_t *tick_ns)
{
    if (runtime_await(member->runtime, ud_fd(member->receiver.ud), POLLIN, deadline_after(WAIT_NS)) == 0)
        ud_rearm(member->receiver.ud);
    if (clock_now_ns() < *tick_ns)
        return false;
    *tick_ns = deadline_after(MCAST_BEAT_NS);
    return true;
}

static void object(struct hearing *hearing, const struct ud_source *source, const char *objection)
{
    hearing->stranger = *source;
    hearing->objection = objection;
}

static void overhear(struct receiver *receiver, struct hearing *hearing, struct ud_datagram *datagram,
                     uint16_t port)
{
    const bool is_beat = packet_looks_like_beat(datagram->bytes, datagram->length, port);
    const bool is_sealed = is_beat && datagram->bytes[PACKET_FORM_AT] == PACKET_SEALED;
    const struct ud_source *source = &datagram->source;
    struct packet packet;

    if (!receiver_allows_host(receiver, source)) {
        if (is_beat && !hearing->objection)
            object(hearing, source, "is not the publisher_host");
    } else if (is_beat && is_sealed != receiver->seal->is_on) {
        object(hearing, source,
               is_sealed ? "has a secret_file, and this runtime has none"
                         : "has no secret_file, and this runtime has one");
    } else if (!unseal_packet(receiver->seal, datagram)) {
        if (is_beat)
            object(hearing, source, "has another secret in its secret_file");
    } else if (!packet_decode(&packet, datagram->bytes, datagram->length) || packet.port != port) {
        return;
    } else if (hearing->has_publisher && receiver_is_publishers(receiver, &packet, source)) {
        receiver->feed.number = MAX(receiver->feed.number, packet.number);
        if (packet.kind == PACKET_BEAT)
            receiver->feed.serial = MAX(receiver->feed.serial, packet.serial);
        hearing->has_publisher = !(packet.flags & PACKET_HAS_ENDED);
    } else if (is_beat) {
        if (hearing->has_publisher) {
            hearing->changes++;
            hearing->rival = receiver->publisher.source;
            hearing->alone_since_ns = clock_now_ns();
        }
        hearing->has_publisher = true;
        receiver->feed = packet;
        receiver->publisher.source = *source;
    }
}

/* Any member of the group can beat, so a publisher is followed only if no other is heard beside it. */
static int await_publisher(struct member *member, const struct membership_terms *terms, bool awaits_publisher)
{
    struct receiver *receiver = &member->receiver;
    struct hearing hearing = {.alone_since_ns = clock_now_ns()};
    int64_t tick_ns = deadline_after(MCAST_BEAT_NS);
    struct ud_datagram datagram;

    for (int64_t ticks = 0;; ticks += await_datagram(member, &tick_ns)) {
        const int64_t now_ns = clock_now_ns();
        for (int left = RECEIVER_DEPTH; left > 0 && ud_receive(receiver->ud, &datagram); left--)
            overhear(receiver, &hearing, &datagram, ntohs(terms->group.sin_port));
        if (hearing.changes >= CHANGES_MAX)
            return refuse(EADDRINUSE,
                          "two publishers are heard there, on %s and %s; stop one, or name the right one in "
                          "publisher_host",
                          host_name(&hearing.rival).text, host_name(&receiver->publisher.source).text);
        if (hearing.has_publisher && now_ns - hearing.alone_since_ns >= LISTEN_NS)
            return mcast_check_mtu(member->runtime, &member->membership, receiver->feed.message_size);
        if (now_ns >= terms->deadline_ns ||
            (!hearing.has_publisher && !awaits_publisher && ticks >= MCAST_QUIET_BEATS))
            break;
    }
    if (hearing.has_publisher)
        return refuse(ETIMEDOUT, "timeout_ns is too short to make sure that the publisher is the only one");
    if (hearing.objection)
        return refuse(EACCES, "the publisher on %s %s", host_name(&hearing.stranger).text, hearing.objection);
    return refuse(ECONNREFUSED, "no publisher is heard there through %s", terms->device);
}

static int make_ring(struct member *member, bool from_oldest)
{
    const struct packet *feed = &member->receiver.feed;
    const uint32_t capacity = MAX(feed->history, RECEIVER_DEPTH);
    struct broadcast_cursor *reader = &member->subscription->reader;

    member->ring_bytes = broadcast_bytes(capacity, feed->message_size);
    if (!(member->ring = pages_alloc(member->ring_bytes, "a copy of the feed's history")))
        return -ENOMEM;
    *reader = broadcast_open(member->ring, capacity, feed->message_size);
    store_relaxed(&reader->ring->newest, feed->number);
    broadcast_catch_up(reader, from_oldest ? feed->history : 0);
    member->subscription->expected = reader->next;
    member->receiver.reader = reader;
    member->receiver.patience = mcast_patience(member->runtime->config.peer_timeout_ns);
    return 0;
}

static int await_answer(struct member *member, int64_t deadline_ns)
{
    struct receiver *receiver = &member->receiver;
    int64_t tick_ns = deadline_after(MCAST_BEAT_NS);
    int result;

    while ((result = ud_peer_open(receiver->ud, &receiver->publisher)) == -ETIMEDOUT &&
           clock_now_ns() < deadline_ns)
        continue;
    if (result < 0)
        return result;
    receiver_start(receiver);
    /* With a secret, only an answer shows that the beats were no recording. */
    while (!receiver->was_answered && (receiver->cause != -ESHUTDOWN || receiver->seal->is_on)) {
        if (receiver->cause)
            return refuse(ECONNRESET, "the publisher has gone");
        if (clock_now_ns() >= deadline_ns)
            return refuse(ETIMEDOUT, "the publisher is heard, but did not answer within timeout_ns");
        if (!receiver_poll(receiver) && await_datagram(member, &tick_ns))
            atomic_fetch_add(&receiver->ticks, 1);
    }
    return 0;
}

static void forget_publisher(struct member *member)
{
    if (member->receiver.has_started)
        receiver_say_goodbye(&member->receiver);
    pages_free(member->ring, member->ring_bytes);
    member->ring = NULL;
}

int member_join(struct subscription *subscription, struct peal_runtime *runtime, const char *text,
                const struct peal_subscription_options *options)
{
    const struct ud_shape shape = {SEND_DEPTH, PACKET_CONTROL_BYTES + SEAL_BYTES, RECEIVER_DEPTH, true, true};
    const bool awaits_publisher = options->flags & PEAL_AWAIT_PUBLISHER;
    struct membership_terms terms;
    int result = mcast_terms_read(&terms, runtime, text, options->timeout_ns);

    if (result < 0)
        return result;
    if (options->peer_user)
        return refuse(EINVAL, "peer_user is for shm://, as a fabric has no users");

    struct member *member = pages_alloc(sizeof *member, "a subscription");
    if (!member)
        return -ENOMEM;
    member->runtime = runtime;
    member->subscription = subscription;
    subscription->receiver = &member->receiver;
    if ((options->publisher_host && (result = host_read(&member->host, options->publisher_host)) < 0) ||
        (result = membership_join(&member->membership, &terms)) < 0 ||
        (result = ud_open(&member->receiver.ud, &member->membership, shape)) < 0 ||
        (result = seal_make(&member->seal, runtime->secret, &member->membership, member->receiver.ud)) < 0)
        return result;
    subscription->alarm.fd = ud_fd(member->receiver.ud);
    /* The beat may be the last of a publisher that has died. */
    do {
        forget_publisher(member);
        ud_peer_close(&member->receiver.publisher);
        member->receiver = (struct receiver){.ud = member->receiver.ud,
                                             .seal = &member->seal,
                                             .host = options->publisher_host ? &member->host : NULL,
                                             .first_serial = random_u64() / 2 + 1};
        if ((result = await_publisher(member, &terms, awaits_publisher)) == 0 &&
            (result = make_ring(member, options->flags & PEAL_FROM_OLDEST)) == 0)
            result = await_answer(member, terms.deadline_ns);
    } while (result == -ECONNRESET && awaits_publisher);
    return result;
}

static void tick(struct timer *timer)
{
    struct member *member = container_of(timer, struct member, ticker);

    atomic_fetch_add(&member->receiver.ticks, 1);
    sleeper_wake(&member->subscription->poller->sleeper);
    membership_renew(&member->membership);
    timer_start(&member->runtime->loop, timer, MCAST_BEAT_NS, tick);
}

int member_start(struct subscription *subscription)
{
    struct member *member = member_of(subscription);
    const int result = subscription_watch(subscription);

    if (result == 0)
        timer_start(&member->runtime->loop, &member->ticker, MCAST_BEAT_NS, tick);
    return result;
}

void member_free(struct subscription *subscription)
{
    struct member *member = member_of(subscription);

    timer_cancel(&member->ticker);
    forget_publisher(member);
    ud_close(member->receiver.ud);
    ud_peer_close(&member->receiver.publisher);
    membership_leave(&member->membership);
    pages_free(member, sizeof *member);
}
