/* A peer that is killed with much work pending costs one event, and nothing else. */
#include "tests/conformance/scene.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PENDING = 4096,
};

/* It echoes a 0. It keeps any other message, so that its client runs out of credits. */
static void echo_or_hoard(struct end *end)
{
    for (struct peal_completion event; (event = NEXT(end)).kind != PEAL_CLOSED;)
        if (event.kind == PEAL_MESSAGE && number_at(event.data) == 0) {
            OK(send_number(end, 0, PEAL_QUIET));
            OK(peal_release(end->queue, &event));
        }
}

static void check_served(struct end *end)
{
    OK(send_number(end, 0, PEAL_QUIET));
    EXPECT_NUMBER(end, 0);
}

static void reap_the_pending(struct end *sender, uint64_t first)
{
    for (uint64_t tag = first; tag < first + PENDING; tag++) {
        const struct peal_completion failure = NEXT(sender);
        CHECK_EQ(failure.tag, tag);
        CHECK_EQ(failure.status, -ECANCELED);
        CHECK_EQ(failure.flags, PEAL_NEVER_SENT);
    }
}

static void kill_with_work_pending(struct end *ends, const pid_t *servers)
{
    const int terminal = dup(STDERR_FILENO);
    const int output = memfd_create("output", 0);
    struct end sender = ends[0];
    uint64_t sent = 0;

    OK(peal_queue_open(sender.runtime, PEAL_QUEUE_OPTIONS(.depth = 2 * PENDING, .channel_cap = PENDING),
                       &sender.queue));
    sender.peer = &ends[1];
    /* As many as the peer has buffers. */
    while (sent < 64)
        DONE(&sender, send_number(&sender, ++sent, 0));
    for (uint64_t i = 1; i <= PENDING; i++)
        OK(send_number(&sender, sent + i, 0));
    end_step(&sender);
    check_served(&ends[1]);

    CHECK(dup2(output, STDERR_FILENO) >= 0);
    CHECK_EQ(kill(servers[0], SIGKILL), 0);
    const struct peal_completion closed = NEXT(&ends[0]);
    CHECK(dup2(terminal, STDERR_FILENO) >= 0);
    CHECK_EQ(lseek(output, 0, SEEK_END), 0);
    CHECK_EQ(closed.kind, PEAL_CLOSED);
    CHECK_EQ(closed.channel.id, ends[0].channel.id);
    CHECK_EQ(closed.status, -ECONNRESET);

    check_served(&ends[1]);
    reap_the_pending(&sender, sent + 1);
    EXPECT_NOTHING(&sender);
    EXPECT_NOTHING(&ends[0]);
    CHECK_EQ(kill(servers[1], SIGKILL), 0);
    EXPECT(&ends[1], PEAL_CLOSED, -ECONNRESET);
}

Test(deaths, thousands_of_pending_operations_give_one_event_no_output_and_spare_the_neighbour)
{
    scene_play((struct scene){.server = echo_or_hoard,
                              .client = kill_with_work_pending,
                              .server_count = 2,
                              .server_status = -SIGKILL});
}
