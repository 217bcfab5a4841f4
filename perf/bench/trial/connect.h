/* Sets up channels and regions for the benchmark's programs, on any thread. Each dies if peal fails. */
#pragma once

#include "perf/common/status.h"

/* This and `exposed` can be copied to another process. */
struct endpoint {
    struct peal_channel channel;
    char bytes[PEAL_ENDPOINT_MAX];
    size_t length;
};

struct exposed {
    void *memory;
    char descriptor[PEAL_DESCRIPTOR_MAX];
    size_t length;
};

static inline struct endpoint prepare(struct peal_runtime *runtime,
                                      const struct peal_channel_options *options)
{
    struct endpoint endpoint = {0};

    must(peal_prepare(runtime, options, &endpoint.channel));
    endpoint.length =
        (size_t)must(peal_endpoint(runtime, endpoint.channel, endpoint.bytes, sizeof endpoint.bytes));
    return endpoint;
}

/* Connects two new channels of this process to each other. The runtimes may be the same. */
static inline void connect_pair(struct peal_runtime *runtime, const struct peal_channel_options *options,
                                struct peal_runtime *other_runtime,
                                const struct peal_channel_options *other_options,
                                struct peal_channel pair[static 2])
{
    const struct endpoint one = prepare(runtime, options), other = prepare(other_runtime, other_options);

    must(peal_handshake(runtime, one.channel, other.bytes, other.length));
    must(peal_handshake(other_runtime, other.channel, one.bytes, one.length));
    pair[0] = one.channel;
    pair[1] = other.channel;
}

/* Allocates a region, and exports it. */
static inline struct exposed expose(struct peal_runtime *runtime, size_t bytes, uint32_t flags)
{
    struct exposed exposed = {0};
    struct peal_region region;

    must(peal_alloc(runtime, bytes, flags, &exposed.memory, &region));
    exposed.length =
        (size_t)must(peal_export(runtime, region, exposed.descriptor, sizeof exposed.descriptor));
    return exposed;
}

static inline struct peal_remote import(struct peal_runtime *runtime, struct peal_channel channel,
                                        const struct exposed *exposed)
{
    struct peal_remote remote;

    must(peal_import(runtime, channel, exposed->descriptor, exposed->length, &remote));
    return remote;
}
