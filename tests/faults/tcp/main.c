/* Runs the cases of one group, or those of them whose names contain a text. */
#include "tests/faults/tcp/cases.h"
#include "tests/faults/tcp/network.h"
#include "tests/support/concurrent.h"

#include <stdio.h>
#include <string.h>

enum {
    CANNOT_RUN = 77,
};

struct end tcp_end(struct peal_config config)
{
    struct end end = {.poller = config.direct_pollers ? 1 : 0};

    config.size = sizeof config;
    config.provider = PEAL_PROVIDER_TCP;
    OK(peal_open(&config, &end.runtime));
    OK(peal_queue_open(end.runtime, PEAL_QUEUE_OPTIONS(.poller = end.poller), &end.queue));
    return end;
}

void tcp_connect(struct end *a, struct end *b, struct peal_channel_options options)
{
    struct peal_listener *listener;

    a->peer = b;
    b->peer = a;
    options.size = sizeof options;
    options.queue = b->queue;
    OK(peal_listen(b->runtime, LOOPBACK_ADDRESS, &options, &listener));
    options.queue = a->queue;
    CHECK_EQ(end_connect(a, peal_listener_address(listener), options), 0);
    b->channel = EXPECT(b, PEAL_ACCEPTED, 0).channel;
    peal_listener_close(listener);
}

static void run_case(void *argument)
{
    const struct test_case *test = argument;

    check_context = test->name;
    network_open();
    test->run();
}

int main(int argc, char **argv)
{
    const struct test_case *test = argc < 2                          ? NULL
                                   : strcmp(argv[1], "outages") == 0 ? outage_cases
                                   : strcmp(argv[1], "relays") == 0  ? relay_cases
                                   : strcmp(argv[1], "costs") == 0   ? cost_cases
                                                                     : NULL;
    int status = 0;

    if (!test) {
        fprintf(stderr, "usage: %s outages|relays|costs [TEXT]\n", argv[0]);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (!network_is_allowed()) {
        printf("it needs network namespaces and /dev/net/tun: %s\n", strerror(errno));
        return CANNOT_RUN;
    }
    for (; test->name; test++) {
        if (argc > 2 && !strstr(test->name, argv[2]))
            continue;
        const int64_t start_ns = test_now_ns();
        const bool has_passed = child_join(child_start(run_case, (void *)test)) == 0;

        printf("%s %s (%d ms)\n", has_passed ? "ok:" : "[FAIL]", test->name,
               (int)((test_now_ns() - start_ns) / PEAL_MILLISECOND));
        status |= !has_passed;
    }
    return status;
}
