/* Reads feeds into their subscriptions' buffers. Runs on the poller, but for starting and ending. */
#include <sys/socket.h>

#include "pollers/channel/finish.h"
#include "pollers/channel/handler.h"
#include "pollers/feed/receiver.h"
#include "pollers/state/subscription.h"
#include "ring/base/clock.h"

enum {
    MESSAGES_PER_PASS = 32, /* of one subscription */
    PACKETS_PER_WAKE = 64,
};

/* Returns the last result of recv(). */
static ssize_t take_notices(struct subscription *subscription, int most)
{
    ssize_t count = 1;

    for (int left = most; left > 0 && count > 0; left--) {
        uint8_t notice = FEED_WAKE_UP;
        count = recv(subscription->alarm.fd, &notice, sizeof notice, MSG_DONTWAIT);
        subscription->is_displaced |= notice == FEED_DISPLACED;
    }
    return count;
}

/* The control thread sees a hang-up too, and says what it means. Here it must only not prevent sleep. */
static void take_wake_ups(struct alarm *alarm)
{
    struct subscription *subscription = container_of(alarm, struct subscription, alarm);

    if (take_notices(subscription, PACKETS_PER_WAKE) == 0)
        alarm_unwatch(subscription->poller->epoll_fd, alarm);
}

static void take_cq_event(struct alarm *alarm)
{
    ud_rearm(container_of(alarm, struct subscription, alarm)->receiver->ud);
}

/* A subscription counts as a task, so a poller that has none pays nothing for feeds. */
static void take_start(struct mailbox_message *message)
{
    struct subscription *subscription = container_of(message, struct subscription, start);
    struct poller *poller = subscription->poller;

    subscription->next = poller->subscriptions;
    poller->subscriptions = subscription;
    poller->subscription_count++;
    poller->task_count++;
}

void subscription_start(struct subscription *subscription)
{
    subscription->start.run = take_start;
    mailbox_post(&subscription->poller->mailbox, &subscription->start);
}

int subscription_watch(struct subscription *subscription)
{
    const int epoll_fd = subscription->poller->epoll_fd;

    subscription->alarm.clear = subscription->receiver ? take_cq_event : take_wake_ups;
    return epoll_fd < 0 ? 0 : alarm_watch(epoll_fd, &subscription->alarm);
}

bool subscription_leave(struct subscription *subscription)
{
    struct sleeper *sleeper = &subscription->poller->sleeper;
    const bool was_leaving = atomic_exchange_explicit(&subscription->is_leaving, true, memory_order_relaxed);

    sleeper_wake(sleeper);
    return !was_leaving;
}

void subscription_lose_publisher(struct subscription *subscription, int cause)
{
    /* A publisher may have died between a stamp and `newest`. One that was only frozen may go on. */
    subscription->last_number = broadcast_newest(subscription->ring) + 1;
    /* CAUSE: the publisher's last message can be seen. Pairs with read_some(). */
    store_release(&subscription->cause, cause);
    sleeper_wake(&subscription->poller->sleeper);
}

INLINE bool has_buffer(struct subscription *subscription)
{
    /* Pairs with FREED in deliver.c. */
    return likely(subscription->taken != subscription->known_freed) ||
           subscription->taken != (subscription->known_freed = load_acquire(&subscription->freed));
}

static RARE bool ask_for_buffer(struct subscription *subscription)
{
    if (!sleeper_may_sleep(&subscription->poller->sleeper))
        return false;
    sleep_flag_raise(&subscription->is_starved);
    return has_buffer(subscription);
}

INLINE void pass_on(struct subscription *subscription, struct request *request, struct outcome outcome,
                    struct sink *sink)
{
    struct poller *poller = subscription->poller;

    if (subscription->handler) {
        request->outcome = outcome;
        poller->has_called = true;
        begin_handling(poller);
        subscription_handle(subscription, request);
        end_handling(poller);
    } else if (request->route == ROUTE_LOCAL) {
        subscription_take(poller->local, request, outcome, sink);
    } else {
        request_deliver(poller, request, outcome);
    }
}

/* Whether the next message is one that the poller is still to read, and has been published. */
INLINE bool has_more(const struct subscription *subscription)
{
    return subscription->reader.next <= subscription->last_number &&
           broadcast_has_next(&subscription->reader);
}

