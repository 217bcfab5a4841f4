/*
 * Whether an operation may be accepted, decided on the queue's thread. A slot can be reused between any two
 * loads here; an operation that gets through that way has a stale handle, which the poller catches.
 */
#pragma once

#include <inttypes.h>

#include "pollers/state/queue.h"
#include "verbs/base/error.h"

/* These set the error text. They take no pointer to the operation, so that it can stay in registers. */
RARE void explain_channel(const struct channel *channel, uint64_t id);
RARE void explain_remote(uint64_t id);
RARE void explain_range(const char *what, uint64_t offset, uint64_t length, uint64_t size);
RARE void explain_domain(const struct channel *channel, const struct region *region, uint64_t id);
RARE int refuse_right(uint32_t rights, uint32_t needed);
RARE void explain_send(const struct channel *channel, uint64_t length, bool has_address);
#define refuse_channel(...) (explain_channel(__VA_ARGS__), -ENOTCONN)
#define refuse_remote(...) (explain_remote(__VA_ARGS__), -ESTALE)
#define refuse_domain(...) (explain_domain(__VA_ARGS__), -EXDEV)
#define refuse_range(...) (explain_range(__VA_ARGS__), -ERANGE)

/* How many of a region's extents the given range touches. */
uint32_t count_extents(const struct region *region, uint64_t offset, uint64_t length);

/* Checks the fields that only peal_submit() lets a caller get wrong. */
int check_shape(const struct peal_op *op);
/* For a send that check_op() has passed, and that has `to` or PEAL_INVALIDATE. */
int check_against_type(const struct channel *channel, const struct peal_op *op);
/* The checks of a window's opening or closing, beyond those of check_op(). The rights are in `offset`. */
int check_window(const struct poller_set *set, const struct channel *channel, const struct peal_op *op);

INLINE bool is_one_sided(uint32_t kind)
{
    return kind >= PEAL_WRITE && kind <= PEAL_MASKED_COMPARE_SWAP;
}

INLINE bool is_keyed(const struct peal_op *op)
{
    return is_one_sided(op->kind) && remote_is_keyed(op->remote.id);
}

/* For an operation that has slices: whether copied bytes go ahead of them. */
INLINE bool has_header(const struct peal_op *op)
{
    return op->kind == PEAL_SEND && op->length > 0;
}

INLINE bool is_copy(const struct peal_op *op)
{
    return (op->kind == PEAL_SEND || op->kind == PEAL_WRITE) && op->slice_count == 0;
}

/* Whether its bytes go by the queue's copy space, or a bounce buffer. */
INLINE bool is_long_copy(const struct peal_op *op)
{
    return op->kind == PEAL_SEND && op->slice_count == 0 && op->length > PEAL_COPY_MAX;
}

INLINE uint32_t flags_for(uint32_t kind)
{
    return kind == PEAL_RECEIVE ? 0 : PEAL_QUIET | PEAL_FENCE | PEAL_TRACE | PEAL_WARM;
}

/* Returns the number of SGEs that a send or a receive needs for the slice, or a refusal. */
INLINE int check_slice(const struct poller_set *set, const struct channel *channel, struct peal_slice slice,
                       uint32_t kind)
{
    const struct region *region = region_at(&set->regions, slice.region.id);

    if (slice.length == 0)
        return 1;
    if (unlikely(!slot_is_open(&region->slot, slice.region.id)))
        return refuse(ESTALE, "region %#" PRIx64 " is deregistered, or is not of this queue's runtime",
                      slice.region.id);
    if (unlikely(!(load_relaxed(&region->usable_in) & load_relaxed(&channel->domain_bit))))
        return refuse_domain(channel, region, slice.region.id);
    if (unlikely(!range_fits(slice.offset, slice.length, load_relaxed(&region->length))))
        return refuse_range("the region", slice.offset, slice.length, load_relaxed(&region->length));
    if (unlikely((kind == PEAL_READ || kind == PEAL_RECEIVE) &&
                 load_relaxed(&region->flags) & PEAL_READ_ONLY))
        return refuse(EACCES, "a PEAL_READ_ONLY region cannot take a receive or a read");
    if (kind == PEAL_RECEIVE && unlikely(load_relaxed(&channel->place) & PLACE_FILLS_RECEIVES) &&
        !(load_relaxed(&region->usable_in) & 1U << DOMAIN_SHM))
        return refuse(EXDEV,
                      "on a shared pool the CPU fills a receive, and region %#" PRIx64
                      " is registered only for NICs",
                      slice.region.id);
    if (is_one_sided(kind) || likely(load_relaxed(&region->extent_count) == 1))
        return 1;
    return (int)count_extents(region, slice.offset, slice.length);
}

