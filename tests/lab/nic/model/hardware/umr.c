/* What changes a window or an indirect key: a UMR WQE, or a peer's send with invalidate. Within a pass. */
#include "tests/lab/nic/model/model.h"

#include <string.h>

#define MASK(field) MLX5_WQE_UMR_CTRL_MKEY_MASK_##field
#define FLAG(name) MLX5_WQE_UMR_CTRL_FLAG_##name

enum {
    KNOWN_FLAGS = FLAG(INLINE) | FLAG(CHECK_FREE) | FLAG(TRNSLATION_OFFSET) | FLAG(CHECK_QPN),
    RIGHTS_MASK =
        MASK(ACCESS_LOCAL_WRITE) | MASK(ACCESS_REMOTE_READ) | MASK(ACCESS_REMOTE_WRITE) | MASK(ACCESS_ATOMIC),
    RIGHTS_SHIFT = 15, /* from a right's bit in the context to its bit in the mask */
    KNOWN_MASK = MASK(LEN) | MASK(START_ADDR) | MASK(MKEY) | MASK(QPN) | MASK(FREE) | RIGHTS_MASK,
    VARIANT_MASK = 0xff,
};

struct umr {
    uint32_t key;
    uint64_t mask;
    uint32_t count;
    const struct mlx5_wqe_umr_ctrl_seg *control;
    const struct mlx5_wqe_mkey_context_seg *context;
    const struct mlx5_wqe_umr_klm_seg *entries;
};

static struct umr parse(const struct work *work)
{
    const struct mlx5_wqe_ctrl_seg *header = (const void *)work->wqe;
    const struct mlx5_wqe_umr_ctrl_seg *control = (const void *)(header + 1);
    return (struct umr){
        .key = be32toh(header->imm),
        .mask = be64toh(control->mkey_mask),
        .count = be16toh(control->klm_octowords),
        .control = control,
        .context = (const void *)(control + 1),
        .entries = (const void *)(work->wqe + work->data_offset),
    };
}

static bool is_zero(const void *bytes, size_t length)
{
    static const uint8_t zeros[NIC_MAX_WQE_BYTES];
    return memcmp(bytes, zeros, length) == 0;
}

/* What is malformed about a UMR that has at least its headers, or NULL. */
const char *umr_fault(const struct work *work)
{
    struct umr umr = parse(work);
    const struct mlx5_wqe_umr_ctrl_seg *control = umr.control;
    if (!(control->flags & FLAG(INLINE)) || control->flags & ~KNOWN_FLAGS || control->translation_offset)
        return "is a UMR that is not inline, or has unknown flags or an offset";
    if (!(umr.mask & MASK(FREE)) || umr.mask & ~(uint64_t)KNOWN_MASK)
        return "is a UMR whose mask lacks the free bit, or has unknown ones";
    if (!is_zero(control->rsvd0, sizeof control->rsvd0) || !is_zero(control->rsvd1, sizeof control->rsvd1))
        return "is a UMR whose reserved fields are not zero";
    if (work->wqe_bytes % MLX5_SEND_WQE_BB ||
        work->wqe_bytes != work->data_offset + umr.count * SEGMENT_BYTES)
        return "is a UMR whose list is not of the stated size, in whole blocks";

    uint32_t used = 0;
    for (; used < umr.count && umr.entries[used].byte_count; used++)
        if (be32toh(umr.entries[used].byte_count) > MAX_KLM_BYTES)
            return "is a UMR with an entry of over 2 GiB";
    if (!is_zero(umr.entries + used, (size_t)(umr.count - used) * SEGMENT_BYTES))
        return "is a UMR whose list is not padded with zeros";
    return NULL;
}

static unsigned rights_after(const struct indirect *indirect, const struct umr *umr)
{
    unsigned changed = indirect_rights((uint8_t)((umr->mask & RIGHTS_MASK) >> RIGHTS_SHIFT));
    return (indirect->access & ~changed) | (indirect_rights(umr->context->access_flags) & changed);
}

