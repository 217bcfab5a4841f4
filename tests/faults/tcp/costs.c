/* What tcp asks of the kernel, how its channels share a socket, and that nothing else ever uses one. */
#include "tests/faults/tcp/cases.h"
#include "tests/support/calls/watch.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* No heartbeat falls within a test. */
#define QUIET_END(...) TCP_END(.peer_timeout_ns = 100 * PATIENCE_NS, __VA_ARGS__)
#define SPINNING_END() QUIET_END(.direct_pollers = 1, .idle = PEAL_IDLE_SPIN)
#define NO_OPTIONS ((struct peal_channel_options){0})

enum {
    PEERS = 3,
    CHANNELS = 4, /* to each peer */
    IDLE_PEERS = 40,
    PASSES = 200,
    LONG_BYTES = 4 << 20,
    /* Many times what two sockets' buffers hold, which is 10 MiB unless the host has raised their limits. */
    HUGE_BYTES = 96 << 20,
};

static struct watch watch;

/* The memory that the kernel is to be pointed at, and how many bytes it has moved from or to there. */
static struct direct_use {
    struct memory memory;
    uint64_t bytes;
} sent, received;
/* Of this thread's calls: how many have received anything, and the most that one of a single piece has
 * offered. */
static _Thread_local uint64_t receptions, most_offered;

static void count_use(struct direct_use *use, const struct iovec *iovs, long moved)
{
    for (size_t left = MAX(moved, 0), part; left > 0; left -= part, iovs++) {
        part = MIN(left, iovs->iov_len);
        if ((uintptr_t)iovs->iov_base - (uintptr_t)use->memory.bytes < use->memory.length)
            use->bytes += part;
    }
}

/* The library moves its bytes by this, since libc's own functions for that are cancellation points. */
__attribute__((visibility("default"), no_sanitize("address"))) long syscall(long sysno, ...)
{
    static long (*_Atomic real)(long sysno, ...);
    long words[6];
    va_list arguments;

    va_start(arguments, sysno);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = va_arg(arguments, long);
    va_end(arguments);
    if (!real)
        real = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");

    const long result = real(sysno, words[0], words[1], words[2], words[3], words[4], words[5]);
    receptions += (sysno == SYS_recvfrom || sysno == SYS_recvmsg) && result > 0;
    if (sysno == SYS_sendto)
        most_offered = MAX(most_offered, (uint64_t)words[2]);
    if (sysno == SYS_sendto || sysno == SYS_recvfrom)
        count_use(sysno == SYS_sendto ? &sent : &received, &(struct iovec){(void *)words[1], words[2]},
                  result);
    if (sysno == SYS_sendmsg || sysno == SYS_recvmsg)
        count_use(sysno == SYS_sendmsg ? &sent : &received, ((struct msghdr *)words[1])->msg_iov, result);
    return result;
}

static void submit_mixture(struct end *end, struct peal_remote remote, struct memory memory)
{
    OK(peal_send_copy(end->queue, end->channel, "short", 5, 0, PEAL_QUIET));
    OK(peal_write(end->queue, remote, 0, whole(memory), 0, PEAL_QUIET));
    OK(peal_send(end->queue, end->channel, slice(memory, 0, 100), 0, PEAL_QUIET));
    OK(peal_fetch_add(end->queue, remote, 0, 1, 0, PEAL_QUIET));
    OK(peal_read(end->queue, remote, 0, slice(memory, 0, 8), 0, 0));
}

