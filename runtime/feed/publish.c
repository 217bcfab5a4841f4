/*
 * The publisher's end of a feed. The application's thread writes the ring. The control thread admits
 * subscribers, shows life, and wakes those that sleep.
 *
 * No subscriber can ask for a wake-up, so none can make the publisher pay for one. The control thread looks
 * at the feed every QUIET_NS while a subscriber may sleep. If nothing has been published, it arms the feed
 * and says so in `wakes_at`, and the next publish mails it. Until then subscribers nap on a timer of their
 * own.
 *
 * Publishing has no fence, so it may miss a flag that is being raised. The control thread therefore looks
 * once more after arming, and again at each heartbeat.
 */
#include <linux/sockios.h>
#include <peal/feed.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ring/base/cancel.h"
#include "runtime/connect/handshake/greeting.h"
#include "runtime/control/heartbeat.h"
#include "runtime/feed/feeds.h"
#include "runtime/feed/joining.h"
#include "runtime/feed/mcast.h"
#include "runtime/feed/places.h"
#include "verbs/base/error.h"
#include "verbs/base/handlers.h"
#include "verbs/base/sized.h"
#include "verbs/net/acceptor.h"
#include "verbs/net/users.h"
#include "verbs/os/pages.h"

enum {
    DEFAULT_HISTORY = 4096,
    QUIET_NS = 1000000,
    FEW_JOINERS = 4,
};

/* A forked child sees zeroes here. */
struct peal_feed {
    /* The publishing thread's. */
    struct broadcast_cursor writer;
    size_t too_long;           /* message_size + 1 */
    _Atomic uint32_t is_armed; /* raised by the control thread; always up on mcast:// */
    struct sender *sender;     /* NULL on shm */
    uint64_t claimed_number;   /* a claim is open while this is the writer's next */
    size_t claimed_length;

    /* Constant once it is open. */
    CACHE_ALIGNED struct peal_runtime *runtime;
    struct feed_header *header;
    const struct broadcast *ring;
    struct feed_shape shape;
    int memfd;
    uid_t user;
    struct socket_address address;
    struct admission admission;

    /* The control thread's. */
    struct list node; /* in the runtime's `feeds` */
    struct acceptor acceptor;
    struct list subscribers;
    _Atomic uint32_t subscriber_count; /* any thread reads it */
    uint32_t sleeper_count;
    struct peer heartbeat;
    struct mailbox_flags published;
    struct timer look_timer;
    uint64_t seen;     /* the newest message at the last look */
    bool owes_wake_up; /* `wakes_at` is seen + 1 */
};

struct joiner {
    struct pending_socket pending;
    struct session session;
};

struct subscriber {
    struct list node;
    struct place place;
    struct watch watch;
    struct peal_feed *feed; /* NULL once it is dismissed, and kept only for has_unread_ring() */
    bool may_sleep;
    struct list unread_node; /* in the runtime's `feed_unread`, or alone */
};

static RARE int64_t refuse_message(const struct peal_feed *feed, size_t length)
{
    if (!feed)
        return refuse(EINVAL, "the feed is NULL");
    if (!feed->runtime)
        return refuse_in_child();
    if (length >= feed->too_long)
        return refuse(EMSGSIZE, "the message has %zu bytes, and the feed's message_size is %u", length,
                      feed->shape.message_size);
    return refuse(EINVAL, "the message's data is NULL");
}

static RARE int64_t tell_control_thread(struct peal_feed *feed, int64_t number)
{
    store_relaxed(&feed->is_armed, 0);
    mailbox_flags_send(&feed->runtime->loop.mailbox, &feed->published, 1);
    return number;
}

static OUT_OF_LINE int64_t pass_on(struct peal_feed *feed, int64_t number)
{
    if (!feed->sender)
        return tell_control_thread(feed, number);
    sender_send(feed->sender, (uint64_t)number);
    return number;
}

INLINE int64_t announce(struct peal_feed *feed, int64_t number)
{
    /* Only the compiler is kept from reading the flag first: see the top of this file. */
    atomic_signal_fence(memory_order_seq_cst);
    return unlikely(load_relaxed(&feed->is_armed)) ? pass_on(feed, number) : number;
}

int64_t peal_publish(struct peal_feed *feed, const void *data, size_t length)
{
    if (unlikely(!feed) || unlikely(length >= feed->too_long) || (unlikely(!data) && length > 0))
        return refuse_message(feed, length);
    sanitizer_order();

    const int64_t number = (int64_t)broadcast_write(&feed->writer, data, length);
    return announce(feed, number);
}

