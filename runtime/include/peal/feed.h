/*
 * Feeds: one publisher, any number of subscribers, and one write for each message. Include <peal.h>.
 *
 *     shm://NAME          on one host; each user has names of its own, apart from its listeners'
 *     mcast://GROUP:PORT  on a fabric, by UD multicast to an IPv4 group, through the runtime's first NIC
 *
 * The publisher never waits. Its messages are numbered from 1, and it keeps the newest `history` of them. A
 * subscriber gets each message whole and in order, or a PEAL_MISSED that says which it has not got.
 */
#ifndef PEAL_FEED_H
#define PEAL_FEED_H

#include <peal/runtime.h>

/** The publisher's end of a feed. One thread publishes at a time. */
struct peal_feed;

struct peal_feed_options {
    uint32_t size;
    uint32_t flags;        /**< Zero. */
    uint32_t history;      /**< Messages that are kept for slow and late subscribers (4,096). */
    uint32_t message_size; /**< Of the longest message (256; at most 1 MiB, or what fits the MTU). */
    /** On shm, who may subscribe besides the publisher's user. Names or numbers, with commas. */
    const char *admit_users;
    const char *admit_groups;
};

#define PEAL_FEED_OPTIONS(...) \
    (&(const struct peal_feed_options){.size = sizeof(struct peal_feed_options), __VA_ARGS__})

/**
 * Opens a feed, and admits subscribers in the background. With a `secret_file`, only holders of the secret
 * can read it.
 *
 * Returns 0, or a negative errno: -EADDRINUSE if the address has a publisher on this host. On mcast://, also
 * -ENODEV without a NIC; or -EMSGSIZE if `message_size` is over the MTU less 24, or with a secret less 64.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_feed_open(struct peal_runtime *runtime, const char *address,
                            const struct peal_feed_options *options, struct peal_feed **feed);

/**
 * Copies a message into a feed. Subscribers can see it at once: there is no flush, and no completion.
 *
 * Returns the message's number; or -EMSGSIZE if it is longer than `message_size`, or -EINVAL.
 *
 * Threads: any, but one at a time for each feed.
 */
PEAL_API int64_t peal_publish(struct peal_feed *feed, const void *data, size_t length);

/**
 * Sets `data` to where the next message, of up to `length` bytes, is to be written in place, aligned to 16.
 * To abandon the claim, do not commit it: the next claim or peal_publish() takes its place.
 *
 * Returns 0; or -EMSGSIZE if `length` is over `message_size`, or -EINVAL.
 *
 * Threads: any, but one at a time for each feed.
 */
PEAL_API int peal_feed_claim(struct peal_feed *feed, size_t length, void **data);

/**
 * Publishes the first `length` bytes of the claim, as peal_publish() would. They must not be written again.
 *
 * Returns the message's number; -EMSGSIZE for more than was claimed; -ENOENT if no claim is open; or -EINVAL.
 *
 * Threads: any, but one at a time for each feed.
 */
PEAL_API int64_t peal_feed_commit(struct peal_feed *feed, size_t length);

/** Counts a feed's subscribers. Returns the count, or -EINVAL. Threads: any. */
PEAL_API int peal_feed_subscribers(const struct peal_feed *feed);

/**
 * Ends a feed and frees its address, without waiting for subscribers. They can still read all that was kept.
 * peal_close() does this too, after the last handler has run. In a handler it does nothing, and peal_error()
 * says so. On mcast://, losses are repaired for up to `close_timeout_ns` more, and peal_close() waits for
 * that.
 *
 * Threads: any but a handler, while no other call is using the feed.
 */
PEAL_API void peal_feed_close(struct peal_feed *feed);

enum peal_subscription_flags {
    PEAL_FROM_OLDEST = 1 << 0,     /**< Start at the oldest message that is kept, not at the next. */
    PEAL_AWAIT_PUBLISHER = 1 << 1, /**< If the address has no publisher, wait up to `timeout_ns` for one. */
};

/** Name a queue or a handler for the events. */
struct peal_subscription_options {
    uint32_t size;
    uint32_t flags; /**< From enum peal_subscription_flags. */
    struct peal_queue *queue;
    peal_handler *handler;
    void *context; /**< For the handler. */
    uint64_t tag;  /**< For the events. */
    /** Which reads the feed. Default: that of a local `queue`, else one that this thread steps, else 1. */
    uint32_t poller;
    uint32_t receive_depth; /**< Messages that may be delivered and not yet released (64). */
    int64_t timeout_ns;     /**< For joining (the runtime's `connect_timeout_ns`). */
    const char *peer_user;  /**< On shm, whose feed: a name or number (this process's user). */
    /** On mcast://, whose feed: its port's IPv4 address, or on InfiniBand its GID (the only one that is
     * heard). */
    const char *publisher_host;
};

#define PEAL_SUBSCRIPTION_OPTIONS(...) \
    (&(const struct peal_subscription_options){.size = sizeof(struct peal_subscription_options), __VA_ARGS__})

/**
 * Joins a feed. `subscription` is set before the first event, and is the `channel` of each. Nothing can be
 * submitted to it, and the calls for channels refuse it.
 *
 * Each message is a PEAL_MESSAGE with a `number`, to release, keep or postpone like any other. The last event
 * is PEAL_CLOSED, whose `position` is the last number that was delivered or missed. Its status is:
 *
 *   0            after peal_unsubscribe() or peal_close()
 *   -ESHUTDOWN   the publisher closed the feed
 *   -ECONNRESET  the publisher died; on mcast://, another has also taken its address
 *   -EHOSTDOWN   the publisher's process showed no life for the runtime's `peer_timeout_ns`
 *   -ENOSPC      on shm, the publisher was full, and gave this place to a user or process that held fewer
 *   -EPROTO      the feed's memory is damaged
 *
 * A publisher that restarts has a new feed, numbered from 1 again, which needs a new subscription.
 *
 * Returns 0, or a negative errno and no event: -ECONNREFUSED if the address has no publisher; -EACCES if the
 * two do not have the same `secret_file`, or one is not the user or host that the other accepts. On mcast://,
 * also -EADDRINUSE if two publishers are heard, and the errors that peal_feed_open() has there.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_subscribe(struct peal_runtime *runtime, const char *address,
                            const struct peal_subscription_options *options,
                            struct peal_channel *subscription);

/**
 * Skips to the newest message of a feed. Older ones that the queue has yet to hand out are dropped, and one
 * PEAL_MISSED tells of them all. A subscriber that is not behind loses nothing.
 *
 * Returns 0, or -ENOTCONN if the subscription has ended or does not deliver to this queue.
 *
 * Threads: the queue's; for a subscription with a handler, that of its poller's local queue.
 */
PEAL_API int peal_skip(struct peal_queue *queue, struct peal_channel subscription);

/**
 * Leaves a feed, without waiting. Messages that the poller has read are still delivered, and then
 * PEAL_CLOSED. Closing the subscription's queue leaves the feed too.
 *
 * Returns 0, or -ENOTCONN if it had been called already, or PEAL_CLOSED has been handed out.
 *
 * Threads: any.
 */
PEAL_API int peal_unsubscribe(struct peal_runtime *runtime, struct peal_channel subscription);

#endif
