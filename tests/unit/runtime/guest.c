/* The library is a guest in its process: it takes nothing over, says nothing, and leaves nothing behind. */
#include "tests/support/process/sanitizer.h"
#include "tests/unit/runtime/common.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Opens a pair, and makes it acquire everything that a runtime can hold. */
static void open_busy_pair(struct pair *pair, struct variant variant)
{
    pair_open(pair, variant, PAIR_OPTIONS(.listened = true));
    struct end *a = &pair->a;

    OK(peal_listen(a->runtime, test_address(), PEAL_CHANNEL_OPTIONS(.queue = a->queue), NULL));
    for (uint32_t sharing = 0; sharing <= PEAL_SHARED; sharing += PEAL_SHARED) {
        const struct peal_remote remote = end_import(a, end_alloc(&pair->b, 8, REMOTE_ALL | sharing));
        DONE(a, peal_fetch_add(a->queue, remote, 0, 1, 0, 0));
    }
    CHECK_DELIVERS(a);
    CHECK(peal_send_copy(a->queue, a->channel, NULL, 1, 0, 0) < 0);
    CHECK(variant.spin || peal_queue_fd(a->queue) >= 0);
}

static void use_and_close(struct variant variant)
{
    struct pair pair;

    open_busy_pair(&pair, variant);
    pair_close(&pair);
}

/* The software NIC, libibverbs and liburcu keep a few things from their first use on. */
static void warm_up(void)
{
    use_and_close((struct variant){0});
}

struct settings {
    struct sigaction actions[NSIG];
    sigset_t mask;
    uint64_t environment_hash;
};

static void read_settings(struct settings *settings)
{
    memset(settings, 0, sizeof *settings);
    for (int signal = 1; signal < NSIG; signal++)
        sigaction(signal, NULL, &settings->actions[signal]);
    CHECK_EQ(pthread_sigmask(SIG_BLOCK, NULL, &settings->mask), 0);
    for (char **variable = environ; *variable; variable++)
        for (const char *letter = *variable; *letter; letter++)
            settings->environment_hash = settings->environment_hash * 131 + (uint8_t)*letter;
}

static void check_settings_are(const struct settings *before)
{
    static struct settings now;

    read_settings(&now);
    for (int signal = 1; signal < NSIG; signal++) {
        CHECK(now.actions[signal].sa_handler == before->actions[signal].sa_handler);
        CHECK_EQ(now.actions[signal].sa_flags, before->actions[signal].sa_flags);
        CHECK_EQ(sigismember(&now.mask, signal), sigismember(&before->mask, signal));
    }
    CHECK_EQ(now.environment_hash, before->environment_hash);
}

Test(guest, signal_dispositions_the_mask_and_the_environment_stay_as_they_were)
{
    static struct settings before;

    read_settings(&before);
    for (each_variant(variant)) {
        struct pair pair;

        open_busy_pair(&pair, *variant);
        check_settings_are(&before);
        pair_close(&pair);
        check_settings_are(&before);
    }
}

Test(guest, threads_are_named_and_block_signals_and_descriptors_close_on_exec)
{
    static const int signals[] = {SIGHUP, SIGINT, SIGTERM, SIGALRM, SIGUSR1, SIGCHLD, SIGPIPE, SIGPROF, 64};

    warm_up();
    const struct ids threads_before = running_threads();
    const struct ids descriptors_before = open_descriptors();

    for (each_variant(variant)) {
        struct pair pair;

        AWAIT(ids_added(threads_before, running_threads()).count == 0, (void)0);
        open_busy_pair(&pair, *variant);
        const struct ids threads = ids_added(threads_before, running_threads());
        const struct ids descriptors = ids_added(descriptors_before, open_descriptors());

        CHECK(threads.count > 0 && descriptors.count > 0);
        for (size_t i = 0; i < threads.count; i++) {
            const uint64_t blocked = strtoull(thread_status(threads.all[i], "SigBlk"), NULL, 16);
            const char *name = thread_status(threads.all[i], "Name");

            if (strcmp(name, "software-nic") == 0)
                continue;
            CHECK(strncmp(name, "peal-", 5) == 0);
            for (size_t j = 0; j < COUNT_OF(signals); j++)
                CHECK(blocked >> (signals[j] - 1) & 1);
        }
        /* One that has been closed meanwhile gives -1, and so passes. */
        for (size_t i = 0; i < descriptors.count; i++)
            CHECK(fcntl(descriptors.all[i], F_GETFD) & FD_CLOEXEC);
        pair_close(&pair);
    }
}