static void a_flush_is_one_call_for_each_peer(void)
{
    struct end hub = SPINNING_END(), near[PEERS][CHANNELS], far[PEERS][CHANNELS];
    const struct memory memory = end_alloc(&hub, 3000, 0);
    struct peal_remote remotes[PEERS][CHANNELS];

    for (int peer = 0; peer < PEERS; peer++) {
        const struct end other = SPINNING_END();
        for (int i = 0; i < CHANNELS; i++) {
            near[peer][i] = hub;
            far[peer][i] = other;
            tcp_connect(&near[peer][i], &far[peer][i], NO_OPTIONS);
            remotes[peer][i] =
                end_import(&near[peer][i], end_alloc(&far[peer][i], memory.length, REMOTE_ALL));
            CHECK_DELIVERS(&near[peer][i]);
        }
    }
    end_idle(&hub, GLANCE_NS);
    watch_this_thread(&watch);
    for (int peers = 1; peers <= PEERS; peers++) {
        const struct tally start = watch_start(&watch);

        for (int i = 0; i < CHANNELS; i++)
            for (int peer = 0; peer < peers; peer++)
                submit_mixture(&near[peer][i], remotes[peer][i], memory);
        peal_flush(hub.queue);

        const struct tally tally = watch_stop(&watch, start);
        CHECK_EQ(tally.system_calls, peers);
        CHECK_EQ(tally.allocations, 0);
        /* All of it has left: it arrives though the sender's poller takes no further step. */
        for (int peer = 0; peer < peers; peer++) {
            struct end alone = far[peer][0];
            alone.peer = NULL;
            for (int i = 0; i < 2 * CHANNELS; i++) {
                const struct peal_completion message = EXPECT(&alone, PEAL_MESSAGE, 0);
                OK(peal_release(alone.queue, &message));
            }
            for (int i = 0; i < CHANNELS; i++)
                EXPECT(&near[peer][0], PEAL_READ, 0);
        }
    }
}

/* How much of it the kernel takes at once is for the kernel to say. */
static void a_flush_offers_a_queue_of_short_messages_whole(void)
{
    enum {
        MESSAGES = 200,
        BYTES = 1000
    };
    struct end a = SPINNING_END(), b = SPINNING_END();
    const struct memory memory = end_alloc(&a, BYTES, 0);

    tcp_connect(&a, &b, (struct peal_channel_options){.send_depth = MESSAGES, .receive_depth = MESSAGES});
    end_idle(&a, GLANCE_NS);
    for (int i = 0; i < MESSAGES; i++)
        OK(peal_send(a.queue, a.channel, whole(memory), 0, PEAL_QUIET));
    peal_flush(a.queue);
    CHECK(most_offered >= MESSAGES * BYTES);
    for (int i = 0; i < MESSAGES; i++)
        CHECK_EQ(EXPECT(&b, PEAL_MESSAGE, 0).length, BYTES);
}

static uint64_t calls_in_idle_passes(struct end *end)
{
    end_idle(end, GLANCE_NS);

    const struct tally start = watch_start(&watch);
    for (int i = 0; i < PASSES; i++)
        OK(peal_reap(end->queue, NULL, 0, 0));
    return watch_stop(&watch, start).system_calls;
}

static void add_peers(const struct end *hub, int count)
{
    for (int i = 0; i < count; i++) {
        struct end near = *hub, far = SPINNING_END();

        tcp_connect(&far, &near, (struct peal_channel_options){.receive_depth = 2});
        CHECK_DELIVERS(&far);
    }
}

static void idle_peers_add_no_call_to_a_pass(void)
{
    struct end few = SPINNING_END(), many = SPINNING_END(), none = SPINNING_END();

    add_peers(&few, 2);
    add_peers(&many, IDLE_PEERS);
    watch_this_thread(&watch);
    CHECK_EQ(calls_in_idle_passes(&none), 0);

    const uint64_t calls = calls_in_idle_passes(&few);
    CHECK(calls > 0 && calls <= 2 * PASSES);
    /* The two may be at different places in a cycle of passes. */
    CHECK(calls_in_idle_passes(&many) <= calls + 1);
}

static void idle_peers_let_a_poller_sleep(void)
{
    struct end hub = QUIET_END(.direct_pollers = 1, .spin_ns = 1);

    add_peers(&hub, IDLE_PEERS);
    end_idle(&hub, GLANCE_NS);
    watch_this_thread(&watch);

    const struct tally start = watch_start(&watch);
    CHECK_EQ(peal_reap(hub.queue, &(struct peal_completion){0}, 1, 10 * GLANCE_NS), 0);
    CHECK(watch_stop(&watch, start).system_calls < IDLE_PEERS);
}