/* These two return the operation's length. */
INLINE int64_t check_slices(const struct poller_set *set, const struct channel *channel,
                            const struct peal_op *op)
{
    const uint32_t max_sges = load_relaxed(&channel->max_slices[op->kind == PEAL_RECEIVE]);
    uint32_t sges = has_header(op);
    uint64_t length = op->length;

    for (uint32_t i = 0; i < op->slice_count; i++) {
        const int result = check_slice(set, channel, op->slices[i], op->kind);
        if (unlikely(result < 0))
            return result;
        sges += (uint32_t)result;
        length += op->slices[i].length;
    }
    if ((op->kind == PEAL_SEND || op->kind == PEAL_RECEIVE) && unlikely(sges > 1 && sges > max_sges))
        return refuse(EINVAL, "%u slices or extents%s are too many: this channel's %s takes %u", sges,
                      has_header(op) ? ", with the header as one," : "",
                      op->kind == PEAL_SEND ? "send (send_sge)" : "receive (receive_sge)", max_sges);
    return (int64_t)length;
}

INLINE int64_t check_bytes(const struct peal_queue *queue, const struct channel *channel,
                           const struct peal_op *op)
{
    const struct poller_set *set = queue->set;

    if (op_is_atomic(op->kind))
        return op_is_masked(op->kind) ? (int64_t)op->length : (int64_t)sizeof(uint64_t);
    if (!is_copy(op) && !has_header(op))
        return check_slices(set, channel, op);
    if (unlikely(is_long_copy(op)) && op->length > UINT32_MAX)
        return refuse(EMSGSIZE, "a send of %zu bytes is too large: it must be under 4 GiB", op->length);
    if (unlikely(op->length > PEAL_COPY_MAX) && !is_long_copy(op))
        return refuse(EMSGSIZE, "%zu bytes are too many to copy: the most is %d; use a slice of a region",
                      op->length, PEAL_COPY_MAX);
    if (unlikely(!op->data && op->length > 0))
        return refuse(EINVAL, "the data to copy is NULL");
    return is_copy(op) ? (int64_t)op->length : check_slices(set, channel, op);
}

/* With a key there is no `remote`: the channel has the limits, and the peer checks the range. */
INLINE int check_one_sided(const struct remote *remote, const struct channel *channel,
                           const struct peal_op *op, uint64_t length, bool has_key)
{
    const uint32_t needed = op->kind == PEAL_WRITE  ? PEAL_REMOTE_WRITE
                            : op->kind == PEAL_READ ? PEAL_REMOTE_READ
                                                    : PEAL_REMOTE_ATOMIC;
    const _Atomic uint32_t *rights = has_key ? &channel->key_rights : &remote->rights;

    if (unlikely(!(load_relaxed(rights) & needed)))
        return has_key && load_relaxed(rights) == 0
                   ? refuse(ENOTCONN, "a channel can use a key only after its handshake")
                   : refuse_right(load_relaxed(rights), needed);
    if (op_is_masked(op->kind) &&
        !(load_relaxed(has_key ? &channel->masked_sizes : &remote->masked_sizes) & length))
        return refuse(EOPNOTSUPP,
                      "this channel has no masked atomics of %" PRIu64
                      " bytes: the verbs provider has none, and mlx5 needs two devices that have that size",
                      length);
    if (has_key && unlikely(!range_fits(op->offset, length, UINT64_MAX)))
        return refuse_range("the address space", op->offset, length, UINT64_MAX);
    if (!has_key && unlikely(!range_fits(op->offset, length, load_relaxed(&remote->length))))
        return refuse_range("the peer's region", op->offset, length, load_relaxed(&remote->length));
    if (unlikely(op_is_atomic(op->kind) &&
                 ((op->offset + (has_key ? 0 : load_relaxed(&remote->misalignment))) & (length - 1))))
        return refuse(
            EINVAL, "an atomic's target must be aligned to %" PRIu64 " bytes, and offset %" PRIu64 " is not",
            length, op->offset);
    return 0;
}

