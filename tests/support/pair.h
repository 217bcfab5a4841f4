/* The fixture: two connected ends, both driven by the calling thread. */
#pragma once

#include "tests/support/end.h"

/* How a pair is polled. All false is two runtimes, with an adaptive ring poller each. */
struct variant {
    const char *name;
    bool direct; /* each end has a direct poller, and that poller's local queue */
    bool spin;
    bool one_runtime; /* in ring mode, one poller then serves both ends */
};

/* Sizes are filled in. A channel with no handler delivers its events to its end's queue. */
struct pair_options {
    struct peal_config config;
    struct peal_queue_options queue;
    struct peal_channel_options a, b;
    bool no_events; /* a channel with no handler gets no queue either */
    bool prepared;  /* stop short of the handshake */
    /*
     * Connect through a listener: on a NIC, only such a channel is told of its peer's close. If `b` has a
     * handler, that gets the PEAL_ACCEPTED, and b's channel is left for it to fill in.
     */
    bool listened;
};

#define PAIR_OPTIONS(...) (&(const struct pair_options){__VA_ARGS__})

struct pair {
    struct variant variant;
    struct end a, b;
};

/* `options` may be NULL. The pair must not move while it is open. */
void pair_open(struct pair *pair, struct variant variant, const struct pair_options *options);
void pair_close(struct pair *pair);
/* Makes copies of the ends that have a new channel between them. It uses only the channel options. */
void pair_add_channel(struct pair *pair, const struct pair_options *options, struct end *a, struct end *b);
/* Gives what peal_connect() gives. It steps both ends meanwhile, since a direct listener may need that. */
int end_connect(struct end *end, const char *address, struct peal_channel_options options);