static void work_with_output_captured(void *capture)
{
    struct peal_runtime *runtime;

    dup2(*(const int *)capture, STDOUT_FILENO);
    dup2(*(const int *)capture, STDERR_FILENO);
    CHECK(peal_open(PEAL_CONFIG(.device = "absent9"), &runtime) < 0);
    for (each_variant(variant)) {
        struct pair pair;

        open_busy_pair(&pair, *variant);
        const struct memory gone = end_alloc(&pair.b, 8, REMOTE_ALL);
        const struct peal_remote remote = end_import(&pair.a, gone);
        OK(peal_deregister(pair.b.runtime, gone.region, PATIENCE_NS));
        CHECK_EQ(WAIT(&pair.a, peal_write_copy(pair.a.queue, remote, 0, "x", 1, 0, 0)).status, -EACCES);
        pair_close(&pair);
    }
    fflush(NULL);
}

Test(guest, nothing_is_printed_even_about_failures)
{
    int capture = memfd_create("output", MFD_CLOEXEC);
    char text[512] = "";
    const int status = child_join(child_start(work_with_output_captured, &capture));

    if (pread(capture, text, sizeof text - 1, 0) != 0)
        FAIL("it printed: %s", text);
    CHECK_EQ(status, 0);
    close(capture);
}

static void ignore_signal(int signal)
{
    (void)signal;
}

struct interrupter {
    pthread_t target;
    atomic_bool stop;
};

static void interrupt_often(void *argument)
{
    struct interrupter *interrupter = argument;

    while (!interrupter->stop) {
        pthread_kill(interrupter->target, SIGUSR1);
        test_sleep(PEAL_MILLISECOND / 5);
    }
}

Test(guest, the_hosts_signals_cut_no_call_short)
{
    const struct sigaction without_restart = {.sa_handler = ignore_signal};
    struct interrupter interrupter = {.target = pthread_self()};
    struct peal_completion none;
    struct worker worker;

    warm_up();
    CHECK_EQ(sigaction(SIGUSR1, &without_restart, NULL), 0);
    worker_start(&worker, interrupt_often, &interrupter);
    for (each_variant(variant)) {
        struct pair pair;

        open_busy_pair(&pair, *variant);
        const int64_t start_ns = test_now_ns();
        CHECK_EQ(peal_reap(pair.a.queue, &none, 1, GLANCE_NS), 0);
        CHECK(test_now_ns() - start_ns >= GLANCE_NS - PEAL_MILLISECOND);
        pair_close(&pair);
    }
    interrupter.stop = true;
    worker_join(&worker, NULL);
}

struct inherited {
    struct pair *pair;
    struct peal_remote remote;
    struct memory shared;
};

/* Its calls may fail, and it may even crash: what matters is the parent. */
static void misuse_inherited_runtime(void *argument)
{
    const struct inherited *inherited = argument;
    struct end *a = &inherited->pair->a;
    struct peal_completion completion;

    alarm(PATIENCE_NS / PEAL_SECOND);
    peal_send_copy(a->queue, a->channel, "child", 5, 0, 0);
    peal_fetch_add(a->queue, inherited->remote, 0, 1000, 0, 0);
    peal_reap(a->queue, &completion, 1, GLANCE_NS);
    peal_deregister(a->peer->runtime, inherited->shared.region, GLANCE_NS);
    peal_disconnect(a->runtime, a->channel, 0);
    peal_queue_close(a->queue);
    pair_close(inherited->pair);
}

Test(guest, a_forked_child_may_use_and_close_the_runtime_without_hurting_its_parent)
{
    for (each_variant(variant)) {
        struct pair pair;
        struct end *a = &pair.a;

        open_busy_pair(&pair, *variant);
        struct inherited inherited = {.pair = &pair,
                                      .shared = end_alloc(&pair.b, 8, REMOTE_ALL | PEAL_SHARED)};
        inherited.remote = end_import(a, inherited.shared);
        const int64_t pending = peal_fetch_add(a->queue, inherited.remote, 0, 1, 0, 0);

        CHECK_EQ(child_join(child_start(misuse_inherited_runtime, &inherited)), 0);
        CHECK_EQ(DONE(a, pending).value, 0);
        CHECK_EQ(DONE(a, peal_fetch_add(a->queue, inherited.remote, 0, 1, 0, 0)).value, 1);
        CHECK_DELIVERS(a);
        CHECK_DELIVERS(&pair.b);
        EXPECT_NOTHING(a);
        pair_close(&pair);
    }
}

