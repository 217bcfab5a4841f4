/* Prepares channels one at a time, and lets a test change an endpoint on its way to the peer. */
#pragma once

#include "tests/unit/support/lab.h"
#include "verbs/endpoint.h"

static inline void prepare(struct end *end)
{
    OK(peal_prepare(end->runtime, PEAL_CHANNEL_OPTIONS(.queue = end->queue), &end->channel));
}

static inline struct endpoint endpoint_of(const struct end *end)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];
    struct endpoint endpoint;

    OK(endpoint_decode(&endpoint, bytes, OK(peal_endpoint(end->runtime, end->channel, bytes, sizeof bytes))));
    return endpoint;
}

static inline int handshake_with(const struct end *end, struct endpoint peer)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];

    return peal_handshake(end->runtime, end->channel, bytes, OK(endpoint_encode(&peer, bytes, sizeof bytes)));
}
