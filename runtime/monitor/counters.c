/* Reads a poller's counters, on any thread. */
#include "runtime/control/queues.h"
#include "verbs/base/error.h"

/* The estimate of the tick rate keeps improving, so each new longest pass is converted only once. */
static uint64_t longest_pass_ns(struct peal_runtime *runtime, struct poller *poller)
{
    struct poller_tally *tally = &poller->tally;
    const double ns_per_tick = ns_per_tick_since(poller->epoch);

    runtime_lock(runtime);
    const uint64_t ticks = load_relaxed(&poller->counters.longest_pass_ticks);
    if (ticks != tally->longest_pass_ticks)
        tally->longest_pass_ns = MAX(tally->longest_pass_ns, (uint64_t)((double)ticks * ns_per_tick));
    tally->longest_pass_ticks = ticks;
    const uint64_t ns = tally->longest_pass_ns;
    runtime_unlock(runtime);
    return ns;
}

int peal_poller_info(struct peal_runtime *runtime, uint32_t number, struct peal_poller_info *given)
{
    struct poller *poller = NULL;
    int result = runtime_check(runtime);

    if (result < 0 || (result = runtime_poller(runtime, number, &poller)) < 0)
        return result;

    const struct poller_counters *counters = &poller->counters;
    struct peal_poller_info info = {
        .cpu = poller->cpu,
        .work_requests = load_relaxed(&counters->work_requests),
        .cqes = load_relaxed(&counters->cqes),
        .sleeps = load_relaxed(&counters->sleeps),
        .operations = load_relaxed(&counters->operations),
        .bytes = load_relaxed(&counters->bytes),
        .messages = load_relaxed(&counters->messages),
        .message_bytes = load_relaxed(&counters->message_bytes),
        .errors = load_relaxed(&counters->errors),
        .full_queues = queues_count_refusals(runtime, poller),
        .stale_events = load_relaxed(&counters->stale_events),
        .busy_passes = load_relaxed(&counters->busy_passes),
        .idle_passes = load_relaxed(&counters->idle_passes),
        .longest_pass_ns = longest_pass_ns(runtime, poller),
    };
    for (size_t i = 0; i < PEAL_BATCH_BUCKETS; i++)
        info.doorbells += info.batches[i] = load_relaxed(&counters->batches[i]);
    return sized_write(given, &info, sizeof info, "peal_poller_info");
}
