/*
 * The soak: checked traffic while channels, regions, queues, threads and runtimes come and go. It runs in
 * epochs. Between two, only the lasting objects remain, so the process must hold no more than it did after
 * the warm-up.
 */
#include "tests/stress/soak/churn.h"
#include "tests/support/process/census.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    CHURNERS = 3,
    DIRECT_POLLER = 2,
    EPOCHS_LEAST = 6,
    WARM_UP_CONNECTIONS = 150, /* enough to use every slot of the tables */
};

#define EPOCH_MAX_NS (5 * PEAL_SECOND)

/* The allocator and the C library keep a little, and that varies. It does not depend on the run's length. */
static const struct census slack = {
    {[MAPPINGS] = 8, [MAPPED_BYTES] = 1 << 20, [RESIDENT_BYTES] = 2 << 20, [HEAP_BYTES] = 32 << 10}};

struct soak {
    struct server servers[SERVERS];
    struct churner churners[CHURNERS];
    /* These last for the whole run, on the main thread. */
    struct flow_queue flows;
    struct stream streams[SERVERS];
};

static void soak_open(struct soak *soak)
{
    struct peal_runtime *serving = RUNTIME(SOAK_CONFIG, .ring_pollers = 1, .direct_pollers = 1);
    struct peal_runtime *calling = RUNTIME(SOAK_CONFIG, .ring_pollers = 1, .direct_pollers = 1);

    *soak = (struct soak){.servers = {{serving, .channel_flags = PEAL_SHARED_POOL}, {serving, DIRECT_POLLER}},
                          .churners = {{calling}, {calling, DIRECT_POLLER}, {NULL}}};
    flow_queue_open(&soak->flows, calling, LONGEST_OPERATION);
    for (size_t i = 0; i < SERVERS; i++) {
        server_start(&soak->servers[i]);
        OK(flow_queue_connect(&soak->flows, soak->servers[i].address, &soak->streams[i]));
    }
    for (size_t i = 0; i < CHURNERS; i++) {
        soak->churners[i].servers = soak->servers;
        soak->churners[i].random = i;
    }
}

static void soak_close(struct soak *soak)
{
    flow_queue_close(&soak->flows);
    for (size_t i = 0; i < SERVERS; i++)
        server_stop(&soak->servers[i]);
    peal_close(soak->flows.end.runtime);
    peal_close(soak->servers[0].runtime);
}

static void run_epoch(struct soak *soak, int64_t duration_ns)
{
    const int64_t deadline_ns = test_now_ns() + duration_ns;

    for (size_t i = 0; i < CHURNERS; i++) {
        soak->churners[i].deadline_ns = deadline_ns;
        worker_start(&soak->churners[i].worker, churn, &soak->churners[i]);
    }
    for (size_t turn = 0; test_now_ns() < deadline_ns; turn++)
        flow_queue_play(&soak->flows, &soak->streams[turn % SERVERS], 8, NULL);
    for (size_t i = 0; i < CHURNERS; i++)
        worker_join(&soak->churners[i].worker, NULL);
}

static struct churner total_of(const struct soak *soak)
{
    struct churner total = {.operations = soak->streams[0].completed + soak->streams[1].completed};

    for (size_t i = 0; i < CHURNERS; i++) {
        total.connections += soak->churners[i].connections;
        total.operations += soak->churners[i].operations;
        total.cancelled += soak->churners[i].cancelled;
    }
    return total;
}

/* What is closed is freed in the background. */
static struct census census_after_a_rest(void)
{
    test_sleep(GLANCE_NS);
    malloc_trim(0);
    return census_take();
}

static struct census take_baseline(void)
{
    struct census earlier;
    struct census census = census_after_a_rest();

    do {
        earlier = census;
        census = census_after_a_rest();
    } while (census.of[MAPPED_BYTES] < earlier.of[MAPPED_BYTES] ||
             census.of[DESCRIPTORS] < earlier.of[DESCRIPTORS]);
    return census;
}

/* Gives HOLDINGS if none has. */
static enum holding find_grown(const struct census *census, const struct census *baseline)
{
    enum holding holding = 0;

    while (holding < HOLDINGS && census->of[holding] <= baseline->of[holding] + slack.of[holding])
        holding++;
    return holding;
}

static struct census check_flat(const struct census *baseline)
{
    for (const int64_t deadline_ns = test_now_ns() + PATIENCE_NS;;) {
        const struct census census = census_after_a_rest();
        const enum holding grown = find_grown(&census, baseline);

        if (grown == HOLDINGS)
            return census;
        if (test_now_ns() > deadline_ns)
            FAIL("%s grew from %" PRId64 " to %" PRId64, holding_names[grown], baseline->of[grown],
                 census.of[grown]);
    }
}

static void print(const struct soak *soak, const struct census *census, int64_t elapsed_ns)
{
    printf("%7.1f s: %" PRIu64 " operations, %" PRIu64 " connections;", (double)elapsed_ns / PEAL_SECOND,
           total_of(soak).operations, total_of(soak).connections);
    for (enum holding holding = 0; holding < HOLDINGS; holding++)
        printf("%s %" PRId64 " %s", holding ? "," : "", census->of[holding], holding_names[holding]);
    printf("\n");
    fflush(stdout);
}

int main(int argc, char **argv)
{
    static struct soak soak;
    char *rest = "";
    const long seconds = argc == 2 ? strtol(argv[1], &rest, 10) : 0;

    if (seconds < 1 || seconds > INT32_MAX || *rest) {
        fprintf(stderr, "usage: %s SECONDS\n", argv[0]);
        return 2;
    }

    const int64_t start_ns = test_now_ns();
    const int64_t duration_ns = seconds * PEAL_SECOND;
    const int64_t epoch_ns =
        duration_ns / EPOCHS_LEAST < EPOCH_MAX_NS ? duration_ns / EPOCHS_LEAST : EPOCH_MAX_NS;

    /* Further arenas would appear whenever threads first happened to collide. */
    mallopt(M_ARENA_MAX, 1);
    soak_open(&soak);
    for (int epochs = 0; epochs < 2 || total_of(&soak).connections < WARM_UP_CONNECTIONS; epochs++)
        run_epoch(&soak, epoch_ns);

    const struct census baseline = take_baseline();
    print(&soak, &baseline, test_now_ns() - start_ns);
    for (int epochs = 0; epochs < EPOCHS_LEAST / 2 || test_now_ns() - start_ns < duration_ns; epochs++) {
        run_epoch(&soak, epoch_ns);
        const struct census census = check_flat(&baseline);
        print(&soak, &census, test_now_ns() - start_ns);
    }
    soak_close(&soak);
    CHECK(total_of(&soak).cancelled > 0);
    printf("ok: flat on %s; %" PRIu64 " channels were closed with work in flight\n",
           peal_provider_name(test_provider()), total_of(&soak).cancelled);
    return 0;
}
