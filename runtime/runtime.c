/* Opens and closes runtimes, on the calling thread. */
#include "runtime/control/state.h"

#include <stdio.h>
#include <stdlib.h>

#include "ring/base/cancel.h"
#include "ring/base/clock.h"
#include "runtime/config/hardware.h"
#include "runtime/connect/cm/cm.h"
#include "runtime/connect/socket/control_socket.h"
#include "runtime/control/attachment.h"
#include "runtime/control/channel_control.h"
#include "runtime/control/cpus.h"
#include "verbs/base/error.h"
#include "verbs/base/process.h"
#include "verbs/base/random.h"
#include "verbs/device/host/placement.h"
#include "verbs/memory/pages.h"
#include "verbs/net/secret.h"
#include "verbs/shm/links.h"
#include "verbs/shm/listener.h"

_Static_assert(BATCH_BUCKETS == PEAL_BATCH_BUCKETS, "one histogram");

/* Returns the number of ring pollers. */
static int place_pollers(const struct peal_runtime *runtime, int32_t numa_node, int32_t cpus[POLLERS_MAX])
{
    const struct peal_config *config = &runtime->config;
    const int eventfd = runtime->loop.sleeper.fd;
    const bool spins = config->idle == PEAL_IDLE_SPIN;
    const bool default_poller = config->ring_pollers == 0 && config->direct_pollers == 0;
    int count = default_poller ? 1 : (int)config->ring_pollers;
    const int result = config->cpus ? count = cpus_read(config->cpus, cpus)
                                    : cpus_pick(eventfd, spins, numa_node, cpus, (uint32_t)count);

    if (result < 0)
        return result;
    if (config->ring_pollers != 0 && config->ring_pollers != (uint32_t)count)
        return hardware_blame(config->cpus, refuse(EINVAL, "ring_pollers is %u, and cpus names %d CPUs",
                                                   config->ring_pollers, count));
    if ((uint32_t)count + config->direct_pollers > POLLERS_MAX)
        return refuse(EINVAL, "ring_pollers and direct_pollers add up to more than %d", POLLERS_MAX);
    if (config->cpus)
        cpus_claim(eventfd, spins, cpus, (uint32_t)count);
    return count;
}

static int open_poller_set(struct peal_runtime *runtime, const int32_t *cpus, uint32_t ring_count)
{
    const struct peal_config *config = &runtime->config;
    struct poller_set *set = &runtime->set;

    set->poller_count = ring_count + config->direct_pollers;
    set->first_direct = ring_count;
    set->may_sleep = config->idle == PEAL_IDLE_ADAPTIVE;
    set->spin_ns = config->spin_ns;
    set->cq_entries = config->cq_entries;
    set->pool_buffers = config->pool_buffers;
    set->pool_channels = config->pool_channels;
    set->pool_buffer_size = config->receive_size;
    set->control = &runtime->loop.mailbox;
    set->pollers = pages_alloc(set->poller_count * sizeof *set->pollers, "the pollers");

    int result = set->pollers ? 0 : -ENOMEM;
    if (result == 0)
        result = table_open(&set->channels, config->max_channels, sizeof(struct channel));
    if (result == 0)
        result = table_open(&set->regions, config->max_regions, sizeof(struct region));
    if (result == 0)
        result = table_open(&set->remotes, config->max_regions, sizeof(struct remote));
    for (uint32_t i = 0; result == 0 && i < set->poller_count; i++, runtime->pollers_opened++)
        result = poller_open(&set->pollers[i], set, i < ring_count ? cpus[i] : -1);
    for (uint32_t i = 0; result == 0 && i < set->poller_count; i++)
        result = queues_open_local(runtime, &set->pollers[i]);
    return result;
}

static int open_poller_set_near_nic(struct peal_runtime *runtime)
{
    const int32_t numa_node = runtime_default_domain(runtime)->numa_node;
    struct memory_policy policy;
    int32_t cpus[POLLERS_MAX];
    int result = place_pollers(runtime, numa_node, cpus);

    if (result < 0)
        return result;
    placement_prefer(numa_node, &policy);
    result = open_poller_set(runtime, cpus, (uint32_t)result);
    placement_restore(&policy);
    return result;
}