static void linger(void *argument)
{
    (void)argument;
    pause();
}

Test(guest, a_lingering_child_does_not_keep_a_closed_channel_open)
{
    struct pair pair;

    open_busy_pair(&pair, (struct variant){0});
    const pid_t child = child_start(linger, NULL);
    peal_close(pair.a.runtime);
    pair.a = (struct end){0};
    EXPECT(&pair.b, PEAL_CLOSED, -ESHUTDOWN);
    pair_close(&pair);
    CHECK_EQ(kill(child, SIGKILL), 0);
    CHECK_EQ(child_join(child), -SIGKILL);
}

/*
 * In bytes, because neighbouring mappings merge. Address space that the allocator only reserves is left out.
 */
static uint64_t mapped_bytes(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    uint64_t total = 0;
    char line[1024];

    CHECK(maps != NULL);
    while (fgets(line, sizeof line, maps)) {
        char *rest;
        const uint64_t start = strtoull(line, &rest, 16);
        const uint64_t end = strtoull(rest + 1, &rest, 16);

        if (rest[1] == 'r' && !strstr(rest, "[heap]"))
            total += end - start;
    }
    fclose(maps);
    return total;
}

Test(guest, closing_gives_back_every_thread_descriptor_and_mapping)
{
    /* Without this, the C library's cached stacks would be counted. */
    for (each_variant(variant))
        use_and_close(*variant);
    test_sleep(GLANCE_NS);
    const struct ids threads = running_threads();
    const struct ids descriptors = open_descriptors();
    uint64_t bytes = mapped_bytes();
    int steady_rounds = 0;

    /* Allocators grow now and then. A leak grows in every round. */
    for (int round = 0; round < 8; round++) {
        for (each_variant(variant))
            use_and_close(*variant);
        AWAIT(ids_added(threads, running_threads()).count == 0, (void)0);
        AWAIT(open_descriptors().count <= descriptors.count, (void)0);
        steady_rounds += mapped_bytes() <= bytes;
        bytes = mapped_bytes();
    }
    /* AddressSanitizer's quarantine counts as mapped. It has its own leak check. */
    CHECK(ADDRESS_SANITIZED || steady_rounds > 0);
}

Test(guest, channels_queues_and_regions_give_their_resources_back_as_they_go)
{
    struct pair pair;
    size_t descriptors = 0;
    uint64_t bytes = 0;

    pair_open(&pair, (struct variant){0}, PAIR_OPTIONS(.config = {.max_channels = 32, .max_regions = 32}));
    for (int round = 0; round < 120; round++) {
        const struct memory memory = end_alloc(&pair.b, 1 << 20, REMOTE_ALL | PEAL_SHARED);
        struct peal_queue *queue;
        struct end a;
        struct end b;

        OK(peal_queue_open(pair.a.runtime, NULL, &queue));
        pair_add_channel(&pair, PAIR_OPTIONS(.listened = true, .a.queue = queue), &a, &b);
        a.queue = queue;
        DONE(&a, peal_fetch_add(queue, end_import(&a, memory), 0, 1, 0, 0));
        DONE(&b, peal_send_copy(b.queue, b.channel, "held", 4, 0, 0));
        EXPECT(&a, PEAL_MESSAGE, 0);
        peal_queue_close(queue);
        a.queue = NULL;
        EXPECT(&b, PEAL_CLOSED, -ESHUTDOWN);
        AWAIT_CLOSED(&a);
        OK(peal_deregister(b.runtime, memory.region, PATIENCE_NS));
        if (round == 20) {
            descriptors = open_descriptors().count;
            bytes = mapped_bytes();
        }
    }
    /* A few rounds' worth may await the reuse of a slot; a hundred may not. */
    AWAIT(open_descriptors().count <= descriptors + 20, end_step(&pair.b));
    /* AddressSanitizer's quarantine counts as mapped. It has its own leak check. */
    AWAIT(ADDRESS_SANITIZED || mapped_bytes() <= bytes + (20 << 20), end_step(&pair.b));
    pair_close(&pair);
}
