/* Finds a runtime's pollers and their sources. Any thread. */
#include "runtime/control/state.h"
#include "verbs/base/error.h"

int runtime_poller(const struct peal_runtime *runtime, uint32_t number, struct poller **poller)
{
    if (number < 1 || number > runtime->set.poller_count)
        return refuse(EINVAL, "poller is %u, and this runtime's are numbered from 1 to %u", number,
                      runtime->set.poller_count);
    *poller = &runtime->set.pollers[number - 1];
    return 0;
}

struct poller *runtime_my_poller(const struct peal_runtime *runtime)
{
    for (uint32_t i = runtime->set.first_direct; i < runtime->set.poller_count; i++)
        if (poller_is_mine(&runtime->set.pollers[i]))
            return &runtime->set.pollers[i];
    return NULL;
}

int runtime_reserve_source(struct peal_runtime *runtime, struct poller *poller, const struct domain *domain,
                           struct cq_demand demand, struct completion_source **source)
{
    const int result = poller_reserve(poller, domain, demand, source);

    runtime_lock(runtime);
    poller_find_lone_source(poller);
    runtime_unlock(runtime);
    return result;
}