/* The poller hears each peer's first heartbeat. The peers still count as alive, and a message wakes it. */
static void heartbeats_let_a_poller_sleep(void)
{
    const struct end hub = TCP_END(.direct_pollers = 1, .spin_ns = 1, .peer_timeout_ns = 3 * PEAL_SECOND / 2);
    struct end near[PEERS], far[PEERS];

    for (int i = 0; i < PEERS; i++) {
        near[i] = hub;
        far[i] = QUIET_END(.ring_pollers = 1);
        tcp_connect(&far[i], &near[i], NO_OPTIONS);
    }
    end_idle(&near[0], GLANCE_NS);
    receptions = 0;
    CHECK_EQ(peal_reap(hub.queue, &(struct peal_completion){0}, 1, 5 * PEAL_SECOND / 2), 0);
    CHECK(receptions <= 2 * PEERS);
    for (int i = 0; i < PEERS; i++)
        CHECK_DELIVERS(&far[i]);
}

/* Gives the ticket. A send goes to a receive that the peer posts. */
static int64_t start_transfer(enum peal_kind kind, struct end *a, struct memory ours, struct memory theirs)
{
    if (kind == PEAL_SEND) {
        OK(peal_receive(a->peer->queue, a->peer->channel, whole(theirs), 0, 0));
        return OK(peal_send(a->queue, a->channel, whole(ours), 0, 0));
    }
    return OK(
        (kind == PEAL_WRITE ? peal_write : peal_read)(a->queue, end_import(a, theirs), 0, whole(ours), 0, 0));
}

static const enum peal_kind transfers[] = {PEAL_WRITE, PEAL_READ, PEAL_SEND};

/* The start of a payload may come with its header, before its place is known. */
static void long_payloads_are_not_copied(void)
{
    struct end a = SPINNING_END(), b = SPINNING_END();

    tcp_connect(&a, &b, (struct peal_channel_options){.flags = PEAL_OWN_RECEIVES});
    for (size_t i = 0; i < COUNT_OF(transfers); i++) {
        const struct memory ours = end_alloc(&a, LONG_BYTES, 0),
                            theirs = end_alloc(&b, LONG_BYTES, REMOTE_ALL);

        sent = (struct direct_use){transfers[i] == PEAL_READ ? theirs : ours, 0};
        received = (struct direct_use){transfers[i] == PEAL_READ ? ours : theirs, 0};
        pattern_fill(sent.memory.bytes, LONG_BYTES, i);
        DONE(&a, start_transfer(transfers[i], &a, ours, theirs));
        CHECK_PATTERN(received.memory.bytes, LONG_BYTES, i);
        CHECK_EQ(sent.bytes, LONG_BYTES);
        CHECK(received.bytes >= LONG_BYTES - (64 << 10));
    }
}

/* Only this thread steps the pollers, so how far the transfer has got does not depend on time. */
static void a_long_transfer_lets_another_channel_pass(void)
{
    struct end a = SPINNING_END(), b = SPINNING_END(), short_a = a, short_b = b;
    const struct memory ours = end_alloc(&a, HUGE_BYTES, 0), theirs = end_alloc(&b, HUGE_BYTES, REMOTE_ALL);

    tcp_connect(&a, &b, (struct peal_channel_options){.flags = PEAL_OWN_RECEIVES});
    tcp_connect(&short_a, &short_b, NO_OPTIONS);
    for (size_t i = 0; i < COUNT_OF(transfers); i++) {
        uint8_t *source = (transfers[i] == PEAL_READ ? theirs : ours).bytes;
        const uint8_t *landing = (transfers[i] == PEAL_READ ? ours : theirs).bytes;
        const uint8_t mark = (uint8_t)(i + 1);

        source[0] = source[HUGE_BYTES / 2] = source[HUGE_BYTES - 1] = mark;
        const int64_t ticket = start_transfer(transfers[i], &a, ours, theirs);
        AWAIT(landing[0] == mark, end_step(&a));
        CHECK_DELIVERS(&short_a);
        CHECK_DELIVERS(&short_b);
        CHECK(landing[HUGE_BYTES / 2] != mark);
        DONE(&a, ticket);
        CHECK_EQ(landing[HUGE_BYTES - 1], mark);
    }
}

