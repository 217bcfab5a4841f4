/*
 * Single-steps a victim as it submits and flushes a round, or serves one. The survivor has a direct poller,
 * so it looks at every state of the shared memory that the victim passes through.
 */
#include "tests/faults/shm/survivor.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

enum {
    /* Enough to need the ring of bytes. A long copy would be stepped byte by byte. */
    LONGEST = 100,
    /* A replay runs to the batch that it wants, and steps only from there. */
    REPLAYED_BATCH = 2,
    STORES_MAX = 1024,
    AREAS_MAX = 16,
};

struct moment {
    uint32_t batch;
    uint32_t instructions;
};

struct trial {
    struct survivor survivor;
    struct victim victim;
    struct stream stream; /* if the victim is the target */
};

/* Gives the signal that stopped it. */
static int await_stop(pid_t pid)
{
    int status;

    CHECK_EQ(waitpid(pid, &status, 0), pid);
    CHECK(WIFSTOPPED(status));
    return WSTOPSIG(status);
}

static void run_to_next_stop(const struct trial *trial)
{
    CHECK_EQ(ptrace(PTRACE_CONT, trial->victim.pid, NULL, NULL), 0);
    CHECK_EQ(await_stop(trial->victim.pid), SIGSTOP);
}

/* Returns false at the end of a batch. */
static bool step(const struct trial *trial)
{
    CHECK_EQ(ptrace(PTRACE_SINGLESTEP, trial->victim.pid, NULL, NULL), 0);
    const int signal = await_stop(trial->victim.pid);

    CHECK(signal == SIGTRAP || signal == SIGSTOP);
    return signal == SIGTRAP;
}

/* A target needs a batch to serve. */
static void feed(struct trial *trial)
{
    trial->stream.limit += trial->victim.board->plan.batch;
    flow_queue_step(&trial->survivor.flows, 0);
}

static void next_batch(struct trial *trial)
{
    run_to_next_stop(trial);
    feed(trial);
}

/* Leaves a new victim stopped before its first batch. */
static void begin(struct trial *trial, enum role role, uint32_t batch)
{
    struct flow_queue *flows = &trial->survivor.flows;

    trial->victim = survivor_victim(&trial->survivor, (struct plan){role, .direct = true, .batch = batch});
    victim_grant(trial->victim, MAY_CONNECT);
    if (role == TARGET) {
        OK(flow_queue_connect(flows, trial->victim.board->plan.address, &trial->stream));
        flow_queue_play(flows, &trial->stream, 1, NULL);
    }
    UNTIL(trial->victim.board->phase == PLAYED, flow_queue_step(flows, 0));
    feed(trial);
    CHECK_EQ(ptrace(PTRACE_SEIZE, trial->victim.pid, NULL, NULL), 0);
    victim_grant(trial->victim, MAY_GO_ON);
    CHECK_EQ(await_stop(trial->victim.pid), SIGSTOP);
}

static void open_survivor(struct trial *trial)
{
    cpu_set_t here;

    /* Victims inherit this. A step costs several times as much if it has to wake another core. */
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    CHECK_EQ(sched_setaffinity(0, sizeof here, &here), 0);
    survivor_open(&trial->survivor, (struct peal_config){.direct_pollers = 1, .peer_timeout_ns = PATIENCE_NS},
                  LONGEST);
    /* The victim's operations are to go through the rings, and not be its own copies. */
    trial->survivor.flows.exposure = PLAIN_REGION;
}

static uint64_t progress(const struct trial *trial)
{
    return trial->victim.board->plan.role == TARGET ? trial->stream.completed
                                                    : flow_queue_heard(&trial->survivor.flows);
}

void stop_after_each_instruction(enum role role)
{
    struct trial trial = {0};
    uint32_t instructions = 0;

    open_survivor(&trial);
    begin(&trial, role, ROUND);
    for (; step(&trial); instructions++)
        survivor_serve(&trial.survivor);
    /* The stepped part did the work. */
    UNTIL(progress(&trial) >= 2 * ROUND, survivor_serve(&trial.survivor));
    CHECK_EQ(ptrace(PTRACE_DETACH, trial.victim.pid, NULL, NULL), 0);
    if (role == TARGET)
        flow_queue_play(&trial.survivor.flows, &trial.stream, 4, NULL);
    UNTIL(progress(&trial) >= 6 * ROUND, survivor_serve(&trial.survivor));
    victim_kill(trial.victim);
    survivor_mourn(&trial.survivor, trial.victim, &trial.stream);
    survivor_close(&trial.survivor);
    printf("ok: %s: %u instructions\n", check_context, instructions);
}

