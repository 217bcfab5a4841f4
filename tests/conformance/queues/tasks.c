/* The application's own work on a poller: single calls, functions in every pass, timers and descriptors. */
#include "tests/conformance/common.h"

#include "tests/support/process/census.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define HOUR_NS (3600 * PEAL_SECOND)

/* The arguments after the first are fields of struct peal_task_options. */
#define START(end, ...) start((end), PEAL_TASK_OPTIONS(__VA_ARGS__))

struct probe {
    struct end *end;
    struct peal_task task;
    int fd;
    _Atomic uint64_t calls;
    atomic_bool is_busy;
    atomic_bool is_held;
};

static struct peal_task start(const struct end *end, const struct peal_task_options *options)
{
    struct peal_task task;

    OK(peal_task_start(end->runtime, options, &task));
    return task;
}

static int count(struct peal_queue *local, void *context)
{
    struct probe *probe = context;
    const bool is_busy = probe->is_busy; /* once the call is counted, its test may end */

    (void)local;
    probe->calls++;
    return is_busy;
}

static void check_no_more_calls(struct end *end, const struct probe *probe)
{
    const uint64_t calls = probe->calls;

    end_idle(end, GLANCE_NS);
    CHECK_EQ(probe->calls, calls);
}

/* Lets the poller sleep if it will, in either mode. */
static void rest(struct end *end, int64_t timeout_ns)
{
    struct peal_completion none;

    CHECK_EQ(peal_reap(end->queue, &none, 1, timeout_ns), 0);
}

/* Says that it was idle, and flushes for itself every other time. */
static int send_count(struct peal_queue *local, void *context)
{
    struct probe *probe = context;
    const uint64_t number = probe->calls++;

    OK(peal_send_copy(local, probe->end->channel, &number, sizeof number, 0, PEAL_QUIET));
    if (number % 2)
        peal_flush(local);
    return 0;
}

PAIR_TEST(tasks, single_calls_are_made_once_and_in_order_and_what_they_submit_goes_out)
{
    struct probe probes[40];
    struct peal_task last;

    for (size_t i = 0; i < COUNT_OF(probes); i++) {
        probes[i] = (struct probe){a, .calls = i};
        last = START(a, .function = send_count, .context = &probes[i]);
    }
    for (size_t i = 0; i < COUNT_OF(probes); i++)
        EXPECT_NUMBER(b, i);
    EXPECT_NOTHING(b);
    CHECK_REFUSED(peal_task_stop(a->runtime, last, PATIENCE_NS), ESTALE, "ended");
}

static int try_slow_calls(struct peal_queue *local, void *context)
{
    struct probe *probe = context;
    struct peal_completion none;
    struct peal_queue *queue;

    CHECK_REFUSED(peal_queue_open(probe->end->runtime, NULL, &queue), EDEADLK, "handler");
    CHECK_REFUSED(peal_reap(local, &none, 1, PATIENCE_NS), EDEADLK, "handler");
    CHECK_REFUSED(peal_task_stop(probe->end->runtime, probe->task, PATIENCE_NS), EDEADLK, "handler");
    OK(peal_task_stop(probe->end->runtime, probe->task, 0));
    return count(local, context);
}

PAIR_TEST(tasks, a_task_may_not_wait)
{
    struct end other = END();
    struct probe probe = {.end = &other};

    probe.task = START(&other, .function = count, .context = &probe, .delay_ns = HOUR_NS);
    START(a, .function = try_slow_calls, .context = &probe);
    AWAIT(probe.calls == 1, end_step(a));
    peal_close(other.runtime);
}

static void note_send(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    if (event->kind == PEAL_SEND && event->status == 0)
        count(local, context);
}

static int send_loudly(struct peal_queue *local, void *context)
{
    const struct end *end = context;

    OK(peal_send_copy(local, end->channel, "x", 1, 0, 0));
    peal_flush(local);
    return 0;
}

