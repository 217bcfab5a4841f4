/* An InfiniBand subnet manager that restarts, as rdma_cm tells it. Each thread keeps one membership. */
#include "tests/support/suite.h"

#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "verbs/mcast/membership.h"

#define STANDS_IN(name) __typeof__(name) fake_##name __asm__("__wrap_" #name)

STANDS_IN(rdma_get_cm_event);
STANDS_IN(rdma_ack_cm_event);
STANDS_IN(rdma_join_multicast);
STANDS_IN(rdma_leave_multicast);
STANDS_IN(ibv_create_ah);
STANDS_IN(ibv_destroy_ah);

enum {
    NEW_LID = 0xc005,
};

/* What a member goes through. Its first join is refused at once, and its second by an event. */
enum step {
    DROPPED,
    ACKNOWLEDGED,
    LEFT,
    REFUSED,
    FAILED,
    FAILURE_ACKNOWLEDGED,
    LEFT_AGAIN,
    JOINED,
    JOIN_ACKNOWLEDGED,
};

static atomic_bool has_restarted;
static _Atomic int handles;
static _Thread_local enum step step;

int fake_rdma_get_cm_event(struct rdma_event_channel *events, struct rdma_cm_event **given)
{
    static _Thread_local struct rdma_cm_event event;

    (void)events;
    if (!has_restarted || (step != DROPPED && step != FAILED && step != JOINED)) {
        errno = EAGAIN;
        return -1;
    }
    event.event = step == JOINED ? RDMA_CM_EVENT_MULTICAST_JOIN : RDMA_CM_EVENT_MULTICAST_ERROR;
    event.param.ud.ah_attr.dlid = step == JOINED ? NEW_LID : 0;
    *given = &event;
    return 0;
}

int fake_rdma_ack_cm_event(struct rdma_cm_event *event)
{
    *event = (struct rdma_cm_event){0};
    step++;
    return 0;
}

int fake_rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *group)
{
    (void)id, (void)group;
    CHECK(step == ACKNOWLEDGED || step == FAILURE_ACKNOWLEDGED);
    step++;
    return 0;
}

int fake_rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *group, void *context)
{
    (void)id, (void)group, (void)context;
    CHECK(step == LEFT || step == REFUSED || step == LEFT_AGAIN);
    return ++step == REFUSED ? -1 : 0;
}

struct ibv_ah *fake_ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *path)
{
    static struct ibv_ah ah;

    (void)pd;
    CHECK(step == JOIN_ACKNOWLEDGED && path->dlid == NEW_LID);
    handles++;
    return &ah;
}

int fake_ibv_destroy_ah(struct ibv_ah *ah)
{
    (void)ah;
    handles--;
    return 0;
}

Test(subnet, both_ends_join_again_and_take_the_groups_new_lid)
{
    const unsigned pid = (unsigned)getpid();
    struct peal_runtime *publisher = RUNTIME(.direct_pollers = 1, .peer_timeout_ns = PATIENCE_NS);
    struct end end = END(.peer_timeout_ns = PATIENCE_NS);
    struct peal_feed *feed;
    char address[48];

    snprintf(address, sizeof address, "mcast://239.%u.%u.%u:7000", pid >> 16, pid >> 8 & 255, pid & 255);
    OK(peal_feed_open(publisher, address, PEAL_FEED_OPTIONS(.history = 8, .message_size = 8), &feed));
    OK(peal_subscribe(end.runtime, address,
                      PEAL_SUBSCRIPTION_OPTIONS(.flags = PEAL_AWAIT_PUBLISHER, .queue = end.queue,
                                                .timeout_ns = PATIENCE_NS),
                      &end.channel));
    has_restarted = true;
    AWAIT(handles == 2, test_sleep(GLANCE_NS));
    peal_close(end.runtime);
    peal_close(publisher);
    CHECK_EQ(handles, 0);
}
