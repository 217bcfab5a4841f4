/* Reads a poller's counters, on any thread. */
#include "runtime/runtime.h"
#include "verbs/error.h"

int peal_poller_info(struct peal_runtime *runtime, uint32_t number, struct peal_poller_info *given)
{
    struct poller *poller = NULL;
    int result = runtime_check(runtime);

    if (result < 0 || (result = runtime_poller(runtime, number, &poller)) < 0)
        return result;

    const struct poller_counters *counters = &poller->counters;
    struct peal_poller_info info = {.cpu = poller->cpu,
                                    .work_requests = load_relaxed(&counters->work_requests),
                                    .cqes = load_relaxed(&counters->cqes),
                                    .sleeps = load_relaxed(&counters->sleeps)};
    for (size_t i = 0; i < PEAL_BATCH_BUCKETS; i++)
        info.doorbells += info.batches[i] = load_relaxed(&counters->batches[i]);
    return sized_write(given, &info, sizeof info, "peal_poller_info");
}
