/* The cases of this program. Each runs in a process of its own, on the near host of a new network. */
#pragma once

#include "tests/support/pair.h"

#define LOOPBACK_ADDRESS "tcp://127.0.0.1:0"

struct test_case {
    const char *name;
    void (*run)(void);
};

#define CASE(run) \
    {             \
#run, run \
    }

/* Each ends with a NULL name. */
extern const struct test_case outage_cases[], relay_cases[], cost_cases[];

/* A runtime on tcp, and a queue. With `direct_pollers`, the queue is the first one's. */
#define TCP_END(...) tcp_end((struct peal_config){__VA_ARGS__})
struct end tcp_end(struct peal_config config);
/* Gives two ends a new channel, with `options` at both. */
void tcp_connect(struct end *a, struct end *b, struct peal_channel_options options);
