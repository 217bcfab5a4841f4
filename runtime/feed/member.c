/*
 * Joins a feed on mcast://, on the calling thread: waits for a beat, and then for the publisher to answer a
 * request. Afterwards the control thread gives the poller its ticks.
 */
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
};

struct member {
    struct receiver receiver;
    struct membership membership;
    struct peal_runtime *runtime;
    struct subscription *subscription;
    struct timer ticker;
    void *ring;
    size_t ring_bytes;
};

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

static bool take_beat(struct receiver *receiver, uint16_t port)
{
    struct packet *beat = &receiver->feed;
    struct ud_datagram datagram;

    for (int left = RECEIVER_DEPTH; left > 0 && ud_receive(receiver->ud, &datagram); left--) {
        if (packet_decode(beat, datagram.bytes, datagram.length) && beat->kind == PACKET_BEAT &&
            beat->port == port && !(beat->flags & PACKET_HAS_ENDED)) {
            receiver->publisher.source = datagram.source;
            return true;
        }
    }
    return false;
}

static int await_beat(struct member *member, const struct membership_terms *terms, bool awaits_publisher)
{
    int64_t tick_ns = deadline_after(MCAST_BEAT_NS);

    for (int64_t ticks = 0; !take_beat(&member->receiver, ntohs(terms->group.sin_port));
         ticks += await_datagram(member, &tick_ns))
        if (clock_now_ns() >= terms->deadline_ns || (!awaits_publisher && ticks >= MCAST_QUIET_BEATS))
            return refuse(ECONNREFUSED, "no publisher is heard there through %s", terms->device);
    if (member->receiver.feed.flags & PACKET_IS_FULL)
        return refuse(ENOSPC, "its feed has as many subscribers as its max_channels");
    return mcast_check_mtu(&member->membership, member->receiver.feed.message_size);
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
    while (!receiver->was_answered && receiver->cause != -ESHUTDOWN) {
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
    const struct ud_shape shape = {SEND_DEPTH, PACKET_CONTROL_BYTES, RECEIVER_DEPTH, true, true};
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
    if ((result = membership_join(&member->membership, &terms)) < 0 ||
        (result = ud_open(&member->receiver.ud, &member->membership, shape)) < 0)
        return result;
    subscription->alarm.fd = ud_fd(member->receiver.ud);
    /* The beat may be the last of a publisher that has died. */
    do {
        forget_publisher(member);
        ud_peer_close(&member->receiver.publisher);
        member->receiver = (struct receiver){.ud = member->receiver.ud, .serial = (uint32_t)random_u64()};
        if ((result = await_beat(member, &terms, awaits_publisher)) == 0 &&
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
