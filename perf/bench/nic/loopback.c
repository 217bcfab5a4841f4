/* Opens a runtime whose channels are connected to each other, on the thread that will write through them. */
#include "perf/bench/nic/loopback.h"

#include <sys/param.h>

enum {
    LEAST_QUEUE_DEPTH = 1024,
    IDLE_DEPTH = 16,
};

/* The channels have no queue or handler, so the runtime posts no receives. */
static void connect_silent_pair(struct peal_runtime *runtime, uint32_t poller, uint32_t depth,
                                struct peal_channel pair[static 2])
{
    const struct peal_channel_options *options =
        PEAL_CHANNEL_OPTIONS(.poller = poller, .send_depth = depth, .receive_depth = depth);

    connect_pair(runtime, options, runtime, options, pair);
}

struct loopback loopback_join(struct peal_runtime *runtime, bool is_direct, struct loopback_shape shape)
{
    struct loopback loopback = {runtime, .word = UINT64_MAX,
                                .remotes = allocate(shape.busy_channels, sizeof *loopback.remotes)};
    struct peal_channel pair[2];

    must(peal_queue_open(runtime,
                         PEAL_QUEUE_OPTIONS(.poller = is_direct ? shape.poller : 0,
                                            .channel_cap = MAX(shape.outstanding, LEAST_QUEUE_DEPTH)),
                         &loopback.queue));
    const struct exposed exposed = expose(runtime, sizeof *loopback.landing, PEAL_REMOTE_WRITE | PEAL_SHARED);

    loopback.landing = exposed.memory;
    for (uint32_t i = 0; i < shape.busy_channels; i++) {
        if (i % 2 == 0)
            connect_silent_pair(runtime, shape.poller, 0, pair);
        loopback.remotes[i] = import(runtime, pair[i % 2], &exposed);
    }
    for (uint32_t i = 0; i < shape.idle_channels; i += 2)
        connect_silent_pair(runtime, shape.poller, IDLE_DEPTH, pair);
    return loopback;
}

struct loopback loopback_open(struct peal_config config, struct loopback_shape shape)
{
    struct peal_runtime *runtime;

    config.idle = PEAL_IDLE_SPIN;
    config.direct_pollers = 1;
    for (config.queue_depth = LEAST_QUEUE_DEPTH; config.queue_depth < shape.outstanding;)
        config.queue_depth *= 2;
    must(peal_open(&config, &runtime));
    return loopback_join(runtime, true, shape);
}
