/* The scenes of opening a feed, and of subscribing to a peer's. */
#include "tests/faults/resources/scenes.h"

#include <stdio.h>
#include <unistd.h>

static struct peal_feed *feed;

static const char *address(void)
{
    static char text[32];

    if (test_provider() != PEAL_PROVIDER_SHM)
        return "mcast://233.252.0.1:7000";
    snprintf(text, sizeof text, "shm://resources-%d", getpid());
    return text;
}

static int open_feed(void)
{
    const int result = peal_feed_open(stage.runtime, address(), PEAL_FEED_OPTIONS(.history = 4), &feed);

    if (result == 0)
        CHECK_EQ(peal_publish(feed, "x", 1), 1);
    return result;
}

static void open_peers_feed(void)
{
    stage_open_peer(PEERS);
    OK(peal_feed_open(stage.peer, address(), PEAL_FEED_OPTIONS(.history = 4), &feed));
}

static int subscribe(void)
{
    struct peal_channel subscription;
    struct peal_completion message;
    const int result = peal_subscribe(stage.runtime, address(),
                                      PEAL_SUBSCRIPTION_OPTIONS(.queue = stage.queue), &subscription);

    if (result < 0)
        return result;

    const int64_t number = OK(peal_publish(feed, "x", 1));
    CHECK_EQ(peal_reap(stage.queue, &message, 1, PATIENCE_NS), 1);
    CHECK(message.kind == PEAL_MESSAGE && message.number == (uint64_t)number);
    return peal_release(stage.queue, &message);
}

const struct scene feed_scenes[] = {
    {"open a feed", stage_open, open_feed, .on_shm = "memfd_create"},
    {"subscribe", open_peers_feed, subscribe, .on_shm = "mmap"},
    {"open a multicast feed", stage_open, open_feed, .on_nic = "ibv_reg_mr", .needs_rdma_cm = true},
    {"subscribe to a group", open_peers_feed, subscribe, .on_nic = "ibv_attach_mcast", .needs_rdma_cm = true},
    {0},
};
