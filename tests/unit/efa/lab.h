/* What the efa provider's tests ask of the software EFA. */
#pragma once

#include "tests/conformance/common.h"
#include "tests/lab/nic/nic.h"
#include "verbs/endpoint.h"

#define CONFIGURE(field, value)                      \
    do {                                             \
        struct nic_settings settings_;               \
        nic_control()->get_settings(&settings_);     \
        settings_.field = (value);                   \
        OK(nic_control()->set_settings(&settings_)); \
    } while (0)

static const struct variant direct = {"direct", .direct = true};

static inline struct nic_counters counted(void)
{
    struct nic_counters counters;

    OK(nic_control()->counters(NIC_ALL, &counters));
    return counters;
}

/* For a channel that is prepared. */
static inline struct endpoint endpoint_of(const struct end *end)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];
    struct endpoint endpoint;

    OK(endpoint_decode(&endpoint, bytes, OK(peal_endpoint(end->runtime, end->channel, bytes, sizeof bytes))));
    return endpoint;
}

static inline int shake_with(const struct end *end, struct endpoint peer)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];

    return peal_handshake(end->runtime, end->channel, bytes, OK(endpoint_encode(&peer, bytes, sizeof bytes)));
}
