/* A client and its servers, in each variant. All are forked, so that none inherits a runtime or a device. */
#pragma once

#include "tests/conformance/common.h"

enum {
    SERVERS_MAX = 2
};

struct scene {
    void (*setup)(void); /* in every process, before anything else */
    void (*server)(struct end *end);
    /* It has an end for each server, all on one queue. */
    void (*client)(struct end *ends, const pid_t *servers);
    size_t server_count; /* 1 by default */
    int server_status;   /* as child_join() gives it */
    int64_t client_peer_timeout_ns;
};

void scene_play(struct scene scene);