static int start_threads(struct peal_runtime *runtime)
{
    const struct poller_set *set = &runtime->set;
    cpu_set_t elsewhere;
    int result = 0;

    cpus_allowed(&elsewhere);
    for (uint32_t i = 0; result == 0 && i < set->first_direct; i++) {
        CPU_CLR((size_t)set->pollers[i].cpu, &elsewhere);
        result = poller_start(&set->pollers[i]);
    }
    return result < 0 ? result : loop_start(&runtime->loop, CPU_COUNT(&elsewhere) > 0 ? &elsewhere : NULL);
}

/* Also for a runtime that is only partly open. */
static void destroy(struct peal_runtime *runtime)
{
    struct poller_set *set = &runtime->set;

    for (uint32_t i = 0; i < runtime->pollers_opened; i++)
        poller_stop(&set->pollers[i]);
    cpus_release(runtime->loop.sleeper.fd);
    loop_stop(&runtime->loop);
    acceptor_close(&runtime->shm_listener);
    control_sockets_close_all(runtime);
    cm_close(runtime);
    channel_controls_free_all(runtime);
    links_free_all(runtime);
    queues_free_all(runtime);
    regions_free_all(runtime);
    for (uint32_t i = 0; i < runtime->pollers_opened; i++)
        poller_close(&set->pollers[i]);
    pages_free(set->pollers, set->poller_count * sizeof *set->pollers);
    free(runtime->private_data);
    secret_free(runtime->secret);
    table_close(&set->remotes);
    table_close(&set->regions);
    table_close(&set->channels);
    domains_close_all(runtime);
    loop_close(&runtime->loop);
    pthread_mutex_destroy(&runtime->lock);
    pthread_mutex_destroy(&runtime->link_lock);
    pthread_mutex_destroy(&runtime->domain_lock);
    pages_free(runtime, sizeof *runtime);
}

int peal_open(const struct peal_config *given, struct peal_runtime **opened)
{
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
    pthread_mutex_init(&runtime->lock, NULL);
    pthread_mutex_init(&runtime->link_lock, NULL);
    pthread_mutex_init(&runtime->domain_lock, NULL);
    heartbeat_init(&runtime->heartbeat);
    list_init(&runtime->channels);
    list_init(&runtime->listeners);
    list_init(&runtime->attachments);
    links_init(runtime);
    list_init(&runtime->control_sockets);
    list_init(&runtime->jobs);
    list_init(&runtime->queues);
    list_init(&runtime->condemned_queues);

    result = loop_open(&runtime->loop);
    if (result == 0)
        result = secret_load(&runtime->secret, config.secret_file);
    runtime->config.secret_file = NULL;
    if (result == 0)
        result = domains_open_configured(runtime);
    if (result == 0)
        result = open_poller_set_near_nic(runtime);
    runtime->config.device = runtime->config.device_key = runtime->config.cpus = NULL;
    if (result == 0)
        result = private_data_open(runtime);
    if (result == 0)
        result = shm_listener_open(runtime);
    if (result == 0)
        result = hardware_blame(config.cpus, start_threads(runtime));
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
    list_for_each (node, &runtime->channels)
        channel_control_cut_short(container_of(node, struct channel_control, node), drain_ns);
    runtime_unlock(runtime);

    for (const int64_t start_ns = clock_now_ns(); any_standing(runtime);)
        runtime_pause(runtime, clock_now_ns() - start_ns);

    const uint32_t lossy_ends = runtime->lossy_ends;
    destroy(runtime);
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

int runtime_poller(const struct peal_runtime *runtime, uint32_t number, struct poller **poller)
{
    if (number < 1 || number > runtime->set.poller_count)
        return refuse(EINVAL, "poller is %u, and this runtime's are numbered from 1 to %u", number,
                      runtime->set.poller_count);
    *poller = &runtime->set.pollers[number - 1];
    return 0;
}
