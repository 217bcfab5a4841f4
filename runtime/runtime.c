/* Opens and closes runtimes, on the calling thread. */
#include "runtime/control/state.h"

#include <stdio.h>
#include <stdlib.h>

#include "ring/base/cancel.h"
#include "ring/base/clock.h"
#include "runtime/config/hardware.h"
#include "runtime/connect/cm/cm.h"
#include "runtime/connect/listen.h"
#include "runtime/connect/resume/farewell.h"
#include "runtime/connect/socket/control_socket.h"
#include "runtime/control/attachment.h"
#include "runtime/control/channel_control.h"
#include "runtime/control/heartbeat.h"
#include "runtime/control/queues.h"
#include "runtime/cpus.h"
#include "runtime/feed/feeds.h"
#include "runtime/memory/deregister.h"
#include "runtime/memory/remotes.h"
#include "runtime/pollers.h"
#include "verbs/base/error.h"
#include "verbs/base/handlers.h"
#include "verbs/net/secret.h"
#include "verbs/os/pages.h"
#include "verbs/os/process.h"
#include "verbs/os/random.h"

_Static_assert(BATCH_BUCKETS == PEAL_BATCH_BUCKETS, "one histogram");

/* Also for a runtime that is only partly open. Returns how many MRs the devices have refused to end. */
static uint32_t destroy(struct peal_runtime *runtime)
{
    struct poller_set *set = &runtime->set;

    for (uint32_t i = 0; i < runtime->pollers_opened; i++)
        poller_stop(&set->pollers[i]);
    cpus_release(runtime->loop.sleeper.fd);
    loop_stop(&runtime->loop);
    feeds_close_all(runtime);
    subscriptions_free_all(runtime);
    senders_free_all(runtime);
    control_sockets_close_all(runtime);
    farewells_close_all(runtime);
    cm_close(runtime);
    channel_controls_free_all(runtime);
    /* Heartbeats have ended, and freeing the regions can take longer than a peer's peer_timeout. */
    for (uint32_t i = 0; i < DOMAIN_SLOTS; i++)
        domain_stop(&set->domains.all[i]);
    queues_free_all(runtime);
    regions_free_all(runtime);
    remotes_unmap_all(runtime);
    for (uint32_t i = 0; i < runtime->pollers_opened; i++)
        poller_close(&set->pollers[i]);
    pages_free(set->pollers, set->poller_count * sizeof *set->pollers);
    free(runtime->private_data);
    secret_free(runtime->secret);
    table_close(&set->remotes);
    table_close(&set->regions);

    const uint32_t stuck_mrs = load_relaxed(&set->domains.stuck_mrs);
    /* The slots hold the credit words. */
    if (stuck_mrs == 0)
        table_close(&set->channels);
    domains_close_all(runtime);
    loop_close(&runtime->loop);
    pthread_mutex_destroy(&runtime->lock);
    pthread_mutex_destroy(&runtime->domain_lock);
    pages_free(runtime, sizeof *runtime);
    return stuck_mrs;
}

