/* peal-cost: what a runtime on shm takes of its host, and how its rate grows with its pollers. */
#include "perf/bench/nic/writer.h"
#include "perf/common/host.h"

#include <math.h>
#include <time.h>
#include <unistd.h>

enum {
    STRETCHES = 10,
    IN_FLIGHT = 48,
    OPS_PER_CALL = 4,       /* a send, its echo, a write and a fetch-add */
    SLACK_BYTES = 64 << 10, /* for pages of stack and code that are first touched late */
    WINDOW = 256,
    MOST_POLLERS = 256,
};

static const double most_idle_percent = 1;

/* A default runtime, connected to itself through a listener, so that heartbeats run too. */
struct connection {
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_channel channel;
    struct peal_remote remote;
};

static void echo(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)context;
    if (event->kind == PEAL_MESSAGE)
        peal_send_copy(local, event->channel, event->data, event->length, 0, PEAL_QUIET);
}

static struct connection connect_to_self(void)
{
    const struct text address = text_of("shm://peal-cost-%d", getpid());
    struct connection self;

    must(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM), &self.runtime));
    must(peal_listen(self.runtime, address.text, PEAL_CHANNEL_OPTIONS(.handler = echo), NULL));
    must(peal_queue_open(self.runtime, NULL, &self.queue));
    must(peal_connect(self.runtime, address.text, PEAL_CHANNEL_OPTIONS(.queue = self.queue), &self.channel));
    const struct exposed exposed = expose(self.runtime, LINE_BYTES, PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC);

    self.remote = import(self.runtime, self.channel, &exposed);
    return self;
}

static void measure_idling(double seconds)
{
    const struct connection self = connect_to_self();
    const uint64_t start_ns = clock_monotonic_ns();
    const clock_t start_used = clock();
    struct peal_completion unexpected;

    if (peal_reap(self.queue, &unexpected, 1, (int64_t)(seconds * 1e9)) != 0)
        die("the runtime did not stay idle");
    const double used_s = (double)(clock() - start_used) / CLOCKS_PER_SEC;
    const double percent = 100 * used_s * 1e9 / (double)(clock_monotonic_ns() - start_ns);

    peal_close(self.runtime);
    printf("an idle adaptive runtime, with a connection and a waiting thread: %.3f%% of a core  < %g%% %s\n",
           percent, most_idle_percent, percent < most_idle_percent ? "met" : "MISSED");
}

static void work_once(const struct connection *self)
{
    struct peal_completion completions[3 * IN_FLIGHT];

    for (uint64_t i = 0; i < IN_FLIGHT; i++) {
        must(peal_send_copy(self->queue, self->channel, &i, sizeof i, 0, PEAL_QUIET));
        must(peal_write_copy(self->queue, self->remote, 8, &i, sizeof i, 0, 0));
        must(peal_fetch_add(self->queue, self->remote, 0, 1, 0, 0));
    }
    for (int left = COUNT_OF(completions), count; left > 0; left -= count) {
        if ((count = peal_reap(self->queue, completions, (size_t)left, 60 * PEAL_SECOND)) <= 0)
            die("nothing completed for a minute");
        for (int i = 0; i < count; i++) {
            if (completions[i].status != 0)
                die("%s", peal_status_text(completions[i].status));
            if (completions[i].kind == PEAL_MESSAGE)
                peal_release(self->queue, &completions[i]);
        }
    }
}

static void measure_growth(double ops)
{
    const struct connection self = connect_to_self();
    double bytes[STRETCHES], most_growth = 0;
    uint64_t done = 0;

    for (int stretch = 0; stretch < STRETCHES; stretch++) {
        for (; (double)done < ops * (stretch + 1) / STRETCHES; done += IN_FLIGHT * OPS_PER_CALL)
            work_once(&self);
        /* The other files of /proc give only an estimate. */
        bytes[stretch] = 1024 * strtod(read_line("/proc/self/smaps_rollup", "Rss:").text, NULL);
        if (bytes[stretch] <= 0)
            die("cannot read /proc/self/smaps_rollup");
        most_growth = fmax(most_growth, bytes[stretch] - bytes[0]);
    }
    peal_close(self.runtime);
    printf(
        "resident memory over %s sends, writes and atomics: %s after the first tenth, and %.0f KiB more at "
        "most  <= %s %s\n",
        format_count((double)done).text, format_bytes(bytes[0]).text, most_growth / 1024,
        format_bytes(SLACK_BYTES).text, most_growth <= SLACK_BYTES ? "met" : "MISSED");
}

