/* Sets a connected pair up and takes it down. */
#include "tests/support/pair.h"

#include "tests/support/concurrent.h"
#include "tests/support/regions.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct pair_options defaults;

enum peal_provider test_provider(void)
{
    const char *name = getenv("PEAL_TEST_PROVIDER");

    if (!name)
        return PEAL_PROVIDER_SHM;
    for (enum peal_provider provider = PEAL_PROVIDER_SHM; provider <= PEAL_PROVIDER_MLX5; provider++)
        if (strcmp(name, peal_provider_name(provider)) == 0)
            return provider;
    FAIL("PEAL_TEST_PROVIDER is \"%s\"; it must be shm, verbs or mlx5", name);
}

struct peal_config test_config(struct peal_config config)
{
    config.size = sizeof config;
    config.provider = test_provider();
    if (config.provider != PEAL_PROVIDER_SHM)
        config.device = getenv("PEAL_TEST_DEVICE");
    return config;
}

const char *test_address(void)
{
    static char address[64];

    if (getenv("PEAL_TEST_ADDRESS"))
        return getenv("PEAL_TEST_ADDRESS");
    if (test_provider() != PEAL_PROVIDER_SHM)
        return "rdma://127.0.0.1:0";
    snprintf(address, sizeof address, "shm://peal-test-%d", (int)getpid());
    return address;
}

static struct peal_runtime *open_runtime(struct variant variant, const struct pair_options *options)
{
    struct peal_config config = test_config(options->config);
    struct peal_runtime *runtime;

    config.idle = variant.spin ? PEAL_IDLE_SPIN : PEAL_IDLE_ADAPTIVE;
    if (variant.direct)
        config.direct_pollers = variant.one_runtime ? 2 : 1;
    OK(peal_open(&config, &runtime));
    return runtime;
}

static void open_queue(struct end *end, struct peal_queue_options options)
{
    options.size = sizeof options;
    options.poller = end->poller;
    OK(peal_queue_open(end->runtime, &options, &end->queue));
}

static struct peal_channel_options complete(const struct end *end, struct peal_channel_options options,
                                            bool no_events)
{
    options.size = sizeof options;
    if (!options.poller)
        options.poller = end->poller;
    if (!options.handler && !options.queue && !no_events)
        options.queue = end->queue;
    return options;
}

static void prepare(struct end *end, struct peal_channel_options options, bool no_events)
{
    options = complete(end, options, no_events);
    OK(peal_prepare(end->runtime, &options, &end->channel));
    CHECK_EQ(end_info(end).provider, options.flags & PEAL_SAME_HOST ? PEAL_PROVIDER_SHM : test_provider());
}

struct dial {
    struct end *end;
    const char *address;
    struct peal_channel_options options;
    int result;
};

static void dial_out(void *argument)
{
    struct dial *dial = argument;

    dial->result = peal_connect(dial->end->runtime, dial->address, &dial->options, &dial->end->channel);
}

int end_connect(struct end *end, const char *address, struct peal_channel_options options)
{
    struct dial dial = {end, address, complete(end, options, false), 0};
    struct worker worker;

    worker_start(&worker, dial_out, &dial);
    worker_join(&worker, end);
    return dial.result;
}

static void connect_through_listener(struct end *a, struct end *b, const struct pair_options *options)
{
    const struct peal_channel_options accepting = complete(b, options->b, false);
    struct peal_listener *listener;
    struct end acceptor = *b;

    OK(peal_listen(b->runtime, test_address(), &accepting, &listener));
    CHECK_EQ(end_connect(a, peal_listener_address(listener), options->a), 0);
    acceptor.queue = accepting.queue;
    if (acceptor.queue)
        b->channel = EXPECT(&acceptor, PEAL_ACCEPTED, 0).channel;
    peal_listener_close(listener);
}

void end_handshake(struct end *a, struct end *b)
{
    uint8_t of_a[PEAL_ENDPOINT_MAX];
    uint8_t of_b[PEAL_ENDPOINT_MAX];
    const size_t a_length = OK(peal_endpoint(a->runtime, a->channel, of_a, sizeof of_a));
    const size_t b_length = OK(peal_endpoint(b->runtime, b->channel, of_b, sizeof of_b));

    OK(peal_handshake(a->runtime, a->channel, of_b, b_length));
    OK(peal_handshake(b->runtime, b->channel, of_a, a_length));
}

void pair_add_channel(struct pair *pair, const struct pair_options *options, struct end *a, struct end *b)
{
    options = options ? options : &defaults;
    *a = pair->a;
    *b = pair->b;
    a->peer = b;
    b->peer = a;
    if (options->listened) {
        connect_through_listener(a, b, options);
        return;
    }
    prepare(a, options->a, options->no_events);
    prepare(b, options->b, options->no_events);
    if (!options->prepared)
        end_handshake(a, b);
}

void pair_open(struct pair *pair, struct variant variant, const struct pair_options *options)
{
    options = options ? options : &defaults;
    *pair = (struct pair){.variant = variant};
    pair->a.runtime = open_runtime(variant, options);
    pair->b.runtime = variant.one_runtime ? pair->a.runtime : open_runtime(variant, options);
    if (variant.direct) {
        pair->a.poller = options->config.ring_pollers + 1;
        pair->b.poller = pair->a.poller + variant.one_runtime;
    }
    open_queue(&pair->a, options->queue);
    open_queue(&pair->b, options->queue);
    pair_add_channel(pair, options, &pair->a, &pair->b);
}

void pair_close(struct pair *pair)
{
    if (pair->a.runtime)
        peal_close(pair->a.runtime);
    if (pair->b.runtime && !pair->variant.one_runtime)
        peal_close(pair->b.runtime);
}

struct peal_channel_info end_info(const struct end *end)
{
    struct peal_channel_info info = {.size = sizeof info};

    OK(peal_channel_info(end->runtime, end->channel, &info));
    return info;
}

struct peal_poller_info end_poller_info(const struct end *end)
{
    struct peal_poller_info info = {.size = sizeof info};

    OK(peal_poller_info(end->runtime, end_info(end).poller, &info));
    return info;
}

struct memory end_alloc(struct end *end, size_t length, uint32_t flags)
{
    struct memory memory = {.length = length};
    void *address;

    OK(peal_alloc(end->runtime, length, flags, &address, &memory.region));
    memory.bytes = address;
    return memory;
}

struct peal_remote end_import(struct end *end, struct memory memory)
{
    uint8_t descriptor[LONG_DESCRIPTOR_BYTES];
    const size_t length = OK(peal_export(end->peer->runtime, memory.region, descriptor, sizeof descriptor));
    struct peal_remote remote;

    OK(peal_import(end->runtime, end->channel, descriptor, length, &remote));
    return remote;
}
