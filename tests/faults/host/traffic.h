/* Checked traffic in the background, between two runtimes of this process, while a test does its worst. */
#pragma once

#include "tests/support/process/census.h"
#include "tests/support/rig/server.h"
#include "tests/support/suite.h"

struct traffic {
    struct server server;
    struct peal_runtime *runtime; /* the client's */
    struct worker client;
    _Atomic uint64_t rounds;
    atomic_bool stop;
};

/* The arguments are fields of struct peal_config, for both runtimes. It returns when the traffic flows. */
#define TRAFFIC_START(traffic, ...) traffic_start((traffic), (struct peal_config){__VA_ARGS__})
void traffic_start(struct traffic *traffic, struct peal_config config);
/* Waits for a round that starts after this call. */
void traffic_await_progress(struct traffic *traffic);
void traffic_stop(struct traffic *traffic);

/* Opens a queue and a channel, plays a round, and closes both. */
void visit(struct peal_runtime *runtime, const char *address);
/* Opens a runtime whose poller must pick that core, and visits the traffic's server from it. */
void check_a_new_runtime_works_on(int cpu, const struct traffic *traffic);

/* Opens a runtime whose direct poller has a channel, and runs only when `local` is flushed. */
struct peal_runtime *open_with_an_unstepped_poller(struct peal_queue **local);
/* Such a queue has rings to the poller, and a descriptor until it is freed. */
void open_and_close_a_ring_queue(struct peal_runtime *runtime);
