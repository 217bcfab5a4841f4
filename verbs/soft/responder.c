/* Serves a peer's writes, reads and atomics with the CPU. Runs on the poller, unless responder.h says not. */
#include "verbs/soft/responder.h"

#include <errno.h>

#include "verbs/soft/cpu.h"
#include "verbs/soft/masked.h"

/* A token's address for a region's start. It is aligned like the memory, for the checks of atomics. */
static uint64_t token_origin(const struct region *region, uint64_t shm_key)
{
    const uint64_t scattered = (shm_key >> 32) * UINT64_C(0x9e3779b97f4a7c15) >> 7;

    return scattered * WIDE_ATOMIC_BYTES + region->extents->range.address % WIDE_ATOMIC_BYTES;
}

struct peal_token responder_token(const struct region *region, uint64_t offset)
{
    const uint64_t shm_key = load_relaxed(&region->shm_key);

    return (struct peal_token){token_origin(region, shm_key) + offset, id_index(shm_key), 0};
}

int responder_windows_open(const struct domain *domain, struct windows *windows)
{
    const uint32_t turns = WINDOW_KEY_BIT / power_of_two_from(windows->count);

    (void)domain;
    windows->turn_mask = turns - 1;
    for (uint32_t i = 0; i < windows->count; i++)
        windows->all[i].key = WINDOW_KEY_BIT | i * turns;
    return 0;
}

static uint8_t *hold_window(struct responder *responder, uint32_t key, uint64_t offset, uint64_t length,
                            uint32_t rights)
{
    const struct window *window = window_find_open(connection_windows(responder->connection), key);

    if (!window || (window->rights & responder->access & rights) != rights ||
        !range_fits(offset, length, window->bytes.length))
        return NULL;
    region_hold_again(responder->holds, responder->held = window->bytes.region);
    return window->bytes.address + offset;
}

/* Returns the bytes with their region held, or NULL if the peer may not do this. */
static uint8_t *hold(struct responder *responder, uint64_t key, uint64_t offset, uint64_t length,
                     uint32_t rights)
{
    const bool is_token = key <= UINT32_MAX;

    if (is_token && key & WINDOW_KEY_BIT)
        return hold_window(responder, (uint32_t)key, offset, length, rights);
    if (is_token)
        key = load_relaxed(&region_at(responder->holds->regions, key)->shm_key);

    const struct region *region = region_hold_for_peer(responder->holds, key);
    if (!region)
        return NULL;
    responder->held = id_index(key);
    if (is_token)
        offset -= token_origin(region, key);

    const struct extent *extent = region_extent_at(region, offset);
    if ((load_relaxed(&region->flags) & (responder->access | PEAL_CPU_ATOMICS) & rights) == rights &&
        !(responder->nics & ~region->domains) &&
        range_fits(offset - extent->start, length, extent->range.length))
        return (uint8_t *)(extent->range.address + (offset - extent->start));
    region_drop(responder->holds, responder->held);
    return NULL;
}

uint8_t *responder_hold_target(struct responder *responder, uint64_t key, uint64_t offset, uint64_t length)
{
    return hold(responder, key, offset, length, PEAL_REMOTE_WRITE);
}

/* The write may have come in pieces, and by another connection or a device, so only its ends can be checked.
 */
bool responder_may_have_written(struct responder *responder, uint64_t key, uint64_t end, uint64_t length)
{
    const uint64_t ends[] = {end - length, end - 1};

    for (size_t i = 0; length > 0 && i < ARRAY_LENGTH(ends); i++) {
        if (length > end || !hold(responder, key, ends[i], 1, PEAL_REMOTE_WRITE))
            return false;
        region_drop(responder->holds, responder->held);
    }
    return true;
}

/* Only a descriptor tells its user the bounds. Any other write is refused before its first chunk lands. */
int responder_write(struct responder *responder, uint64_t key, uint64_t offset, const uint8_t *bytes,
                    uint32_t length, uint64_t rest)
{
    if (length == 0)
        return 0;

    uint8_t *target =
        hold(responder, key, offset, key <= UINT32_MAX ? MAX(rest, length) : length, PEAL_REMOTE_WRITE);
    if (!target)
        return -EACCES;
    cpu_follow_earlier_writes();
    copy_bytes(target, bytes, length);
    region_drop(responder->holds, responder->held);
    return 0;
}

