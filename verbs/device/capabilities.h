/* What a device can do. Both the library's refusals and its public report come from here. */
#pragma once

#include <infiniband/verbs.h>
#include <peal/base.h>

#include "ring/base/compiler.h"

enum {
    SGES_MAX = 16,
};

struct capabilities {
    bool hardware;
    bool atomics;
    bool windows;
    bool lacks_send_with_invalidate;
    bool on_demand; /* for sends, receives, reads and writes */
    bool on_demand_implicit;
    bool on_demand_atomics;
    bool iova;           /* work requests can name an MR by another address than its pointer */
    bool on_demand_iova; /* also one that is paged on demand */
    bool dmabuf;
    bool peer_memory;
    bool relaxed_ordering;
    bool passes_writes; /* under adaptive routing, a one-sided request may overtake an earlier write */
    bool indirect_atomics;
    bool dc;
    bool extended_cq;
    bool timestamps;
    uint32_t masked_atomic_sizes; /* of 8 | 16 | 32 */
    uint32_t dc_atomic_sizes;     /* those of them that a DC target serves */
    uint32_t max_inline;
    uint32_t max_sges;
    uint32_t max_indirect_entries; /* in the list of an indirect key; 0 without such keys */
    uint64_t clock_khz;
    uint32_t served_flags; /* from enum peal_region_flags: those that the poller sees to, and no MR has */
    struct srd_capabilities {
        uint32_t rights; /* for which both the device and libefa have an RDMA operation */
        uint32_t max_rdma_bytes;
        bool limits_rnr; /* a QP can be told to give up on a receiver that is not ready */
    } srd;
};

extern const struct capabilities shm_capabilities;

/* Asks the device, and tries what cannot be asked. It leaves nothing behind. Failing sets the message. */
int capabilities_probe(struct ibv_context *context, struct ibv_pd *pd, struct capabilities *capabilities);

/* Takes away what the device can do and the provider cannot. */
void capabilities_narrow(struct capabilities *capabilities, enum peal_provider provider);
