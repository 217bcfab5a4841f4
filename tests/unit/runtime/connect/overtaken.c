/* A shm handshake that goes on after its channel has stopped, as the control thread's can. */
#include "runtime/connect/handshake/join.h"
#include "tests/support/check.h"

#include <criterion/criterion.h>

struct side {
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_channel channel;
    struct channel_control *pinned;
};

static struct side open_side(void)
{
    struct side side;

    OK(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .direct_pollers = 1), &side.runtime));
    OK(peal_queue_open(side.runtime, NULL, &side.queue));
    OK(peal_prepare(side.runtime, PEAL_CHANNEL_OPTIONS(.queue = side.queue), &side.channel));
    OK(channel_control_pin(side.runtime, side.channel, &side.pinned));
    return side;
}

static void expect_closed(const struct side *side, int status)
{
    struct peal_completion event;

    CHECK_EQ(peal_reap(side->queue, &event, 1, PATIENCE_NS), 1);
    CHECK_EQ(event.kind, PEAL_CLOSED);
    CHECK_EQ(event.status, status);
}

Test(overtaken, the_peer_hears_of_the_close_though_the_poller_is_never_stepped_again)
{
    const struct side near = open_side();
    const struct side far = open_side();

    OK(peal_disconnect(near.runtime, near.channel, 0));
    AWAIT(near.pinned->channel->phase >= PHASE_STOPPED, OK(peal_reap(near.queue, NULL, 0, 0)));
    OK(channel_join(near.pinned, &far.pinned->local, true));
    channel_control_unpin(near.pinned);
    channel_control_unpin(far.pinned);
    expect_closed(&near, 0);
    expect_closed(&far, -ESHUTDOWN);
    peal_close(near.runtime);
    peal_close(far.runtime);
}
