/*
 * peal-footprint: the memory and descriptors that an idle channel takes, on each provider that is here. All
 * that its runtime has is counted, from before it opens, and is divided among its channels.
 */
#include "perf/bench/cost/census.h"
#include "perf/common/host.h"

#include <stdatomic.h>
#include <unistd.h>

enum {
    DEPTH = 16,
    SPARE_BUFFERS = 64, /* a pool's need of these grows with its busy channels, not its idle ones */
    MOST_POOLED_BYTES = 16 << 10,
    TIMEOUT_MS = 60000,
};

struct sample {
    const char *device; /* NULL for the best */
    uint32_t channels;
    enum peal_provider provider;
    bool pooled;
    bool is_dc;
    _Atomic uint32_t accepted;
};

static void count_accepted(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct sample *sample = context;

    (void)local;
    sample->accepted += event->kind == PEAL_ACCEPTED;
}

/* Both ends of each connection are the runtime's, and each is a channel. */
static void connect_all(struct peal_runtime *runtime, struct sample *sample)
{
    const struct peal_channel_options *options =
        PEAL_CHANNEL_OPTIONS(.flags = sample->pooled ? PEAL_SHARED_POOL : 0, .handler = count_accepted,
                             .context = sample);
    const struct text address = sample->provider == PEAL_PROVIDER_SHM
                                    ? text_of("shm://peal-footprint-%d", getpid())
                                    : text_of("rdma://127.0.0.1:0");
    struct peal_listener *listener;
    struct peal_channel channel;

    must(peal_listen(runtime, address.text, options, &listener));
    for (uint32_t i = 0; i < sample->channels / 2; i++)
        must(peal_connect(runtime, peal_listener_address(listener), options, &channel));
    for (int waited_ms = 0; sample->accepted < sample->channels / 2; waited_ms++) {
        if (waited_ms == TIMEOUT_MS)
            die("only %u connections were accepted", sample->accepted);
        usleep(1000);
    }
}

static void print_sample(const struct sample *sample, const struct census *before, const struct census *after)
{
    const double own_bytes = (after->bytes[OWNER_PEAL] - before->bytes[OWNER_PEAL]) / sample->channels;

    printf("%-8s %-12s", sample->is_dc ? "mlx5, DC" : peal_provider_name(sample->provider),
           sample->pooled ? "shared pool" : "its own");
    for (enum owner owner = 0; owner < OWNERS; owner++)
        printf(" %7.1f KiB", (after->bytes[owner] - before->bytes[owner]) / sample->channels / 1024);
    printf(" %12.2f", (after->descriptors - before->descriptors) / sample->channels);
    if (sample->pooled && sample->provider != PEAL_PROVIDER_SHM)
        printf("  <= %s %s", format_bytes(MOST_POOLED_BYTES).text,
               own_bytes <= MOST_POOLED_BYTES ? "met" : "MISSED");
    putchar('\n');
}

static void measure(struct sample *sample)
{
    const struct census before = census_take();
    struct peal_config config = *PEAL_CONFIG(.provider = sample->provider, .max_channels = sample->channels,
                                             .send_depth = DEPTH, .receive_depth = DEPTH);
    struct peal_runtime *runtime;

    config.device = sample->provider == PEAL_PROVIDER_SHM ? NULL : sample->device;
    config.pool_channels = sample->pooled ? sample->channels : 0;
    config.pool_buffers = sample->pooled ? sample->channels + SPARE_BUFFERS : 0;
    config.transport.qp_type = sample->is_dc ? PEAL_QP_DC : PEAL_QP_RC;
    must(peal_open(&config, &runtime));
    connect_all(runtime, sample);
    const struct census after = census_take();

    print_sample(sample, &before, &after);
    peal_close(runtime);
}

/* With every capability in `flags`. */
static bool is_here(enum peal_provider provider, const char *target, uint32_t flags)
{
    struct peal_device_choice device = {.size = sizeof device};
    struct peal_capabilities capabilities = {.size = sizeof capabilities};

    return provider == PEAL_PROVIDER_SHM ||
           (peal_device_find(PEAL_DEVICE_QUERY(.target = target), &device, 1) > 0 &&
            peal_capabilities(device.name, provider, &capabilities) == 0 &&
            (capabilities.flags & flags) == flags);
}

static enum status run(int argc, char **argv)
{
    const char *device = argc > 2 ? argv[2] : NULL;
    double channels = 1000;

    if (argc > 3 || (argc > 1 && !unit_parse(argv[1], UNIT_COUNT, &channels)) || channels < 2 ||
        channels > 10000)
        return refuse("usage: peal-footprint [CHANNELS [DEVICE]], with 2 to 10,000 channels (1,000)");
    const uint32_t even = (uint32_t)channels / 2 * 2;

    allow_all_descriptors();
    printf("each of %u idle channels, at depths of %d, with buffers of the default size\n", even, DEPTH);
    printf("a pool has a buffer for each channel, and %d to spare\n", SPARE_BUFFERS);
    printf("%-8s %-12s %11s %11s %11s %12s  %s\n", "provider", "buffers", "peal", "rdma-core", "others",
           "descriptors", "must reach");
    for (enum peal_provider provider = PEAL_PROVIDER_SHM; provider <= PEAL_PROVIDER_MLX5; provider++) {
        if (!is_here(provider, device, 0))
            printf("%-8s is missing: %s\n", peal_provider_name(provider), peal_error());
        else
            for (int pooled = 0; pooled <= 1; pooled++)
                measure(&(struct sample){device, even, provider, .pooled = pooled});
    }
    if (is_here(PEAL_PROVIDER_MLX5, device, PEAL_CAN_DC))
        measure(&(struct sample){device, even, PEAL_PROVIDER_MLX5, .pooled = true, .is_dc = true});
    return STATUS_OK;
}

int main(int argc, char **argv)
{
    return conclude("peal-footprint", run(argc, argv));
}
