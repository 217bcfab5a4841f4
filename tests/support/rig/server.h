/* A flow queue that listens, on a thread of its own. */
#pragma once

#include "tests/support/rig/flow_queue.h"

struct server {
    /* Set by the test. */
    struct peal_runtime *runtime;
    uint32_t poller; /* a direct one for it to step, or 0 */
    uint32_t channel_flags;
    int64_t resume_timeout_ns;

    char address[128];
    struct worker worker;
    atomic_bool listening;
    atomic_bool stop;
};

/* Its flows are of up to LONGEST_OPERATION. */
void server_start(struct server *server);
void server_stop(struct server *server);
