/*
 * Joins and leaves feeds, on the calling thread. The control thread watches each publisher for a hang-up and
 * for its heartbeat, and frees a subscription once its poller and its queue are done with it.
 */
#include <peal/feed.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "pollers/state/layout.h"
#include "pollers/state/subscription.h"
#include "ring/base/cancel.h"
#include "runtime/connect/handshake/greeting.h"
#include "runtime/connect/handshake/handshake.h"
#include "runtime/control/heartbeat.h"
#include "runtime/control/queues.h"
#include "runtime/feed/feeds.h"
#include "runtime/feed/joining.h"
#include "runtime/feed/mcast.h"
#include "verbs/base/error.h"
#include "verbs/base/sized.h"
#include "verbs/net/users.h"
#include "verbs/os/pages.h"
#include "verbs/os/random.h"

enum {
    DEFAULT_DEPTH = 64,
    BUFFER_ALIGNMENT = 64,
};

/* The runtime's side of a subscription. The control thread's, once the subscription has started. */
struct subscription_control {
    struct subscription subscription;
    struct peal_runtime *runtime;
    struct watch watch;
    struct peer publisher;
    uint64_t beats; /* at the last heartbeat */
    bool is_watching;
    struct feed_shape shape;
    size_t memory_bytes;
    size_t all_buffers_bytes;
};

/* A handshake with a publisher. */
struct join {
    struct peal_runtime *runtime;
    struct socket_address address;
    uid_t user;
    int64_t deadline_ns;
    struct session session;
    int fd;
    int memfd; /* what came with the last frame, as packet_read() gives it */
};

static int dial(struct join *join, bool awaits_publisher)
{
    const int64_t start_ns = clock_now_ns();

    /* -EAGAIN is a full backlog. */
    while ((join->fd = socket_dial(&join->address, SOCK_SEQPACKET)) < 0) {
        const int64_t now_ns = clock_now_ns();
        if (join->fd != -EAGAIN && join->fd != -ECONNREFUSED)
            return refuse_errno("cannot reach the publisher");
        if (join->fd == -ECONNREFUSED && (!awaits_publisher || now_ns >= join->deadline_ns))
            return refuse(ECONNREFUSED, "nobody is publishing there as user %u", join->user);
        if (now_ns >= join->deadline_ns)
            return refuse(ETIMEDOUT, "the publisher did not answer within timeout_ns");
        runtime_pause(join->runtime, now_ns - start_ns);
    }
    return peer_check_user(join->fd, join->user);
}

/* Sends the frame, and takes the answer. A publisher that has hung up may have said why, so it is heard. */
static int exchange(struct join *join, struct wire *wire)
{
    int result = session_send(join->fd, &join->session, wire, -1);

    if ((result < 0 && result != -ECONNRESET) ||
        (result = runtime_await(join->runtime, join->fd, POLLIN, join->deadline_ns)) < 0)
        return result;
    if (join->memfd >= 0)
        close(join->memfd);
    result = packet_read(join->fd, wire, &join->memfd);
    return result == 0 && wire->type == WIRE_WELCOME ? greeting_take_open_refusal(wire) : result;
}

static int prove_secret(struct join *join, struct wire *wire)
{
    int result = session_challenge(&join->session, wire);

    if (result < 0 || (result = exchange(join, wire)) < 0)
        return result;
    return greeting_check_answer(&join->session, join->runtime->secret, feed_binding(&join->address), wire);
}

static OUT_OF_LINE int ask_for_ring(struct join *join, struct feed_shape *shape)
{
    const struct peal_runtime *runtime = join->runtime;
    struct join_request request = {FEED_FORMAT, runtime->set.may_sleep,
                                   (uint64_t)runtime->config.peer_timeout_ns};
    struct wire wire;
    int result = runtime->secret ? prove_secret(join, &wire) : 0;

    if (result < 0)
        return result;
    wire_start_encoding(&wire, WIRE_SUBSCRIBE);
    join_request_fields(&wire, &request);
    if ((result = exchange(join, &wire)) < 0 || (result = session_take(&join->session, WIRE_FEED, &wire)) < 0)
        return result;
    feed_shape_fields(&wire, shape);
    if (join->memfd == -EMFILE) {
        errno = EMFILE;
        return refuse_errno("cannot take the feed's shared memory");
    }
    if (wire_finish_decoding(&wire) < 0 || feed_shape_check(*shape) < 0 || join->memfd < 0)
        return refuse(EPROTO, "the publisher's answer describes no feed");
    return 0;
}

static struct subscription_control *control_of(struct subscription *subscription)
{
    return container_of(subscription, struct subscription_control, subscription);
}

