/* Opens the runtimes and channels of peal's plays, in a turn's processes. */
#include "perf/bench/shm/end.h"

#include <sys/resource.h>

enum {
    IDLE_DEPTH = 16,
};

struct endpoint {
    char bytes[PEAL_ENDPOINT_MAX];
    size_t length;
};

static void open_runtime(struct end *end, const struct trial *trial, struct peal_config config)
{
    *end = (struct end){.trial = trial};
    config.provider = PEAL_PROVIDER_SHM;
    config.idle = trial->contender->adaptive ? PEAL_IDLE_ADAPTIVE : PEAL_IDLE_SPIN;
    end_check(end, peal_open(&config, &end->runtime));
    end_check(end, peal_queue_open(end->runtime, NULL, &end->queue));
}

static void prepare_sends(struct end *end)
{
    const struct contender *contender = end->trial->contender;

    end->buffers = buffers_open(end->trial);
    end->send_flags = contender->completes ? 0 : PEAL_QUIET;
    end->timeout_ns = contender->polls ? 0 : end->trial->responds ? PEAL_MILLISECOND : PEAL_FOREVER;
    end->sends_slices = contender->sliced || end->buffers.bytes > PEAL_COPY_MAX;
    if (end->sends_slices)
        end_check(end, peal_register(end->runtime, end->buffers.inbox, BUFFERS_BYTES, 0, &end->region));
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

    trial_exchange(end->trial, &ours, sizeof ours, &theirs, sizeof theirs);
    end_check(end, peal_handshake(end->runtime, channel, theirs.bytes, theirs.length));
    return channel;
}

/* The peer is a new runtime in this process. It sends one message, which proves the link, and no more. */
static void add_idle_peer(const struct end *end)
{
    struct end peer;
    struct endpoint ours, theirs;
    struct peal_completion greeting;

    open_runtime(&peer, end->trial, *PEAL_CONFIG(.direct_pollers = 1, .max_channels = 1, .max_regions = 16));
    const struct peal_channel channel = prepare(end, PEAL_CHANNEL_OPTIONS(.queue = end->queue), &ours);

    peer.channel = prepare(&peer, PEAL_CHANNEL_OPTIONS(.queue = peer.queue, .receive_depth = 1), &theirs);
    end_check(end, peal_handshake(end->runtime, channel, theirs.bytes, theirs.length));
    end_check(end, peal_handshake(peer.runtime, peer.channel, ours.bytes, ours.length));
    end_check(end, peal_send_copy(peer.queue, peer.channel, "", 1, 0, PEAL_QUIET));
    while (end_check(end, peal_reap(end->queue, &greeting, 1, 0)) == 0) {
        end_serve(&peer);
        sched_yield(); /* to the control threads */
    }
    end_check(end, peal_release(end->queue, &greeting));
}

/* A hundred runtimes and their links need more than the usual 1,024. */
static void allow_all_descriptors(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

void end_open_direct(struct end *end, const struct trial *trial, peal_handler *handler)
{
    const struct contender *contender = trial->contender;

    allow_all_descriptors();
    open_runtime(end, trial, *PEAL_CONFIG(.direct_pollers = contender->second_poller ? 2 : 1));
    prepare_sends(end);
    for (uint32_t i = 0; i < contender->idle_peers; i++)
        add_idle_peer(end);
    struct peal_channel_options options =
        *PEAL_CHANNEL_OPTIONS(.flags = contender->channel_flags, .queue = handler ? NULL : end->queue,
                              .handler = handler, .context = end);

    if (contender->deep) {
        options.send_depth = WINDOW;
        options.receive_depth = RING_ENTRIES;
        options.receive_size = LINE_BYTES;
    }
    end->channel = connect_across(end, &options);
    options.send_depth = options.receive_depth = IDLE_DEPTH;
    options.receive_size = LINE_BYTES;
    for (uint32_t i = 0; i < contender->idle_channels; i++)
        connect_across(end, &options);
}

void end_open_ring_mode(struct end *end, struct end *far, const struct trial *trial, peal_handler *handler)
{
    const cpu_set_t upper = cores_highest(&trial->setup->cores, 1);
    const struct core_list cpus = cores_list(&upper);
    struct endpoint ours, theirs;

    open_runtime(end, trial, *PEAL_CONFIG(.cpus = cpus.text));
    *far = (struct end){.trial = trial, .runtime = end->runtime};
    prepare_sends(end);
    prepare_sends(far);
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
            trial_fail(end->trial, "byte %zu of %zu was not written", i, bytes);
    }
}
