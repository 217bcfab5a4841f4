/* Limits on options that other code also relies on. */
#ifndef PEAL_RUNTIME_CONFIG_BOUNDS_H
#define PEAL_RUNTIME_CONFIG_BOUNDS_H

enum {
    POLLERS_MAX = 256,
    PEER_TIMEOUT_MIN_NS = 10000000,
};

#endif