PAIR_TEST(tasks, an_operation_completes_to_its_channels_handler_or_else_to_the_local_queue)
{
    static struct probe sends;
    struct end near, far;

    sends.calls = 0;
    pair_add_channel(pair, PAIR_OPTIONS(.a = {.handler = note_send, .context = &sends}), &near, &far);
    START(a, .function = send_loudly, .context = &near);
    AWAIT(sends.calls == 1, end_step(a));
    if (!pair->variant.direct)
        return;

    /* The call is made inside peal_queue_arm(), which must not say to sleep on a cached completion. */
    CHECK_DELIVERS(b);
    START(a, .function = send_loudly, .context = a, .delay_ns = GLANCE_NS);
    peal_flush(a->queue);
    test_sleep(GLANCE_NS);
    if (!pair->variant.spin && OK(peal_queue_arm(a->queue)) == 0)
        CHECK_EQ(
            poll(&(struct pollfd){peal_queue_fd(a->queue), POLLIN, 0}, 1, PATIENCE_NS / PEAL_MILLISECOND), 1);
    EXPECT(a, PEAL_SEND, 0);
}

PAIR_TEST(tasks, every_pass_calls_it_and_the_poller_sleeps_only_while_it_is_idle)
{
    struct probe probe = {.is_busy = true};
    const struct peal_task task = START(a, .flags = PEAL_EVERY_PASS, .function = count, .context = &probe);

    AWAIT(probe.calls > 0, end_step(a));
    const struct peal_poller_info before = end_poller_info(a);
    const uint64_t calls = probe.calls;
    CHECK_DELIVERS(a);
    CHECK_DELIVERS(b);
    rest(a, GLANCE_NS);
    AWAIT(probe.calls > calls + 100, end_step(a));
    const struct peal_poller_info after = end_poller_info(a);
    CHECK_EQ(after.sleeps, before.sleeps);
    CHECK_EQ(after.idle_passes, before.idle_passes);
    CHECK(probe.calls >= after.busy_passes - before.busy_passes);

    probe.is_busy = false;
    AWAIT(pair->variant.spin || end_poller_info(a).sleeps > after.sleeps, rest(a, GLANCE_NS));
    CHECK_EQ(peal_task_stop(a->runtime, task, PATIENCE_NS), 0);
    check_no_more_calls(a, &probe);
}

struct timer {
    int64_t earliest_ns, latest_ns; /* bounds on when it is due */
    struct peal_task task;
    _Atomic int64_t called_ns;
    bool is_cancelled;
};

static struct timer timers[300];
static _Atomic size_t timers_left;

static int note_time(struct peal_queue *local, void *context)
{
    struct timer *timer = context;

    (void)local;
    CHECK(!timer->called_ns && test_now_ns() >= timer->earliest_ns);
    for (size_t i = 0; i < COUNT_OF(timers); i++)
        CHECK(timers[i].called_ns || timers[i].is_cancelled || timers[i].latest_ns >= timer->earliest_ns);
    timer->called_ns = test_now_ns();
    timers_left--;
    return 0;
}

static int set_timers(struct peal_queue *local, void *context)
{
    const struct end *end = context;

    (void)local;
    for (size_t i = 0; i < COUNT_OF(timers); i++) {
        const int64_t delay_ns = 1 + (int64_t)(i * 7919 % COUNT_OF(timers)) * 100 * PEAL_MICROSECOND;
        timers[i] = (struct timer){.earliest_ns = test_now_ns() + delay_ns};
        timers[i].task = START(end, .function = note_time, .context = &timers[i], .delay_ns = delay_ns);
        timers[i].latest_ns = test_now_ns() + delay_ns;
    }
    for (size_t i = 0; i < COUNT_OF(timers); i += 3) {
        CHECK_EQ(peal_task_stop(end->runtime, timers[i].task, PEAL_FOREVER), 0);
        timers[i].is_cancelled = true;
        timers_left--;
    }
    return 0;
}