int peal_feed_claim(struct peal_feed *feed, size_t length, void **data)
{
    if (unlikely(!feed) || unlikely(length >= feed->too_long) || unlikely(!data))
        return (int)refuse_message(feed, length);
    feed->claimed_number = feed->writer.next;
    feed->claimed_length = length;
    *data = (void *)broadcast_slot(&feed->writer)->words;
    return 0;
}

int64_t peal_feed_commit(struct peal_feed *feed, size_t length)
{
    if (unlikely(!feed) || unlikely(length >= feed->too_long))
        return refuse_message(feed, length);
    if (unlikely(feed->claimed_number != feed->writer.next))
        return refuse(ENOENT, "the feed has no open claim: call peal_feed_claim() for each message");
    if (unlikely(length > feed->claimed_length))
        return refuse(EMSGSIZE, "%zu bytes are too many to commit: the claim was for %zu", length,
                      feed->claimed_length);
    sanitizer_order();
    return announce(feed, (int64_t)broadcast_commit(&feed->writer, length));
}

static struct subscriber *subscriber_in(struct list *node)
{
    return container_of(node, struct subscriber, node);
}

/*
 * The kernel counts a descriptor against its sender's user until it is read, even if the sender hangs up, and
 * past a limit lets that user send no more. So another user's subscriber is watched until it has read the
 * ring's.
 */
static bool has_unread_ring(struct subscriber *subscriber)
{
    int bytes = 0;

    if (!list_is_empty(&subscriber->unread_node) && ioctl(subscriber->watch.fd, SIOCOUTQ, &bytes) == 0 &&
        bytes > 0)
        return true;
    list_remove(&subscriber->unread_node);
    list_init(&subscriber->unread_node);
    return false;
}

static void subscriber_free(struct subscriber *subscriber)
{
    list_remove(&subscriber->unread_node);
    socket_close(subscriber->watch.fd);
    free(subscriber);
}

/* Also frees the dismissed subscribers that have since read or hung up. */
static void sweep_unread_rings(const struct peal_runtime *runtime)
{
    list_for_each_of (struct subscriber, subscriber, &runtime->feed_unread, unread_node)
        if (!has_unread_ring(subscriber) && !subscriber->feed)
            subscriber_free(subscriber);
}

/* A user may have up to half as many as are left of `most`, so that no few users can take them all. */
static bool has_share_of_unread_rings(const struct peal_runtime *runtime, uid_t user, uint64_t most)
{
    uint64_t own = 0, all = 0;

    sweep_unread_rings(runtime);
    list_for_each_of (struct subscriber, subscriber, &runtime->feed_unread, unread_node) {
        own += subscriber->place.user == user;
        all++;
    }
    return own > 0 && 2 * own + all > most;
}