/* Each poller has a pinned thread that writes to its own mapped region, so they share only the runtime. */
struct writers {
    cpu_set_t cores; /* the threads take the lowest, and ring pollers the highest */
    bool has_rings;
    double seconds;
    struct peal_runtime *runtime;
    pthread_barrier_t ready;
    _Atomic uint32_t started;
    double ops_per_s[MOST_POLLERS];
};

static void *run_writer(void *argument)
{
    struct writers *writers = argument;
    const uint32_t index = writers->started++;
    struct meter meter = {.limits[PHASE_MEASURED] = {UINT64_MAX, writers->seconds * 1e9}};

    if (cores_pin(&writers->cores, index))
        exit_failed();
    struct writer writer = {.loopback = loopback_join(writers->runtime, !writers->has_rings,
                                                      (struct loopback_shape){1, 0, WINDOW, index + 1})};

    pthread_barrier_wait(&writers->ready);
    while (meter_next_phase(&meter, clock_ticks()))
        METER_STREAM(&meter, STEPS_PER_CLOCK_CHECK, writer_stream(&writer, API_PEAL, WINDOW));
    writers->ops_per_s[index] = meter_ops_per_s(&meter);
    peal_queue_close(writer.loopback.queue);
    free(writer.loopback.remotes);
    return NULL;
}

static double measure_rate(struct writers *writers, uint32_t count)
{
    const cpu_set_t upper = cores_highest(&writers->cores, count);
    const struct text cpus = cores_list(&upper);
    pthread_t threads[MOST_POLLERS];
    double ops_per_s = 0;

    must(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .idle = PEAL_IDLE_SPIN, .send_depth = WINDOW,
                               .cpus = writers->has_rings ? cpus.text : NULL,
                               .direct_pollers = writers->has_rings ? 0 : count),
                   &writers->runtime));
    pthread_barrier_init(&writers->ready, NULL, count);
    for (uint32_t i = 0; i < count; i++) {
        if (spawn_thread(&threads[i], run_writer, writers))
            exit_failed();
    }
    for (uint32_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    for (uint32_t i = 0; i < count; i++)
        ops_per_s += writers->ops_per_s[i];
    pthread_barrier_destroy(&writers->ready);
    peal_close(writers->runtime);
    return ops_per_s;
}

static void measure_scaling(double seconds)
{
    const cpu_set_t cores = cores_allowed();

    clock_calibrate(true);
    printf("8-byte writes per second, batch 16, on cores %s\n%-8s %7s %12s %12s  %s\n",
           cores_list(&cores).text, "mode", "pollers", "in all", "each", "to one alone");
    for (int has_rings = 0; has_rings <= 1; has_rings++) {
        double alone_per_s = 0;

        for (uint32_t count = 1; count << has_rings <= cores_count(&cores) && count <= MOST_POLLERS;
             count *= 2) {
            const double ops_per_s =
                measure_rate(&(struct writers){cores, has_rings, .seconds = seconds}, count);

            alone_per_s = count == 1 ? ops_per_s : alone_per_s;
            printf("%-8s %7u %10s/s %10s/s  %.2fx\n", has_rings ? "ring" : "direct", count,
                   format_count(ops_per_s).text, format_count(ops_per_s / count).text,
                   ops_per_s / count / alone_per_s);
        }
    }
}

static const struct command {
    const char *name;
    void (*run)(double amount);
    enum unit unit;
    double amount;
} commands[] = {
    {"idle", measure_idling, UNIT_SECONDS, 3},
    {"flat", measure_growth, UNIT_COUNT, 1e9},
    {"pollers", measure_scaling, UNIT_SECONDS, 0.5},
};

int main(int argc, char **argv)
{
    for (size_t i = 0; i < COUNT_OF(commands) && (argc == 2 || argc == 3); i++) {
        double amount = commands[i].amount;

        if (strcmp(argv[1], commands[i].name) == 0 &&
            (argc == 2 || (unit_parse(argv[2], commands[i].unit, &amount) && amount > 0 && amount <= 1e12))) {
            commands[i].run(amount);
            return conclude("peal-cost", STATUS_OK);
        }
    }
    return conclude(
        "peal-cost",
        refuse("give one of\n"
               "  idle [SECONDS]     the share of a core that an idle adaptive runtime uses (3)\n"
               "  flat [OPERATIONS]  whether memory grows (1G)\n"
               "  pollers [SECONDS]  the rate with 1, 2, 4 and more pollers, for this long each (0.5)"));
}