PAIR_TEST(tasks, timers_are_due_in_order_and_never_early_and_a_cancelled_one_never)
{
    timers_left = COUNT_OF(timers);
    START(a, .function = set_timers, .context = a);
    AWAIT(timers_left == 0, rest(a, GLANCE_NS));
    end_idle(a, GLANCE_NS);
    for (size_t i = 0; i < COUNT_OF(timers); i++)
        CHECK_EQ(timers[i].called_ns == 0, timers[i].is_cancelled);
}

/* A poller with no channel has no heartbeat or other upkeep to wake it. */
static struct end lone_end(const struct variant *variant)
{
    return END(.direct_pollers = variant->direct,
               .idle = variant->spin ? PEAL_IDLE_SPIN : PEAL_IDLE_ADAPTIVE);
}

/* A direct poller is stepped as an event loop would: only once its descriptor is readable. */
static void await_calls(struct end *end, const struct variant *variant, struct probe *probe, uint64_t calls)
{
    const bool sleeps = variant->direct && !variant->spin;
    struct pollfd watched = {sleeps ? peal_queue_fd(end->queue) : -1, POLLIN, 0};

    AWAIT(probe->calls >= calls, {
        if (sleeps && OK(peal_queue_arm(end->queue)) == 0 && probe->calls < calls)
            CHECK_EQ(poll(&watched, 1, PATIENCE_NS / PEAL_MILLISECOND), 1);
        rest(end, 0);
    });
}

Test(tasks, a_period_wakes_its_poller_and_missed_ones_make_one_call)
{
    for (each_variant(variant)) {
        struct end end = lone_end(variant);
        struct probe probe = {0}, passes = {0};
        const int64_t start_ns = test_now_ns();
        const struct peal_task task = START(&end, .function = count, .context = &probe, .delay_ns = GLANCE_NS,
                                            .period_ns = PEAL_MILLISECOND);

        await_calls(&end, variant, &probe, 10);
        const uint64_t calls = probe.calls;
        CHECK(test_now_ns() - start_ns >= GLANCE_NS + ((int64_t)calls - 1) * PEAL_MILLISECOND);
        if (variant->direct) {
            test_sleep(GLANCE_NS);
            OK(peal_reap(end.queue, NULL, 0, 0));
            CHECK_EQ(probe.calls, calls + 1);
        }
        CHECK_EQ(peal_task_stop(end.runtime, task, PATIENCE_NS), 0);
        check_no_more_calls(&end, &probe);

        START(&end, .flags = PEAL_EVERY_PASS, .function = count, .context = &passes,
              .period_ns = PEAL_MILLISECOND);
        for (int i = 0; i < 3; i++) {
            rest(&end, GLANCE_NS);
            await_calls(&end, variant, &passes, passes.calls + 5);
        }
        peal_close(end.runtime);
    }
}

static int consume(struct peal_queue *local, void *context)
{
    struct probe *probe = context;
    eventfd_t one;

    (void)local;
    probe->calls += eventfd_read(probe->fd, &one) == 0;
    return 0;
}

static int consume_without_fail(struct peal_queue *local, void *context)
{
    const struct probe *probe = context;
    const uint64_t calls = probe->calls;

    consume(local, context);
    CHECK_EQ(probe->calls, calls + 1);
    return 0;
}

static void signal_later(void *context)
{
    const struct probe *probe = context;

    test_sleep(GLANCE_NS);
    CHECK_EQ(eventfd_write(probe->fd, 3), 0);
}

