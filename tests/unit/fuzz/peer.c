/*
 * Frames that decode, given to a live shm runtime: an endpoint to shake hands with, a descriptor to import
 * and use, or a packet at its shm listener. Whatever they claim, a channel that was there before goes on
 * working.
 */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/control/state.h"
#include "tests/unit/fuzz/common/frames.h"
#include "verbs/net/socket.h"
#include "verbs/os/pages.h"
#include "verbs/shm/link_table.h"

enum {
    TYPE_BYTE = 4,
    REGION_BYTES = 4096,
    PATIENCE_MS = 20000,
};

static struct peal_runtime *runtime;
static struct peal_queue *queue;
static struct peal_channel near, far;
static struct descriptor shared;
static int link_memfd;

__typeof__(shm_listener_dial) __real_shm_listener_dial, __wrap_shm_listener_dial;

/* Whichever runtime an input names, only this one is ever dialed. */
int __wrap_shm_listener_dial(const struct runtime_id *peer, uid_t user)
{
    return runtime_id_equal(peer, &runtime->id) ? __real_shm_listener_dial(peer, user)
                                                : refuse(ECONNREFUSED, "a stranger");
}

static struct peal_channel prepare(struct peal_queue *events)
{
    struct peal_channel channel;

    REQUIRE(peal_prepare(runtime,
                         PEAL_CHANNEL_OPTIONS(.queue = events, .receive_depth = 4, .receive_size = 64),
                         &channel) == 0);
    return channel;
}

static void shake_hands(struct peal_channel channel, struct peal_channel peer)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];
    const int length = peal_endpoint(runtime, peer, bytes, sizeof bytes);

    REQUIRE(length > 0 && peal_handshake(runtime, channel, bytes, (size_t)length) == 0);
}

/* A seed must mean the same in every run, so it names the runtime and the region by 0. */
static void add_seeds(void)
{
    struct endpoint endpoint = sample_endpoint(FABRIC_SHM);
    struct descriptor descriptor = shared;
    uint8_t bytes[WIRE_MAX_BYTES];
    int sockets[2];

    endpoint.address = 0;
    fuzz_seed(bytes, (size_t)endpoint_encode(&endpoint, bytes, sizeof bytes));
    descriptor.runtime = (struct runtime_id){0};
    descriptor.shm_key = descriptor.extents->address = 0;
    fuzz_seed(bytes, (size_t)descriptor_encode(&descriptor, bytes, sizeof bytes));
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
    REQUIRE(shm_listener_offer(sockets[0], NULL, &(struct link_offer){.format = SHM_FORMAT}, -1) == 0);
    fuzz_seed(bytes, (size_t)read(sockets[1], bytes, sizeof bytes));
    close(sockets[0]);
    close(sockets[1]);
}

/* The leak checker cannot see into the runtime's own pages, so it can judge only once this is done. */
static void close_runtime(void)
{
    peal_close(runtime);
}

void fuzz_start(void)
{
    const uint32_t flags =
        PEAL_SHARED | PEAL_REMOTE_READ | PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC | PEAL_CPU_ATOMICS;
    uint8_t bytes[PEAL_DESCRIPTOR_MAX];
    struct peal_region region;
    void *address;

    REQUIRE(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .direct_pollers = 1), &runtime) == 0);
    REQUIRE(atexit(close_runtime) == 0);
    REQUIRE(peal_queue_open(runtime, NULL, &queue) == 0);
    near = prepare(queue);
    far = prepare(queue);
    shake_hands(near, far);
    shake_hands(far, near);
    REQUIRE(peal_alloc(runtime, REGION_BYTES, flags, &address, &region) == 0);
    REQUIRE(descriptor_decode(&shared, bytes, (size_t)peal_export(runtime, region, bytes, sizeof bytes)) ==
            0);
    link_memfd = pages_share(shm_area_bytes(), true, &address);
    REQUIRE(link_memfd >= 0);
    (void)ring_open_writer(shm_area_ring(address), SHM_RING_BYTES);
    add_seeds();
}

