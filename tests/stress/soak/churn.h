/* A client thread of the soak: for one epoch, it connects, plays and disconnects. */
#pragma once

#include "tests/support/rig/server.h"

enum {
    SERVERS = 2,
};

/* Small tables, since a table's memory is touched until each slot has had a turn. */
#define SOAK_CONFIG .max_channels = 48, .max_regions = 96, .receive_size = MESSAGE_BYTES

struct churner {
    struct peal_runtime *runtime; /* NULL to open one for the epoch */
    uint32_t poller;              /* a direct one for it to step, or 0 */
    const struct server *servers;
    int64_t deadline_ns;
    uint64_t random;
    uint64_t connections;
    uint64_t operations;
    uint64_t cancelled;
    struct worker worker;
};

/* For worker_start(), with a struct churner. It leaves nothing open. */
void churn(void *argument);