Test(tasks, a_descriptor_wakes_its_poller_and_has_its_task_called_while_it_is_readable)
{
    for (each_variant(variant)) {
        struct end end = lone_end(variant);
        struct probe busy = {.is_busy = true};

        /* Alone; with PEAL_EVERY_PASS; and on a poller that another task keeps awake. */
        for (int round = 0; round < 3; round++) {
            struct probe probe = {.fd = eventfd(0, EFD_NONBLOCK | EFD_SEMAPHORE)};
            struct worker worker;
            const struct peal_task task =
                START(&end, .flags = PEAL_WHEN_READABLE | (round == 1 ? PEAL_EVERY_PASS : 0), .fd = probe.fd,
                      .function = round == 1 ? consume : consume_without_fail, .context = &probe);

            if (round == 2)
                START(&end, .flags = PEAL_EVERY_PASS, .function = count, .context = &busy);
            worker_start(&worker, signal_later, &probe);
            await_calls(&end, variant, &probe, 3);
            worker_join(&worker, NULL);
            CHECK_EQ(peal_task_stop(end.runtime, task, PATIENCE_NS), 0);

            /* It is readable again, and no longer the poller's concern. */
            CHECK_EQ(eventfd_write(probe.fd, 1), 0);
            check_no_more_calls(&end, &probe);
            if (variant->direct && !variant->spin && round < 2) {
                AWAIT(peal_queue_arm(end.queue) == 0, continue);
                CHECK_EQ(poll(&(struct pollfd){peal_queue_fd(end.queue), POLLIN, 0}, 1, 0), 0);
            }
            close(probe.fd);
        }
        peal_close(end.runtime);
    }
}

static int stop_at_third_call(struct peal_queue *local, void *context)
{
    struct probe *probes = context;

    if (probes->calls == 2)
        for (int i = 0; i < 2; i++)
            CHECK_EQ(peal_task_stop(probes->end->runtime, probes[i].task, PEAL_FOREVER), 0);
    return count(local, context);
}

static int start_two(struct peal_queue *local, void *context)
{
    struct probe *probes = context;

    (void)local;
    for (int i = 0; i < 2; i++)
        probes[i].task = START(probes->end, .flags = PEAL_EVERY_PASS,
                               .function = i == 0 ? stop_at_third_call : count, .context = &probes[i]);
    return 0;
}

PAIR_TEST(tasks, a_task_may_stop_itself_and_the_one_that_is_next)
{
    struct probe probes[2] = {{a, .is_busy = true}, {.end = a}};

    START(a, .function = start_two, .context = probes);
    AWAIT(probes[0].calls == 3, end_step(a));
    check_no_more_calls(a, &probes[0]);
    CHECK_EQ(probes[1].calls, 2);
    CHECK_EQ(peal_task_stop(a->runtime, probes[0].task, PATIENCE_NS), -ESTALE);
}

static int linger(struct peal_queue *local, void *context)
{
    struct probe *probe = context;

    count(local, context);
    AWAIT(!probe->is_held, continue);
    test_sleep(GLANCE_NS);
    return count(local, context);
}

static void stop_during_call(void *context)
{
    struct probe *probe = context;

    AWAIT(probe->calls == 1, continue);
    CHECK_REFUSED(peal_task_stop(probe->end->runtime, probe->task, 0), ETIME, "still running");
    CHECK_EQ(peal_task_stop(probe->end->runtime, probe->task, PEAL_MILLISECOND), -ETIME);
    probe->is_held = false;
    CHECK_EQ(peal_task_stop(probe->end->runtime, probe->task, PATIENCE_NS), -ESTALE);
    CHECK_EQ(probe->calls, 2);
}

PAIR_TEST(tasks, another_thread_waits_for_the_last_call)
{
    for (uint32_t flags = 0; flags <= PEAL_EVERY_PASS; flags++) {
        struct probe probe = {a, .is_held = true};
        struct worker worker;

        probe.task = START(a, .flags = flags, .function = linger, .context = &probe);
        worker_start(&worker, stop_during_call, &probe);
        worker_join(&worker, a);
        check_no_more_calls(a, &probe);
    }
}

static void stop_at_once(void *context)
{
    const struct probe *probe = context;

    CHECK_EQ(peal_task_stop(probe->end->runtime, probe->task, 0), 0);
}

