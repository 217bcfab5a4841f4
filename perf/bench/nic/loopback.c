/* Opens a runtime whose channels are connected to each other, on the thread that will write through them. */
#include "perf/bench/nic/loopback.h"

#include <sys/param.h>

enum {
    LEAST_QUEUE_DEPTH = 1024,
    IDLE_DEPTH = 16,
};

bool loopback_connect(struct peal_runtime *runtime, const struct peal_channel_options *options,
                      struct peal_channel pair[static 2])
{
    char endpoints[2][PEAL_ENDPOINT_MAX];
    int lengths[2];

    for (size_t i = 0; i < 2; i++) {
        if (peal_prepare(runtime, options, &pair[i]) < 0 ||
            (lengths[i] = peal_endpoint(runtime, pair[i], endpoints[i], PEAL_ENDPOINT_MAX)) < 0)
            return false;
    }
    return peal_handshake(runtime, pair[0], endpoints[1], (size_t)lengths[1]) == 0 &&
           peal_handshake(runtime, pair[1], endpoints[0], (size_t)lengths[0]) == 0;
}

/* They have no events, so the runtime posts no receives. */
static bool connect_pair(struct peal_runtime *runtime, uint32_t poller, uint32_t depth,
                         struct peal_channel pair[static 2])
{
    return loopback_connect(
        runtime, PEAL_CHANNEL_OPTIONS(.poller = poller, .send_depth = depth, .receive_depth = depth), pair);
}

static bool connect_all(struct loopback *loopback, struct loopback_shape shape)
{
    struct peal_runtime *runtime = loopback->runtime;
    struct peal_channel pair[2];
    struct peal_region region;
    char descriptor[PEAL_DESCRIPTOR_MAX];
    void *landing;
    int length;

    if (peal_alloc(runtime, sizeof *loopback->landing, PEAL_REMOTE_WRITE | PEAL_SHARED, &landing, &region) <
            0 ||
        (length = peal_export(runtime, region, descriptor, sizeof descriptor)) < 0)
        return false;
    loopback->landing = landing;
    for (uint32_t i = 0; i < shape.busy_channels; i++) {
        if ((i % 2 == 0 && !connect_pair(runtime, shape.poller, 0, pair)) ||
            peal_import(runtime, pair[i % 2], descriptor, (size_t)length, &loopback->remotes[i]) < 0)
            return false;
    }
    for (uint32_t i = 0; i < shape.idle_channels; i += 2) {
        if (!connect_pair(runtime, shape.poller, IDLE_DEPTH, pair))
            return false;
    }
    return true;
}

enum status loopback_join(struct loopback *loopback, struct peal_runtime *runtime, bool is_direct,
                          struct loopback_shape shape)
{
    const struct peal_queue_options *options =
        PEAL_QUEUE_OPTIONS(.poller = is_direct ? shape.poller : 0,
                           .channel_cap = MAX(shape.outstanding, LEAST_QUEUE_DEPTH));

    *loopback = (struct loopback){runtime, .word = UINT64_MAX,
                                  .remotes = allocate(shape.busy_channels, sizeof *loopback->remotes)};
    if (peal_queue_open(runtime, options, &loopback->queue) < 0 || !connect_all(loopback, shape))
        return fail("%s", peal_error());
    return STATUS_OK;
}

void loopback_leave(struct loopback *loopback)
{
    if (loopback->queue)
        peal_queue_close(loopback->queue);
    free(loopback->remotes);
}

enum status loopback_open(struct loopback *loopback, struct peal_config config, struct loopback_shape shape)
{
    struct peal_runtime *runtime;

    config.idle = PEAL_IDLE_SPIN;
    config.direct_pollers = 1;
    for (config.queue_depth = LEAST_QUEUE_DEPTH; config.queue_depth < shape.outstanding;)
        config.queue_depth *= 2;
    if (peal_open(&config, &runtime) < 0)
        return fail("%s", peal_error());
    return loopback_join(loopback, runtime, true, shape);
}
