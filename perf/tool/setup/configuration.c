/* Turns settings into the configuration of each runtime. On the main thread. */
#include "perf/tool/setup/configuration.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

/* A thread that spins on a shared core only keeps the thread that it waits for from running. */
static const int64_t crowded_spin_ns = 2 * PEAL_MICROSECOND;

/* These follow from the mode, the cores and the size of the test. */
static const char *const own_keys[] = {"cpus",          "ring_pollers", "direct_pollers",
                                       "receive_depth", "receive_size", "channel_cap"};

static void drop_own_keys(struct settings *settings)
{
    struct peal_config_entry entry = {.size = sizeof entry};

    for (uint32_t index = 0; peal_config_entry(&settings->file, index, &entry) == 0; index++) {
        for (size_t i = 0; i < COUNT_OF(own_keys); i++) {
            if (entry.is_default || strcmp(entry.key, own_keys[i]) != 0)
                continue;
            fprintf(stderr, "peal-perf: %s follows from each test, so its value in %s has no effect\n",
                    entry.key, settings->config);
            peal_config_set(&settings->file, entry.key, "auto");
        }
    }
}

enum status configuration_load(struct settings *settings)
{
    if (!settings->config)
        return STATUS_OK;
    if (peal_config_load(&settings->file, settings->config) < 0)
        return refuse("%s", peal_error());
    drop_own_keys(settings);
    if (!settings_given(settings, "idle"))
        settings->idle = settings->file.idle;
    return STATUS_OK;
}

/* An option also wins over keys that contradict it, so that one file serves every provider. */
static struct peal_config apply_options(const struct settings *settings, const char *address)
{
    const enum peal_provider provider =
        address_provider(address) ? address_provider(address) : settings->provider;
    struct peal_config config = settings->file;

    if (provider != PEAL_PROVIDER_AUTO || settings_given(settings, "provider"))
        config.provider = provider;
    else if (provider_is_nicless(config.provider) && (address || settings->device || settings->port))
        config.provider = PEAL_PROVIDER_AUTO;
    if (provider_is_nicless(provider)) {
        config.device = NULL;
        config.port = 0;
        config.transport.qp_type = PEAL_QP_DEFAULT;
        config.flags &= ~(uint32_t)(PEAL_TIMESTAMPS | PEAL_GPU_DIRECT);
    }
    /* A pause is something to measure, so the heartbeat must not end the run before --timeout would. */
    if (!config.peer_timeout_ns)
        config.peer_timeout_ns = (int64_t)(MIN(MAX(settings->timeout_s, 10), 3600) * 1e9);
    if (settings->device)
        config.device = settings->device;
    if (settings->port)
        config.port = (uint32_t)settings->port;
    if (settings->mtu_bytes)
        config.transport.path_mtu = (uint32_t)settings->mtu_bytes;
    if (settings_given(settings, "gid-index"))
        config.transport.gid_index = PEAL_EXACTLY(settings->gid_index);
    return config;
}

struct peal_config configuration_for_control(const struct settings *settings, const char *address)
{
    struct peal_config config = apply_options(settings, address);

    config.idle = PEAL_IDLE_ADAPTIVE;
    config.spin_ns = PEAL_MICROSECOND;
    config.transport.qp_type = PEAL_QP_DEFAULT;
    /* Limits that suit one test may not suit connections to many clients. */
    config.queue_depth = config.channel_cap = config.max_channels = config.max_regions = 0;
    return config;
}

/* A server has a runtime for each client's test, so all but the first get a number. */
static enum status expose(struct peal_runtime *runtime, const char *name)
{
    int error = peal_expose(runtime, name);

    for (unsigned number = 2; error == -EADDRINUSE && number < 100; number++)
        error = peal_expose(runtime, text_of("%.*s-%u", PEAL_EXPOSE_NAME_MAX - 3, name, number).text);
    return status_of_setup(error);
}

/* A channel may borrow a quarter of what is spare, so this lets each reach its receive depth. */
static void size_pool(struct peal_config *config, const struct workload *workload)
{
    const uint64_t most_buffers = 32767;          /* in an SRQ of mlx5 */
    const uint64_t ends = 2 * workload->channels; /* a local server may use the client's runtime */

    config->pool_channels = (uint32_t)MIN(ends, most_buffers);
    config->pool_buffers = (uint32_t)MIN(ends + (ends + 4) * workload->receive_depth, most_buffers);
}

enum status configuration_open(const struct settings *settings, const struct workload *workload,
                               const struct placement *placement, uint64_t direct_pollers,
                               json_object *record, struct peal_runtime **runtime)
{
    const struct text cores = cores_list(&placement->cores);
    struct peal_config config = apply_options(settings, settings->address);
    struct peal_config_entry entry = {.size = sizeof entry};

    config.idle = placement->spins ? PEAL_IDLE_SPIN : PEAL_IDLE_ADAPTIVE;
    if (!config.spin_ns && !placement->fits)
        config.spin_ns = crowded_spin_ns;
    config.cpus = direct_pollers ? NULL : cores.text;
    config.direct_pollers = (uint32_t)direct_pollers;
    config.queue_depth = MAX(config.queue_depth, workload->queue_depth);
    config.send_depth = workload->send_depth;
    config.receive_depth = workload->receive_depth;
    config.receive_size = (uint32_t)(workload->op == OP_SEND ? workload->stride : WORKLOAD_LINE_BYTES);
    if (config.transport.qp_type == PEAL_QP_DC && !config.pool_buffers && !config.pool_channels)
        size_pool(&config, workload);
    for (uint32_t index = 0; peal_config_entry(&config, index, &entry) == 0; index++)
        json_add_text(record, entry.key, entry.value);
    enum status status = status_of_setup(peal_open(&config, runtime));

    if (!status && settings->expose && (status = expose(*runtime, settings->expose))) {
        peal_close(*runtime);
        *runtime = NULL;
    }
    return status;
}