Test(tasks, stopping_needs_no_pass)
{
    struct end end = END(.direct_pollers = 1);
    struct probe probe = {.end = &end};
    struct worker worker;

    for (int steps = 0; steps < 2; steps++) {
        probe.task = START(&end, .flags = PEAL_EVERY_PASS, .function = count, .context = &probe);
        if (steps)
            OK(peal_reap(end.queue, NULL, 0, 0));
        worker_start(&worker, stop_at_once, &probe);
        worker_join(&worker, NULL);
        end_idle(&end, GLANCE_NS);
        CHECK_EQ(probe.calls, steps);
    }
    peal_close(end.runtime);
}

struct visit {
    struct peal_runtime *runtime;
    _Atomic(struct peal_queue *) locals[2];
};

static int note_second_local(struct peal_queue *local, void *context)
{
    ((struct visit *)context)->locals[1] = local;
    return 0;
}

static int note_local(struct peal_queue *local, void *context)
{
    struct visit *visit = context;

    visit->locals[0] = local;
    OK(peal_task_start(visit->runtime, PEAL_TASK_OPTIONS(.function = note_second_local, .context = visit),
                       NULL));
    return 0;
}

Test(tasks, a_task_goes_to_the_poller_that_is_named_or_else_to_the_callers)
{
    struct end end = {.runtime = RUNTIME(.ring_pollers = 1, .direct_pollers = 2)};
    struct peal_queue *queues[4] = {0};

    for (uint32_t poller = 2; poller <= 3; poller++)
        OK(peal_queue_open(end.runtime, PEAL_QUEUE_OPTIONS(.poller = poller), &queues[poller]));
    for (uint32_t poller = 0; poller <= 3; poller++) {
        struct visit visit = {.runtime = end.runtime};

        START(&end, .function = note_local, .context = &visit, .poller = poller);
        AWAIT(visit.locals[1], (peal_reap(queues[2], NULL, 0, 0), peal_reap(queues[3], NULL, 0, 0)));
        CHECK(visit.locals[0] == visit.locals[1]);
        CHECK(poller == 1 ? visit.locals[0] != queues[2] && visit.locals[0] != queues[3]
                          : visit.locals[0] == queues[poller ? poller : 2]);
    }
    peal_close(end.runtime);
}

Test(tasks, closing_makes_the_calls_that_are_due_and_ends_the_rest)
{
    for (each_variant(variant)) {
        struct peal_runtime *runtime = RUNTIME(.direct_pollers = variant->direct);
        const struct end end = {.runtime = runtime};
        struct probe due = {0}, later = {0}, busy = {.is_busy = true};

        START(&end, .function = count, .context = &later, .delay_ns = INT64_MAX);
        START(&end, .flags = PEAL_EVERY_PASS, .function = count, .context = &busy);
        for (int i = 0; i < 100; i++)
            START(&end, .function = count, .context = &due);
        CHECK_EQ(peal_shutdown(runtime, 0), 0);
        CHECK_EQ(due.calls, 100);
        CHECK_EQ(later.calls, 0);
    }
}

PAIR_TEST(tasks, a_poller_has_max_tasks_and_an_old_handle_stops_no_newer_task, .config.max_tasks = 2)
{
    struct probe probe = {0};
    const struct peal_task_options *options =
        PEAL_TASK_OPTIONS(.function = count, .context = &probe, .delay_ns = HOUR_NS);
    const struct peal_task kept = start(a, options);
    struct peal_task old = start(a, options), newer;
    const struct end other = END();

    start(&other, options);
    for (int i = 0; i < 3; i++, old = newer) {
        CHECK_REFUSED(peal_task_start(a->runtime, options, NULL), EAGAIN, "max_tasks");
        CHECK_EQ(peal_task_stop(a->runtime, old, 0), 0);
        AWAIT(peal_task_start(a->runtime, options, &newer) == 0, end_step(a));
        CHECK_EQ(peal_task_stop(a->runtime, old, 0), -ESTALE);
    }
    CHECK_EQ(peal_task_stop(other.runtime, kept, 0), -ESTALE);
    peal_close(other.runtime);
    for (int bit = 0; bit < 64; bit++)
        CHECK_EQ(peal_task_stop(a->runtime, (struct peal_task){old.id ^ UINT64_C(1) << bit}, 0) == 0,
                 (old.id ^ UINT64_C(1) << bit) == kept.id);
    CHECK_EQ(peal_task_stop(a->runtime, (struct peal_task){0}, 0), -ESTALE);
    CHECK_EQ(peal_task_stop(a->runtime, old, 0), 0);
    CHECK_EQ(probe.calls, 0);
}

