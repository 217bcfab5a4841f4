/*
 * Where all parties spin, no kind of operation makes a system call, allocates or faults, on the application's
 * thread or on the poller's. The fixture's waits yield, so they are not used here.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/calls/watch.h"
#include "tests/support/concurrent.h"
#include "tests/support/process/sanitizer.h"
#include "tests/unit/support/lab.h"

enum {
    MEMORY_BYTES = 1 << 17,
    WARMING_ROUNDS = 20,
    WATCHED_ROUNDS = 100,
    RECEIVE_DEPTH = 4,
};

static struct pair pair;
static struct end *const a = &pair.a;
static struct end *const b = &pair.b;
static struct end poster, receiver, caller, echoer;
static struct memory local, far;
static struct peal_remote remotes[2]; /* on shm the peer serves one, and the other is mapped */
static struct peal_window window;
static struct watch of_application, of_poller;

static struct peal_completion next_of(struct end *end, enum peal_kind kind)
{
    struct peal_completion completion;

    CHECK_EQ(peal_reap(end->queue, &completion, 1, PEAL_FOREVER), 1);
    CHECK_EQ(completion.status, 0);
    CHECK_EQ(completion.kind, kind);
    return completion;
}

static void take_message(struct end *end)
{
    const struct peal_completion message = next_of(end, PEAL_MESSAGE);

    OK(peal_release(end->queue, &message));
    peal_flush(end->queue);
}

static void wait_for(struct end *end, int64_t ticket)
{
    OK(peal_wait(end->queue, OK(ticket), NULL, PEAL_FOREVER));
}

static void use_one_sided(struct peal_remote remote, const struct peal_slice list[3])
{
    const struct peal_op lists[] = {
        {PEAL_WRITE, PEAL_QUIET, .remote = remote, .slices = list, .slice_count = 3},
        {PEAL_READ, PEAL_QUIET, .remote = remote, .slices = list, .slice_count = 3},
        {PEAL_WRITE, PEAL_QUIET | PEAL_FENCE | PEAL_IMMEDIATE, .remote = remote, .immediate = 1},
    };

    OK(peal_write_copy(a->queue, remote, 0, local.bytes, 8, 0, PEAL_QUIET));
    OK(peal_write_copy(a->queue, remote, 0, local.bytes, PEAL_COPY_MAX, 0, PEAL_QUIET));
    OK(peal_write(a->queue, remote, 0, whole(local), 0, PEAL_QUIET));
    OK(peal_abandon(a->queue, OK(peal_read(a->queue, remote, 0, whole(local), 0, 0))));
    OK(peal_submit(a->queue, lists, COUNT_OF(lists), NULL));
    OK(peal_fetch_add(a->queue, remote, 0, 1, 0, PEAL_QUIET));
    wait_for(a, peal_compare_swap(a->queue, remote, 0, 1, 2, 0, 0));
    take_message(b);
}

static int send_from_task(struct peal_queue *queue, void *context)
{
    (void)context;
    return OK(peal_send_copy(queue, a->channel, "task", 4, 0, PEAL_QUIET)) > 0;
}

static void use_tasks(void)
{
    struct peal_task cancelled;

    OK(peal_task_start(a->runtime, PEAL_TASK_OPTIONS(.function = send_from_task, .delay_ns = PATIENCE_NS),
                       &cancelled));
    OK(peal_task_stop(a->runtime, cancelled, 0));
    for (int64_t delay_ns = 0; delay_ns <= 1; delay_ns++) {
        OK(peal_task_start(a->runtime, PEAL_TASK_OPTIONS(.function = send_from_task, .delay_ns = delay_ns),
                           NULL));
        take_message(b);
    }
}

