/* Opens the runtimes and channels of peal's plays, in a turn's processes. */
#include "perf/bench/own/end.h"

enum {
    MESSAGE_BYTES = 64,
    IDLE_DEPTH = 16,
};

struct endpoint {
    char bytes[PEAL_ENDPOINT_MAX];
    size_t length;
};

static void open_runtime(struct end *end, const struct turn *turn, struct peal_config config)
{
    *end = (struct end){.turn = turn};
    config.provider = PEAL_PROVIDER_SHM;
    config.idle = PEAL_IDLE_SPIN;
    config.send_depth = WINDOW;
    config.receive_size = MESSAGE_BYTES;
    end_check(end, peal_open(&config, &end->runtime));
    end_check(end, peal_queue_open(end->runtime, NULL, &end->queue));
}

static struct peal_channel prepare(const struct end *end, const struct peal_channel_options *options,
                                   struct endpoint *endpoint)
{
    struct peal_channel channel;

    end_check(end, peal_prepare(end->runtime, options, &channel));
    endpoint->length =
        (size_t)end_check(end, peal_endpoint(end->runtime, channel, endpoint->bytes, sizeof endpoint->bytes));
    return channel;
}

static struct peal_channel connect_across(const struct end *end, const struct peal_channel_options *options)
{
    struct endpoint ours = {0}, theirs;
    const struct peal_channel channel = prepare(end, options, &ours);

    turn_exchange(end->turn, &ours, sizeof ours, &theirs, sizeof theirs);
    end_check(end, peal_handshake(end->runtime, channel, theirs.bytes, theirs.length));
    return channel;
}

void end_open_direct(struct end *end, const struct turn *turn, peal_handler *handler, uint32_t receive_depth)
{
    open_runtime(end, turn, *PEAL_CONFIG(.direct_pollers = 1));
    struct peal_channel_options options =
        *PEAL_CHANNEL_OPTIONS(.queue = handler ? NULL : end->queue, .handler = handler, .context = end,
                              .receive_depth = receive_depth);

    end->channel = connect_across(end, &options);
    options.send_depth = options.receive_depth = IDLE_DEPTH;
    for (uint32_t i = 0; i < turn->contender->idle_channels; i++)
        connect_across(end, &options);
}

void end_open_ring_mode(struct end *end, struct end *far, const struct turn *turn, peal_handler *handler)
{
    const cpu_set_t upper = cores_highest(&turn->arena->cores, 1);
    const struct core_list cpus = cores_list(&upper);
    struct endpoint ours, theirs;

    open_runtime(end, turn, *PEAL_CONFIG(.cpus = cpus.text));
    *far = (struct end){.turn = turn};
    end->channel = prepare(end, PEAL_CHANNEL_OPTIONS(.queue = end->queue), &ours);
    far->channel = prepare(end, PEAL_CHANNEL_OPTIONS(.handler = handler, .context = far), &theirs);
    end_check(end, peal_handshake(end->runtime, end->channel, theirs.bytes, theirs.length));
    end_check(end, peal_handshake(end->runtime, far->channel, ours.bytes, ours.length));
}

size_t end_expose(const struct end *end, size_t bytes, uint32_t flags, void **landing,
                  char descriptor[static PEAL_DESCRIPTOR_MAX])
{
    struct peal_region region;

    end_check(end, peal_alloc(end->runtime, bytes, PEAL_REMOTE_WRITE | flags, landing, &region));
    return (size_t)end_check(end, peal_export(end->runtime, region, descriptor, PEAL_DESCRIPTOR_MAX));
}

void end_check_landing(const struct end *end, const void *landing, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++) {
        if (((const uint8_t *)landing)[i] != FILLING)
            turn_fail(end->turn, "byte %zu of %zu was not written", i, bytes);
    }
}