#define REFUSED(error, cause, ...) \
    CHECK_REFUSED(peal_task_start(end.runtime, PEAL_TASK_OPTIONS(__VA_ARGS__), NULL), error, cause)

static void try_in_child(void *context)
{
    const struct probe *probe = context;
    const struct end end = *probe->end;

    REFUSED(ECHILD, "child", .function = count);
    CHECK_REFUSED(peal_task_stop(end.runtime, probe->task, 0), ECHILD, "child");
}

Test(tasks, a_forked_child_can_neither_start_nor_stop_one)
{
    struct end end = END();
    struct probe probe = {.end = &end};

    probe.task = START(&end, .function = count, .context = &probe, .delay_ns = HOUR_NS);
    CHECK_EQ(child_join(child_start(try_in_child, &probe)), 0);
    CHECK_EQ(peal_task_stop(end.runtime, probe.task, 0), 0);
    peal_close(end.runtime);
}

Test(tasks, a_bad_start_is_refused_and_takes_no_slot)
{
    struct end end = END(.max_tasks = 2);
    struct probe probe = {&end, .fd = eventfd(0, 0)};

    CHECK_REFUSED(peal_task_start(NULL, PEAL_TASK_OPTIONS(.function = count), NULL), EINVAL, "runtime");
    CHECK_REFUSED(peal_task_start(end.runtime, NULL, NULL), EINVAL, "function");
    CHECK_REFUSED(peal_task_start(end.runtime, &(struct peal_task_options){0}, NULL), EINVAL, "size");
    REFUSED(EINVAL, "flags", .function = count, .flags = 1 << 9);
    REFUSED(EINVAL, "poller", .function = count, .poller = 2);
    REFUSED(EINVAL, "negative", .function = count, .delay_ns = -1);
    REFUSED(EINVAL, "negative", .function = count, .period_ns = -1);
    REFUSED(EINVAL, "PEAL_WHEN_READABLE", .function = count, .fd = probe.fd);
    REFUSED(EINVAL, "period_ns", .function = count, .flags = PEAL_EVERY_PASS, .delay_ns = 1);
    REFUSED(EBADF, "descriptor -1", .function = count, .flags = PEAL_WHEN_READABLE, .fd = -1);
    probe.task = START(&end, .function = count, .flags = PEAL_WHEN_READABLE, .fd = probe.fd);
    const int plain = (int)OK(open("/dev/null", O_RDONLY | O_CLOEXEC));
    REFUSED(EPERM, "epoll", .function = count, .flags = PEAL_WHEN_READABLE, .fd = plain);
    close(plain);
    START(&end, .function = count, .context = &probe);
    AWAIT(probe.calls == 1, continue);
    CHECK_EQ(peal_task_stop(end.runtime, probe.task, 0), 0);
    peal_close(end.runtime);
    close(probe.fd);
}

Test(tasks, two_may_watch_one_descriptor_and_neither_leaves_its_copy_behind)
{
    peal_close(END().runtime);

    const int fd = eventfd(1, 0);
    const int64_t descriptors = census_descriptors();
    struct end end = END();
    struct probe probes[] = {{.end = &end}, {.end = &end}};

    for (size_t i = 0; i < COUNT_OF(probes); i++)
        probes[i].task =
            START(&end, .function = count, .context = &probes[i], .flags = PEAL_WHEN_READABLE, .fd = fd);
    AWAIT(probes[0].calls > 0 && probes[1].calls > 0, continue);
    OK(peal_task_stop(end.runtime, probes[0].task, PATIENCE_NS));
    peal_close(end.runtime);
    CHECK_EQ(census_descriptors(), descriptors);
    close(fd);
}