static void use(int64_t ticket)
{
    REQUIRE(!is_accepted(ticket) || peal_wait(queue, ticket, NULL, PATIENCE_MS * PEAL_MILLISECOND) == 0);
}

/* A mapped region is used by this process's own loads and stores, so a false length would show as a crash. */
static void import(const uint8_t *frame, size_t length)
{
    static struct descriptor descriptor;
    struct peal_remote_info info = {.size = sizeof info};
    struct peal_remote remote;
    uint8_t bytes[WIRE_MAX_BYTES];

    if (descriptor_decode(&descriptor, frame, length) < 0)
        return;
    descriptor.runtime = shared.runtime;
    descriptor.shm_key ^= shared.shm_key;
    length = (size_t)descriptor_encode(&descriptor, bytes, sizeof bytes);
    if (!ACCEPTS(peal_import(runtime, near, bytes, length, &remote)))
        return;
    REQUIRE(peal_remote_info(runtime, remote, &info) == 0);
    if (info.flags & PEAL_SHARED) {
        use(peal_write_copy(queue, remote, 0, "x", 1, 0, 0));
        use(peal_write_copy(queue, remote, info.length - 1, "x", 1, 0, 0));
        use(peal_fetch_add(queue, remote, (info.length - 1) / 8 * 8, 1, 0, 0));
    }
    REQUIRE(peal_unimport(runtime, remote) == 0);
}

static void join(const uint8_t *frame, size_t length)
{
    struct endpoint endpoint;
    uint8_t bytes[PEAL_ENDPOINT_MAX];

    if (endpoint_decode(&endpoint, frame, length) < 0)
        return;
    endpoint.runtime = runtime->id;
    /* To name a channel that is in use is to be its peer. */
    endpoint.address = (endpoint.address & ~UINT32_C(0xffff)) | (uint16_t)MAX(endpoint.address & 0xffff, 3);
    length = (size_t)endpoint_encode(&endpoint, bytes, sizeof bytes);

    const struct peal_channel channel = prepare(NULL);
    const int64_t ticket = peal_send_copy(queue, channel, "early", 5, 0, 0);
    (void)ACCEPTS(peal_handshake(runtime, channel, bytes, length));
    (void)peal_reap(queue, NULL, 0, 0);
    (void)peal_disconnect(runtime, channel, 0);
    REQUIRE(ticket > 0 && peal_wait(queue, ticket, NULL, PATIENCE_MS * PEAL_MILLISECOND) != -ETIME);
}

static void visit(struct wire *wire, int memfd)
{
    const int fd = shm_listener_dial(&runtime->id, geteuid());

    REQUIRE(fd >= 0 && frame_send(fd, wire, memfd) == 0);
    /* The shm listener hangs up once it has done, and a link's end does when we do. */
    shutdown(fd, SHUT_WR);
    /* libFuzzer's timer interrupts it. */
    REQUIRE(TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, PATIENCE_MS)) == 1);
    close(fd);
}

static void check_still_works(void)
{
    struct peal_completion message;

    REQUIRE(peal_send_copy(queue, near, "alive", 5, 0, PEAL_QUIET) > 0);
    REQUIRE(peal_reap(queue, &message, 1, PATIENCE_MS * PEAL_MILLISECOND) == 1);
    REQUIRE(message.kind == PEAL_MESSAGE && message.length == 5 && memcmp(message.data, "alive", 5) == 0);
    REQUIRE(peal_release(queue, &message) == 0);
}

void fuzz_one(const uint8_t *bytes, size_t length)
{
    const enum wire_type type = length > TYPE_BYTE ? bytes[TYPE_BYTE] : WIRE_MAP;
    struct wire wire;

    length = frame_repair(&wire, type, bytes, length);
    if (type == WIRE_ENDPOINT)
        join(wire.bytes, length);
    else if (type == WIRE_DESCRIPTOR)
        import(wire.bytes, length);
    else
        visit(&wire, type == WIRE_LINK ? link_memfd : -1);
    check_still_works();
}
