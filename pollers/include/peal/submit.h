/*
 * Submitting operations. Include <peal.h>.
 *
 * No call here waits for a peer or a poller. Each returns a positive ticket, or refuses the operation and
 * leaves the channel as it was:
 *
 *   -EAGAIN      the queue, its copy space, or the channel's share of either is full: reap, then try again
 *   -ENOTCONN    the channel has ended
 *   -ESTALE      the region or remote is gone; a remote ends with its channel
 *   -EXDEV       the region is not registered in the channel's domain
 *   -ERANGE      a slice or a remote range is out of bounds
 *   -EACCES      the region or remote lacks the right
 *   -EMSGSIZE    too large to copy, or to send; peal_channel_info() has the limits
 *   -EOPNOTSUPP  the channel has no such operation, or the region takes atomics from another kind of agent
 *   -EDESTADDRREQ  a datagram lacks `to`, which only peal_submit() and peal_commit_to() take
 *   -ENOMEM      no memory for a bounce buffer, or for a local queue's first rings to the channel's poller
 *   -EINVAL      any other bad argument, such as a misaligned atomic
 *
 * Accepted operations wait in the queue for peal_flush(), so that they share a doorbell. Reaping, waiting
 * and finding the queue full flush too. `flags` come from enum peal_op_flags.
 */
#ifndef PEAL_SUBMIT_H
#define PEAL_SUBMIT_H

#include <peal/completion.h>

/** The most that a copying write takes, or a send's header. A longer copying send uses the copy space. */
#define PEAL_COPY_MAX 256
/** The most slices in a send or a receive. A device may allow fewer. */
#define PEAL_SLICES_MAX 16
/** The most in a write or a read, which takes one place in its queue for each PEAL_SLICES_MAX of them. */
#define PEAL_TRANSFER_SLICES_MAX 256

enum peal_op_flags {
    /** Complete only on failure. Not for receives. */
    PEAL_QUIET = 1 << 0,
    /**
     * Start only when the channel's earlier reads and atomics have finished, and pass no earlier write even
     * under adaptive routing. Not for receives.
     */
    PEAL_FENCE = 1 << 1,
    /** For peal_submit(): a send or write carries `immediate`. A write then uses up a receive. */
    PEAL_IMMEDIATE = 1 << 2,
    /** Time its stages, for the completion's `trace`. Not for receives. */
    PEAL_TRACE = 1 << 3,
    /** Only rehearse it: see peal_warm(). It is quiet, and the peer's application sees nothing. */
    PEAL_WARM = 1 << 4,
    /** For peal_submit(): a send closes the peer's window, or a plain peer's MR, whose key is `immediate`. */
    PEAL_INVALIDATE = 1 << 5,
};

/**
 * Names the memory behind a key of a channel's peer: a token's key, or a plain peer's rkey. The result is a
 * remote whose offsets are addresses. It is only a value, so there is nothing to import or to end. The peer
 * checks the key, the range and the right, and an operation that it refuses fails with -EACCES.
 *
 * Do not keep it beyond its channel. Only 15 bits of the channel's generation are checked, so it gives
 * -ESTALE for all but one in 32,768 of the later channels in the same slot.
 *
 * Threads: any.
 */
PEAL_API struct peal_remote peal_remote_of(struct peal_channel channel, uint32_t key);

/**
 * Sends bytes, as many as the peer's buffers hold. They are copied, so `data` needs no registration and is
 * free on return.
 *
 * More than PEAL_COPY_MAX go by the queue's copy space, up to half its size: 64 KiB by default. A longer send
 * takes a bounce buffer, which is mapped and registered if the queue has none to reuse. peal_warm() does that
 * early.
 *
 * Threads: the queue's.
 */
PEAL_API int64_t peal_send_copy(struct peal_queue *queue, struct peal_channel channel, const void *data,
                                size_t length, uint64_t tag, uint32_t flags);

/**
 * Reserves a send of up to `length` bytes, and sets `data` to where it is to be written, aligned to 64. The
 * bytes there are left from earlier operations. The limits and refusals are those of peal_send_copy().
 *
 * Returns the claim, which is positive. It keeps its place in the queue until peal_commit(), peal_abandon()
 * or the queue's close. Several may be open at once, and they hold up no other operation.
 *
 * Threads: the queue's.
 */
PEAL_API int64_t peal_claim(struct peal_queue *queue, struct peal_channel channel, size_t length,
                            void **data);

