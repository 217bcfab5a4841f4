/*
 * Makes 8-byte inline writes on the software NIC, for callgrind to count; counts.sh runs it. Only what the
 * counted_* functions do is collected. The NIC is paused, and works between them on this same thread, so no
 * poll comes up empty and every run is the same.
 */
#include "perf/bench/nic/loopback.h"
#include "perf/bench/nic/raw.h"
#include "tests/lab/nic/nic.h"

#include <valgrind/callgrind.h>

enum {
    LEAST_CYCLES = 64,
    LEAST_OPS = 256, /* enough for what happens once in a send queue's length */
};

static struct loopback loopback;
static struct raw raw;
static struct peal_remote remote;

/* The batch is a constant in each, so that little but the calls themselves is counted. */
/* clang-format off */
#define COUNTED(name, post, poll) \
    static __attribute__((noinline)) bool counted_post_##name(void) { return post; } \
    static __attribute__((noinline)) int counted_poll_##name(void) { return poll; }

COUNTED(peal_1, loopback_post(&loopback, remote, 1, 0), loopback_poll(&loopback, 1))
COUNTED(peal_16, loopback_post(&loopback, remote, BATCH, 0), loopback_poll(&loopback, BATCH))
COUNTED(quiet_16, loopback_post(&loopback, remote, BATCH, PEAL_QUIET), loopback_poll(&loopback, 1))
COUNTED(list_1, raw_post(&raw, 1) == 0, raw_poll(&raw))
COUNTED(list_16, raw_post(&raw, BATCH) == 0, raw_poll(&raw))
COUNTED(extended_1, raw_post_extended(&raw, 1) == 0, raw_poll_extended(&raw))
COUNTED(extended_16, raw_post_extended(&raw, BATCH) == 0, raw_poll_extended(&raw))
#define CALLS(name) counted_post_##name, counted_poll_##name

static const struct way {
    const char *name;
    uint32_t batch;
    bool (*post)(void);
    int (*poll)(void);
    enum peal_provider provider; /* none for hand-written verbs */
    bool completes_each;
    bool is_extended;
} ways[] = {
    {"mlx5", 1, CALLS(peal_1), PEAL_PROVIDER_MLX5, .completes_each = true},
    {"mlx5", BATCH, CALLS(peal_16), PEAL_PROVIDER_MLX5, .completes_each = true},
    {"mlx5-quiet", BATCH, CALLS(quiet_16), PEAL_PROVIDER_MLX5, .completes_each = false},
    {"verbs", 1, CALLS(peal_1), PEAL_PROVIDER_VERBS, .completes_each = true},
    {"verbs", BATCH, CALLS(peal_16), PEAL_PROVIDER_VERBS, .completes_each = true},
    {"ibv_post_send", 1, CALLS(list_1), .is_extended = false},
    {"ibv_post_send", BATCH, CALLS(list_16), .is_extended = false},
    {"ibv_wr", 1, CALLS(extended_1), .is_extended = true},
    {"ibv_wr", BATCH, CALLS(extended_16), .is_extended = true},
};
/* clang-format on */

/* Submits all that is to be outstanding, a batch to each channel in turn, and then takes every completion. */
static enum status run_cycle(const struct way *way, struct loopback_shape shape)
{
    const bool has_backlog = shape.outstanding > shape.busy_channels * NIC_WINDOW;
    int left = (int)(way->completes_each ? shape.outstanding : shape.outstanding / way->batch);

    for (uint32_t i = 0; i < shape.outstanding / way->batch; i++) {
        if (way->provider)
            remote = loopback.remotes[i % shape.busy_channels];
        if (!way->post())
            return fail("a write was refused: %s", peal_error());
    }
    nic_control()->settle();
    for (int count; left > 0; left -= count) {
        if ((count = way->poll()) <= 0)
            return fail(count < 0 ? "a write failed" : "a poll found nothing, though the NIC had finished");
        if (has_backlog)
            nic_control()->settle();
    }
    return STATUS_OK;
}

static enum status open_way(const struct way *way, struct loopback_shape shape)
{
    struct peal_device_choice device = {.size = sizeof device};

    if (way->provider)
        return loopback_open(&loopback, *PEAL_CONFIG(.provider = way->provider), shape);
    if (peal_device_find(NULL, &device, 1) < 0)
        return fail("%s", peal_error());
    return raw_open(&raw, &device, way->is_extended);
}

/* Prints the number of writes that were counted. */
static enum status count(const struct way *way, struct loopback_shape shape)
{
    const uint32_t least_ops = way->batch == 1 ? LEAST_OPS : LEAST_CYCLES * BATCH;
    struct nic_counters before, after;
    uint64_t ops = 0;

    nic_control()->pause();
    if (open_way(way, shape) || run_cycle(way, shape))
        return STATUS_FAILED;
    nic_control()->counters(NIC_ALL, &before);
    CALLGRIND_START_INSTRUMENTATION;
    for (; ops < least_ops; ops += shape.outstanding) {
        if (run_cycle(way, shape))
            return STATUS_FAILED;
    }
    CALLGRIND_STOP_INSTRUMENTATION;
    nic_control()->counters(NIC_ALL, &after);
    if (after.work_requests - before.work_requests != ops ||
        *(way->provider ? loopback.landing : raw.landing) != UINT64_MAX)
        return fail("the NIC did not carry out %" PRIu64 " writes", ops);
    printf("%" PRIu64 "\n", ops);
    return STATUS_OK;
}

static uint32_t number_in(const char *word)
{
    return (uint32_t)strtoul(word, NULL, 10);
}

static enum status run(int argc, char **argv)
{
    if (argc != 6 || !nic_control())
        return refuse(
            "usage: tests/lab/nic/run peal-count WAY BATCH OUTSTANDING BUSY_CHANNELS IDLE_CHANNELS");
    const struct loopback_shape shape = {number_in(argv[4]), number_in(argv[5]), number_in(argv[3]), 0};
    const uint32_t batch = number_in(argv[2]);

    if (batch < 1 || shape.busy_channels < 1 || shape.outstanding < 1 || shape.outstanding % batch != 0)
        return refuse("whole batches must be outstanding, on at least one channel");
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        if (strcmp(ways[i].name, argv[1]) == 0 && ways[i].batch == batch)
            return count(&ways[i], shape);
    }
    return refuse("no way of writing is named '%s' and has batches of %s", argv[1], argv[2]);
}

int main(int argc, char **argv)
{
    return conclude("peal-count", run(argc, argv));
}