/* One window is closed by the peer, one by being opened again, and one by its owner. */
static void use_keys(void)
{
    struct peal_slice slices[PEAL_TRANSFER_SLICES_MAX];

    for (size_t i = 0; i < COUNT_OF(slices); i++)
        slices[i] = slice(local, 2 * i, 1);
    wait_for(b, peal_window_open(b->queue, &window, whole(far), PEAL_REMOTE_WRITE, 0, 0));

    const struct peal_remote remote = peal_remote_of(a->channel, window.token.key);
    const struct peal_op ops[] = {
        {PEAL_WRITE, PEAL_QUIET, .remote = remote, .slices = slices, .slice_count = COUNT_OF(slices)},
        {PEAL_SEND, PEAL_INVALIDATE, .channel = a->channel, .data = "header", .length = 6, .slices = slices,
         .slice_count = 1, .immediate = window.token.key},
    };
    OK(peal_write_copy(a->queue, remote, window.token.address, local.bytes, 8, 0, PEAL_QUIET));
    wait_for(a, peal_submit(a->queue, ops, COUNT_OF(ops), NULL));
    take_message(b);
    for (int i = 0; i < 2; i++)
        OK(peal_window_open(b->queue, &window, whole(far), PEAL_REMOTE_READ, 0, PEAL_QUIET));
    wait_for(b, peal_window_close(b->queue, &window, 0, 0));
}

static struct peal_feed *feed;
static struct peal_channel subscription;

/* More messages than are kept, so that there is a gap. */
static void use_the_feed(void)
{
    struct peal_completion event = {0};
    uint64_t newest = 0;

    for (int i = 0; i < 10; i++)
        newest = OK(peal_publish(feed, local.bytes, 64));
    OK(peal_skip(a->queue, subscription));
    while (event.kind != PEAL_MESSAGE) {
        event.kind = 0;
        OK(peal_reap(a->queue, &event, 1, 0));
    }
    CHECK_EQ(event.number, newest);
    OK(peal_release(a->queue, &event));
}

static void use_every_kind(void)
{
    const struct peal_slice list[] = {slice(local, 0, 10), slice(local, 100, 300), slice(local, 1000, 1)};
    const size_t lengths[] = {0, 8, 60, PEAL_COPY_MAX, 4096};
    struct peal_flow flow;
    void *data;

    /* These outnumber the peer's buffers, so some wait for credits. */
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        OK(peal_send_copy(a->queue, a->channel, local.bytes, lengths[i], 0, PEAL_QUIET));
    OK(peal_send(a->queue, a->channel, slice(local, 0, 4096), 0, PEAL_QUIET));
    OK(peal_commit(a->queue, peal_claim(a->queue, a->channel, 1000, &data), 1000, 0, PEAL_QUIET));
    OK(peal_channel_flow(a->runtime, a->channel, &flow));
    const int64_t last = peal_submit(
        a->queue,
        &(struct peal_op){PEAL_SEND, PEAL_IMMEDIATE, .channel = a->channel, .slices = list, .slice_count = 3},
        1, NULL);
    peal_flush(a->queue);
    for (size_t i = 0; i < COUNT_OF(lengths) + 3; i++)
        take_message(b);
    wait_for(a, last);

    for (size_t i = 0; i < COUNT_OF(remotes); i++)
        use_one_sided(remotes[i], list);
    use_keys();

    OK(peal_receive(b->queue, receiver.channel, whole(far), 0, 0));
    peal_flush(b->queue);
    wait_for(a, peal_send(a->queue, poster.channel, whole(local), 0, 0));
    next_of(b, PEAL_RECEIVE);

    OK(peal_send_copy(a->queue, caller.channel, "echo", 4, 0, PEAL_QUIET));
    take_message(a);
    use_tasks();
    use_the_feed();
    CHECK_EQ(peal_fetch_add(a->queue, remotes[0], 1, 1, 0, 0), -EINVAL);
}

static void echo(struct peal_queue *queue, const struct peal_completion *message, void *context)
{
    (void)context;
    if (message->kind != PEAL_MESSAGE)
        return;
    if (!pair.variant.direct && !of_poller.thread_id)
        watch_this_thread(&of_poller);
    OK(peal_send_copy(queue, message->channel, message->data, message->length, 0, PEAL_QUIET));
}

