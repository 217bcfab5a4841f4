/* What the control thread does for a queue that is closed. */
#include "pollers/poller/queue_table.h"
#include "runtime/control/state.h"
#include "tests/unit/runtime/common.h"

enum {
    ROUNDS = 10,
};

/* A thread holds that lock while it opens a queue or a domain, which means registering memory. */
Test(closed_queues, their_channels_are_freed_during_a_slow_registration)
{
    const struct peal_config config = {sizeof config, .provider = PEAL_PROVIDER_SHM, .max_channels = 1};
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_channel channel;

    OK(peal_open(&config, &runtime));
    OK(peal_queue_open(runtime, NULL, &queue));
    OK(peal_prepare(runtime, PEAL_CHANNEL_OPTIONS(.queue = queue), &channel));
    CHECK_REFUSED(peal_prepare(runtime, NULL, &channel), ENOSPC, "max_channels");

    pthread_mutex_lock(&runtime->domain_lock);
    peal_queue_close(queue);
    AWAIT(peal_prepare(runtime, NULL, &channel) == 0, test_sleep(PEAL_MILLISECOND));
    pthread_mutex_unlock(&runtime->domain_lock);
    peal_close(runtime);
}

/* Other kinds of descriptor come and go on the control thread. */
static size_t count_eventfds(void)
{
    const struct ids descriptors = open_descriptors();
    size_t count = 0;

    for (size_t i = 0; i < descriptors.count; i++) {
        char path[32];
        char target[32] = "";
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptors.all[i]);
        count += readlink(path, target, sizeof target - 1) > 0 && strstr(target, "[eventfd]");
    }
    return count;
}

/* Such a queue has an eventfd until it is freed. */
static struct peal_queue *open_adaptive(struct peal_runtime *runtime)
{
    struct peal_queue *queue;

    OK(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS, .idle = PEAL_IDLE_ADAPTIVE),
                       &queue));
    return queue;
}

static void close_several(struct peal_runtime *runtime)
{
    struct peal_queue *queues[FREEABLE_QUEUES_MAX];

    for (size_t i = 0; i < COUNT_OF(queues); i++)
        queues[i] = open_adaptive(runtime);
    for (size_t i = 0; i < COUNT_OF(queues); i++)
        peal_queue_close(queues[i]);
}

/* On a busy host the wait may run out, which is allowed. To return sooner with none freed is not. */
static void check_opening_frees(struct peal_runtime *runtime)
{
    const size_t before = count_eventfds();

    for (int round = 0; round < ROUNDS; round++) {
        close_several(runtime);

        const int64_t start_ns = test_now_ns();
        struct peal_queue *queue = open_adaptive(runtime);
        const bool ran_out = test_now_ns() - start_ns >= SWEEP_WAIT_NS;
        CHECK(count_eventfds() <= before + FREEABLE_QUEUES_MAX || ran_out);
        peal_queue_close(queue);
        AWAIT(load_relaxed(&runtime->freeable_queues) == 0, test_sleep(PEAL_MILLISECOND));
    }
}

/* In a direct variant, the poller is this thread's, and is not stepped meanwhile. */
PAIR_TEST(closed_queues, they_are_freed_before_more_are_opened)
{
    CHECK_DELIVERS(a);
    check_opening_frees(a->runtime);
}

/* An operation on a channel that never connects stays outstanding. */
Test(closed_queues, opening_does_not_wait_for_those_with_operations_outstanding)
{
    struct peal_runtime *runtime = RUNTIME();
    struct peal_channel channel;

    OK(peal_prepare(runtime, NULL, &channel));
    for (int i = 0; i < 3 * FREEABLE_QUEUES_MAX; i++) {
        struct peal_queue *queue = open_adaptive(runtime);
        OK(peal_send_copy(queue, channel, "x", 1, 0, 0));
        peal_queue_close(queue);
    }
    AWAIT(load_relaxed(&runtime->freeable_queues) == 0, test_sleep(PEAL_MILLISECOND));
    peal_close(runtime);
}

struct stalled {
    struct peal_runtime *runtime;
    atomic_bool has_stalled;
    atomic_bool may_go;
};

/* Its poller answers no message, and is inside a read section. */
static void stall(void *argument)
{
    struct stalled *stalled = argument;
    struct peal_queue *local;

    OK(peal_queue_open(stalled->runtime, NULL, &local));
    queue_table_enter(local->local);
    stalled->has_stalled = true;
    AWAIT(stalled->may_go, test_sleep(PEAL_MILLISECOND));
    queue_table_leave(local->local);
    peal_queue_close(local);
}

Test(closed_queues, opening_gives_up_on_a_sweep_that_a_stalled_thread_holds_up)
{
    struct stalled stalled = {.runtime = RUNTIME(.direct_pollers = 1)};
    struct peal_runtime *runtime = stalled.runtime;
    struct peal_channel channel;
    struct worker worker;

    OK(peal_prepare(runtime, NULL, &channel));
    worker_start(&worker, stall, &stalled);
    AWAIT(stalled.has_stalled, (void)0);
    close_several(runtime);
    close_several(runtime);
    CHECK(load_relaxed(&runtime->sweep_is_stuck));

    stalled.may_go = true;
    worker_join(&worker, NULL);
    AWAIT(load_relaxed(&runtime->freeable_queues) == 0, test_sleep(PEAL_MILLISECOND));
    check_opening_frees(runtime);
    peal_close(runtime);
}

struct standstill {
    struct mailbox_message message;
    atomic_bool has_begun;
    atomic_bool may_end;
};

static void stand_still(struct mailbox_message *message)
{
    struct standstill *stall = container_of(message, struct standstill, message);

    stall->has_begun = true;
    AWAIT(stall->may_end, test_sleep(PEAL_MILLISECOND));
}

Test(closed_queues, closing_does_not_wait_for_the_control_thread)
{
    struct peal_runtime *runtime;
    struct peal_queue *queues[2];
    struct peal_listener *listeners[2];
    struct standstill stall = {.message.run = stand_still};

    OK(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .direct_pollers = 1), &runtime));
    queues[0] = open_adaptive(runtime);
    OK(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.poller = 1), &queues[1]));
    for (size_t i = 0; i < COUNT_OF(queues); i++) {
        char address[64];
        snprintf(address, sizeof address, "shm://peal-test-%d-%zu", getpid(), i);
        OK(peal_listen(runtime, address, PEAL_CHANNEL_OPTIONS(.queue = queues[i]), &listeners[i]));
    }
    mailbox_post(&runtime->loop.mailbox, &stall.message);
    AWAIT(stall.has_begun, test_sleep(PEAL_MILLISECOND));
    for (size_t i = 0; i < COUNT_OF(queues); i++) {
        peal_queue_close(queues[i]);
        CHECK_REFUSED(peal_listener_status(listeners[i]), ESHUTDOWN, "its queue");
    }
    stall.may_end = true;
    peal_close(runtime);
}
