/*
 * Runs the manual's code blocks. Each test gives a block the variables that it uses, includes it, and checks
 * what its page says that it does. blocks.awk names the blocks, and turns their addresses into `here`.
 */
#include <glob.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <threads.h>
#include <unistd.h>

#include "tests/support/hosts/hosts.h"
#include "tests/support/suite.h"

static const struct peal_config on_a_nic = {.provider = PEAL_PROVIDER_VERBS};

static struct end open_end(struct peal_config config)
{
    struct end end = {0};

    config.size = sizeof config;
    OK(peal_open(&config, &end.runtime));
    OK(peal_queue_open(end.runtime, NULL, &end.queue));
    return end;
}

/* Returns the address at which it accepts every client. */
static const char *serve(struct end *server, const char *address)
{
    struct peal_listener *listener;

    OK(peal_listen(server->runtime, address, PEAL_CHANNEL_OPTIONS(.queue = server->queue), &listener));
    return peal_listener_address(listener);
}

static struct peal_completion next_of(struct peal_queue *queue, enum peal_kind kind)
{
    struct peal_completion completion;

    CHECK_EQ(peal_reap(queue, &completion, 1, PATIENCE_NS), 1);
    CHECK_EQ(completion.kind, kind);
    CHECK_EQ(completion.status, 0);
    return completion;
}

#include "README-1.h"

Test(readme, the_first_program_gets_its_echo)
{
    const char *here = test_address();
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_channel channel;
    struct peal_completion reply = {0};

#include "README-2.h"
    CHECK_EQ(reply.kind, PEAL_MESSAGE);
    CHECK(reply.length == 11 && memcmp(reply.data, "hello, peal", 11) == 0);
    peal_close(runtime);
}

static struct peal_feed *ticks;
static uint64_t last_tick;

static void take_tick(const void *data, uint64_t number)
{
    CHECK_EQ(*(const uint64_t *)data, number);
    last_tick = number;
    /* The first message makes the subscriber fall behind. */
    for (uint64_t next = 2; number == 1 && next <= 2000; next++)
        OK(peal_publish(ticks, &next, sizeof next));
    if (number == 2000)
        peal_feed_close(ticks);
}

Test(feeds, a_subscriber_counts_what_it_lost)
{
    const struct end end = open_end((struct peal_config){.direct_pollers = 1});
    struct peal_runtime *runtime = end.runtime;
    struct peal_queue *queue = end.queue;
    struct peal_completion event;
    struct peal_channel prices;
    struct peal_feed *feed;
    const uint64_t tick = 1;
    uint64_t lost = 0;
    int64_t number;
    char here[32];

    snprintf(here, sizeof here, "shm://manual-%d", getpid());
#include "feeds-1.h"
    CHECK_EQ(number, 1);
    ticks = feed;
#include "feeds-2.h"
    CHECK(event.status == -ESHUTDOWN && last_tick == 2000 && lost == 2000 - 1024 - 1);
    peal_close(runtime);
}

Test(modes, each_sends_an_order_from_its_kind_of_poller)
{
    struct end server = open_end((struct peal_config){0});
    const char *here = serve(&server, test_address());
    const uint64_t order = 42;

    for (int direct = 0; direct <= 1; direct++) {
        struct peal_poller_info poller = {.size = sizeof poller};
        struct peal_runtime *runtime;
        struct peal_queue *queue;
        struct peal_channel channel;

        if (!direct) {
#include "modes-1.h"
        } else {
#include "modes-2.h"
        }
        next_of(server.queue, PEAL_ACCEPTED);
        const struct peal_completion message = next_of(server.queue, PEAL_MESSAGE);
        CHECK(memcmp(message.data, &order, sizeof order) == 0);
        OK(peal_poller_info(runtime, 1, &poller));
        CHECK_EQ(poller.cpu < 0, direct);
        peal_close(runtime);
        CHECK_EQ(NEXT(&server).kind, PEAL_CLOSED);
    }
    peal_close(server.runtime);
}

static bool running = true;

static void handle(const struct peal_completion *completions, int count)
{
    CHECK(count == 1 && completions[0].kind == PEAL_MESSAGE);
    running = false;
}

static int send_later(void *argument)
{
    const struct end *end = argument;

    test_sleep(GLANCE_NS);
    return peal_wait(end->queue, peal_send_copy(end->queue, end->channel, "hi", 2, 0, 0), NULL, PATIENCE_NS);
}

Test(modes, the_event_loop_wakes_for_a_message)
{
    const int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event events[16] = {{.events = EPOLLIN}};
    struct peal_completion completions[32];
    struct pair pair;
    thrd_t sender;
    int count;

    pair_open(&pair, (struct variant){0}, NULL);
    struct peal_queue *queue = pair.a.queue;
    CHECK_EQ(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, OK(peal_queue_fd(queue)), events), 0);
    CHECK_EQ(thrd_create(&sender, send_later, &pair.b), thrd_success);