/* The caller holds the region. */
static int apply_atomic(const struct responder *responder, enum op_kind kind,
                        const struct request_details *request, const void *masks, uint8_t *target,
                        struct reply *reply)
{
    bool is_whole = true;

    if ((uintptr_t)target % reply->left != 0)
        return -EACCES;
    if (reply->left == WIDE_ATOMIC_BYTES) {
        _Atomic uint32_t *trailer = region_trailer(region_at(responder->holds->regions, responder->held));
        if (trailer)
            masked_announce_wide(&trailer[TRAILER_SERVES_ATOMICS]);
    }

    _Atomic bool *lock = masked_lock(target, reply->left);
    if (op_is_masked(kind)) {
        struct masked_operands operands;
        memcpy(&operands, masks, sizeof operands);
        is_whole = masked_apply(target, (uint32_t)(reply->left / sizeof(uint64_t)),
                                kind == OP_MASKED_FETCH_ADD, &operands, reply->values);
    } else {
        reply->values[0] = cpu_atomic(target, kind == OP_FETCH_ADD, request->operand, request->expected);
    }
    masked_unlock(lock);
    return is_whole ? 0 : -EIO;
}

/* A read is checked now, so that nothing behind a refused one takes effect, and copied when there is room. */
int responder_read(struct responder *responder, enum op_kind kind, uint32_t sequence,
                   const struct request_details *request, const void *operands)
{
    const bool masked = op_is_masked(kind);
    struct reply reply = {sequence, .is_value = kind != OP_READ, .key = request->key,
                          .offset = request->offset};

    reply.left = reply.is_value && !masked ? sizeof(uint64_t) : request->size;
    if (responder->reply_count == RESPONDER_DEPTH ||
        (masked && reply.left != 8 && reply.left != 16 && reply.left != 32))
        return -EPROTO;
    /* A read must not overtake the writes before it. Pairs with a like fence of the region's other users. */
    if (!reply.is_value)
        atomic_thread_fence(memory_order_seq_cst);
    if (reply.left > 0) {
        uint8_t *target = hold(responder, reply.key, reply.offset, reply.left,
                               reply.is_value ? PEAL_REMOTE_ATOMIC | PEAL_CPU_ATOMICS : PEAL_REMOTE_READ);
        if (!target)
            return -EACCES;
        const int result =
            reply.is_value ? apply_atomic(responder, kind, request, operands, target, &reply) : 0;
        region_drop(responder->holds, responder->held);
        if (result < 0)
            return result;
    }
    if (unlikely(responder->tally) && reply.is_value)
        memcpy(responder->tally->results[responder->tally->atomics++ % RESULTS_KEPT], reply.values,
               sizeof reply.values);
    responder->replies[(responder->first_reply + responder->reply_count++) % RESPONDER_DEPTH] = reply;
    return 0;
}

const uint8_t *responder_hold_chunk(struct responder *responder, uint32_t length)
{
    const struct reply *reply = responder_oldest(responder);

    return reply->is_value || length == 0
               ? (const uint8_t *)reply->values
               : hold(responder, reply->key, reply->offset, length, PEAL_REMOTE_READ);
}

bool responder_drop_chunk(struct responder *responder, uint32_t length, bool is_sent)
{
    struct reply *reply = responder_oldest(responder);

    if (!reply->is_value && length > 0)
        region_drop(responder->holds, responder->held);
    if (!is_sent)
        return false;
    reply->offset += length;
    reply->left -= length;
    if (reply->left > 0)
        return false;
    responder->first_reply++;
    responder->reply_count--;
    return true;
}

void responder_import(const struct descriptor *descriptor, struct import *import)
{
    uint64_t offset = 0;

    for (uint32_t i = 0; i < import->extent_count; offset += import->extents[i++].length) {
        import->extents[i].address = offset;
        import->extents[i].key = descriptor->shm_key;
    }
}
