/* A runtime's one rdma_cm event channel, and who hears each event. The control thread's. */
#pragma once

#include <rdma/rdma_cma.h>

#include "runtime/connect/handshake/handshake.h"

struct cm_context {
    struct rdma_event_channel *events;
    struct watch watch;
    struct list services;
};

/* An event that has been acknowledged, so that whoever hears it may destroy its ID. */
struct cm_event {
    enum rdma_cm_event_type type;
    int status; /* a negative errno; or the reason for a rejection */
    struct rdma_cm_id *id;
    /* These come with a request, a reply or a rejection. */
    uint32_t peer_serves; /* reads and atomics at once */
    uint32_t peer_asks;
    size_t length; /* with the padding */
    uint8_t data[UINT8_MAX];
};

/* The context of an ID. A listener's hears the requests too. */
struct cm_id {
    struct rdma_cm_id *id;
    void (*hear)(struct cm_id *cm_id, const struct cm_event *event);
};

/* Makes its ID. Either way, cm_id_close() may follow. */
int cm_id_open(struct cm_id *cm_id, struct peal_runtime *runtime);
void cm_id_close(struct cm_id *cm_id);

/* Of an ID that is bound or resolved. One on a wildcard address has no device. */
struct cm_route cm_route_of(const struct rdma_cm_id *id);
