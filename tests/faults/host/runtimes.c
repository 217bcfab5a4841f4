/* Several runtimes in one process come and go without minding each other. */
#include "tests/faults/host/traffic.h"

enum {
    THREADS_AT_ONCE = 3
};

static void open_visit_and_close(void *address)
{
    for (uint32_t i = 0; i < 4; i++) {
        struct peal_runtime *runtime = RUNTIME(.direct_pollers = i % 2);

        visit(runtime, address);
        peal_close(runtime);
    }
}

Test(runtimes, threads_open_and_close_their_own_beside_two_that_are_busy)
{
    struct worker workers[THREADS_AT_ONCE];
    struct traffic traffic;

    TRAFFIC_START(&traffic);
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        worker_start(&workers[i], open_visit_and_close, traffic.server.address);
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        worker_join(&workers[i], NULL);
    traffic_stop(&traffic);
}

struct submitter {
    struct peal_runtime *runtime;
    const char *address;
    _Atomic uint64_t answered;
    struct worker worker;
};

static void submit_to_the_end(void *argument)
{
    struct submitter *submitter = argument;
    struct flow_queue flows;
    struct stream stream;

    flow_queue_open(&flows, submitter->runtime, LONGEST_OPERATION);
    OK(flow_queue_connect(&flows, submitter->address, &stream));
    stream.limit = ENDLESS;
    for (; !stream_has_ended(&stream); submitter->answered = stream.answered)
        flow_queue_step(&flows, PEAL_FOREVER);
    CHECK(stream.cause < 0);
    flow_queue_close(&flows);
}

/* The whole runtime goes, with its queue, its channels and the regions that they are using. */
Test(runtimes, one_closes_while_threads_of_another_submit_to_it)
{
    struct peal_runtime *runtime = RUNTIME();

    for (uint32_t round = 0; round < 4; round++) {
        struct submitter submitters[THREADS_AT_ONCE];
        struct flow_queue target;

        flow_queue_open(&target, RUNTIME(.direct_pollers = round % 2), LONGEST_OPERATION);
        const char *address = peal_listener_address(flow_queue_listen(&target, test_address()));
        for (size_t i = 0; i < COUNT_OF(submitters); i++) {
            submitters[i] = (struct submitter){.runtime = runtime, .address = address};
            worker_start(&submitters[i].worker, submit_to_the_end, &submitters[i]);
        }
        for (size_t i = 0; i < COUNT_OF(submitters); i++)
            UNTIL(submitters[i].answered > WINDOW, flow_queue_step(&target, PEAL_MILLISECOND));
        flow_queue_close_runtime(&target);
        for (size_t i = 0; i < COUNT_OF(submitters); i++) {
            UNTIL(submitters[i].worker.finished, (void)0);
            worker_join(&submitters[i].worker, NULL);
        }
    }
    peal_close(runtime);
}
