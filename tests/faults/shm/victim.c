/* Starts a victim, and is one. */
#include "tests/faults/shm/victim.h"

#include <linux/futex.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct board *map_board(int fd)
{
    struct board *board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    CHECK(board != MAP_FAILED);
    return board;
}

static void set_phase(struct board *board, enum phase phase)
{
    board->phase = phase;
    syscall(SYS_futex, &board->phase, FUTEX_WAKE, 1);
}

static void wait_while(struct board *board, uint32_t phase)
{
    syscall(SYS_futex, &board->phase, FUTEX_WAIT, phase, &(struct timespec){.tv_sec = 1});
}

struct victim victim_start(struct plan plan)
{
    const int fd = memfd_create("board", 0);
    char number[16];
    char *arguments[] = {"faults-shm", "--victim", number, NULL};

    CHECK_EQ(ftruncate(fd, sizeof(struct board)), 0);
    struct victim victim = {.board = map_board(fd)};
    victim.board->plan = plan;
    snprintf(number, sizeof number, "%d", fd);
    CHECK_EQ(posix_spawn(&victim.pid, "/proc/self/exe", NULL, NULL, arguments, environ), 0);
    close(fd);
    UNTIL(victim.board->phase == OPEN, wait_while(victim.board, 0));
    return victim;
}

void victim_grant(struct victim victim, enum phase phase)
{
    set_phase(victim.board, phase);
}

void victim_kill(struct victim victim)
{
    CHECK_EQ(kill(victim.pid, SIGKILL), 0);
    CHECK_EQ(child_join(victim.pid), -SIGKILL);
}

void victim_forget(struct victim victim)
{
    CHECK_EQ(munmap(victim.board, sizeof *victim.board), 0);
}

static void reach(struct board *board, enum phase phase)
{
    for (set_phase(board, phase); board->phase == phase;)
        wait_while(board, phase);
}

static uint64_t rounds_of(const struct board *board, const struct stream *stream)
{
    return (board->plan.role == INITIATOR ? stream->answered : board->ledger.heard) / ROUND;
}

static void be_stepped(struct board *board, struct flow_queue *flows, struct stream *stream)
{
    reach(board, PLAYED);
    for (uint32_t played = 0; played < ROUND; played += board->plan.batch) {
        stream->limit += board->plan.batch;
        stream_stage(stream);
        raise(SIGSTOP);
        stream_submit(stream);
        peal_reap(flows->end.queue, NULL, 0, 0);
        raise(SIGSTOP);
    }
}

void victim_main(const char *board_fd)
{
    struct board *board = map_board((int)strtol(board_fd, NULL, 10));
    const struct plan *plan = &board->plan;
    struct stream stream = {0};
    struct flow_queue flows;

    check_context = "the victim";
    CHECK_EQ(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
    /* It is in no hurry, so only the survivor ever gives up. Small tables make it quick to start. With DC the
     * survivor may have to wait out its retries. */
    flow_queue_open(&flows,
                    RUNTIME(.direct_pollers = plan->direct, .max_channels = 8, .max_regions = 8,
                            .pool_buffers = 64, .receive_size = MESSAGE_BYTES, .queue_depth = 256,
                            .connect_timeout_ns = 10 * PATIENCE_NS, .peer_timeout_ns = 10 * PATIENCE_NS,
                            .transport.ack_timeout_ns = test_is_dc() ? PEAL_SECOND / 2 : 0),
                    plan->longest);
    flows.ledger = plan->shares ? NULL : &board->ledger;
    flows.exposure = SHARED_REGION;
    if (plan->role == TARGET)
        snprintf(board->plan.address, sizeof plan->address, "%s",
                 peal_listener_address(flow_queue_listen(&flows, test_address())));
    reach(board, OPEN);

    if (plan->role == INITIATOR && flow_queue_connect(&flows, plan->address, &stream) == 0)
        stream.limit = ROUND;
    while (rounds_of(board, &stream) == 0 && plan->batch)
        flow_queue_step(&flows, GLANCE_NS);
    if (plan->batch)
        be_stepped(board, &flows, &stream);
    for (stream.limit = ENDLESS;; board->rounds = rounds_of(board, &stream))
        flow_queue_step(&flows, PEAL_FOREVER);
}
