/*
 * A queue and the checked flows on it. It initiates on channels that it connects, and is the target of the
 * rest.
 */
#pragma once

#include "tests/support/rig/stream.h"

#define LONGEST_OPERATION (SLOT_BYTES - GUARD_BYTES)

/*
 * As AWAIT(), but it naps between steps: on a busy host, a yield costs a time slice for each other process.
 */
#define UNTIL(condition, step)                                                        \
    for (const int64_t until_deadline_ns = test_now_ns() + PATIENCE_NS; !(condition); \
         nap_before(__FILE__, __LINE__, #condition, until_deadline_ns))               \
    step
void nap_before(const char *file, int line, const char *text, int64_t deadline_ns);

struct target;

/* How a target opens its ledger to the initiator. */
enum exposure {
    EACH_IN_TURN,
    PLAIN_REGION,
    SHARED_REGION,
    GRANT,
};

struct flow_queue {
    struct end end;
    uint32_t longest; /* of an operation; the same at both ends */
    /* For new channels. They start with a send queue shorter than the window, so that work is backlogged. */
    struct peal_channel_options options;
    struct ledger *ledger; /* for one target at a time, as a plain region; without it, each has its own */
    enum exposure exposure;
    struct stream *streams;
    struct target *targets;
    uint64_t accepted;
    uint64_t ended; /* of those */
    int last_cause;
};

void flow_queue_open(struct flow_queue *flows, struct peal_runtime *runtime, uint32_t longest);
/* With the local queue of a direct poller. */
void flow_queue_open_on(struct flow_queue *flows, struct peal_runtime *runtime, uint32_t longest,
                        uint32_t poller);
/* Ends its channels and its queue. */
void flow_queue_close(struct flow_queue *flows);
/* Closes the runtime under its targets, with no farewell. */
void flow_queue_close_runtime(struct flow_queue *flows);
struct peal_listener *flow_queue_listen(struct flow_queue *flows, const char *address);
/* Gives what peal_connect() gives. */
int flow_queue_connect(struct flow_queue *flows, const char *address, struct stream *stream);
/* For a channel that was connected some other way, with the flow queue's options. */
void flow_queue_adopt(struct flow_queue *flows, struct peal_channel channel, struct stream *stream);
/* Submits what its streams may, and takes one batch of completions. */
void flow_queue_step(struct flow_queue *flows, int64_t timeout_ns);
/* Plays more rounds, all of which must succeed. It steps `other` too, unless that is NULL. */
void flow_queue_play(struct flow_queue *flows, struct stream *stream, uint64_t rounds,
                     struct flow_queue *other);
/* How many operations its newest target has checked; 0 without one. */
uint64_t flow_queue_heard(const struct flow_queue *flows);
/* Disconnects the stream at once if it still stands, waits for its end, and closes it. */
void flow_queue_drop(struct flow_queue *flows, struct stream *stream);
