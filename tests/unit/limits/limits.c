/* Limits that no feature's own suite reaches: one past each is refused, by name. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "runtime/connect/handshake/address.h"
#include "tests/support/suite.h"
#include "verbs/os/pages.h"

enum {
    SHM_NAME_MAX = 80,
    HOST_MAX = 255,
    POLLERS_MAX = 256,
    HANDSHAKES_MAX = 256,
    REQUESTS_MAX = 1024,
    QUEUE_DEPTH_MAX = 1 << 20,
    PATIENCE_MS = PATIENCE_NS / PEAL_MILLISECOND,
};

/* No timeout stands in for a limit. */
static void open_patient_pair(struct pair *pair)
{
    pair_open(pair, (struct variant){0}, PAIR_OPTIONS(.config.connect_timeout_ns = 30 * PATIENCE_NS));
}

static void allow_descriptors(rlim_t count)
{
    struct rlimit limit;

    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    if (limit.rlim_max < count)
        cr_skip_test("it needs %lu descriptors", count);
    limit.rlim_cur = limit.rlim_max;
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

Test(limits, a_shm_name_has_80_bytes)
{
    struct pair pair;
    char text[ADDRESS_TEXT_MAX];

    open_patient_pair(&pair);
    const struct peal_channel_options *options = PEAL_CHANNEL_OPTIONS(.queue = pair.b.queue);
    snprintf(text, sizeof text, "shm://%0*d", SHM_NAME_MAX, (int)getpid());
    OK(peal_listen(pair.b.runtime, text, options, NULL));
    OK(peal_connect(pair.a.runtime, text, NULL, &pair.a.channel));
    snprintf(text, sizeof text, "shm://%0*d", SHM_NAME_MAX + 1, (int)getpid());
    CHECK_REFUSED(peal_listen(pair.b.runtime, text, options, NULL), EINVAL, "80 bytes");
    CHECK_REFUSED(peal_connect(pair.a.runtime, text, NULL, &pair.a.channel), EINVAL, "80 bytes");
    pair_close(&pair);
}

Test(limits, a_host_has_255_bytes)
{
    struct address address;
    char text[ADDRESS_TEXT_MAX];

    snprintf(text, sizeof text, "rdma://%0*d:65535", HOST_MAX, 0);
    OK(address_parse(&address, text));
    CHECK_EQ(strlen(address.name), HOST_MAX);
    snprintf(text, sizeof text, "rdma://%0*d:65535", HOST_MAX + 1, 0);
    CHECK_REFUSED(address_parse(&address, text), EINVAL, "255 bytes");
    CHECK_REFUSED(address_parse(&address, "rdma://[[host]:7"), EINVAL, "brackets");
}

Test(limits, a_runtime_has_256_pollers_of_both_modes)
{
    struct peal_runtime *runtime;

    CHECK_REFUSED(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .ring_pollers = 1,
                                        .direct_pollers = POLLERS_MAX),
                            &runtime),
                  EINVAL, "256");
    CHECK_REFUSED(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .cpus = "0-256"), &runtime), EINVAL,
                  "256 pollers");
}

Test(limits, a_queue_has_a_depth_of_2_to_the_20)
{
    struct pair pair;
    struct peal_queue *queue;

    open_patient_pair(&pair);
    CHECK_REFUSED(peal_queue_open(pair.a.runtime, PEAL_QUEUE_OPTIONS(.depth = QUEUE_DEPTH_MAX + 1), &queue),
                  EINVAL, "1048576");
    pair_close(&pair);
}

PAIR_TEST(limits, a_runtime_has_as_many_remotes_as_regions, .config.max_regions = 2)
{
    const struct memory memory = end_alloc(b, 8, REMOTE_ALL);
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    const size_t length = OK(peal_export(b->runtime, memory.region, descriptor, sizeof descriptor));
    struct peal_remote remotes[3];

    OK(peal_import(a->runtime, a->channel, descriptor, length, &remotes[0]));
    OK(peal_import(a->runtime, a->channel, descriptor, length, &remotes[1]));
    CHECK_REFUSED(peal_import(a->runtime, a->channel, descriptor, length, &remotes[2]), ENOSPC,
                  "max_regions");
    DONE(a, peal_write_copy(a->queue, remotes[1], 0, "x", 1, 0, 0));
}