/* Returns 0, or why the subscription is over. */
INLINE int read_some(struct subscription *subscription, bool *moved, struct sink *sink)
{
    struct broadcast_cursor *reader = &subscription->reader;
    struct poller_counters *counters = &subscription->poller->counters;
    /* Pairs with CAUSE. */
    const int cause = load_acquire(&subscription->cause);
    /* A look at the next stamp is a cache miss, for which a lone message should not wait. */
    const uint32_t most = subscription->is_caught_up ? 1 : MESSAGES_PER_PASS;

    subscription->is_caught_up = false;
    for (uint32_t left = most; left > 0 && !subscription->unhandled; left--) {
        broadcast_seek(reader, load_relaxed(&subscription->skip_to));
        if (unlikely(cause < 0) ? !has_more(subscription) : !broadcast_has_next(reader)) {
            subscription->is_caught_up = true;
            return cause;
        }
        if (unlikely(!has_buffer(subscription)) && !ask_for_buffer(subscription))
            return 0;

        const uint32_t index = subscription->free_indexes[subscription->taken & subscription->free_mask];
        uint32_t length = 0;
        const enum broadcast_result result =
            broadcast_take(reader, subscription->buffers + index * subscription->buffer_bytes, &length);
        *moved = true;
        if (unlikely(result != BROADCAST_TAKEN))
            return result == BROADCAST_DAMAGED ? -EPROTO : 0;
        if (unlikely(subscription->has_timestamps))
            subscription->requests[index].timestamp_ns = (uint64_t)clock_now_ns();
        subscription->taken++;
        counter_add(&counters->messages, 1);
        counter_add(&counters->message_bytes, length);
        pass_on(subscription, &subscription->requests[index],
                (struct outcome){.value = reader->next - 1, .immediate = length}, sink);
        if (unlikely(load_relaxed(&subscription->is_leaving)))
            break;
    }
    return 0;
}

/* As read_some(), one message at a time, since the receiver decides where the reader goes after each. */
static OUT_OF_LINE int receive_some(struct subscription *subscription, bool *moved, struct sink *sink)
{
    struct receiver *receiver = subscription->receiver;
    bool has_read = true;

    *moved |= receiver_poll(receiver);
    for (uint32_t left = MESSAGES_PER_PASS;
         left > 0 && has_read && receiver_place_reader(receiver) && !load_relaxed(&subscription->is_leaving);
         left--) {
        has_read = false;
        subscription->is_caught_up = true;
        (void)read_some(subscription, &has_read, sink);
        *moved |= has_read;
    }
    return subscription->reader.next > receiver->newest && !subscription->unhandled ? receiver->cause : 0;
}

static RARE void retry(struct subscription *subscription, bool *moved, struct sink *sink)
{
    struct request *request = subscription->unhandled;

    subscription->unhandled = NULL;
    pass_on(subscription, request, request->outcome, sink);
    /* Whatever the handler did with the message, the poller must not sleep on what it has submitted. */
    *moved |= !subscription->unhandled || subscription->poller->active.first;
}

/* The subscription has left the poller's list, and may be freed as soon as this returns. */
static RARE void end(struct subscription *subscription, int cause, struct sink *sink)
{
    struct poller *poller = subscription->poller;

    poller->subscription_count--;
    poller->task_count--;
    if (poller->epoll_fd >= 0)
        alarm_unwatch(poller->epoll_fd, &subscription->alarm);
    /* The publisher has hung up, so no more can come. */
    if (cause == -ECONNRESET && !subscription->receiver)
        (void)take_notices(subscription, INT32_MAX);
    cause = cause == -ECONNRESET && subscription->is_displaced ? -ENOSPC : cause;
    /* Unlike a ring in shared memory, a fabric can lose a feed's last messages for good. */
    const uint64_t behind_last = subscription->receiver && cause < 0 ? subscription->reader.next : 0;
    pass_on(subscription, subscription->closing, (struct outcome){behind_last, .status = (int16_t)cause},
            sink);
}

bool subscriptions_poll(struct poller *poller, struct sink *sink)
{
    bool moved = false;

    for (struct subscription **link = &poller->subscriptions, *subscription; (subscription = *link);) {
        const bool is_leaving = load_relaxed(&subscription->is_leaving) || poller->stopping;
        if (unlikely(subscription->unhandled) && !is_leaving)
            retry(subscription, &moved, sink);

        const int cause = unlikely(is_leaving)     ? 0
                          : subscription->receiver ? receive_some(subscription, &moved, sink)
                                                   : read_some(subscription, &moved, sink);
        if (likely(!is_leaving && cause == 0)) {
            link = &subscription->next;
            continue;
        }
        *link = subscription->next;
        end(subscription, cause, sink);
        moved = true;
    }
    return moved;
}

bool subscriptions_need_nap(const struct poller *poller)
{
    for (const struct subscription *one = poller->subscriptions; one; one = one->next) {
        const bool will_be_woken =
            broadcast_has_next(&one->reader)
                ? one->taken == load_relaxed(&one->freed) && load_relaxed(&one->is_starved)
                : one->receiver || load_relaxed(&one->header->wakes_at) == one->reader.next;
        if (one->unhandled || !will_be_woken || (one->receiver && receiver_awaits_answer(one->receiver)))
            return true;
    }
    return false;
}
