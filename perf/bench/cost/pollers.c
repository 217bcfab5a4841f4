/*
 * How the rate grows with the pollers of one runtime. Each has a pinned thread that writes 8 bytes at a time,
 * in batches, to a mapped region of its own, so whatever they have in common is peal's.
 */
#include "perf/bench/cost/cost.h"
#include "perf/bench/nic/loopback.h"
#include "perf/common/units.h"

#include <pthread.h>

enum {
    WINDOW = 256,
    MOST_POLLERS = 256,
};

struct team {
    cpu_set_t cores; /* the threads take the lowest, and ring pollers the highest */
    struct peal_runtime *runtime;
    bool has_rings;
    size_t count;
    double seconds;
    _Atomic size_t ready;
};

struct member {
    struct team *team;
    uint32_t index;
    pthread_t thread;
    double ops_per_s;
    char failure[REASON_BYTES];
};

static enum status write_for_a_while(struct member *member, struct loopback *loopback)
{
    const uint64_t start_ticks = clock_ticks();
    const uint64_t deadline_ticks = clock_ticks_after(start_ticks, member->team->seconds * 1e9);
    uint64_t sent = 0, done = 0;

    while (clock_ticks() < deadline_ticks || done == 0) {
        for (int step = 0, count; step < STEPS_PER_CLOCK_CHECK; step++) {
            if (sent + BATCH - done <= WINDOW && loopback_post(loopback, loopback->remotes[0], BATCH, 0))
                sent += BATCH;
            else if (sent + BATCH - done > WINDOW && (count = loopback_poll(loopback, BATCH)) >= 0)
                done += (uint64_t)count;
            else
                return fail("a write failed");
        }
    }
    member->ops_per_s = (double)done * 1e9 / (double)clock_ns_between(start_ticks, clock_ticks());
    return STATUS_OK;
}

static void *run_writer(void *argument)
{
    struct member *member = argument;
    struct team *team = member->team;
    const struct loopback_shape shape = {1, 0, WINDOW, .poller = member->index + 1};
    struct loopback loopback = {0};
    enum status status = cores_pin(&team->cores, member->index);

    if (!status)
        status = loopback_join(&loopback, team->runtime, !team->has_rings, shape);
    for (team->ready++; team->ready < team->count;)
        sched_yield();
    if (status || write_for_a_while(member, &loopback))
        snprintf(member->failure, sizeof member->failure, "%s", reason());
    loopback_leave(&loopback);
    return NULL;
}

static enum status run_writers(struct team *team, double *ops_per_s)
{
    struct member *members = allocate(team->count, sizeof *members);
    enum status status = STATUS_OK;
    uint32_t started = 0;

    for (; started < team->count; started++) {
        members[started] = (struct member){team, .index = started};
        if (pthread_create(&members[started].thread, NULL, run_writer, &members[started]) != 0) {
            status = fail("cannot start a thread");
            team->ready += team->count;
            break;
        }
    }
    for (uint32_t i = 0; i < started; i++) {
        pthread_join(members[i].thread, NULL);
        *ops_per_s += members[i].ops_per_s;
        if (members[i].failure[0])
            status = fail("%s", members[i].failure);
    }
    free(members);
    return status;
}

static enum status measure(struct team *team, double *ops_per_s)
{
    const cpu_set_t upper = cores_highest(&team->cores, team->count);
    const struct core_list cpus = cores_list(&upper);

    if (peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .idle = PEAL_IDLE_SPIN, .send_depth = WINDOW,
                              .cpus = team->has_rings ? cpus.text : NULL,
                              .direct_pollers = team->has_rings ? 0 : (uint32_t)team->count),
                  &team->runtime) < 0)
        return fail("%s", peal_error());
    const enum status status = run_writers(team, ops_per_s);

    peal_close(team->runtime);
    return status;
}

enum status cost_of_pollers(double seconds)
{
    const cpu_set_t cores = cores_allowed();

    clock_calibrate(true);
    printf("8-byte writes per second, batch 16, on cores %s\n%-8s %7s %12s %12s  %s\n",
           cores_list(&cores).text, "mode", "pollers", "in all", "each", "to one alone");
    for (int has_rings = 0; has_rings <= 1; has_rings++) {
        double alone_per_s = 0;

        for (size_t count = 1; count * (has_rings ? 2 : 1) <= cores_count(&cores) && count <= MOST_POLLERS;
             count *= 2) {
            double ops_per_s = 0;

            if (measure(&(struct team){cores, NULL, has_rings, count, .seconds = seconds}, &ops_per_s))
                return STATUS_FAILED;
            const double each_per_s = ops_per_s / (double)count;

            alone_per_s = count == 1 ? ops_per_s : alone_per_s;
            printf("%-8s %7zu %10s/s %10s/s  %.2fx\n", has_rings ? "ring" : "direct", count,
                   format_count(ops_per_s).text, format_count(each_per_s).text, each_per_s / alone_per_s);
        }
    }
    return STATUS_OK;
}