Test(limits, a_frame_has_8192_bytes)
{
    static uint8_t fields[WIRE_MAX_BYTES];
    struct wire wire;

    wire_start_encoding(&wire, WIRE_HELLO);
    wire_bytes(&wire, fields, WIRE_MAX_BYTES - WIRE_HEADER_BYTES - sizeof(uint32_t));
    CHECK_EQ(wire_finish_into(&wire, fields, sizeof fields), 8192);
    OK(wire_start_decoding(&wire, WIRE_HELLO, fields, sizeof fields));
    fields[WIRE_HEADER_BYTES - 1]++;
    CHECK_REFUSED(wire_frame_length(fields, WIRE_HELLO), EBADMSG, "8193");
}

Test(limits, a_peers_memory_must_be_long_enough_and_unable_to_shrink)
{
    const size_t length = page_bytes();
    const int fd = OK(memfd_create("peer", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    void *address;

    CHECK_EQ(ftruncate(fd, (off_t)length), 0);
    CHECK_REFUSED(pages_map_shared(fd, length, true, &address), EPROTO, "sealed");
    CHECK_EQ(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    CHECK_REFUSED(pages_map_shared(fd, length + 1, true, &address), EPROTO, "bytes");
    OK(pages_map_shared(fd, length, true, &address));
    pages_free(address, length);
    close(fd);
}

/* A hole in such a file raises SIGBUS once the host has no free huge page. */
Test(limits, a_peers_huge_pages_must_be_sealed_against_holes)
{
    const int fd = memfd_create("peer", MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_HUGETLB);
    const size_t length = 1 << 30;
    void *address;

    if (fd < 0 || ftruncate(fd, (off_t)length) != 0)
        cr_skip_test("the kernel has no hugetlbfs");
    CHECK_EQ(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    CHECK_REFUSED(pages_map_shared(fd, length, true, &address), EPROTO, "sealed");
    close(fd);
}

static bool is_dropped(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, timeout_ms) == 1;
}

Test(limits, a_listener_hears_256_handshakes_and_drops_the_oldest_for_another)
{
    struct pair pair;
    struct address address;
    int silent[HANDSHAKES_MAX];

    allow_descriptors(3 * HANDSHAKES_MAX);
    open_patient_pair(&pair);
    OK(peal_listen(pair.b.runtime, test_address(), PEAL_CHANNEL_OPTIONS(.queue = pair.b.queue), NULL));
    OK(address_parse(&address, test_address()));
    OK(address_resolve(&address));
    for (int i = 0; i < HANDSHAKES_MAX; i++)
        AWAIT((silent[i] = socket_dial(address.choices, SOCK_STREAM)) >= 0, continue);
    CHECK(!is_dropped(silent[0], GLANCE_NS / PEAL_MILLISECOND));

    OK(peal_connect(pair.a.runtime, test_address(), NULL, &pair.a.channel));
    CHECK(is_dropped(silent[0], PATIENCE_MS));
    CHECK(!is_dropped(silent[1], 0));
    for (int i = 0; i < HANDSHAKES_MAX; i++)
        close(silent[i]);
    pair_close(&pair);
}

Test(limits, a_listener_holds_1024_requests_and_refuses_the_next_at_once)
{
    struct peal_request request = {.size = sizeof request};
    struct peal_listener *listener;
    struct peal_channel channel;
    struct pair pair;

    allow_descriptors(3 * REQUESTS_MAX);
    open_patient_pair(&pair);
    const struct peal_channel_options *small =
        PEAL_CHANNEL_OPTIONS(.queue = pair.a.queue, .send_depth = 1, .receive_depth = 1, .receive_size = 8);
    OK(peal_listen(pair.b.runtime, test_address(), NULL, &listener));
    /* In waves that are too small for any handshake to be dropped. */
    for (int held = 0; held < REQUESTS_MAX; held += HANDSHAKES_MAX / 4) {
        for (int i = 0; i < HANDSHAKES_MAX / 4; i++)
            OK(peal_connect_async(pair.a.runtime, test_address(), small, &channel));
        for (int i = 0; i < HANDSHAKES_MAX / 4; i++)
            OK(peal_next_request(listener, &request, PATIENCE_NS));
    }
    CHECK_REFUSED(peal_connect(pair.a.runtime, test_address(), NULL, &channel), ECONNREFUSED,
                  "1024 requests");

    OK(peal_reject(listener, &request, NULL, 0));
    EXPECT(&pair.a, PEAL_CLOSED, -ECONNREFUSED);
    OK(peal_connect_async(pair.a.runtime, test_address(), small, &channel));
    OK(peal_next_request(listener, &request, PATIENCE_NS));
    pair_close(&pair);
}
