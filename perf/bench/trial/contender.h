/* What the benchmark compares. To add a peer, write its driver in peers/, and name that in rows.c. */
#pragma once

#include "perf/common/cores.h"
#include "perf/common/harness/histogram.h"

enum {
    ROW_SIDES = 6,
    LABEL_BYTES = 96,
};

/* What every contender is given alike. */
struct setup {
    cpu_set_t cores; /* two: the initiator takes the lower */
    double trial_s;
    const char *device; /* NULL for the best */
};

struct measurement {
    double ops_per_s;
    struct histogram round_trip; /* empty for a rate */
    char label[LABEL_BYTES];     /* what only the trial could find out: a version, or a device */
    char absence[REASON_BYTES];  /* if it cannot run on this host: why, and what to do about it */
};

/* A contender's code. Each function runs in a new process. Without `respond`, `initiate` has both cores. */
struct driver {
    void (*initiate)(void);
    void (*respond)(void);
};

/* Defines a driver from an inline function, which is compiled for its constant argument. */
#define DRIVER(name, call, has_responder) \
    static void run_##name(void)          \
    {                                     \
        call;                             \
    }                                     \
    const struct driver name = {run_##name, (has_responder) ? run_##name : NULL}

/* An optional module, which only the processes of its own trials load. */
struct peer {
    const char *module;
    const char *advice; /* on how to install it */
};

/* Where the messages of peal's drivers arrive. */
enum receivers {
    CALLER_QUEUE_RESPONDER_HANDLER,
    BOTH_HANDLERS,
    BOTH_QUEUES,
};

struct contender {
    const char *name;
    const struct driver *driver;
    const struct peer *peer; /* in place of `driver`, with the symbol of a driver in that module */
    const char *symbol;
    const char *environment; /* NAME=VALUE words */

    /* Each driver heeds those of the other fields that it has a use for. */
    uint32_t batch;
    uint32_t bytes;         /* for a message, 0 means 8 */
    uint32_t idle_channels; /* to the same peer */
    uint32_t idle_peers;    /* at each end; each is a separate runtime */
    uint32_t channel_flags;
    uint32_t unsent_bytes; /* a bare socket's TCP_NOTSENT_LOWAT; 0 for the host's */
    enum receivers receivers;
    enum peal_provider provider;
    bool served;
    bool completes;     /* sends are not quiet */
    bool sliced;        /* sends take a slice even if they are short enough to copy */
    bool second_poller; /* direct, with no channel */
    bool polls;         /* reaps with a timeout of 0 */
    bool adaptive;
    bool blocks;      /* a bare socket does, and so does not spin */
    bool deep;        /* RING_ENTRIES receive buffers of one cache line, in place of the defaults */
    const char *test; /* the options of a foreign benchmark */
};

enum figure {
    FIGURE_P50,
    FIGURE_MIDDLE_MEAN, /* from p25 to p75: as robust as p50, but finer than the clock's steps */
    FIGURE_P99,
    FIGURE_OPS_PER_S,
    FIGURES,
};

/* Ratios to the best rival: upper limits for a time, and lower limits for a rate. 0 is none. */
struct goal {
    double must;
    double aim;
};

struct row {
    const char *name;
    const char *title;
    const struct contender *sides[ROW_SIDES]; /* the contender, and then its rivals */
    struct goal goals[FIGURES];
    bool on_request; /* left out unless a pattern names it */
};

/* Ends with a NULL name. */
extern const struct row rows[];
