/* Opens the runtimes and channels of peal's drivers, in a trial's processes. */
#include "perf/bench/peal/end.h"

#include "perf/common/host.h"

enum {
    IDLE_DEPTH = 16,
};

static void open_runtime(struct end *end, struct peal_config config)
{
    *end = (struct end){0};
    config.provider = trial.contender->provider ? trial.contender->provider : PEAL_PROVIDER_SHM;
    config.device = config.provider == PEAL_PROVIDER_TCP ? "lo" : NULL;
    config.idle = trial.contender->adaptive ? PEAL_IDLE_ADAPTIVE : PEAL_IDLE_SPIN;
    must(peal_open(&config, &end->runtime));
    must(peal_queue_open(end->runtime, NULL, &end->queue));
}

static void prepare_sends(struct end *end)
{
    end->buffers = buffers_open();
    end->send_flags = trial.contender->completes ? 0 : PEAL_QUIET;
    end->timeout_ns = trial.contender->polls ? 0 : trial.responds ? PEAL_MILLISECOND : PEAL_FOREVER;
    end->sends_slices = trial.contender->sliced || end->buffers.bytes > PEAL_COPY_MAX;
    if (end->sends_slices)
        must(peal_register(end->runtime, end->buffers.inbox, BUFFERS_BYTES, 0, &end->region));
}

static struct peal_channel connect_across(const struct end *end, const struct peal_channel_options *options)
{
    struct endpoint ours = prepare(end->runtime, options), theirs;

    trial_exchange(&ours, sizeof ours, &theirs, sizeof theirs);
    must(peal_handshake(end->runtime, ours.channel, theirs.bytes, theirs.length));
    return ours.channel;
}

/* The peer is a new runtime in this process. It sends one message, which proves the link, and no more. */
static void add_idle_peer(const struct end *end)
{
    struct end peer;
    struct peal_channel pair[2];
    struct peal_completion greeting;

    open_runtime(&peer, *PEAL_CONFIG(.direct_pollers = 1, .max_channels = 1, .max_regions = 16));
    connect_pair(end->runtime, PEAL_CHANNEL_OPTIONS(.queue = end->queue), peer.runtime,
                 PEAL_CHANNEL_OPTIONS(.queue = peer.queue, .receive_depth = 1), pair);
    must(peal_send_copy(peer.queue, pair[1], "", 1, 0, PEAL_QUIET));
    while (must(peal_reap(end->queue, &greeting, 1, 0)) == 0) {
        end_serve(&peer);
        sched_yield(); /* to the control threads */
    }
    must(peal_release(end->queue, &greeting));
}

void end_open_direct(struct end *end, peal_handler *handler)
{
    const struct contender *contender = trial.contender;

    allow_all_descriptors();
    open_runtime(end, *PEAL_CONFIG(.direct_pollers = contender->second_poller ? 2 : 1));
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

void end_open_ring_mode(struct end *end, peal_handler *handler)
{
    static struct end far;
    const cpu_set_t upper = cores_highest(&trial.setup->cores, 1);
    const struct text cpus = cores_list(&upper);
    struct peal_channel pair[2];

    open_runtime(end, *PEAL_CONFIG(.cpus = cpus.text));
    far.runtime = end->runtime;
    prepare_sends(end);
    prepare_sends(&far);
    connect_pair(end->runtime, PEAL_CHANNEL_OPTIONS(.queue = end->queue), end->runtime,
                 PEAL_CHANNEL_OPTIONS(.handler = handler, .context = &far), pair);
    end->channel = pair[0];
}
