/*
 * Finds peers that have frozen. A stopped process's NIC still acknowledges and its sockets stay open, so the
 * sign of life must come from its control thread: a count in each shm link, a record on an rdma:// peer's
 * control socket, and a datagram to a cm:// peer, however many channels that peer has.
 *
 * The control thread does not vouch for a poller that is stuck in a handler. It withholds the beats that
 * speak only for such pollers, and ends their other channels itself.
 */
#ifndef PEAL_RUNTIME_CONTROL_HEARTBEAT_H
#define PEAL_RUNTIME_CONTROL_HEARTBEAT_H

#include "runtime/config/options.h"
#include "verbs/endpoint.h"
#include "verbs/net/event_loop.h"

struct peal_runtime;
struct poller;

/* A poller, as the last beat found it. */
struct poller_progress {
    uint64_t passes;
    bool was_handling;
    int64_t stuck_ns;
};

struct heartbeat {
    struct timer timer;
    struct mailbox_flags restart;
    int64_t period_ns;                            /* the control thread's: of the timer that is running */
    struct list peers;                            /* the control thread's */
    struct poller_progress progress[POLLERS_MAX]; /* the control thread's */
    /* Under the runtime's lock: that this runtime or any peer has asked for; 0 before there is a peer. */
    int64_t shortest_timeout_ns;
};

/* A runtime at the far end of channels on a NIC. The control thread's; what carries the beats embeds it. */
struct peer {
    /* Beats; or if the peer has been silent for too long, gives it up. It may remove the peer. */
    void (*beat)(struct peer *peer, bool is_lost);
    struct runtime_id id;
    struct list node;
    struct list channels;
    bool heard;
    int64_t silent_ns;
};

void heartbeat_init(struct heartbeat *heartbeat);

/* Under the runtime's lock. */
void heartbeat_keep_up_with(struct peal_runtime *runtime, uint64_t peer_timeout_ns);

/* On the control thread. The peer has its `beat` and `id`, and stays until its node is removed. */
void heartbeat_add(struct heartbeat *heartbeat, struct peer *peer);

/* On the control thread. Whether a handler has held the poller for so long that it gets no beat. */
bool heartbeat_is_stuck(const struct peal_runtime *runtime, const struct poller *poller);

/*
 * Adds a period to a peer's silence, or ends that silence, and says whether it has lasted too long. Periods
 * are counted and not timed, so that a process which was itself frozen does not blame its peers when it
 * thaws.
 */
bool silence_is_fatal(const struct peal_runtime *runtime, int64_t *silent_ns, bool heard);

#endif
