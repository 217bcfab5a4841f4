/* The rarer checks of an operation, and the error text of each refusal. Runs on the queue's thread. */
#include "pollers/queue/checks.h"

#include "pollers/state/subscription.h"

void explain_channel(const struct channel *channel, uint64_t id)
{
    error_format(0, "channel %#" PRIx64 " %s", id,
                 load_relaxed(&channel->slot.id) == id ? "has ended; peal_channel_info() has the cause"
                                                       : why_no_channel(id));
}

void explain_remote(uint64_t id)
{
    error_format(
        0, "remote %#" PRIx64 " is unimported, has ended with its channel, or is not of this runtime", id);
}

void explain_range(const char *what, uint64_t offset, uint64_t length, uint64_t size)
{
    error_format(0, "%" PRIu64 " bytes at offset %" PRIu64 " do not fit %s, which has %" PRIu64, length,
                 offset, what, size);
}

void explain_domain(const struct channel *channel, const struct region *region, uint64_t id)
{
    const int domain = __builtin_ctzll(load_relaxed(&channel->domain_bit)) % PINNED_SHIFT;

    if (domain >= DOMAINS_MAX)
        error_format(0,
                     "region %#" PRIx64 " is not registered in all of this channel's rails, domains 1 to %d",
                     id, domain - DOMAINS_MAX);
    else if (load_relaxed(&region->usable_in) >> domain & 1)
        error_format(
            0,
            "region %#" PRIx64
            " has PEAL_ON_DEMAND or PEAL_IMPLICIT, and a channel with PEAL_UNRELIABLE needs pinned memory",
            id);
    else
        error_format(0,
                     "region %#" PRIx64
                     " is not registered in this channel's domain, %d (0 is shm and tcp, which "
                     "need memory that the CPU can reach)",
                     id, domain);
}

void explain_send(const struct channel *channel, uint64_t length, bool has_address)
{
    if (load_relaxed(&channel->max_datagram) == 0)
        error_format(0,
                     "a send of %" PRIu64
                     " bytes is too large: the peer's receive_size and the port allow %" PRIu64,
                     length, load_relaxed(&channel->max_send));
    else if (has_address)
        error_format(0, "a datagram of %" PRIu64 " bytes is too large: the MTU is %u", length,
                     load_relaxed(&channel->max_datagram));
    else
        error_format(0, "a send on a channel with PEAL_DATAGRAMS needs an address: give peal_submit() or "
                        "peal_commit_to() its `to`");
}

int refuse_right(uint32_t rights, uint32_t needed)
{
    if (rights & WITHHELD_BY_RAILS)
        return refuse(EOPNOTSUPP, "a bare key is of one domain, so a channel with rails takes none; use "
                                  "peal_export() or peal_grant(), and peal_import()");
    if (rights & WITHHELD_BY_UD)
        return refuse(EOPNOTSUPP, "a channel with PEAL_DATAGRAMS has no writes, reads or atomics");
    if (needed != PEAL_REMOTE_WRITE && rights & WITHHELD_BY_UC)
        return refuse(EOPNOTSUPP, "a channel with PEAL_UNRELIABLE has no %s",
                      needed == PEAL_REMOTE_READ ? "reads" : "atomics");
    if (needed != PEAL_REMOTE_WRITE && rights & WITHHELD_BY_DEPTH)
        return refuse(EACCES,
                      "the peer serves no reads or atomics on this channel: the agreed read_depth is 0");
    if (needed == PEAL_REMOTE_ATOMIC && rights & WITHHELD_ATOMICS)
        return refuse(EOPNOTSUPP, "this channel cannot do atomics on that region: a device has none, or the "
                                  "region takes them from the other kind of agent (see PEAL_CPU_ATOMICS)");
    if (needed == PEAL_REMOTE_ATOMIC && rights & WITHHELD_BY_DEVICE)
        return refuse(EOPNOTSUPP,
                      "the peer's region takes atomics only through another of its devices: the first "
                      "that has them, unless all report IBV_ATOMIC_GLOB");
    return refuse(EACCES, "the peer's region%s lacks %s",
                  rights & WITHHELD_BY_ACCESS ? ", or its channel's access," : "",
                  needed == PEAL_REMOTE_READ    ? "PEAL_REMOTE_READ"
                  : needed == PEAL_REMOTE_WRITE ? "PEAL_REMOTE_WRITE"
                                                : "PEAL_REMOTE_ATOMIC");
}