static void check_clean(const char *thread, struct tally tally)
{
    /* The sanitizer faults its shadow memory in as it goes, and libibverbs' drivers their tables. */
    const bool counts_faults = !ADDRESS_SANITIZED && test_provider() != PEAL_PROVIDER_VERBS;

    if (tally.system_calls > 0 || tally.allocations > 0 || (counts_faults && tally.page_faults > 0))
        FAIL("the %s made %lu system calls (the last was number %d), %lu allocations and %lu page faults",
             thread, tally.system_calls, tally.last_call, tally.allocations, tally.page_faults);
}

static void check_spinning_path(bool direct)
{
    pair_open(&pair, (struct variant){.direct = direct, .spin = true, .one_runtime = true},
              PAIR_OPTIONS(.b.receive_depth = RECEIVE_DEPTH));
    pair_add_channel(&pair, PAIR_OPTIONS(.no_events = true), &poster, &receiver);
    pair_add_channel(&pair, PAIR_OPTIONS(.b.handler = echo), &caller, &echoer);
    local = end_alloc(a, MEMORY_BYTES, 0);
    far = end_alloc(b, MEMORY_BYTES, REMOTE_ALL | PEAL_WINDOWS);
    OK(peal_window_alloc(b->runtime, b->channel, &window, 1));
    remotes[0] = end_import(a, far);
    remotes[1] = end_import(a, end_alloc(b, MEMORY_BYTES, REMOTE_ALL | PEAL_SHARED));
    char address[32];
    snprintf(address, sizeof address, "shm://spinning-%d", getpid());
    OK(peal_feed_open(b->runtime, address, PEAL_FEED_OPTIONS(.history = 8), &feed));
    OK(peal_subscribe(a->runtime, address, PEAL_SUBSCRIPTION_OPTIONS(.queue = a->queue), &subscription));

    watch_this_thread(&of_application);
    for (int round = 0; round < WARMING_ROUNDS; round++)
        use_every_kind();

    const struct watch *poller = direct ? &of_application : &of_poller;
    const struct tally poller_start = watch_start(poller);
    const struct tally application_start = watch_start(&of_application);
    for (int round = 0; round < WATCHED_ROUNDS; round++)
        use_every_kind();
    check_clean("application", watch_stop(&of_application, application_start));
    if (!direct)
        check_clean("poller", watch_stop(poller, poller_start));
    pair_close(&pair);
}

static void check_direct_mode(void *unused)
{
    (void)unused;
    check_spinning_path(true);
}

static void check_ring_mode(void *unused)
{
    (void)unused;
    check_spinning_path(false);
}

/* A thread stays watched for life, and the one that ends the process must not be. */
static void run_on_a_thread(void (*run)(void *unused))
{
    struct worker worker;

    worker_start(&worker, run, NULL);
    worker_join(&worker, NULL);
}

Test(spinning, direct_mode_makes_no_system_call_allocation_or_page_fault)
{
    run_on_a_thread(check_direct_mode);
}

Test(spinning, ring_mode_makes_none_on_either_thread)
{
    run_on_a_thread(check_ring_mode);
}

static void check_the_watch(void *unused)
{
    struct end near, other;

    (void)unused;
    pair_open(&pair, RING, NULL);
    watch_this_thread(&of_application);

    struct tally start = watch_start(&of_application);
    char *volatile copy = strdup(peal_error());
    syscall(SYS_getppid);
    struct tally tally = watch_stop(&of_application, start);
    CHECK_EQ(tally.allocations, 1);
    CHECK(tally.system_calls > 0 && tally.last_call == SYS_getppid);
    free(copy);

    start = watch_start(&of_application);
    pair_add_channel(&pair, NULL, &near, &other);
    tally = watch_stop(&of_application, start);
    CHECK(tally.allocations > 0 && tally.system_calls > 0 && tally.page_faults > 0);

    pair_close(&pair);
}

Test(spinning, the_watch_fires_on_paths_that_do_allocate_call_and_fault)
{
    run_on_a_thread(check_the_watch);
}
