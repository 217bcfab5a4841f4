/* Heartbeats, handshakes and other calls go on while a channel's memory or its CQ is slow to come or go. */
#include "tests/unit/runtime/common.h"

#include <infiniband/verbs.h>
#include <sys/mman.h>

#define TIMEOUT_NS (500 * PEAL_MILLISECOND)

enum {
    BUFFER_BYTES = 1 << 20,
    BUFFERS = 24,
};

struct hold {
    atomic_bool is_on;
    atomic_bool has_caller;
};

static struct hold mapping;
static struct hold unmapping;
static struct hold making_cq;

static void wait_if(struct hold *hold, bool applies)
{
    if (!applies || !hold->is_on)
        return;
    hold->has_caller = true;
    AWAIT(!hold->is_on, test_sleep(PEAL_MILLISECOND));
}

int real_madvise(void *address, size_t length, int advice) __asm__("__real_madvise");
int held_madvise(void *address, size_t length, int advice) __asm__("__wrap_madvise");
int real_munmap(void *address, size_t length) __asm__("__real_munmap");
int held_munmap(void *address, size_t length) __asm__("__wrap_munmap");

int held_madvise(void *address, size_t length, int advice)
{
    wait_if(&mapping, length / BUFFER_BYTES == BUFFERS);
    return real_madvise(address, length, advice);
}

int held_munmap(void *address, size_t length)
{
    wait_if(&unmapping, length / BUFFER_BYTES == BUFFERS);
    return real_munmap(address, length);
}

__typeof__(ibv_create_cq) real_create_cq __asm__("__real_ibv_create_cq");
__typeof__(ibv_create_cq) held_create_cq __asm__("__wrap_ibv_create_cq");

struct ibv_cq *held_create_cq(struct ibv_context *context, int entries, void *cq_context,
                              struct ibv_comp_channel *channel, int vector)
{
    wait_if(&making_cq, true);
    return real_create_cq(context, entries, cq_context, channel, vector);
}

/* Gives the listener, whose first client is then held up in the mapping. */
static struct peal_listener *begin_large_accept(struct pair *pair, struct end *client, struct end *server)
{
    struct peal_listener *listener;
    char address[64] = "rdma://127.0.0.1:0";

    pair_open(pair, (struct variant){0},
              PAIR_OPTIONS(.listened = true, .config.peer_timeout_ns = TIMEOUT_NS));
    *client = (struct end){.runtime = pair->a.runtime};
    *server = (struct end){.runtime = pair->b.runtime};
    OK(peal_queue_open(client->runtime, NULL, &client->queue));
    OK(peal_queue_open(server->runtime, NULL, &server->queue));
    if (test_provider() == PEAL_PROVIDER_SHM)
        snprintf(address, sizeof address, "%s-large", test_address());
    OK(peal_listen(
        server->runtime, address,
        PEAL_CHANNEL_OPTIONS(.queue = server->queue, .receive_depth = BUFFERS, .receive_size = BUFFER_BYTES),
        &listener));
    mapping.is_on = true;
    OK(peal_connect_async(client->runtime, peal_listener_address(listener),
                          PEAL_CHANNEL_OPTIONS(.queue = client->queue), &client->channel));
    AWAIT(mapping.has_caller, continue);
    return listener;
}

static void check_control_goes_on(struct pair *pair)
{
    struct end near;
    struct end far;

    pair_add_channel(pair, PAIR_OPTIONS(.listened = true), &near, &far);
    test_sleep(3 * TIMEOUT_NS);
    CHECK_DELIVERS(&near);
    CHECK_DELIVERS(&pair->a);
}

Test(slow_work, opening_and_freeing_a_large_channel_delay_no_heartbeat_and_no_handshake)
{
    struct pair pair;
    struct end client;
    struct end server;

    begin_large_accept(&pair, &client, &server);
    check_control_goes_on(&pair);
    mapping.is_on = false;
    EXPECT(&client, PEAL_CONNECTED, 0);
    server.channel = EXPECT(&server, PEAL_ACCEPTED, 0).channel;
    client.peer = &server;
    CHECK_DELIVERS(&client);

    unmapping.is_on = true;
    OK(peal_disconnect(server.runtime, server.channel, 0));
    EXPECT(&server, PEAL_CLOSED, 0);
    AWAIT(unmapping.has_caller, continue);
    check_control_goes_on(&pair);
    unmapping.is_on = false;
    pair_close(&pair);
}

Test(slow_work, a_listener_and_its_queue_may_close_meanwhile)
{
    const struct ids before = open_descriptors();
    struct pair pair;
    struct end client;
    struct end server;

    peal_listener_close(begin_large_accept(&pair, &client, &server));
    peal_queue_close(server.queue);
    CHECK(AWAIT_CLOSED(&client) < 0);
    CHECK_DELIVERS(&pair.a);
    mapping.is_on = false;
    pair_close(&pair);
    CHECK_EQ(ids_added(before, open_descriptors()).count, 0);
}

static void prepare_on_second_poller(void *runtime)
{
    struct peal_channel channel;

    OK(peal_prepare(runtime, PEAL_CHANNEL_OPTIONS(.poller = 2), &channel));
}

Test(slow_work, making_a_cq_delays_no_disconnect)
{
    struct worker preparer;
    struct pair pair;

    if (test_provider() == PEAL_PROVIDER_SHM)
        cr_skip_test("shm has no CQ");
    pair_open(&pair, (struct variant){0}, PAIR_OPTIONS(.config.ring_pollers = 2, .a.poller = 1));
    making_cq.is_on = true;
    worker_start(&preparer, prepare_on_second_poller, pair.a.runtime);
    AWAIT(making_cq.has_caller, continue);
    OK(peal_disconnect(pair.a.runtime, pair.a.channel, 0));
    EXPECT(&pair.a, PEAL_CLOSED, 0);
    CHECK(!preparer.finished);
    making_cq.is_on = false;
    worker_join(&preparer, NULL);
    pair_close(&pair);
}

static void close_runtime(void *runtime)
{
    peal_close(runtime);
}

Test(slow_work, a_closing_runtime_turns_shm_peers_away_before_it_frees_its_regions)
{
    uint8_t endpoint[PEAL_ENDPOINT_MAX];
    struct peal_region region;
    struct worker closer;
    struct pair pair;
    void *bytes;

    if (test_provider() != PEAL_PROVIDER_SHM)
        cr_skip_test("only shm dials its peer's runtime");
    pair_open(&pair, (struct variant){0}, PAIR_OPTIONS(.prepared = true));
    OK(peal_alloc(pair.b.runtime, (size_t)BUFFERS * BUFFER_BYTES, 0, &bytes, &region));

    const size_t length = OK(peal_endpoint(pair.b.runtime, pair.b.channel, endpoint, sizeof endpoint));
    unmapping.is_on = true;
    worker_start(&closer, close_runtime, pair.b.runtime);
    AWAIT(unmapping.has_caller, continue);
    CHECK_EQ(peal_handshake(pair.a.runtime, pair.a.channel, endpoint, length), -ECONNREFUSED);
    unmapping.is_on = false;
    worker_join(&closer, NULL);
    peal_close(pair.a.runtime);
}