static void tell(const struct subscriber *subscriber, uint8_t notice)
{
    (void)send(subscriber->watch.fd, &notice, sizeof notice, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* A socket that is too full for the packet, or still has the ring, is readable already. */
static void wake_sleepers(const struct peal_feed *feed)
{
    list_for_each (node, &feed->subscribers)
        if (subscriber_in(node)->may_sleep && !has_unread_ring(subscriber_in(node)))
            tell(subscriber_in(node), FEED_WAKE_UP);
}

static void look_again(struct timer *timer);

/* Returns whether anything has been published since the last look. */
static bool take_news(struct peal_feed *feed)
{
    const uint64_t newest = broadcast_newest(feed->ring);

    if (newest == feed->seen)
        return false;
    store_relaxed(&feed->is_armed, 0);
    if (feed->owes_wake_up)
        wake_sleepers(feed);
    feed->owes_wake_up = false;
    feed->seen = newest;
    if (feed->sleeper_count > 0)
        timer_start(&feed->runtime->loop, &feed->look_timer, QUIET_NS, look_again);
    return true;
}

static void arm(struct peal_feed *feed)
{
    feed->owes_wake_up = true;
    store_relaxed(&feed->is_armed, 1);
    store_relaxed(&feed->header->wakes_at, feed->seen + 1);
    timer_start(&feed->runtime->loop, &feed->look_timer, QUIET_NS, look_again);
}

static void look_again(struct timer *timer)
{
    struct peal_feed *feed = container_of(timer, struct peal_feed, look_timer);

    if (!take_news(feed) && !feed->owes_wake_up && feed->sleeper_count > 0)
        arm(feed);
}

static void take_published(struct mailbox_message *message)
{
    struct peal_feed *feed = container_of(message, struct peal_feed, published.message);

    mailbox_flags_read(&feed->published);
    /* A publisher that stalled before it read the flag has lowered one that was raised for its next message.
     */
    if (!take_news(feed) && feed->owes_wake_up)
        arm(feed);
}

/* The feed stands for all its subscribers, of whom no sign of life is asked. */
static bool needs_no_beat(struct peer *peer)
{
    (void)peer;
    return true;
}

static void beat(struct peer *peer)
{
    struct peal_feed *feed = container_of(peer, struct peal_feed, heartbeat);

    counter_add(&feed->header->beats, 1);
    sweep_unread_rings(feed->runtime);
    (void)take_news(feed);
}

static void dismiss(struct watch *watch)
{
    struct subscriber *subscriber = container_of(watch, struct subscriber, watch);
    struct peal_feed *feed = subscriber->feed;

    loop_unwatch(&feed->runtime->loop, watch);
    list_remove(&subscriber->node);
    list_remove(&subscriber->place.node);
    feed->sleeper_count -= subscriber->may_sleep;
    atomic_fetch_sub(&feed->subscriber_count, 1);
    subscriber->feed = NULL;
    if (has_unread_ring(subscriber))
        (void)shutdown(watch->fd, SHUT_RDWR);
    else
        subscriber_free(subscriber);
}

/* Its socket may be full of wake-ups, so that is first made larger. */
static void displace(struct subscriber *subscriber)
{
    (void)setsockopt(subscriber->watch.fd, SOL_SOCKET, SO_SNDBUF, &(int){INT32_MAX}, sizeof(int));
    tell(subscriber, FEED_DISPLACED);
    dismiss(&subscriber->watch);
}

static uint64_t descriptor_limit(void)
{
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

    (void)getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur;
}

/* Each place is a descriptor, and subscribers must not take those that the process needs for itself. */
static int take_place(struct peal_runtime *runtime, int fd, struct place *place)
{
    const uint32_t places = (uint32_t)MIN(descriptor_limit() / 2, (uint64_t)runtime->config.max_channels);
    struct place *given_up;
    struct ucred peer;
    const int result = peer_identify(fd, &peer);

    if (result < 0)
        return result;
    if (has_share_of_unread_rings(runtime, peer.uid, descriptor_limit() / 4))
        return refuse(ENOSPC, "user %u has too many subscriptions that have not read its answer", peer.uid);
    *place = (struct place){.user = peer.uid, .process = peer.pid};
    if (!places_make_room(&runtime->feed_places, places, place, &given_up))
        return refuse(ENOSPC,
                      "its feeds have %u subscribers, the most for its max_channels and RLIMIT_NOFILE, and "
                      "this process has its share",
                      places);
    if (given_up)
        displace(container_of(given_up, struct subscriber, place));
    places_take(&runtime->feed_places, place);
    return 0;
}

static void send_refusal(int fd, struct wire *wire, int cause)
{
    greeting_encode_refusal(wire, cause, NULL, WIRE_MAX_BYTES);
    (void)frame_send(fd, wire, -1);
}

/* Takes the socket. A subscriber has nothing more to say, so whatever makes its socket readable ends it. */
static void enrol(struct peal_feed *feed, int fd, struct session session, struct join_request request,
                  struct wire *wire)
{
    struct subscriber *subscriber = malloc(sizeof *subscriber);

    if (subscriber)
        *subscriber =
            (struct subscriber){.watch = {fd, dismiss}, .feed = feed, .may_sleep = request.may_sleep};

    int result = subscriber ? take_place(feed->runtime, fd, &subscriber->place)
                            : refuse(ENOMEM, "no memory for a subscriber");
    if (result < 0) {
        send_refusal(fd, wire, result);
        socket_close(fd);
        free(subscriber);
        return;
    }
    list_append(&feed->subscribers, &subscriber->node);
    /* The publisher's own user has easier ways to harm it, and must be free to start many at once. */
    list_init(&subscriber->unread_node);
    if (subscriber->place.user != feed->user)
        list_append(&feed->runtime->feed_unread, &subscriber->unread_node);
    feed->sleeper_count += subscriber->may_sleep;
    atomic_fetch_add(&feed->subscriber_count, 1);

    result = loop_watch(&feed->runtime->loop, &subscriber->watch, EPOLLIN);
    wire_start_encoding(wire, WIRE_FEED);
    feed_shape_fields(wire, &feed->shape);
    if (result < 0 || (result = session_send(fd, &session, wire, feed->memfd)) < 0) {
        send_refusal(fd, wire, result);
        dismiss(&subscriber->watch);
        return;
    }
    heartbeat_keep_up_with(feed->runtime, request.peer_timeout_ns);
    if (subscriber->may_sleep && !feed->look_timer.expire && !feed->owes_wake_up)
        timer_start(&feed->runtime->loop, &feed->look_timer, QUIET_NS, look_again);
}

/* Returns -EAGAIN if it has answered a challenge, as the request is yet to come. */
static int take_request(struct peal_feed *feed, struct joiner *joiner, struct wire *wire,
                        struct join_request *request)
{
    const struct peal_runtime *runtime = feed->runtime;
    int result;

    if (runtime->secret && !joiner->session.is_open)
        return session_send_answer(joiner->pending.watch.fd, &joiner->session, runtime->secret,
                                   feed_binding(&feed->address), wire);
    result = runtime->secret                ? session_unseal(&joiner->session, WIRE_SUBSCRIBE, wire)
             : wire->type == WIRE_CHALLENGE ? refuse_challenge()
                                            : wire_check_type(wire, WIRE_SUBSCRIBE);
    if (result < 0)
        return result;
    join_request_fields(wire, request);
    if ((result = wire_finish_decoding(wire)) < 0)
        return result;
    if (request->format != FEED_FORMAT)
        return refuse(EPROTONOSUPPORT, "its feed is of format %d, and the subscriber reads format %u",
                      FEED_FORMAT, request->format);
    return 0;
}

static void hear(struct pending_socket *pending)
{
    struct peal_feed *feed = container_of(pending->acceptor, struct peal_feed, acceptor);
    struct joiner *joiner = container_of(pending, struct joiner, pending);
    struct join_request request = {0};
    struct wire wire;
    int passed_fd;
    int result = packet_read(pending->watch.fd, &wire, &passed_fd);

    if (passed_fd >= 0)
        close(passed_fd);
    if (result == 0 && (result = take_request(feed, joiner, &wire, &request)) == 0) {
        const struct session session = joiner->session;
        enrol(feed, pending_socket_take(pending), session, request, &wire);
    } else if (result != -EAGAIN) {
        send_refusal(pending->watch.fd, &wire, result);
        pending_socket_close(pending);
    }
}

static bool admits(struct acceptor *acceptor, int fd)
{
    const struct peal_feed *feed = container_of(acceptor, struct peal_feed, acceptor);
    int result = peer_check_admitted(fd, &feed->admission);
    struct wire wire;

    if (result == 0 && feed->user != geteuid())
        result =
            refuse(EACCES, "it opened the feed as user %u, and must open it again now that it is user %u",
                   feed->user, geteuid());
    if (result < 0) {
        send_refusal(fd, &wire, result);
        return false;
    }
    /* Silent sockets must not take the last descriptors. A new one has the lowest number that is free. */
    while (acceptor->pending_count > FEW_JOINERS && (uint64_t)fd >= descriptor_limit() / 4 * 3)
        pending_socket_close(container_of(acceptor->pending_sockets.next, struct pending_socket, node));
    return true;
}

static void start_beating(void *argument)
{
    struct peal_feed *feed = argument;

    list_append(&feed->runtime->feeds, &feed->node);
    heartbeat_watch(feed->runtime, &feed->heartbeat);
}

static void stop_serving(void *argument)
{
    struct peal_feed *feed = argument;

    store_relaxed(&feed->header->has_ended, 1);
    acceptor_close(&feed->acceptor);
    list_for_each (node, &feed->subscribers)
        dismiss(&subscriber_in(node)->watch);
    sweep_unread_rings(feed->runtime);
    timer_cancel(&feed->look_timer);
    list_remove(&feed->heartbeat.node);
    list_remove(&feed->node);
}

static void list_feed(void *argument)
{
    struct peal_feed *feed = argument;

    list_append(&feed->runtime->feeds, &feed->node);
}

static void unlist_feed(void *argument)
{
    list_remove(&((struct peal_feed *)argument)->node);
}

static void feed_free(struct peal_feed *feed)
{
    if (feed->sender) {
        loop_call(&feed->runtime->loop, unlist_feed, feed);
        sender_end(feed->sender);
    }
    if (feed->header) {
        loop_call(&feed->runtime->loop, stop_serving, feed);
        pages_free(feed->header, feed_bytes(feed->shape));
        close(feed->memfd);
    }
    pages_free(feed, sizeof *feed);
}

/* The ring is whole before the control thread can hear a subscriber. */
static int start(struct peal_feed *feed)
{
    struct peal_runtime *runtime = feed->runtime;
    const int fd = socket_listen(&feed->address, SOCK_SEQPACKET);
    void *memory = NULL;

    if (fd < 0)
        return fd == -EADDRINUSE ? refuse(EADDRINUSE, "it has a publisher already")
                                 : refuse_errno("cannot make the feed's socket");
    if ((feed->memfd = pages_share(feed_bytes(feed->shape), false, &memory)) < 0) {
        socket_close(fd);
        return feed->memfd;
    }
    feed->header = memory;
    feed->writer = feed_cursor(feed->header, feed->shape);
    feed->ring = feed->writer.ring;
    feed->too_long = (size_t)feed->shape.message_size + 1;
    list_init(&feed->subscribers);
    feed->published.message.run = take_published;
    feed->heartbeat = (struct peer){.has_beaten = needs_no_beat, .beat = beat, .poller = PEER_ON_ANY_POLLER};
    feed->acceptor = (struct acceptor){&runtime->loop, runtime->config.connect_timeout_ns,
                                       sizeof(struct joiner), .hear = hear, .admits = admits};
    loop_call(&runtime->loop, start_beating, feed);
    return acceptor_open(&feed->acceptor, fd);
}

static int start_on_fabric(struct peal_feed *feed, const char *text, const struct peal_feed_options *options)
{
    const int result =
        options->admit_users || options->admit_groups
            ? refuse(EINVAL, "admit_users and admit_groups are for shm://, as a fabric has no users")
            : sender_open(&feed->sender, feed->runtime, text, feed->shape, &feed->writer);

    if (result < 0)
        return refuse(-result, "cannot open a feed at %s: %s", text, peal_error());
    feed->too_long = (size_t)feed->shape.message_size + 1;
    store_relaxed(&feed->is_armed, 1);
    loop_call(&feed->runtime->loop, list_feed, feed);
    return 0;
}

int peal_feed_open(struct peal_runtime *runtime, const char *text, const struct peal_feed_options *given,
                   struct peal_feed **opened)
{
    PUT_OFF_CANCELLATION();
    struct peal_feed_options options = {0};
    int result = runtime_check_may_block(runtime);

    if (result < 0 ||
        (given && (result = sized_read(&options, sizeof options, given, "peal_feed_options")) < 0))
        return result;
    if (!opened)
        return refuse(EINVAL, "the place for the feed is NULL");
    if (options.flags)
        return refuse(EINVAL, "flags is %#x, and must be 0", options.flags);

    struct peal_feed *feed = pages_alloc(sizeof *feed, "a feed");
    if (!feed)
        return -ENOMEM;
    feed->runtime = runtime;
    feed->shape = (struct feed_shape){options.history ? options.history : DEFAULT_HISTORY,
                                      options.message_size ? options.message_size : PEAL_COPY_MAX};
    if ((result = feed_shape_check(feed->shape)) == 0 && is_mcast_address(text))
        result = start_on_fabric(feed, text, &options);
    else if (result == 0 && (result = feed_address_read(text, NULL, &feed->address, &feed->user)) == 0 &&
             (result = admission_read(&feed->admission, options.admit_users, options.admit_groups)) == 0 &&
             (result = start(feed)) < 0)
        result = refuse(-result, "cannot open a feed at %s: %s", text, peal_error());
    if (result < 0)
        feed_free(feed);
    else
        *opened = feed;
    return result;
}

int peal_feed_subscribers(const struct peal_feed *feed)
{
    if (!feed)
        return refuse(EINVAL, "the feed is NULL");
    if (feed->sender)
        return (int)sender_count_subscribers(feed->sender);
    return feed->runtime ? (int)atomic_load(&feed->subscriber_count) : refuse_in_child();
}

void peal_feed_close(struct peal_feed *feed)
{
    PUT_OFF_CANCELLATION();
    if (feed && feed->runtime && check_outside_handler() == 0)
        feed_free(feed);
}

void feeds_close_all(struct peal_runtime *runtime)
{
    list_for_each (node, &runtime->feeds)
        feed_free(container_of(node, struct peal_feed, node));
    list_for_each_of (struct subscriber, subscriber, &runtime->feed_unread, unread_node)
        subscriber_free(subscriber);
}
