/* Limits on options that other code also relies on. */
#pragma once

enum {
    POLLERS_MAX = 256,
    PEER_TIMEOUT_MIN_NS = 10000000,
};
