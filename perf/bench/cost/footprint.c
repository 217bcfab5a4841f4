/*
 * peal-footprint: the memory and descriptors that an idle channel takes, on each provider that is here. All
 * that its runtime has is counted, from before it opens, and is divided among its channels.
 */
#include "perf/bench/cost/census.h"
#include "perf/common/status.h"
#include "perf/common/units.h"

#include <peal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    DEPTH = 16,
    SPARE_BUFFERS = 64, /* a pool's need of these grows with its busy channels, not its idle ones */
    MOST_POOLED_BYTES = 16 << 10,
    TIMEOUT_MS = 60000,
};

struct trial {
    const char *device; /* NULL for the best */
    uint32_t channels;
    enum peal_provider provider;
    bool pooled;
    _Atomic uint32_t accepted;
};

static void count_accepted(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct trial *trial = context;

    (void)local;
    trial->accepted += event->kind == PEAL_ACCEPTED;
}

/* Both ends of each connection are the runtime's, and each is a channel. */
static enum status connect_all(struct peal_runtime *runtime, struct trial *trial)
{
    const struct peal_channel_options *options =
        PEAL_CHANNEL_OPTIONS(.flags = trial->pooled ? PEAL_SHARED_POOL : 0, .handler = count_accepted,
                             .context = trial);
    char address[64] = "rdma://127.0.0.1:0";
    struct peal_listener *listener;
    struct peal_channel channel;

    if (trial->provider == PEAL_PROVIDER_SHM)
        snprintf(address, sizeof address, "shm://peal-footprint-%d", getpid());
    if (peal_listen(runtime, address, options, &listener) < 0)
        return fail("%s", peal_error());
    for (uint32_t i = 0; i < trial->channels / 2; i++) {
        if (peal_connect(runtime, peal_listener_address(listener), options, &channel) < 0)
            return fail("%s", peal_error());
    }
    for (int waited_ms = 0; trial->accepted < trial->channels / 2; waited_ms++) {
        if (waited_ms == TIMEOUT_MS)
            return fail("only %u connections were accepted", trial->accepted);
        usleep(1000);
    }
    return STATUS_OK;
}

static void print_trial(const struct trial *trial, const struct census *before, const struct census *after)
{
    const double own_bytes = (after->bytes[OWNER_PEAL] - before->bytes[OWNER_PEAL]) / trial->channels;

    printf("%-8s %-12s", peal_provider_name(trial->provider), trial->pooled ? "shared pool" : "its own");
    for (enum owner owner = 0; owner < OWNERS; owner++)
        printf(" %7.1f KiB", (after->bytes[owner] - before->bytes[owner]) / trial->channels / 1024);
    printf(" %12.2f", (after->descriptors - before->descriptors) / trial->channels);
    if (trial->pooled && trial->provider != PEAL_PROVIDER_SHM)
        printf("  <= %s %s", format_bytes(MOST_POOLED_BYTES).text,
               own_bytes <= MOST_POOLED_BYTES ? "met" : "MISSED");
    putchar('\n');
}

static enum status measure(struct trial *trial)
{
    const struct census before = census_take();
    struct peal_config config = *PEAL_CONFIG(.provider = trial->provider, .max_channels = trial->channels,
                                             .send_depth = DEPTH, .receive_depth = DEPTH);
    struct peal_runtime *runtime;

    config.device = trial->provider == PEAL_PROVIDER_SHM ? NULL : trial->device;
    config.pool_channels = trial->pooled ? trial->channels : 0;
    config.pool_buffers = trial->pooled ? trial->channels + SPARE_BUFFERS : 0;
    if (peal_open(&config, &runtime) < 0)
        return fail("%s", peal_error());
    const enum status status = connect_all(runtime, trial);

    if (!status) {
        const struct census after = census_take();

        print_trial(trial, &before, &after);
    }
    peal_close(runtime);
    return status;
}

static bool is_here(enum peal_provider provider, const char *target)
{
    struct peal_device_choice device = {.size = sizeof device};
    struct peal_capabilities capabilities = {.size = sizeof capabilities};

    return provider == PEAL_PROVIDER_SHM ||
           (peal_device_find(PEAL_DEVICE_QUERY(.target = target), &device, 1) > 0 &&
            peal_capabilities(device.name, provider, &capabilities) == 0);
}

static enum status run(int argc, char **argv)
{
    const char *device = argc > 2 ? argv[2] : NULL;
    double channels = 1000;
    struct rlimit files;

    if (argc > 3 || (argc > 1 && !unit_parse(argv[1], UNIT_COUNT, &channels)) || channels < 2 ||
        channels > 10000)
        return refuse("usage: peal-footprint [CHANNELS [DEVICE]], with 2 to 10,000 channels (1,000)");
    const uint32_t even = (uint32_t)channels / 2 * 2;

    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    printf("each of %u idle channels, at depths of %d, with buffers of the default size\n", even, DEPTH);
    printf("a pool has a buffer for each channel, and %d to spare\n", SPARE_BUFFERS);
    printf("%-8s %-12s %11s %11s %11s %12s  %s\n", "provider", "buffers", "peal", "rdma-core", "others",
           "descriptors", "must reach");
    for (enum peal_provider provider = PEAL_PROVIDER_SHM; provider <= PEAL_PROVIDER_MLX5; provider++) {
        if (!is_here(provider, device))
            printf("%-8s is missing: %s\n", peal_provider_name(provider), peal_error());
        else if (measure(&(struct trial){device, even, provider, .pooled = false}) ||
                 measure(&(struct trial){device, even, provider, .pooled = true}))
            return fail("%s: %s", peal_provider_name(provider), reason());
    }
    return STATUS_OK;
}

int main(int argc, char **argv)
{
    return conclude("peal-footprint", run(argc, argv));
}
