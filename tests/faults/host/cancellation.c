/* pthread_cancel() acts only where a call waits with nothing in hand, and harms no runtime. */
#include "tests/support/concurrent.h"
#include "tests/support/suite.h"

#include <peal/config.h>
#include <peal/device.h>
#include <peal/expose.h>
#include <unistd.h>

/* Makes a call while this thread's cancellation is pending, and allowed. */
#define SURVIVES(call)                                        \
    do {                                                      \
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);  \
        const int64_t outcome = (call);                       \
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL); \
        OK(outcome);                                          \
    } while (0)

static void *make_calls(void *has_finished)
{
    static char descriptor[PEAL_DESCRIPTOR_MAX];
    struct peal_config config = test_config((struct peal_config){0});
    struct peal_device_info device = {.size = sizeof device};
    struct peal_runtime *runtime;
    struct peal_listener *listener;
    struct peal_queue *queue;
    struct peal_channel channel;
    struct peal_region region;
    struct peal_remote remote;
    void *memory;
    int length;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    pthread_cancel(pthread_self());
    SURVIVES(peal_config_load(&config, "/dev/null"));
    SURVIVES(peal_device_list(&device, 1));
    SURVIVES(peal_open(&config, &runtime));
    SURVIVES(peal_expose(runtime, NULL));
    SURVIVES(peal_queue_open(runtime, NULL, &queue));
    SURVIVES(peal_listen(runtime, test_address(), PEAL_CHANNEL_OPTIONS(.queue = queue), &listener));
    SURVIVES(peal_connect(runtime, peal_listener_address(listener), PEAL_CHANNEL_OPTIONS(.queue = queue),
                          &channel));
    SURVIVES(peal_alloc(runtime, 8, REMOTE_ALL | PEAL_SHARED, &memory, &region));
    SURVIVES(length = peal_export(runtime, region, descriptor, sizeof descriptor));
    SURVIVES(peal_import(runtime, channel, descriptor, (size_t)length, &remote));

    /* The poller falls asleep, so that the flush has to wake it. */
    struct peal_poller_info info = {.size = sizeof info};
    AWAIT(peal_poller_info(runtime, 1, &info) == 0 && info.sleeps > 0, (void)0);
    test_sleep(GLANCE_NS);
    SURVIVES(peal_write_copy(queue, remote, 0, "x", 1, 0, PEAL_QUIET));
    SURVIVES((peal_flush(queue), 0));
    AWAIT(__atomic_load_n((char *)memory, __ATOMIC_RELAXED) == 'x', (void)0);
    SURVIVES(peal_queue_arm(queue));
    SURVIVES(peal_unimport(runtime, remote));
    SURVIVES(peal_deregister(runtime, region, PATIENCE_NS));
    SURVIVES(peal_disconnect(runtime, channel, 0));
    SURVIVES((peal_listener_close(listener), 0));
    SURVIVES((peal_queue_close(queue), 0));
    SURVIVES((peal_close(runtime), 0));
    *(bool *)has_finished = true;
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
    pthread_testcancel();
    return NULL;
}

static void check_is_cancelled(pthread_t thread)
{
    void *result;

    CHECK_EQ(pthread_join(thread, &result), 0);
    CHECK(result == PTHREAD_CANCELED);
}

Test(cancellation, one_that_is_pending_acts_only_after_each_call_has_returned)
{
    bool has_finished = false;
    pthread_t thread;

    CHECK_EQ(pthread_create(&thread, NULL, make_calls, &has_finished), 0);
    check_is_cancelled(thread);
    CHECK(has_finished);
}

static struct pair pair;
static struct peal_listener *listener;
static struct peal_channel connected;

static void *connect_and_pause(void *unused)
{
    if (peal_connect(pair.a.runtime, peal_listener_address(listener),
                     PEAL_CHANNEL_OPTIONS(.queue = pair.a.queue), &connected) == 0)
        pause();
    return unused;
}

Test(cancellation, a_connect_under_way_is_finished_first)
{
    struct peal_request request = {.size = sizeof request};
    pthread_t thread;

    pair_open(&pair, (struct variant){0}, NULL);
    OK(peal_listen(pair.b.runtime, test_address(), NULL, &listener));
    CHECK_EQ(pthread_create(&thread, NULL, connect_and_pause, NULL), 0);
    OK(peal_next_request(listener, &request, PATIENCE_NS));
    CHECK_EQ(pthread_cancel(thread), 0);
    OK(peal_accept(listener, &request, PEAL_CHANNEL_OPTIONS(.queue = pair.b.queue), &pair.b.channel));
    check_is_cancelled(thread);
    DONE(&pair.a, peal_send_copy(pair.a.queue, connected, "x", 1, 0, 0));
    pair_close(&pair);
}

static void *reap_for_ever(void *unused)
{
    struct peal_completion completion;

    peal_reap(pair.b.queue, &completion, 1, PEAL_FOREVER);
    return unused;
}

static void *await_a_request(void *unused)
{
    peal_next_request(listener, &(struct peal_request){.size = sizeof(struct peal_request)}, PEAL_FOREVER);
    return unused;
}

Test(cancellation, a_sleeping_reap_or_a_wait_for_a_request_ends_and_all_goes_on)
{
    void *(*const waits[])(void *) = {reap_for_ever, await_a_request};

    for (int direct = 0; direct < 2; direct++) {
        pair_open(&pair, (struct variant){.direct = direct}, NULL);
        OK(peal_listen(pair.b.runtime, test_address(), NULL, &listener));
        for (size_t i = 0; i < COUNT_OF(waits); i++) {
            pthread_t thread;
            CHECK_EQ(pthread_create(&thread, NULL, waits[i], NULL), 0);
            CHECK_EQ(pthread_cancel(thread), 0);
            check_is_cancelled(thread);
            CHECK_DELIVERS(&pair.a);
        }
        pair_close(&pair);
    }
}
