/*
 * A queue and the checked flows on it. It initiates on channels that it connects, and is the target of the
 * rest.
 */
#ifndef PEAL_TESTS_SUPPORT_RIG_FLOW_QUEUE_H
#define PEAL_TESTS_SUPPORT_RIG_FLOW_QUEUE_H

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

struct station {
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

void station_open(struct station *station, struct peal_runtime *runtime, uint32_t longest);
/* With the local queue of a direct poller. */
void station_open_on(struct station *station, struct peal_runtime *runtime, uint32_t longest,
                     uint32_t poller);
/* Ends its channels and its queue. */
void station_close(struct station *station);
/* Closes the runtime under its targets, with no farewell. */
void station_close_runtime(struct station *station);
struct peal_listener *station_listen(struct station *station, const char *address);
/* Gives what peal_connect() gives. */
int station_connect(struct station *station, const char *address, struct stream *stream);
/* For a channel that was connected some other way, with the station's options. */
void station_adopt(struct station *station, struct peal_channel channel, struct stream *stream);
/* Submits what its streams may, and takes one batch of completions. */
void station_step(struct station *station, int64_t timeout_ns);
/* Plays more rounds, all of which must succeed. It steps `other` too, unless that is NULL. */
void station_play(struct station *station, struct stream *stream, uint64_t rounds, struct station *other);
/* How many operations its newest target has checked; 0 without one. */
uint64_t station_heard(const struct station *station);
/* Disconnects the stream at once if it still stands, waits for its end, and closes it. */
void station_drop(struct station *station, struct stream *stream);

#endif