int peal_open(const struct peal_config *given, struct peal_runtime **opened)
{
    if (check_outside_handler() < 0)
        return -EDEADLK;

    PUT_OFF_CANCELLATION();
    struct peal_config config;
    int result = opened ? config_read(&config, given) : refuse(EINVAL, "the place for the runtime is NULL");

    if (result < 0 || (result = process_check_counter()) < 0)
        return result;
    process_fill_standard_descriptors();

    struct peal_runtime *runtime = pages_alloc(sizeof *runtime, "a runtime");
    if (!runtime)
        return -ENOMEM;
    runtime->config = config;
    runtime->id = (struct runtime_id){{random_u64(), random_u64()}};
    /* Opening a domain checks the channels' defaults, which may ask for the pool. */
    runtime->set.pool_buffers = config.pool_buffers;
    runtime->set.pool_channels = config.pool_channels;
    runtime->set.pool_shape = (struct buffer_shape){config.receive_size, config.receive_alignment,
                                                    setting_or(config.receive_header, 0)};
    pthread_mutex_init(&runtime->lock, NULL);
    pthread_mutex_init(&runtime->domain_lock, NULL);
    heartbeat_init(&runtime->heartbeat);
    list_init(&runtime->channels);
    list_init(&runtime->hand_overs);
    listeners_init(runtime);
    list_init(&runtime->attachments);
    list_init(&runtime->pointed_mappings);
    list_init(&runtime->control_sockets);
    list_init(&runtime->kept_farewells);
    list_init(&runtime->farewell_deliveries);
    list_init(&runtime->jobs);
    list_init(&runtime->feeds);
    list_init(&runtime->feed_places);
    list_init(&runtime->feed_unread);
    list_init(&runtime->senders);
    list_init(&runtime->queues);
    list_init(&runtime->condemned_queues);

    result = loop_open(&runtime->loop);
    if (result == 0)
        result = secret_load(&runtime->secret, config.secret_file);
    runtime->config.secret_file = NULL;
    services_init(runtime);
    if (result == 0)
        result = domains_open_configured(runtime);
    if (result == 0)
        result = pollers_open(runtime);
    runtime->config.device = runtime->config.device_key = runtime->config.cpus = NULL;
    if (result == 0)
        result = private_data_open(runtime);
    if (result == 0)
        result = hardware_blame(config.cpus, pollers_start(runtime));
    if (result < 0)
        destroy(runtime);
    else
        *opened = runtime;
    return result;
}

static bool any_standing(struct peal_runtime *runtime)
{
    runtime_lock(runtime);
    const bool any = runtime->standing > 0;
    runtime_unlock(runtime);
    return any;
}

int peal_shutdown(struct peal_runtime *runtime, int64_t drain_ns)
{
    PUT_OFF_CANCELLATION();
    const int result = runtime_check_may_block(runtime);

    if (result < 0)
        return result;
    attachments_close_all(runtime);
    listeners_close_all(runtime);

    runtime_lock(runtime);
    for (uint32_t i = runtime->set.first_direct; i < runtime->set.poller_count; i++)
        store_relaxed(&runtime->set.pollers[i].owner, this_thread());
    queues_publish_all(runtime);
    runtime->lossy_ends = 0;
    runtime->is_closing = true;
    list_for_each_of (struct channel_control, control, &runtime->channels, node)
        channel_control_cut_short(control, drain_ns);
    runtime_unlock(runtime);

    for (const int64_t start_ns = clock_now_ns(); any_standing(runtime);)
        runtime_pause(runtime, clock_now_ns() - start_ns);

    const uint32_t lossy_ends = runtime->lossy_ends;
    const uint32_t stuck_mrs = destroy(runtime);
    if (stuck_mrs > 0)
        return refuse(
            EIO,
            "a device refused to deregister %u ranges of memory; peal has kept those that are its own, and "
            "%u of the channels ended with operations unfinished",
            stuck_mrs, lossy_ends);
    return lossy_ends ? refuse(ECANCELED, "%u of the channels ended with operations unfinished", lossy_ends)
                      : 0;
}

void peal_close(struct peal_runtime *runtime)
{
    if (runtime && runtime_check(runtime) == 0)
        (void)peal_shutdown(runtime, runtime->config.close_timeout_ns);
}

int peal_runtime_info(struct peal_runtime *runtime, struct peal_runtime_info *given)
{
    const int result = runtime_check(runtime);

    if (result < 0)
        return result;

    const struct domain *domain = runtime_default_domain(runtime);
    struct peal_runtime_info info = {.provider = domain->provider->kind,
                                     .pollers = runtime->set.poller_count,
                                     .domains = domains_count(&runtime->set.domains) - 1,
                                     .port = domain->port};
    if (domain->context)
        snprintf(info.device, sizeof info.device, "%s", domain_name(domain));
    return sized_write(given, &info, sizeof info, "peal_runtime_info");
}
