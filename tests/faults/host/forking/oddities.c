/* The host sets its descriptors, stacks, signals or clock as few programs do. */
#include "tests/faults/host/traffic.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static void close_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        close(fd);
}

static void check_output_goes_nowhere(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        CHECK_EQ(write(fd, "a log line\n", 11), -1);
}

static void become_a_daemon_late(void *unused)
{
    const int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    struct traffic traffic;

    (void)unused;
    close_standard_descriptors();
    TRAFFIC_START(&traffic);
    check_output_goes_nowhere();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        CHECK_EQ(dup2(null, fd), fd);
    visit(traffic.runtime, traffic.server.address);
    traffic_stop(&traffic);
}

Test(descriptors, standard_ones_that_were_closed_are_never_peals)
{
    CHECK_EQ(child_join(child_start(become_a_daemon_late, NULL)), 0);
}

static void log_after_closing(void *unused)
{
    struct end end = {.runtime = RUNTIME()};

    (void)unused;
    close_standard_descriptors();
    const struct memory memory = end_alloc(&end, 4096, PEAL_SHARED | REMOTE_ALL);
    check_output_goes_nowhere();
    CHECK_EQ(memory.bytes[0], 0);
}

Test(descriptors, output_to_a_closed_one_does_not_land_in_a_shared_region)
{
    CHECK_EQ(child_join(child_start(log_after_closing, NULL)), 0);
}

Test(descriptors, all_of_peals_may_be_above_1024)
{
    struct traffic traffic;
    struct rlimit limit;

    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    if (limit.rlim_max < 2048)
        cr_skip_test("this user may not have so many descriptors");
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){2048, limit.rlim_max}), 0);
    for (int fd = 0; fd < 1024;)
        CHECK((fd = dup(STDERR_FILENO)) >= 0);
    TRAFFIC_START(&traffic);
    traffic_stop(&traffic);
}

static void forbid_new_descriptors(void *unused)
{
    struct peal_queue *queue;
    struct pair pair;

    (void)unused;
    pair_open(&pair, (struct variant){0}, NULL);
    /* A round trip, since each half of a shm link takes a descriptor while it is being made. */
    CHECK_DELIVERS(&pair.a);
    CHECK_DELIVERS(&pair.b);
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}), 0);
    CHECK_REFUSED(peal_queue_open(pair.a.runtime, NULL, &queue), EMFILE, "RLIMIT_NOFILE");
    test_sleep(GLANCE_NS);
    CHECK_DELIVERS(&pair.b);
    pair_close(&pair);
}

Test(descriptors, channels_go_on_when_the_limit_falls_to_none)
{
    CHECK_EQ(child_join(child_start(forbid_new_descriptors, NULL)), 0);
}

/* glibc takes this out of every thread's stack. */
static _Thread_local volatile char thread_locals[512 << 10];
static volatile char *guarded_page;
static atomic_int handled;

static void use_much_stack(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    volatile char frame[128 << 10];

    (void)local;
    (void)context;
    for (size_t i = sizeof frame; i > 0; i -= 1024)
        frame[i - 1] = thread_locals[i];
    handled += event->kind == PEAL_MESSAGE;
}

static void send_to_handler(peal_handler *handler)
{
    struct pair pair;

    pair_open(&pair, (struct variant){0}, PAIR_OPTIONS(.b.handler = handler, .prepared = true));
    CHECK_EQ(handled, 0);
    end_handshake(&pair.a, &pair.b);
    DONE(&pair.a, peal_send_copy(pair.a.queue, pair.a.channel, "x", 1, 0, 0));
    UNTIL(handled == 1, (void)0);
    pair_close(&pair);
}

Test(stacks, a_handler_has_room_whatever_the_default_and_the_thread_locals)
{
    pthread_attr_t tight;

    pthread_attr_init(&tight);
    CHECK_EQ(pthread_attr_setstacksize(&tight, sizeof thread_locals + (64 << 10)), 0);
    CHECK_EQ(pthread_setattr_default_np(&tight), 0);
    send_to_handler(use_much_stack);
}

/* As a garbage collector's write barrier does. */
static void unguard(int signal)
{
    (void)signal;
    syscall(SYS_mprotect, guarded_page, 1, PROT_READ | PROT_WRITE);
}

static void touch_guarded_page(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)local;
    (void)context;
    *guarded_page = 1;
    handled += event->kind == PEAL_MESSAGE;
}

Test(faults, one_in_a_handler_reaches_the_hosts_signal_handler)
{
    guarded_page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK_EQ(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = unguard}, NULL), 0);
    send_to_handler(touch_guarded_page);
    CHECK_EQ(*guarded_page, 1);
}

PAIR_TEST(sigpipe, writing_to_a_peer_that_has_gone_raises_none, .listened = true)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    CHECK_EQ(pthread_sigmask(SIG_BLOCK, &signals, NULL), 0);
    CHECK(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
    OK(peal_disconnect(b->runtime, b->channel, 0));
    (void)peal_send_copy(a->queue, a->channel, "x", 1, 0, PEAL_QUIET);
    AWAIT_CLOSED(a);
    CHECK(sigpending(&signals) == 0 && !sigismember(&signals, SIGPIPE));
}

static _Atomic time_t day_lead_s;

int __real_clock_gettime(clockid_t clock, struct timespec *now);
int __wrap_clock_gettime(clockid_t clock, struct timespec *now);

/* A time of day that leads the kernel's is one that was set back just after it was read. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    const int result = __real_clock_gettime(clock, now);

    now->tv_sec += clock == CLOCK_REALTIME ? day_lead_s : 0;
    return result;
}

/* Nobody accepts, so the call lasts its whole time. */
Test(clocks, connecting_steps_direct_pollers_when_the_time_of_day_is_set_back)
{
    struct peal_runtime *runtime = RUNTIME(.direct_pollers = 1, .connect_timeout_ns = 5 * GLANCE_NS);
    struct peal_runtime *deaf = RUNTIME();
    struct peal_poller_info before = {.size = sizeof before};
    struct peal_poller_info after = before;
    struct peal_listener *listener;
    struct peal_channel channel;
    struct peal_queue *local;

    OK(peal_queue_open(runtime, NULL, &local));
    OK(peal_listen(deaf, test_address(), NULL, &listener));
    day_lead_s = 3600;
    OK(peal_poller_info(runtime, 1, &before));
    CHECK_EQ(peal_connect(runtime, peal_listener_address(listener), NULL, &channel), -ETIMEDOUT);
    OK(peal_poller_info(runtime, 1, &after));
    CHECK(after.idle_passes > before.idle_passes + 2);
    peal_close(runtime);
    peal_close(deaf);
}
