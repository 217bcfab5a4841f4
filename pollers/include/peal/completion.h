/* Completions, and how a thread gets them from its queue. Include <peal.h>. */
#ifndef PEAL_COMPLETION_H
#define PEAL_COMPLETION_H

#include <peal/transport.h>

/** One thread's way to the pollers, and its cache of completions. One thread uses it at a time. */
struct peal_queue;

/** What an operation does, or what a completion reports. */
enum peal_kind {
    PEAL_SEND = 1,
    PEAL_WRITE,
    PEAL_READ,
    PEAL_FETCH_ADD,
    PEAL_COMPARE_SWAP,
    PEAL_MASKED_FETCH_ADD,
    PEAL_MASKED_COMPARE_SWAP,
    PEAL_WINDOW_OPEN,  /**< From peal_window_open(), and not for peal_submit(). */
    PEAL_WINDOW_CLOSE, /**< From peal_window_close(), likewise. */
    PEAL_RECEIVE = 32, /**< A receive that the application posted. */

    /* Events. They have no ticket, and their tag is the channel's. */
    PEAL_MESSAGE = 64, /**< A message in a buffer that the runtime posted. See peal_release(). */
    PEAL_ACCEPTED,     /**< A listener has a new channel. It is the channel's first event. */
    PEAL_CLOSED,       /**< The channel's last event. Its status is the first cause: see peal_disconnect(). */
    PEAL_ROOM,         /**< An operation refused with -EAGAIN may now fit. See PEAL_NOTIFY_ROOM. */
    PEAL_CONNECTED,    /**< A connection made in the background is ready. It is the channel's first event. */
    PEAL_MISSED,       /**< A subscriber will not get `length` messages of its feed, from `number` on. */
    /** With `resume_timeout_ns`: the connection is lost, for the cause in `status`. Submitting goes on. */
    PEAL_INTERRUPTED,
    PEAL_RESUMED, /**< An interrupted channel has a new connection. These two events come by turns. */
};

enum peal_completion_flags {
    PEAL_HAS_IMMEDIATE = 1 << 0, /**< `immediate` is valid. */
    /**
     * The peer wrote `length` bytes into a region, with immediate data. No bytes are in the buffer, so `data`
     * is NULL, but a PEAL_MESSAGE must still be released.
     */
    PEAL_WRITTEN = 1 << 1,
    PEAL_NEVER_SENT = 1 << 2,    /**< It failed before its doorbell rang: the peer saw none of it. */
    PEAL_MAY_ARRIVE = 1 << 3,    /**< It failed later: the peer may have seen all, part or none of it. */
    PEAL_HAS_TIMESTAMP = 1 << 4, /**< `timestamp_ns` is valid. */
    PEAL_HAS_TRACE = 1 << 5,     /**< `trace` is valid. */
    PEAL_INVALIDATED = 1 << 6,   /**< The message closed the window whose key is in `immediate`. */
    PEAL_HAS_NUMBER = 1 << 7,    /**< `number` is valid. */
    PEAL_HAS_SOURCE = 1 << 8,    /**< The message is a datagram, and `source` is valid. */
};

/** Where the time of an operation with PEAL_TRACE went. A stage of over four seconds reads UINT32_MAX. */
struct peal_trace {
    uint32_t ring_ns;     /**< From submitting until its poller took it, with any wait for the flush. */
    uint32_t post_ns;     /**< Until its doorbell had rung, with any wait for room or credit. */
    uint32_t device_ns;   /**< Until the poller saw it finish. On shm, about 0 unless the peer serves it. */
    uint32_t delivery_ns; /**< Until it was in its queue's cache, handed out, or at its handler. */
};

/**
 * The result of an operation, or an event. A failure ends its channel, but where marked. The statuses are:
 *
 *   -ECANCELED   the channel ended first; PEAL_CLOSED and peal_channel_info() have the cause
 *   -EACCES      the peer refused a key: its region or window is gone, or lacks the right or the range
 *   -EMSGSIZE    a message was larger than the receive posted for it
 *   -EREMOTEIO   the peer could not carry the request out, as when its receive was too small
 *   -EOPNOTSUPP  the device refused the peer's request, such as to invalidate a key that is no window's
 *   -ETIMEDOUT   the peer's device did not answer
 *   -ESTALE      a region or remote was given up during the submit
 *   -ESHUTDOWN   the peer closed the channel
 *   -EPIPE       on shm, the peer closed it before it had taken every send, even one that succeeded
 *   -ECONNRESET  the peer went away without closing it, or closed it with its own operations unfinished
 *   -EHOSTDOWN   the peer's process or poller showed no life for the runtime's `peer_timeout_ns`
 *   -ECONNABORTED  the device ended the queue pair, as it does after refusing a peer's request
 *   -EHOSTUNREACH  no path to a datagram's address was found; the channel goes on
 *   -ENOLINK     the connection was lost, and a NIC may have applied this atomic; the channel goes on
 *   -ENETDOWN    the port stayed down
 *   -EADDRNOTAVAIL  the port lost the channel's GID
 *   -ENODEV      the device failed
 *   -EPROTO      the peer broke the protocol
 *   -EOVERFLOW   a plain peer on a shared pool had more than `receive_depth` messages unreleased
 *   -ENOBUFS, -EFAULT, -EIO   the device failed the request; peal_status_text() says more
 */
