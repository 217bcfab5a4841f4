/* The client's thread. */
#include "tests/faults/host/traffic.h"

static void play(void *argument)
{
    struct traffic *traffic = argument;
    struct flow_queue flows;
    struct stream stream;

    flow_queue_open(&flows, traffic->runtime, LONGEST_OPERATION);
    OK(flow_queue_connect(&flows, traffic->server.address, &stream));
    for (; !traffic->stop; traffic->rounds++)
        flow_queue_play(&flows, &stream, 1, NULL);
    flow_queue_close(&flows);
}

void traffic_start(struct traffic *traffic, struct peal_config config)
{
    *traffic = (struct traffic){.server.runtime = test_runtime(config), .runtime = test_runtime(config)};
    server_start(&traffic->server);
    worker_start(&traffic->client, play, traffic);
    traffic_await_progress(traffic);
}

void traffic_await_progress(struct traffic *traffic)
{
    const uint64_t before = traffic->rounds;

    UNTIL(traffic->rounds >= before + 2, (void)0);
}

void traffic_stop(struct traffic *traffic)
{
    traffic_await_progress(traffic);
    traffic->stop = true;
    worker_join(&traffic->client, NULL);
    server_stop(&traffic->server);
    peal_close(traffic->runtime);
    peal_close(traffic->server.runtime);
}

void visit(struct peal_runtime *runtime, const char *address)
{
    struct flow_queue flows;
    struct stream stream;

    flow_queue_open(&flows, runtime, LONGEST_OPERATION);
    OK(flow_queue_connect(&flows, address, &stream));
    flow_queue_play(&flows, &stream, 1, NULL);
    flow_queue_close(&flows);
}

void check_a_new_runtime_works_on(int cpu, const struct traffic *traffic)
{
    struct peal_runtime *runtime = RUNTIME();
    struct peal_poller_info info = {.size = sizeof info};

    OK(peal_poller_info(runtime, 1, &info));
    CHECK_EQ(info.cpu, cpu);
    visit(runtime, traffic->server.address);
    peal_close(runtime);
}

void open_and_close_a_ring_queue(struct peal_runtime *runtime)
{
    struct peal_queue *queue;

    OK(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS), &queue));
    peal_queue_close(queue);
}

struct peal_runtime *open_with_an_unstepped_poller(struct peal_queue **local)
{
    struct peal_runtime *runtime = RUNTIME(.direct_pollers = 1);
    struct peal_channel channel;

    OK(peal_queue_open(runtime, NULL, local));
    OK(peal_prepare(runtime, NULL, &channel));
    peal_flush(*local);
    return runtime;
}