INLINE int check_two_sided(const struct channel *channel, const struct peal_op *op, uint64_t length)
{
    if (op->kind == PEAL_SEND && unlikely((int64_t)length > (int64_t)load_relaxed(&channel->max_send)) &&
        (!op->to || length > load_relaxed(&channel->max_datagram))) {
        explain_send(channel, length, op->to);
        return !op->to && load_relaxed(&channel->max_datagram) ? -EDESTADDRREQ : -EMSGSIZE;
    }
    if (op->kind == PEAL_RECEIVE && unlikely(load_relaxed(&channel->buffer_count) > 0))
        return refuse(EINVAL, "the runtime posts this channel's receives; connect with PEAL_OWN_RECEIVES to "
                              "post them yourself");
    if (op->kind == PEAL_RECEIVE && unlikely(length > INT32_MAX))
        return refuse(EMSGSIZE, "a receive of %" PRIu64 " bytes is too large: it must be under 2 GiB",
                      length);
    return 0;
}

/* What the checks have found of an operation. */
struct checked {
    const struct remote *remote;
    struct channel *channel;
    uint64_t channel_id;
    uint32_t poller_index;
    struct ring_pair *pair;
    uint64_t length;
};

/* A forked child's queue has tables of no slots, so every handle is refused there. `has_key` is is_keyed().
 */
INLINE int check_op(const struct peal_queue *queue, const struct peal_op *op, bool has_key,
                    struct checked *checked)
{
    uint64_t id = op->channel.id;

    if (has_key) {
        if (unlikely(keyed_remote_slot(op->remote.id) >= queue->channel_slots))
            return queue->set ? refuse_remote(op->remote.id) : refuse_in_child();
        id = load_relaxed(&queue->channels[keyed_remote_slot(op->remote.id)].slot.open);
        if (unlikely(keyed_remote_bits(id) != id_index(op->remote.id)))
            return refuse_remote(op->remote.id);
    } else if (is_one_sided(op->kind)) {
        if (unlikely(id_index(op->remote.id) >= queue->remote_slots))
            return queue->set ? refuse_remote(op->remote.id) : refuse_in_child();
        checked->remote = &queue->remotes[id_index(op->remote.id)];
        /*
         * Read first and checked second, so that a stale remote cannot end the channel of its slot's next
         * user. Pairs with REMOTE in runtime/memory/remotes.c.
         */
        id = load_acquire(&checked->remote->channel);
        if (unlikely(!slot_is_open(&checked->remote->slot, op->remote.id)))
            return refuse_remote(op->remote.id);
    } else if (unlikely(id_index(id) >= queue->channel_slots)) {
        return queue->set ? refuse_channel(queue->channels, id) : refuse_in_child();
    }

    struct channel *channel = checked->channel = &queue->channels[id_index(id)];
    checked->channel_id = id;
    /*
     * Also read first. Pairs with OWNER in setup.c. Only a channel's poller can end the channel, so on that
     * thread an open handle stays good.
     */
    checked->poller_index = load_acquire(&channel->poller_index);
    if (unlikely(!slot_is_open(&channel->slot, id)))
        return is_one_sided(op->kind) ? refuse_remote(op->remote.id) : refuse_channel(channel, id);

    const int64_t length = check_bytes(queue, channel, op);
    if (unlikely(length < 0))
        return (int)length;
    checked->length = (uint64_t)length;
    return is_one_sided(op->kind) ? check_one_sided(checked->remote, channel, op, checked->length, has_key)
                                  : check_two_sided(channel, op, checked->length);
}