struct peal_completion {
    uint64_t tag;   /**< As submitted. */
    int64_t ticket; /**< As returned by the submitting call. */
    struct peal_channel channel;
    void *data;      /**< PEAL_MESSAGE: the bytes, by default aligned to 64; or NULL, as for other kinds. */
    uint64_t length; /**< Bytes received; for other operations, bytes submitted. */
    uint32_t immediate; /**< In host order. */
    int32_t status;     /**< 0, or a negative errno. */
    uint16_t kind;      /**< An enum peal_kind. */
    uint16_t flags;     /**< From enum peal_completion_flags. */
    uint32_t buffer;    /**< PEAL_MESSAGE: names the buffer to peal_release(). */
    /** Atomics: what the target held before, in host order; a word for each 8 bytes of `length`. */
    union {
        uint64_t value;
        uint64_t values[4];
        uint64_t position; /**< PEAL_CLOSED: the channel's final one. See struct peal_channel_info. */
        uint64_t number;   /**< A message's in its feed, or the first of those that were missed. */
        struct peal_datagram_address source; /**< Of a datagram. A reply may go `to` it. */
        uint64_t reserved[4]; /**< Other kinds: undefined. New fields go here, each with a flag. */
    };
    /**
     * With PEAL_TIMESTAMPS: when the NIC wrote the CQE that covered it, by peal_domain_clock(). On shm, tcp
     * and feeds only what is received has one: when its poller had taken the message.
     */
    uint64_t timestamp_ns;
    struct peal_trace trace;
};

/**
 * Takes a channel's events on its poller's thread. It may submit to `local`, and make any call that is open
 * to handlers, such as peal_disconnect(); any other fails with -EDEADLK. What it submits goes
 * out in the same pass. That completes to the handler of the channel it went to, if that channel has one
 * and is on this poller, and otherwise to `local`'s cache. A ring poller drops failed quiet operations from
 * that cache when it needs their room.
 */
typedef void peal_handler(struct peal_queue *local, const struct peal_completion *completion, void *context);

/**
 * Flushes, then takes up to `capacity` completions, oldest first, waiting up to `timeout_ns` for the
 * first. On a direct poller's queue it steps the poller, though not in every call that has a result at hand.
 *
 * Returns how many it took: 0 if the time ran out. With a capacity of 0 it only flushes and steps.
 *
 * Threads: the queue's; a handler only with a timeout of 0.
 */
PEAL_API int peal_reap(struct peal_queue *queue, struct peal_completion *completions, size_t capacity,
                       int64_t timeout_ns);

/**
 * Flushes, then waits for one ticket. Other completions stay in the cache. `completion` may be NULL.
 *
 * Returns the operation's status; or -ETIME if the time ran out, in which case the operation goes on and
 * its buffers are not free; or -ENOENT if the ticket is reaped, abandoned, quiet, or not this queue's. A
 * refusal in place of a ticket is returned as it is, so a submitting call may be the argument.
 *
 * Threads: the queue's; a handler only with a timeout of 0.
 */
PEAL_API int peal_wait(struct peal_queue *queue, int64_t ticket, struct peal_completion *completion,
                       int64_t timeout_ns);

/**
 * Flushes, then waits for all of a set of tickets and reaps them, into `completions` unless that is NULL. An
 * entry may be a refusal from peal_submit_each() or peal_multicast(), which then counts as a failure.
 *
 * Returns how many failed; or -ETIME or -ENOENT as peal_wait() does, having reaped none.
 *
 * Threads: the queue's; a handler only with a timeout of 0.
 */
PEAL_API int peal_wait_all(struct peal_queue *queue, const int64_t *tickets, size_t count,
                           struct peal_completion *completions, int64_t timeout_ns);

/**
 * Gives up a ticket. The operation goes on, and its completion is dropped, so only peal_deregister() can
 * tell when its buffers are free. Or gives up a claim from peal_claim(), and nothing is sent. Returns 0, or
 * -ENOENT.
 *
 * Threads: the queue's.
 */
PEAL_API int peal_abandon(struct peal_queue *queue, int64_t ticket);

/**
 * Gives the buffer of a PEAL_MESSAGE back, in any order, on the queue that delivered it. The peer gets the
 * credit after the next flush. A buffer stays valid until released, even past its channel's end.
 *
 * Returns 0, or -EINVAL if the queue does not hold that buffer.
 *
 * Threads: the queue's.
 */
PEAL_API int peal_release(struct peal_queue *queue, const struct peal_completion *message);

/**
 * In a handler: holds the message's buffer until peal_release(). Without this call it is released when
 * the handler returns. Returns 0, or -EINVAL if `message` is not the one being handled.
 *
 * Threads: only the handler that was given `local`.
 */
PEAL_API int peal_keep(struct peal_queue *local, const struct peal_completion *message);

/**
 * In a handler: leaves the message to be delivered again, as when its answer was refused with -EAGAIN. That
 * happens once the operation last refused in this call would fit, or else in the next pass. Meanwhile the
 * channel's later events wait behind it, so its peer runs out of credits; no other channel is held up.
 *
 * Returns 0; or -EINVAL if `message` is not the one being handled, or -ENOTCONN inside peal_close().
 *
 * Threads: only the handler that was given `local`.
 */
PEAL_API int peal_postpone(struct peal_queue *local, const struct peal_completion *message);

/**
 * Returns a descriptor for poll or epoll, or -EINVAL if the queue spins. After peal_queue_arm() has returned
 * 0, it becomes readable when there is a reason to call peal_reap(). Do not read or close it.
 *
 * Threads: the queue's, and never a handler.
 */
PEAL_API int peal_queue_fd(struct peal_queue *queue);

/**
 * Flushes, and prepares to sleep on peal_queue_fd(). Call it before each sleep.
 *
 * Returns 0 if it is safe to sleep, 1 if there is work to reap first, or -EINVAL if the queue spins.
 *
 * Threads: the queue's, and never a handler.
 */
PEAL_API int peal_queue_arm(struct peal_queue *queue);

#endif