/**
 * Submits the first `length` bytes of a claim as a send, which takes its turn from this call. The claim and
 * its bytes are no longer the caller's, even after a refusal.
 *
 * Returns the send's ticket, and never -EAGAIN; -ENOTCONN if the channel has ended since the claim; -EMSGSIZE
 * for more than was claimed; or -ENOENT if the claim is not open. A refusal in place of a claim is returned
 * as it is.
 *
 * Threads: the queue's.
 */
PEAL_API int64_t peal_commit(struct peal_queue *queue, int64_t claim, size_t length, uint64_t tag,
                             uint32_t flags);

/**
 * As peal_commit(), for a channel with PEAL_DATAGRAMS. `to` is where the datagram goes, and is free on
 * return. On any other channel it must be NULL.
 *
 * Threads: the queue's.
 */
PEAL_API int64_t peal_commit_to(struct peal_queue *queue, int64_t claim,
                                const struct peal_datagram_address *to, size_t length, uint64_t tag,
                                uint32_t flags);

/** Sends a slice, which must not change until the operation completes. Threads: the queue's. */
PEAL_API int64_t peal_send(struct peal_queue *queue, struct peal_channel channel, struct peal_slice source,
                           uint64_t tag, uint32_t flags);

/**
 * Posts a receive, on a channel whose receives the runtime does not post. It completes on this queue.
 *
 * Threads: the queue's.
 */
PEAL_API int64_t peal_receive(struct peal_queue *queue, struct peal_channel channel,
                              struct peal_slice destination, uint64_t tag, uint32_t flags);

/**
 * Writes bytes at `offset` in a peer's region. They are copied, and are at most PEAL_COPY_MAX.
 *
 * Threads: the queue's.
 */
PEAL_API int64_t peal_write_copy(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                                 const void *data, size_t length, uint64_t tag, uint32_t flags);

/** Writes a slice of any size at `offset` in a peer's region. Threads: the queue's. */
PEAL_API int64_t peal_write(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                            struct peal_slice source, uint64_t tag, uint32_t flags);

/** Fills a slice of any size from `offset` in a peer's region. Threads: the queue's. */
PEAL_API int64_t peal_read(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                           struct peal_slice destination, uint64_t tag, uint32_t flags);

/**
 * Adds to an aligned 64-bit word in a peer's region. The completion's `value` is what it held.
 *
 * Threads: the queue's.
 */
PEAL_API int64_t peal_fetch_add(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                                uint64_t addend, uint64_t tag, uint32_t flags);

/**
 * Sets an aligned 64-bit word to `desired` if it holds `expected`. `value` is what it held.
 *
 * Threads: the queue's.
 */
PEAL_API int64_t peal_compare_swap(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                                   uint64_t expected, uint64_t desired, uint64_t tag, uint32_t flags);

/**
 * The operands of a masked atomic on 8, 16 or 32 bytes: a word for each 8, in host order.
 *
 * Fetch-add: a set bit of `mask` is the top bit of a field, and no carry leaves it. None ever leaves a word.
 * Compare-swap: if the target equals `expected` on every bit of `compare_mask`, the bits of `mask` are
 * replaced by those of `operand`.
 */
struct peal_masked {
    uint64_t operand[4];
    uint64_t mask[4];
    uint64_t expected[4];
    uint64_t compare_mask[4];
};

/**
 * Masked atomics, on a target aligned to `length`: on mlx5 as the devices allow, and not on verbs. The
 * operands are free on return. The completion's `values` are what the target held. Sizes may be mixed on the
 * same bytes.
 *
 * Threads: the queue's.
 */
PEAL_API int64_t peal_masked_fetch_add(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                                       const struct peal_masked *operands, size_t length, uint64_t tag,
                                       uint32_t flags);
PEAL_API int64_t peal_masked_compare_swap(struct peal_queue *queue, struct peal_remote remote,
                                          uint64_t offset, const struct peal_masked *operands, size_t length,
                                          uint64_t tag, uint32_t flags);

