/* Places, opens and starts a runtime's pollers, on the thread that opens it. */
#include "runtime/pollers.h"

#include "runtime/config/hardware.h"
#include "runtime/control/queues.h"
#include "runtime/cpus.h"
#include "verbs/base/error.h"
#include "verbs/device/host/placement.h"
#include "verbs/os/pages.h"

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
    set->max_tasks = config->max_tasks;
    set->cq_entries = config->cq_entries;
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

int pollers_open(struct peal_runtime *runtime)
{
    const int32_t numa_node = runtime_default_domain(runtime)->numa_node;
    int32_t cpus[POLLERS_MAX];
    int result = place_pollers(runtime, numa_node, cpus);

    if (result < 0)
        return result;
    const bool is_preferring = placement_prefer(numa_node);
    result = open_poller_set(runtime, cpus, (uint32_t)result);
    placement_restore(is_preferring);
    return result;
}

int pollers_start(struct peal_runtime *runtime)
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