static void stop_watching(struct subscription_control *control)
{
    if (!control->is_watching)
        return;
    control->is_watching = false;
    loop_unwatch(&control->runtime->loop, &control->watch);
    list_remove(&control->publisher.node);
}

static void hear_hang_up(struct watch *watch)
{
    struct subscription_control *control = container_of(watch, struct subscription_control, watch);
    struct subscription *subscription = &control->subscription;

    stop_watching(control);
    subscription_lose_publisher(subscription,
                                load_relaxed(&subscription->header->has_ended) ? -ESHUTDOWN : -ECONNRESET);
}

static bool has_beaten(struct peer *peer)
{
    struct subscription_control *control = container_of(peer, struct subscription_control, publisher);
    const uint64_t before = control->beats;

    control->beats = load_relaxed(&control->subscription.header->beats);
    return control->beats != before;
}

static void send_no_beat(struct peer *peer)
{
    (void)peer;
}

static void give_up(struct peer *peer)
{
    struct subscription_control *control = container_of(peer, struct subscription_control, publisher);

    stop_watching(control);
    subscription_lose_publisher(&control->subscription, -EHOSTDOWN);
}

/* Also for one that is only partly made. */
static void subscription_free(struct subscription_control *control)
{
    struct subscription *subscription = &control->subscription;
    struct peal_runtime *runtime = control->runtime;

    stop_watching(control);
    runtime_lock(runtime);
    if (subscription->slot)
        subscription->slot->subscription = NULL;
    if (subscription->queue)
        queue_unrefer(runtime, subscription->queue);
    runtime_unlock(runtime);
    if (subscription->receiver)
        member_free(subscription);
    socket_close(control->watch.fd);
    pages_free(subscription->header, feed_bytes(control->shape));
    pages_free(subscription->buffers, control->all_buffers_bytes);
    pages_free(control, control->memory_bytes);
}

static void take_finished(struct mailbox_message *message)
{
    subscription_free(control_of(container_of(message, struct subscription, finished)));
}

static struct subscription_control *control_make(struct peal_runtime *runtime, uint32_t depth)
{
    struct layout layout = {0};
    const uint32_t free_capacity = power_of_two_from(depth);

    layout_take(&layout, 1, sizeof(struct subscription_control));
    const uintptr_t requests_at = (uintptr_t)layout_take(&layout, depth + 1, sizeof(struct request));
    const uintptr_t indexes_at = (uintptr_t)layout_take(&layout, free_capacity, sizeof(uint32_t));
    struct subscription_control *control = pages_alloc(layout.bytes, "a subscription");
    if (!control)
        return NULL;

    struct subscription *subscription = &control->subscription;
    control->runtime = runtime;
    control->memory_bytes = layout.bytes;
    control->watch = (struct watch){-1, hear_hang_up};
    control->publisher = (struct peer){has_beaten, send_no_beat, give_up, .poller = PEER_ON_ANY_POLLER};
    subscription->requests = (void *)((uint8_t *)control + requests_at);
    subscription->closing = subscription->requests + depth;
    subscription->free_indexes = (void *)((uint8_t *)control + indexes_at);
    subscription->free_mask = free_capacity - 1;
    subscription->has_timestamps = runtime->config.flags & PEAL_TIMESTAMPS;
    subscription->finished.run = take_finished;
    return control;
}

/* Under the lock. A queue's thread cannot see the slot until its `queue` is set. */
static int take_slot(struct peal_runtime *runtime, struct subscription *subscription)
{
    struct subscription_slot *slots = load_relaxed(&runtime->set.subscriptions);

    if (!slots) {
        if (!(slots = calloc(SUBSCRIPTIONS_MAX, sizeof *slots)))
            return refuse(ENOMEM, "no memory for the table of subscriptions");
        /* SLOTS: they are zeroed before they can be found. Pairs with subscription_slot(). */
        store_release(&runtime->set.subscriptions, slots);
    }
    for (uint32_t i = 0; i < SUBSCRIPTIONS_MAX; i++) {
        struct subscription_slot *slot = &slots[i];
        if (slot->subscription)
            continue;
        /* A random first generation tells this runtime's handles from another's. */
        slot->generation = slot->generation ? slot->generation + 1 : (uint32_t)random_u64();
        slot->subscription = subscription;
        subscription->slot = slot;
        subscription->id = (uint64_t)slot->generation << 32 | (SUBSCRIPTION_INDEX_BASE + i);
        return 0;
    }
    return refuse(ENOSPC,
                  "a runtime has at most %d subscriptions; one that has ended counts until its "
                  "PEAL_CLOSED is reaped and its messages are released",
                  SUBSCRIPTIONS_MAX);
}

