/* Sets a connected pair up and takes it down. */
#include "tests/support/pair.h"

#include <stdlib.h>

#include "tests/support/concurrent.h"

#include <sys/param.h>

static const struct pair_options defaults;

static struct peal_runtime *open_runtime(struct variant variant, const struct pair_options *options,
                                         uint32_t receive_size)
{
    struct peal_config config = options->config;

    config.idle = variant.spin ? PEAL_IDLE_SPIN : PEAL_IDLE_ADAPTIVE;
    /* A channel with DC has the buffers of its runtime's pool. */
    if (test_is_dc() && !config.receive_size && receive_size > 4096)
        config.receive_size = receive_size;
    if (variant.direct)
        config.direct_pollers = variant.one_runtime ? 2 : 1;
    if (!getenv("PEAL_TEST_RAILS"))
        return test_runtime(config);

    struct peal_runtime *runtime;
    config = test_config(config);
    config.device = getenv("PEAL_TEST_RAILS");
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

/* A handler would get a PEAL_ACCEPTED that it does not expect. */
static bool takes_rails(const struct pair_options *options)
{
    return getenv("PEAL_TEST_RAILS") && !options->prepared && !options->no_events && !options->b.handler &&
           !((options->a.flags | options->b.flags) & ~(uint32_t)PEAL_OWN_RECEIVES);
}

void pair_add_channel(struct pair *pair, const struct pair_options *options, struct end *a, struct end *b)
{
    options = options ? options : &defaults;
    *a = pair->a;
    *b = pair->b;
    a->peer = b;
    b->peer = a;
    if (options->listened || takes_rails(options)) {
        struct pair_options railed = *options;
        if (takes_rails(options))
            railed.a.transport.rails = railed.b.transport.rails = 2;
        connect_through_listener(a, b, &railed);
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
    /* With DC both ends are on a pool, and one that is sized for `b` has no room for `a`. */
    variant.one_runtime &= variant.direct || !test_is_dc() || !options->config.pool_buffers;
    *pair = (struct pair){.variant = variant};
    pair->a.runtime = open_runtime(
        variant, options, MAX(options->a.receive_size, variant.one_runtime ? options->b.receive_size : 0));
    pair->b.runtime =
        variant.one_runtime ? pair->a.runtime : open_runtime(variant, options, options->b.receive_size);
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