#include "modes-3.h"
    thrd_join(sender, NULL);
    pair_close(&pair);
}

struct source {
    int fd;
    _Atomic uint64_t taken;
};

static uint64_t take_completions(struct source *source, struct peal_queue *local)
{
    eventfd_t count = 0;

    CHECK(local);
    eventfd_read(source->fd, &count);
    source->taken += count;
    return count;
}

static void run_until_done(struct source *source)
{
    test_sleep(GLANCE_NS);
    CHECK_EQ(eventfd_write(source->fd, 3), 0);
    AWAIT(source->taken == 3, continue);
}

#include "modes-4.h"

Test(modes, a_task_wakes_for_its_source)
{
    struct source *source = &(struct source){.fd = eventfd(0, EFD_NONBLOCK)};
    struct peal_runtime *runtime = open_end((struct peal_config){0}).runtime;
    struct peal_task task;

#include "modes-5.h"
    CHECK_EQ(peal_task_stop(runtime, task, 0), -ESTALE);
    peal_close(runtime);
}

Test(configuration, every_ini_block_loads)
{
    glob_t files;

    CHECK_EQ(glob(MANUAL_BLOCKS "/*.ini", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++)
        OK(peal_config_load(&(struct peal_config)PEAL_CONFIG_INIT, files.gl_pathv[i]));
    globfree(&files);
}

Test(configuration, the_program_the_file_and_the_variables_all_count)
{
    struct peal_runtime_info info = {.size = sizeof info};
    char cpu[16];

    scratch_write("cpus = 1000\nreceive_size = 16K\n", "peal.ini");
    CHECK_EQ(chdir(scratch_root()), 0);
    snprintf(cpu, sizeof cpu, "%d", sched_getcpu());
    CHECK_EQ(setenv("PEAL_CPUS", cpu, 1), 0);
#include "configuration-1.h"
    CHECK_EQ(config.receive_size, 16 << 10);
    OK(peal_runtime_info(runtime, &info));
    CHECK_EQ(info.pollers, 2);
    peal_close(runtime);
}

Test(configuration, a_channel_connects_with_settings_of_its_own)
{
    struct end server = open_end(on_a_nic);
    const char *here = serve(&server, "rdma://127.0.0.1:0");
    struct end client = open_end(on_a_nic);
    struct peal_runtime *runtime = client.runtime;
    struct peal_queue *queue = client.queue;
    struct peal_channel channel = {0};

#include "configuration-2.h"
    client.channel = channel;
    CHECK_EQ(end_info(&client).state, PEAL_CHANNEL_CONNECTED);
    peal_close(runtime);
    peal_close(server.runtime);
}

static bool is_known(const uint8_t *name, size_t length)
{
    return length == 5 && memcmp(name, "alice", length) == 0;
}

static atomic_bool has_called;

/* Ends the listener's loop, which would otherwise wait for ever, once the caller has had both answers. */
static int next_request_until_called(struct peal_listener *listener, struct peal_request *request)
{
    int result;

    while ((result = peal_next_request(listener, request, GLANCE_NS)) == -ETIME && !has_called)
        continue;
    return result;
}

static int call_as_stranger_and_friend(void *address)
{
    const struct end client = open_end((struct peal_config){0});
    struct peal_channel channel;
    char answer[PEAL_PRIVATE_MAX];

    AWAIT(peal_connect(client.runtime, address, NULL, &channel) == -ECONNREFUSED &&
              peal_private_data(client.runtime, channel, answer, sizeof answer) == 4,
          test_sleep(PEAL_MILLISECOND));
    OK(peal_connect(client.runtime, address,
                    PEAL_CHANNEL_OPTIONS(.private_data = "alice", .private_length = 5), &channel));
    peal_close(client.runtime);
    has_called = true;
    return 0;
}

Test(connecting, the_listener_rejects_a_stranger_and_accepts_a_friend)
{
    const struct end server = open_end((struct peal_config){0});
    const char *here = test_address();
    struct peal_runtime *runtime = server.runtime;
    struct peal_queue *queue = server.queue;
    struct peal_listener *listener;
    struct peal_channel channel = {0};
    thrd_t caller;

    CHECK_EQ(thrd_create(&caller, call_as_stranger_and_friend, (void *)here), thrd_success);
#define peal_next_request(listener, request, timeout_ns) next_request_until_called(listener, request)
#include "connecting-1.h"
#undef peal_next_request
    thrd_join(caller, NULL);
    CHECK_EQ(next_of(queue, PEAL_ACCEPTED).channel.id, channel.id);
    peal_close(runtime);
}

Test(devices, the_nic_beside_the_gpu_is_found)
{
    CHECK_EQ(setenv("HWLOC_XMLFILE", server_xml(), 1), 0);
#include "devices-1.h"
    CHECK_HAS(best.reason, "mlx5_0 port 1 is active and behind the same PCIe switch as GPU 0");
}

Test(memory, a_write_reaches_the_exported_region)
{
    const uint64_t offset = 4096, entry = 42, tag = 7;
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    struct peal_region region;
    struct peal_remote remote;
    struct pair pair;
    void *address;
    int length;

    pair_open(&pair, (struct variant){.one_runtime = true}, NULL);
    struct peal_runtime *runtime = pair.a.runtime;
    struct peal_queue *queue = pair.a.queue;
    const struct peal_channel channel = pair.a.channel;
#include "memory-1.h"
    CHECK_EQ(next_of(queue, PEAL_WRITE).tag, tag);
    CHECK(memcmp((uint8_t *)address + offset, &entry, sizeof entry) == 0);
    pair_close(&pair);
}

Test(memory, a_read_needs_only_a_token)
{
    const uint64_t length = 64, tag = 7;
    struct peal_token token;
    struct pair pair;

    pair_open(&pair, (struct variant){.one_runtime = true}, NULL);
    const struct memory source = end_alloc(&pair.b, length, PEAL_REMOTE_READ);
    const struct memory copy = end_alloc(&pair.a, length, 0);
    struct peal_runtime *runtime = pair.a.runtime;
    struct peal_queue *queue = pair.a.queue;
    const struct peal_channel channel = pair.a.channel;
    const struct peal_region region = source.region;
    const struct peal_slice slice = whole(copy);
    pattern_fill(source.bytes, length, 1);
#include "memory-2.h"
    CHECK_EQ(next_of(queue, PEAL_READ).tag, tag);
    CHECK_PATTERN(copy.bytes, length, 1);
    pair_close(&pair);
}

Test(memory, a_window_is_opened_for_a_request_and_closed_after_a_plain_answer)
{
    const uint64_t length = 64, tag = 7, id = 5;
    const struct peal_completion answer = {0};
    struct peal_window windows[128];
    struct peal_region region;
    struct pair pair;
    void *address;
    struct {
        struct peal_token token;
    } request;

    pair_open(&pair, (struct variant){0}, NULL);
    struct peal_runtime *runtime = pair.a.runtime;
    struct peal_queue *queue = pair.a.queue;
    const struct peal_channel channel = pair.a.channel;
    const struct peal_slice slice = whole(end_alloc(&pair.a, length, PEAL_WINDOWS));
#include "memory-3.h"
    CHECK_EQ(next_of(queue, PEAL_WINDOW_CLOSE).tag, tag);
    CHECK(memcmp(EXPECT(&pair.b, PEAL_MESSAGE, 0).data, &windows[id].token, sizeof request) == 0);
    pair_close(&pair);
}

Test(monitoring, the_runtime_takes_its_name)
{
    const struct end end = open_end((struct peal_config){0});
    struct peal_runtime *runtime = end.runtime;
    char name[PEAL_EXPOSE_NAME_MAX];

/* A name is the whole host's, so no test may use a fixed one. */
#define peal_expose(runtime, given) \
    (snprintf(name, sizeof name, "%s-%d", given, (int)getpid()), OK(peal_expose(runtime, name)))
#include "monitoring-1.h"
#undef peal_expose
    CHECK_REFUSED(peal_expose(runtime, name), EADDRINUSE, name);
    peal_close(runtime);
}

static struct end verbs_peer;

static void exchange(const struct peal_verbs_endpoint *ours, struct peal_verbs_endpoint *theirs)
{
    OK(peal_prepare(verbs_peer.runtime, NULL, &verbs_peer.channel));
    OK(peal_endpoint_verbs(verbs_peer.runtime, verbs_peer.channel, theirs));
    OK(peal_handshake_verbs(verbs_peer.runtime, verbs_peer.channel, ours));
}

Test(from_verbs, a_write_reaches_an_address_and_an_rkey)
{
    const struct end end = open_end(on_a_nic);
    struct peal_region_info info = {.size = sizeof info};
    struct peal_runtime *runtime = end.runtime;
    struct peal_queue *queue = end.queue;
    struct peal_channel channel;
    struct peal_remote remote;

    verbs_peer = open_end(on_a_nic);
    const struct memory memory = end_alloc(&verbs_peer, 4096, PEAL_REMOTE_WRITE);
    OK(peal_region_info(verbs_peer.runtime, memory.region, &info));
    const uint64_t peer_address = (uintptr_t)info.address, peer_length = info.length;
    const uint32_t peer_rkey = info.rkey;
#include "from-verbs-1.h"
    AWAIT(memcmp(memory.bytes, "hello", 5) == 0, (void)0);
    peal_close(runtime);
    peal_close(verbs_peer.runtime);
}

#include "testing-1.h"