static void check_no_fallback(enum peal_provider provider, const char *tcp_port)
{
    static const char *const schemes[] = {"rdma", "cm"};
    struct peal_runtime_info info = {.size = sizeof info};
    struct peal_listener *listener;
    struct peal_runtime *runtime;
    struct peal_channel channel;
    char address[64];

    OK(peal_open(PEAL_CONFIG(.provider = provider), &runtime));
    OK(peal_runtime_info(runtime, &info));
    CHECK_EQ(info.provider == PEAL_PROVIDER_TCP, provider == PEAL_PROVIDER_TCP);
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        snprintf(address, sizeof address, "%s://127.0.0.1%s", schemes[i], tcp_port);
        CHECK(peal_connect(runtime, address, NULL, &channel) < 0);
        snprintf(address, sizeof address, "%s://127.0.0.1:0", schemes[i]);
        if (info.domains == 0)
            CHECK_REFUSED(peal_listen(runtime, address, NULL, &listener), ENODEV, "need an RDMA device");
    }
    snprintf(address, sizeof address, "127.0.0.1%s", tcp_port);
    CHECK(peal_connect(runtime, address, NULL, &channel) < 0);
    peal_close(runtime);
}

/* On the software NIC, `auto` has a device, and its call on rdma:// gets as far as the listener. */
static void no_other_address_reaches_tcp(void)
{
    struct end server = TCP_END(.ring_pollers = 1);
    struct peal_listener *listener;

    OK(peal_listen(server.runtime, LOOPBACK_ADDRESS, PEAL_CHANNEL_OPTIONS(.queue = server.queue), &listener));
    const char *port = strrchr(peal_listener_address(listener), ':');
    check_no_fallback(PEAL_PROVIDER_AUTO, port);
    check_no_fallback(PEAL_PROVIDER_SHM, port);
    check_no_fallback(PEAL_PROVIDER_TCP, port);
    EXPECT_NOTHING(&server);

    OK(peal_listen(server.runtime, "shm://here", PEAL_CHANNEL_OPTIONS(.queue = server.queue), &listener));
    struct end client = TCP_END(.ring_pollers = 1);
    OK(peal_connect(client.runtime, "shm://here", NULL, &client.channel));
    CHECK_EQ(end_info(&client).provider, PEAL_PROVIDER_SHM);
}

static void a_prepared_channel_takes_tcp_only_by_name(void)
{
    struct end named = TCP_END(.ring_pollers = 1), other = {0};
    uint8_t endpoint[PEAL_ENDPOINT_MAX];

    OK(peal_open(NULL, &other.runtime));
    OK(peal_prepare(named.runtime, NULL, &named.channel));
    OK(peal_prepare(other.runtime, NULL, &other.channel));
    CHECK(end_info(&other).provider != PEAL_PROVIDER_TCP);

    const size_t length = OK(peal_endpoint(named.runtime, named.channel, endpoint, sizeof endpoint));
    CHECK_REFUSED(peal_handshake(other.runtime, other.channel, endpoint, length), EINVAL, "on tcp");
}

const struct test_case cost_cases[] = {
    CASE(a_flush_is_one_call_for_each_peer),
    CASE(a_flush_offers_a_queue_of_short_messages_whole),
    CASE(idle_peers_add_no_call_to_a_pass),
    CASE(heartbeats_let_a_poller_sleep),
    CASE(idle_peers_let_a_poller_sleep),
    CASE(long_payloads_are_not_copied),
    CASE(a_long_transfer_lets_another_channel_pass),
    CASE(no_other_address_reaches_tcp),
    CASE(a_prepared_channel_takes_tcp_only_by_name),
    {0},
};
