/* Runs the code blocks of docs/clusters.md, as blocks.c does the others. Each rank is a process. */
#include <peal/pmix.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/suite.h"

enum {
    RANKS = 4,
    LOG_BYTES = 4096,
    DOOMED_RANK = 3,
};

static void run_rank(uint32_t rank, const char *here)
{
    const uint32_t ranks = RANKS, next = (rank + 1) % RANKS, previous = (rank + RANKS - 1) % RANKS;
    const uint64_t entry = 100 + rank;
    const int64_t timeout_ns = PATIENCE_NS;
    struct peal_completion event;
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_group *group;
    struct peal_region region;
    uint32_t survivors[RANKS];
    size_t count = 0;
    void *log;

    OK(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM), &runtime));
#include "clusters-1.h"
    CHECK_EQ(*(const uint64_t *)log, 100 + previous);
    do
        CHECK_EQ(peal_reap(queue, &event, 1, timeout_ns), 1);
    while (event.kind != PEAL_MESSAGE);
    CHECK_EQ(event.tag, previous);

    /* It dies only when every other rank has left the barrier, and has said so. */
    OK(peal_group_barrier(group, NULL, 0, timeout_ns));
    if (rank == DOOMED_RANK) {
        for (uint32_t heard = 0; heard < RANKS - 1; heard += event.kind == PEAL_MESSAGE)
            CHECK_EQ(peal_reap(queue, &event, 1, timeout_ns), 1);
        raise(SIGKILL);
    }
    OK(peal_send_copy(queue, peal_group_channel(group, DOOMED_RANK), NULL, 0, 0, 0));
    peal_flush(queue);
#include "clusters-3.h"
    CHECK_EQ(count, RANKS - 1);
    OK(peal_group_barrier(group, survivors, count, timeout_ns));
    peal_close(runtime);
}

Test(clusters, ranks_write_to_each_other_and_go_on_without_one)
{
    const int id = (int)getpid();
    pid_t processes[RANKS];
    char hosts[128];
    int status;

    snprintf(hosts, sizeof hosts, "shm://docs-%d-0 shm://docs-%d-1 shm://docs-%d-2 shm://docs-%d-3", id, id,
             id, id);
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        processes[rank] = fork();
        CHECK(processes[rank] >= 0);
        if (processes[rank] == 0) {
            run_rank(rank, hosts);
            _exit(0);
        }
    }
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        CHECK_EQ(waitpid(processes[rank], &status, 0), processes[rank]);
        CHECK_EQ(status, rank == DOOMED_RANK ? SIGKILL : 0);
    }
}

/* Only compiled, since it needs a launcher. tests/conformance/groups/mpirun.sh runs the same calls. */
static inline __attribute__((unused)) bool is_last_rank(struct peal_runtime *runtime,
                                                        struct peal_queue *queue)
{
    struct peal_group *group;

#include "clusters-2.h"
    return rank == ranks - 1;
}
