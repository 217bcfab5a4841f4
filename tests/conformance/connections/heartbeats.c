/* A frozen peer is found on an idle channel, and a quiet one is not mistaken for it. */
#include "tests/conformance/scene.h"

#include <signal.h>
#include <stdlib.h>

/* Long enough for a loaded guest to keep up with, and well short of the server's own default. */
#define CLIENT_TIMEOUT_NS (2 * PEAL_SECOND)

static void echo_until_dropped(struct end *end)
{
    EXPECT_NUMBER(end, 1);
    OK(send_number(end, 2, PEAL_QUIET));
    /* Which it hears of first, the socket or a failed send, depends on when it was stopped. */
    CHECK(AWAIT_CLOSED(end) < 0);
}

static void freeze_after_a_long_quiet(struct end *end, const pid_t *server)
{
    struct peal_completion nothing;

    CHECK_EQ(peal_reap(end->queue, &nothing, 1, 2 * CLIENT_TIMEOUT_NS), 0);
    DONE(end, send_number(end, 1, 0));
    EXPECT_NUMBER(end, 2);

    CHECK_EQ(kill(*server, SIGSTOP), 0);
    EXPECT(end, PEAL_CLOSED, -EHOSTDOWN);
    CHECK_EQ(kill(*server, SIGCONT), 0);
}

Test(heartbeats, a_frozen_peer_is_dropped_and_a_quiet_one_is_kept)
{
    /* It takes seconds, and no poller has a part in it. */
    setenv("PEAL_TEST_VARIANTS", "ring", 1);
    scene_play((struct scene){.server = echo_until_dropped,
                              .client = freeze_after_a_long_quiet,
                              .client_peer_timeout_ns = CLIENT_TIMEOUT_NS});
}