/* The MR or the indirect key that a window is to be bound to, or NULL if it may not be. */
static struct object *find_target(const struct indirect *window, const struct umr *umr)
{
    if (!umr->count || !umr->entries[0].byte_count || umr->entries[1].byte_count)
        return NULL;

    uint32_t key = be32toh(umr->entries->mkey), bytes = be32toh(umr->entries->byte_count);
    uint64_t address = be64toh(umr->entries->address);
    bool writes = rights_after(window, umr) & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
    unsigned needed = writes ? IBV_ACCESS_LOCAL_WRITE : 0;
    struct mr *mr = mr_find(key);
    if (mr) {
        needed |= mr->dmabuf ? 0 : IBV_ACCESS_MW_BIND;
        bool allows = mr->pd == window->pd && (mr->access & needed) == needed;
        return allows && mr_contains(mr, address, bytes) ? &mr->object : NULL;
    }

    struct indirect *mkey = indirect_find(key);
    bool allows = mkey && mkey->object.kind == OBJECT_MKEY && mkey->pd == window->pd &&
                  (mkey->access & needed) == needed;
    return allows && lies_within(address, bytes, mkey->address, mkey->bytes) ? &mkey->object : NULL;
}

static void apply(struct indirect *indirect, const struct umr *umr)
{
    uint32_t qp_and_variant = be32toh(umr->context->qpn_mkey);
    if (umr->mask & MASK(MKEY))
        indirect->key = (indirect->key & ~(uint32_t)VARIANT_MASK) | (qp_and_variant & VARIANT_MASK);
    if (umr->mask & MASK(QPN))
        indirect->qp_number = qp_and_variant >> 8;
    if (umr->mask & MASK(START_ADDR))
        indirect->address = be64toh(umr->context->start_addr);
    if (umr->mask & MASK(LEN))
        indirect->bytes = be64toh(umr->context->len);
    indirect->access = rights_after(indirect, umr);
    memcpy(indirect->entries, umr->entries, umr->count * sizeof umr->entries[0]);
}

/* Returns a syndrome. Only an invalidation must name the key's low byte rightly, since it clears that byte.
 */
uint8_t umr_execute(struct qp *qp, const struct work *work)
{
    struct umr umr = parse(work);
    struct indirect *indirect = indirect_at_index(umr.key);
    bool invalidates = umr.context->free & MLX5_WQE_MKEY_CONTEXT_FREE;
    if (!indirect || !indirect->takes_umr || indirect->pd != qp->pd || umr.count > indirect->capacity ||
        (invalidates && indirect->key != umr.key) ||
        (umr.control->flags & FLAG(CHECK_FREE) && !indirect->is_free) ||
        (umr.control->flags & FLAG(CHECK_QPN) && !indirect_serves(indirect, qp->number)))
        return SYNDROME(MW_BIND_ERR);

    struct object *target = NULL;
    if (!invalidates && indirect->object.kind == OBJECT_WINDOW && !(target = find_target(indirect, &umr)))
        return SYNDROME(MW_BIND_ERR);

    indirect_invalidate(indirect);
    apply(indirect, &umr);
    if (invalidates) {
        COUNT(qp, local_invalidations);
        return 0;
    }
    indirect->is_free = false;
    indirect->bound_to = target;
    if (target) {
        target->users++;
        nic.counters.bound_windows++;
    }
    COUNT(qp, binds);
    return 0;
}

bool umr_invalidate_for_peer(struct qp *qp, uint32_t key)
{
    struct indirect *indirect = indirect_find(key);
    if (!indirect || !indirect->takes_remote_invalidation || indirect->pd != qp->pd ||
        !indirect_serves(indirect, qp->number))
        return false;
    indirect_invalidate(indirect);
    COUNT(qp, remote_invalidations);
    return true;
}
