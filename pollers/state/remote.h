/* Imported regions, and the remotes that peal_remote_of() makes without a slot. Each field names its owner.
 */
#pragma once

#include "pollers/state/channel.h"

/* An imported region. The poller of its channel owns it, but for the fields that say otherwise. */
struct remote {
    /* Read by submitting threads, as a channel's first fields are. */
    struct slot slot;
    _Atomic uint32_t rights;
    _Atomic uint32_t misalignment; /* of its start, for atomics */
    _Atomic uint64_t length;
    _Atomic uint64_t channel;
    _Atomic uint32_t masked_sizes;
    _Atomic uint32_t place; /* the channel's, until the channel begins to end; then 0 */

    uint64_t copy_limit; /* `length` + 1 if every copied write takes one work request; else 0 */
    struct channel *home;
    struct remote_extent *extents;
    struct remote_extent only;
    struct mailbox_message message; /* to `unimports`, and then to `unimported` */
    void (*when_unused)(struct mailbox_message *message);

    /* Under the runtime's lock. */
    struct list node;
    struct peer_mapping *mapping; /* NULL unless the region is shared */
    bool lingers; /* unimported, but the poller is not told while a submit ring names the remote */

    struct request marker; /* goes through the backlog when the remote is unimported */
};

/* Further bits of a remote's `rights`: why it lacks rights that the peer's region has. */
enum {
    WITHHELD_ATOMICS = 1 << 16,
    WITHHELD_BY_ACCESS = 1 << 17,
    WITHHELD_BY_DEPTH = 1 << 18,
    WITHHELD_BY_DEVICE = 1 << 19,
    WITHHELD_BY_UC = 1 << 20,
    WITHHELD_BY_UD = 1 << 21,
    WITHHELD_BY_RAILS = 1 << 22,
};

/* What is left of a remote's rights on a QP of this type and read depth. */
static inline uint32_t terms_allow(const struct terms *terms, uint32_t rights)
{
    if (terms->type == CONNECTION_UD)
        return WITHHELD_BY_UD;
    if (terms->read_depth > 0)
        return rights;
    return (rights & ~(uint32_t)(PEAL_REMOTE_READ | PEAL_REMOTE_ATOMIC)) |
           (terms->type == CONNECTION_UC ? WITHHELD_BY_UC : WITHHELD_BY_DEPTH);
}

INLINE struct remote *remote_at(const struct poller_set *set, uint64_t id)
{
    return table_at(&set->remotes, id, sizeof(struct remote));
}

/* The low half of the id of every remote that peal_remote_of() makes for a channel. */
INLINE uint32_t keyed_remote_bits(uint64_t channel_id)
{
    return (uint32_t)(channel_id >> 16 | channel_id) | KEYED_REMOTE_BIT;
}

/* The slot of such a remote's channel. */
INLINE uint32_t keyed_remote_slot(uint64_t remote_id)
{
    return (uint16_t)remote_id;
}