/* Takes what the subscription needs of its own runtime: a poller, the way to its queue, and a slot. */
static int take_place(struct subscription_control *control, const struct peal_subscription_options *options)
{
    struct peal_runtime *runtime = control->runtime;
    struct subscription *subscription = &control->subscription;
    struct poller *poller =
        options->queue && options->queue->local ? options->queue->local : runtime_my_poller(runtime);
    int result = options->poller || !poller ? runtime_poller(runtime, MAX(options->poller, 1), &poller) : 0;

    if (result < 0)
        return result;

    struct peal_queue *queue = options->queue ? options->queue : poller->local;
    runtime_lock(runtime);
    if ((result = queue_refer(runtime, queue)) == 0) {
        subscription->queue = queue;
        result = take_slot(runtime, subscription);
    }
    runtime_unlock(runtime);
    subscription->poller = poller;
    subscription->handler = options->handler;
    subscription->context = options->context;
    return result < 0 ? result : runtime->set.join(queue, poller);
}

static void open_requests(struct subscription *subscription, uint32_t depth, uint64_t tag)
{
    struct ring_pair *pair = queue_ring_pair(subscription->queue, subscription->poller->index);

    for (uint32_t i = 0; i <= depth; i++) {
        struct request *request = &subscription->requests[i];
        request->record = (struct record){.tag = tag,
                                          .channel = subscription->id,
                                          .kind = KIND_OF_FEED,
                                          .buffer = i,
                                          .state = RECORD_OF_FEED,
                                          .subscription = subscription};
        request->route = pair ? ROUTE_RING : ROUTE_LOCAL;
        request->ring_pair = pair;
        if (i < depth) {
            request->record.data = subscription->buffers + i * subscription->buffer_bytes;
            subscription->free_indexes[i] = i;
        }
    }
    store_relaxed(&subscription->freed, depth);
}

static int open_buffers(struct subscription_control *control, const struct peal_subscription_options *options)
{
    struct subscription *subscription = &control->subscription;

    subscription->ring = subscription->reader.ring;
    subscription->buffer_bytes =
        buffer_stride((struct buffer_shape){subscription->reader.longest, BUFFER_ALIGNMENT, 0});
    control->all_buffers_bytes = options->receive_depth * subscription->buffer_bytes;
    subscription->buffers = pages_alloc_for_messages(control->all_buffers_bytes, "a subscription's buffers");
    if (!subscription->buffers)
        return -ENOMEM;
    open_requests(subscription, options->receive_depth, options->tag);
    return 0;
}

static int map_ring(struct subscription_control *control, int memfd,
                    const struct peal_subscription_options *options)
{
    struct subscription *subscription = &control->subscription;
    void *memory = NULL;
    const int result = pages_map_shared(memfd, feed_bytes(control->shape), false, &memory);

    if (result < 0)
        return result;
    subscription->header = memory;
    subscription->reader = feed_cursor(subscription->header, control->shape);
    broadcast_catch_up(&subscription->reader, options->flags & PEAL_FROM_OLDEST ? control->shape.history : 0);
    subscription->expected = subscription->reader.next;
    return 0;
}

static int join_feed(struct subscription_control *control, struct join *join,
                     const struct peal_subscription_options *options)
{
    const bool awaits_publisher = options->flags & PEAL_AWAIT_PUBLISHER;
    int result;

    /* A publisher that is dying may still have its address. */
    do {
        socket_close(join->fd);
        join->session = (struct session){0};
        if ((result = dial(join, awaits_publisher)) == 0)
            result = ask_for_ring(join, &control->shape);
    } while (result == -ECONNRESET && awaits_publisher && clock_now_ns() < join->deadline_ns);
    control->watch.fd = control->subscription.alarm.fd = join->fd;
    if (result == 0)
        result = map_ring(control, join->memfd, options);
    if (join->memfd >= 0)
        close(join->memfd);
    return result;
}

struct start {
    struct mailbox_message message;
    struct subscription_control *control;
    struct peal_channel *handle;
    struct async_result outcome;
};

/* On the control thread. Nothing may fail once the poller's epoll set has the alarm. */
static int start_watching(struct subscription_control *control)
{
    struct subscription *subscription = &control->subscription;
    int result = loop_watch(&control->runtime->loop, &control->watch, EPOLLRDHUP);

    if (result == 0 && (result = subscription_watch(subscription)) < 0)
        loop_unwatch(&control->runtime->loop, &control->watch);
    if (result == 0) {
        control->is_watching = true;
        heartbeat_watch(control->runtime, &control->publisher);
        heartbeat_keep_up_with(control->runtime, (uint64_t)control->runtime->config.peer_timeout_ns);
    }
    return result;
}

