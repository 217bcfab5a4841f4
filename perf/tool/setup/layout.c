/* Decides which core each busy thread gets, and whether it may spin there. On the main thread. */
#include "perf/tool/setup/layout.h"

#include <sys/param.h>

/* Moves `count` cores from the pool to the result, taking those in `contested` last. */
static cpu_set_t take(cpu_set_t *pool, const cpu_set_t *contested, size_t count)
{
    const cpu_set_t uncontested = cores_without(pool, contested);
    cpu_set_t taken = cores_lowest(&uncontested, count);

    *pool = cores_without(pool, &taken);
    const cpu_set_t more = cores_lowest(pool, count - cores_count(&taken));

    *pool = cores_without(pool, &more);
    CPU_OR(&taken, &taken, &more);
    return taken;
}

struct needs {
    size_t threads;
    size_t pollers;
    size_t target_pollers;
};

static void place_both(const struct needs *needs, const struct resources *here, const struct resources *there,
                       bool same_host, struct layout *layout)
{
    const cpu_set_t none = {0};
    const cpu_set_t *contested = same_host ? &there->cores : &none;
    cpu_set_t near = here->cores, far = there->cores;

    layout->thread_cores = take(&near, contested, needs->threads);
    layout->initiator.cores = take(&near, contested, needs->pollers);
    layout->initiator.fits = cores_count(&here->cores) >= needs->threads + needs->pollers + here->emulated;
    take(&near, contested, here->emulated);
    if (same_host) {
        const cpu_set_t used = cores_without(&here->cores, &near);

        far = cores_without(&far, &used);
    }
    layout->target.fits = !there->taken && cores_count(&far) >= needs->target_pollers + there->emulated;
    layout->target.cores = cores_lowest(&far, needs->target_pollers);
    if (same_host)
        layout->initiator.fits = layout->target.fits = layout->initiator.fits && layout->target.fits;

    /* Ring pollers are always pinned, so give the two ends' pollers different cores where possible. */
    if (!layout->initiator.fits) {
        layout->thread_cores = none;
        layout->initiator.cores = cores_highest(&here->cores, needs->pollers);
    }
    if (!layout->target.fits)
        layout->target.cores = cores_lowest(&there->cores, needs->target_pollers);
}

static bool spins(enum peal_idle idle, bool fits)
{
    return idle == PEAL_IDLE_DEFAULT ? fits : idle == PEAL_IDLE_SPIN;
}

enum status layout_plan(const struct settings *settings, const struct workload *workload,
                        const struct resources *here, const struct resources *there, enum server_place place,
                        struct layout *layout)
{
    const bool ring = settings->mode == MODE_RING;
    const struct needs needs = {
        .threads = workload->threads,
        .pollers = ring ? settings->pollers : 0,
        .target_pollers = ring ? settings->pollers : MIN(workload->threads, workload->channels),
    };

    if (needs.pollers > cores_count(&here->cores))
        return refuse("%zu pollers need a core each, and only %s may be used", needs.pollers,
                      cores_list(&here->cores).text);
    *layout = (struct layout){0};
    place_both(&needs, here, there, place != SERVER_ELSEWHERE, layout);
    if (place == SERVER_OWN && ring && !layout->initiator.fits) {
        const struct needs embedded = {needs.threads, needs.pollers, 0};

        place_both(&embedded, here, &(struct resources){0}, true, layout);
        layout->one_process = true;
        layout->target.cores = layout->initiator.cores;
    }
    layout->initiator.spins = spins(settings->idle, layout->initiator.fits);
    layout->target.spins = spins(there->idle ? there->idle : settings->idle, layout->target.fits);
    return STATUS_OK;
}

static void describe_part(struct text *text, const char *part, const cpu_set_t *cores)
{
    if (cores_count(cores) == 0)
        text_add(text, "%s unpinned", part);
    else
        text_add(text, "%s on core%s %s", part, cores_count(cores) > 1 ? "s" : "", cores_list(cores).text);
}

struct text layout_describe(const struct layout *layout, enum mode mode)
{
    const cpu_set_t none = {0};
    const bool ring = mode == MODE_RING;
    struct text text = text_of(layout->one_process ? "one process: " : "two processes: ");

    describe_part(&text, "the application", &layout->thread_cores);
    if (ring)
        describe_part(&text, layout->one_process ? ", a poller serving both ends" : ", its poller",
                      &layout->initiator.cores);
    if (!layout->one_process)
        describe_part(&text, ", the server", ring || layout->target.fits ? &layout->target.cores : &none);
    if (layout->initiator.spins == layout->target.spins)
        text_add(&text, layout->initiator.spins ? "; spinning" : "; adaptive");
    else
        text_add(&text, "; only the %s spins", layout->initiator.spins ? "client" : "server");
    if (!layout->initiator.fits || !layout->target.fits)
        text_add(&text, ", with fewer cores than busy threads");
    return text;
}
