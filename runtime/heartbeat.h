/*
 * Finds peers that have frozen. A stopped process's NIC still acknowledges and its sockets stay open, so the
 * sign of life must come from its control thread: a count in each shm link, and a byte on one of the sockets
 * of each rdma:// peer, however many channels that peer has.
 */
#ifndef PEAL_RUNTIME_HEARTBEAT_H
#define PEAL_RUNTIME_HEARTBEAT_H

#include "runtime/control.h"

struct connection;
struct peal_runtime;

struct heartbeat {
    struct timer timer;
    struct bulletin restart;
    int64_t period_ns; /* the control thread's: of the timer that is running */
    /* Under the runtime's lock. */
    int64_t shortest_timeout_ns; /* that this runtime or any peer has asked for; 0 before there is a peer */
    struct list peers;
};

/* The bytes that an rdma:// socket carries after the handshake. */
enum socket_signal {
    SIGNAL_GOODBYE = 'B',
    SIGNAL_BEAT = 'H',
};

void heartbeat_init(struct heartbeat *heartbeat);

/* These are under the runtime's lock. */
void heartbeat_keep_up_with(struct peal_runtime *runtime, uint64_t peer_timeout_ns);
int heartbeat_add(struct connection *connection);
/* Harmless if it was never added. */
void heartbeat_remove(struct connection *connection);

/* On the control thread. */
void heartbeat_heard(const struct connection *connection);

/*
 * Adds a period to a peer's silence, or ends that silence, and says whether it has lasted too long. Periods
 * are counted and not timed, so that a process which was itself frozen does not blame its peers when it
 * thaws.
 */
bool silence_is_fatal(const struct peal_runtime *runtime, int64_t *silent_ns, bool heard);

#endif