static void start(struct mailbox_message *message)
{
    struct start *call = container_of(message, struct start, message);
    struct subscription *subscription = &call->control->subscription;
    const int result = subscription->receiver ? member_start(subscription) : start_watching(call->control);

    if (result == 0) {
        call->handle->id = subscription->id;
        /* SLOT: the subscription is built before its queue's thread finds it. Pairs with deliver.c. */
        store_release(&subscription->slot->queue, subscription->queue);
        subscription_start(subscription);
    }
    async_result_set(&call->outcome, result);
}

static int options_read(struct peal_subscription_options *options, const struct peal_runtime *runtime,
                        const char *text, const struct peal_subscription_options *given)
{
    const uint32_t known_flags = PEAL_FROM_OLDEST | PEAL_AWAIT_PUBLISHER;
    const int result = given ? sized_read(options, sizeof *options, given, "peal_subscription_options") : 0;

    if (result < 0)
        return result;
    if (options->flags & ~known_flags)
        return refuse(EINVAL, "flags is %#x, and must have no bit outside %#x", options->flags, known_flags);
    if (!options->queue == !options->handler)
        return refuse(EINVAL, "a subscription's events go to a queue or to a handler: name one of them");
    if (options->queue && options->queue->set != &runtime->set)
        return refuse(EINVAL, "the queue in the subscription options is another runtime's");
    if (options->publisher_host && !is_mcast_address(text))
        return refuse(EINVAL, "publisher_host is for mcast://; on shm, name the peer_user");
    if (options->receive_depth > SUBSCRIPTION_DEPTH_MAX)
        return refuse(EINVAL, "receive_depth is %u, and must be at most %d", options->receive_depth,
                      SUBSCRIPTION_DEPTH_MAX);
    options->receive_depth = options->receive_depth ? options->receive_depth : DEFAULT_DEPTH;
    options->timeout_ns = options->timeout_ns ? options->timeout_ns : runtime->config.connect_timeout_ns;
    return 0;
}

int peal_subscribe(struct peal_runtime *runtime, const char *text,
                   const struct peal_subscription_options *given, struct peal_channel *handle)
{
    PUT_OFF_CANCELLATION();
    struct peal_subscription_options options = {0};
    struct join join = {runtime, .fd = -1, .memfd = -1};
    int result = runtime_check_may_block(runtime);

    if (result < 0 || (result = options_read(&options, runtime, text, given)) < 0 ||
        (!is_mcast_address(text) &&
         (result = feed_address_read(text, options.peer_user, &join.address, &join.user)) < 0))
        return result;
    if (!handle)
        return refuse(EINVAL, "the place for the subscription is NULL");
    join.deadline_ns = deadline_after(options.timeout_ns);

    struct start call = {.message.run = start, control_make(runtime, options.receive_depth), handle};
    if (!call.control)
        return -ENOMEM;
    if ((result = take_place(call.control, &options)) == 0 &&
        (result = is_mcast_address(text) ? member_join(&call.control->subscription, runtime, text, &options)
                                         : join_feed(call.control, &join, &options)) == 0 &&
        (result = open_buffers(call.control, &options)) == 0) {
        async_result_init(&call.outcome);
        mailbox_post(&runtime->loop.mailbox, &call.message);
        result = async_result_await(&call.outcome, runtime);
    }
    if (result == 0)
        return 0;
    subscription_free(call.control);
    return refuse(-result, "cannot subscribe to %s: %s", text, peal_error());
}

int peal_skip(struct peal_queue *queue, struct peal_channel handle)
{
    if (!queue)
        return refuse(EINVAL, "the queue is NULL");
    if (!queue->set)
        return refuse_in_child();
    return subscription_skip(queue, handle.id)
               ? 0
               : refuse(ENOTCONN, "the subscription has ended, or does not deliver to this queue");
}

int peal_unsubscribe(struct peal_runtime *runtime, struct peal_channel handle)
{
    const int result = runtime_check(runtime);

    if (result < 0)
        return result;

    const struct subscription_slot *slot = subscription_slot(&runtime->set, handle.id);
    runtime_lock(runtime);
    struct subscription *subscription = slot ? slot->subscription : NULL;
    const bool has_left = subscription && subscription->id == handle.id && load_acquire(&slot->queue) &&
                          !load_relaxed(&subscription->has_closed) && subscription_leave(subscription);
    runtime_unlock(runtime);
    return has_left ? 0
                    : refuse(ENOTCONN, "the subscription has ended or is ending, or is not this runtime's");
}

void subscriptions_free_all(struct peal_runtime *runtime)
{
    struct subscription_slot *slots = load_relaxed(&runtime->set.subscriptions);

    for (uint32_t i = 0; slots && i < SUBSCRIPTIONS_MAX; i++)
        if (slots[i].subscription)
            subscription_free(control_of(slots[i].subscription));
    free(slots);
}