uint32_t count_extents(const struct region *region, uint64_t offset, uint64_t length)
{
    /* Pairs with the store in verbs/memory/region.c. */
    const _Atomic uint64_t *ends = load_acquire(&region->ends);
    uint32_t count = 1;

    for (uint32_t i = 0; ends && i + 1 < load_relaxed(&region->extent_count); i++) {
        const uint64_t end = load_relaxed(&ends[i]);
        count += end > offset && end < offset + length;
    }
    return count;
}

int check_shape(const struct peal_op *op)
{
    const bool masked = op_is_masked(op->kind);
    const uint32_t max_slices = is_one_sided(op->kind) ? PEAL_TRANSFER_SLICES_MAX : PEAL_SLICES_MAX;
    uint64_t reserved = 0;

    for (size_t i = 0; i < ARRAY_LENGTH(op->reserved); i++)
        reserved |= op->reserved[i];
    if (op->kind < PEAL_SEND || (op->kind > PEAL_MASKED_COMPARE_SWAP && op->kind != PEAL_RECEIVE) ||
        reserved != 0)
        return refuse(EINVAL, "the operation's kind (%u) is unknown, or its reserved fields are not zero",
                      op->kind);
    if (op->slice_count > max_slices || (op->slice_count > 0 && !op->slices))
        return refuse(EINVAL, "slice_count is %u: the most is %u, and slices may not be NULL",
                      op->slice_count, max_slices);
    if (op->flags & PEAL_INVALIDATE && op->flags & PEAL_IMMEDIATE)
        return refuse(EINVAL, "a send takes PEAL_IMMEDIATE or PEAL_INVALIDATE, and not both");
    if (masked != (op->masked != NULL) || (masked && op->length != 8 && op->length != 16 && op->length != 32))
        return refuse(
            EINVAL,
            "a masked atomic, and nothing else, takes masked operands; its length must be 8, 16 or 32");
    if ((!is_copy(op) && op->kind != PEAL_SEND && (op->data || (op->length > 0 && !masked))) ||
        (op_is_atomic(op->kind) && op->slice_count > 0))
        return refuse(
            EINVAL, "a write takes data or slices, a read or a receive takes slices, and an atomic neither");
    return 0;
}

int check_against_type(const struct channel *channel, const struct peal_op *op)
{
    const struct peal_datagram_address *to = op->to;

    if (op->flags & PEAL_INVALIDATE && load_relaxed(&channel->place) & PLACE_UNRELIABLE)
        return refuse(EOPNOTSUPP, "a channel with PEAL_UNRELIABLE or PEAL_DATAGRAMS has no PEAL_INVALIDATE");
    if (op->flags & PEAL_INVALIDATE && load_relaxed(&channel->place) & PLACE_NO_INVALIDATE)
        return refuse(
            EOPNOTSUPP,
            "this channel's qp_type, or the driver of its NIC, cannot send with PEAL_INVALIDATE; send "
            "without it, and let the peer close its window");
    if (to && (op->kind != PEAL_SEND || load_relaxed(&channel->max_datagram) == 0))
        return refuse(EINVAL, "`to` is only for a send on a channel with PEAL_DATAGRAMS");
    if (to && (to->qp_number == 0 || to->qp_number >> 24 || to->lid > UINT16_MAX || to->qkey > INT32_MAX ||
               to->reserved))
        return refuse(
            EINVAL,
            "`to` has the qp_number %#x, the lid %#x and the qkey %#x: they take 24, 16 and 31 bits, "
            "the first is never 0, and `reserved` always is",
            to->qp_number, to->lid, to->qkey);
    return 0;
}

int check_window(const struct poller_set *set, const struct channel *channel, const struct peal_op *op)
{
    if (load_relaxed(&channel->window_turn_mask) == 0)
        return refuse(EINVAL, "this channel has no windows; get them from peal_window_alloc()");
    if (op->kind == PEAL_WINDOW_CLOSE)
        return 0;

    const struct peal_slice slice = *op->slices;
    const struct region *region = region_at(&set->regions, slice.region.id);
    if (op->offset == 0 || op->offset & ~(uint64_t)(PEAL_REMOTE_READ | PEAL_REMOTE_WRITE) ||
        slice.length == 0)
        return refuse(EINVAL, "a window needs at least one byte, and rights of PEAL_REMOTE_READ and _WRITE");
    if (slice.length > WINDOW_BYTES_MAX)
        return refuse(EMSGSIZE, "a window of %" PRIu64 " bytes is too large: the most is 2 GiB",
                      slice.length);
    if (!(load_relaxed(&region->flags) & PEAL_WINDOWS))
        return refuse(EACCES, "the region lacks PEAL_WINDOWS");
    if (count_extents(region, slice.offset, slice.length) > 1)
        return refuse(EINVAL, "a window must lie in one extent of its region");
    return 0;
}