/** Any operation, for peal_submit(). Leave the fields that its kind does not use at zero. */
struct peal_op {
    uint32_t kind;  /**< An enum peal_kind, but not that of an event or a window. */
    uint32_t flags; /**< From enum peal_op_flags. */
    uint64_t tag;
    struct peal_channel channel; /**< Sends and receives. */
    struct peal_remote remote;   /**< Writes, reads and atomics. */
    uint64_t offset;             /**< Within `remote`. */
    const void *data; /**< To copy: for a send, ahead of any slices; for a write, in their place. */
    size_t length;    /**< Of `data`, or of a masked atomic's target. */
    const struct peal_slice *slices; /**< To gather or scatter. The array is free on return. */
    uint32_t slice_count;
    uint32_t immediate; /**< With PEAL_IMMEDIATE or PEAL_INVALIDATE, in host order. */
    uint64_t operand;   /**< The addend, or the desired value. */
    uint64_t expected;  /**< PEAL_COMPARE_SWAP. */
    const struct peal_masked *masked;
    /** Where a send goes, on a channel with PEAL_DATAGRAMS and on no other. It is free on return. */
    const struct peal_datagram_address *to;
    uint64_t reserved[3];
};

/**
 * Submits `count` operations in order, all or none. They may go to different channels. If `tickets` is not
 * NULL, it gets the ticket of each.
 *
 * Returns the last one's ticket, or the first refusal; -E2BIG if they could not fit even in an empty queue.
 *
 * Threads: the queue's.
 */
PEAL_API int64_t peal_submit(struct peal_queue *queue, const struct peal_op *ops, size_t count,
                             int64_t *tickets);

/**
 * Submits `count` operations, each on its own: to scatter to many peers, or to gather from them. `results`
 * gets each one's ticket or refusal. Returns how many were accepted, or -EINVAL.
 *
 * Threads: the queue's.
 */
PEAL_API int peal_submit_each(struct peal_queue *queue, const struct peal_op *ops, size_t count,
                              int64_t *results);

/**
 * Submits one send to each of `channels`, as peal_submit_each() does. A subscriber that has fallen behind by
 * the queue's `channel_cap` gets -EAGAIN in `results`, and delays no other: skip it, or disconnect it. If
 * many fall behind and fill the queue, those that keep up use its reserve, which is half its `depth`. So reap
 * between calls, and make `depth` at least twice the number of their sends that are unreaped at once. A
 * `depth` of `count` times `channel_cap` never needs the reserve.
 *
 * Threads: the queue's.
 */
PEAL_API int peal_multicast(struct peal_queue *queue, const struct peal_op *send,
                            const struct peal_channel *channels, size_t count, int64_t *results);

/**
 * Opens a slice to the peer of the window's channel, and to no other, with `rights` of PEAL_REMOTE_READ and
 * _WRITE. The slice has 1 byte to 2 GiB, in one extent of a PEAL_WINDOWS region. The window's `token` is new
 * on return, and the channel's next send may carry it. If the window is still open, it is closed first.
 *
 * An open window keeps peal_deregister() waiting. `flags` may have PEAL_QUIET and PEAL_FENCE.
 *
 * Threads: the queue's.
 */
PEAL_API int64_t peal_window_open(struct peal_queue *queue, struct peal_window *window,
                                  struct peal_slice slice, uint32_t rights, uint64_t tag, uint32_t flags);

/**
 * Closes a window, unless it is closed already. Once this succeeds, the peer cannot touch the slice. A
 * message with PEAL_INVALIDATED has done the same, and so has the channel's end.
 *
 * Threads: the queue's.
 */
PEAL_API int64_t peal_window_close(struct peal_queue *queue, const struct peal_window *window, uint64_t tag,
                                   uint32_t flags);

/**
 * Rehearses a copying send of `length` bytes and flushes, so that a rare real one finds its code and data in
 * the caches. A peal peer's poller or NIC gets a credit update in its place; nothing is delivered. To warm
 * your own code too, make the real call with PEAL_WARM. Returns 0, or a refusal.
 *
 * Threads: the queue's.
 */
PEAL_API int peal_warm(struct peal_queue *queue, struct peal_channel channel, size_t length);

/** How far a channel's peer is behind. Operations that the poller has yet to take are in no count. */
struct peal_flow {
    /**
     * Messages sent that the peer's application is not known to have been handed: see `position` in struct
     * peal_channel_info. 0 with a plain peer.
     */
    uint32_t lag;
    uint32_t backlog;  /**< Operations of all queues that wait for a credit, or for room to be posted. */
    uint32_t credits;  /**< Messages that the peer has buffers for. 1 with a plain peer, which gives none. */
    uint32_t reserved; /**< Zero. */
};

/**
 * Hands everything submitted or released so far to the pollers. On a direct poller, rings the doorbells.
 *
 * Threads: the queue's.
 */
PEAL_API void peal_flush(struct peal_queue *queue);

#endif