/* A mapping that this process shares with another, and what it held when last looked at. */
struct area {
    const void *bytes;
    void *copy;
    size_t length;
};

/* Finds those that the victim has too. */
static size_t find_areas(pid_t victim, struct area *areas)
{
    static char theirs[1 << 16];
    char line[1024];
    size_t count = 0;

    snprintf(line, sizeof line, "/proc/%d/maps", (int)victim);
    FILE *maps = fopen(line, "re");
    CHECK(maps != NULL);
    theirs[fread(theirs, 1, sizeof theirs - 1, maps)] = '\0';
    fclose(maps);
    CHECK((maps = fopen("/proc/self/maps", "re")) != NULL);
    while (fgets(line, sizeof line, maps)) {
        char *rest;
        const uintptr_t start = strtoull(line, &rest, 16);
        const size_t length = strtoull(rest + 1, &rest, 16) - start;

        /* The device, the inode and the name follow the rights and the offset. */
        if (rest[4] != 's' || !strstr(theirs, strchr(rest + 6, ' ')))
            continue;
        CHECK(count < AREAS_MAX);
        areas[count++] = (struct area){(void *)start, memcpy(malloc(length), (void *)start, length), length};
    }
    fclose(maps);
    return count;
}

static bool has_changed(const struct area *areas, size_t count)
{
    bool changed = false;

    for (const struct area *area = areas; area < areas + count; area++) {
        if (memcmp(area->copy, area->bytes, area->length) != 0) {
            memcpy(area->copy, area->bytes, area->length);
            changed = true;
        }
    }
    return changed;
}

/* Lists the instructions that change shared memory. A death after any other looks like one after these. */
static size_t find_stores(struct trial *trial, enum role role, struct moment *stores)
{
    struct area areas[AREAS_MAX];
    size_t count = 0;

    begin(trial, role, REPLAYED_BATCH);
    const size_t area_count = find_areas(trial->victim.pid, areas);
    for (struct moment now = {0}; now.batch < ROUND / REPLAYED_BATCH; now.batch++) {
        if (now.batch > 0)
            next_batch(trial);
        (void)has_changed(areas, area_count);
        stores[count++] = (struct moment){now.batch, 0};
        for (now.instructions = 1; step(trial); now.instructions++) {
            if (has_changed(areas, area_count))
                stores[count++] = now;
            CHECK(count < STORES_MAX);
        }
    }
    for (size_t i = 0; i < area_count; i++)
        free(areas[i].copy);
    victim_kill(trial->victim);
    survivor_mourn(&trial->survivor, trial->victim, &trial->stream);
    return count;
}

void kill_after_each_store(enum role role)
{
    struct moment stores[STORES_MAX];
    struct verdict total = {0};
    struct trial trial = {0};

    open_survivor(&trial);
    const size_t count = find_stores(&trial, role, stores);
    CHECK(count > 2 * ROUND);
    for (size_t i = 0; i < count; i++) {
        begin(&trial, role, REPLAYED_BATCH);
        for (uint32_t batch = 0; batch < stores[i].batch; batch++) {
            run_to_next_stop(&trial);
            next_batch(&trial);
        }
        for (uint32_t left = stores[i].instructions; left > 0 && step(&trial);)
            left--;
        victim_kill(trial.victim);

        const struct verdict verdict = survivor_mourn(&trial.survivor, trial.victim, &trial.stream);
        total.lost += verdict.lost;
        total.partial += verdict.partial;
        total.arrived += verdict.arrived;
    }
    survivor_close(&trial.survivor);
    /* A target died before, within and after its operations. */
    CHECK(role == INITIATOR || (total.lost > 0 && total.partial > 0 && total.arrived > 0));
    printf("ok: %s: %zu deaths\n", check_context, count);
}
