/* A listener, and the clients that have asked it for a channel. The control thread's, but where marked. */
#ifndef PEAL_RUNTIME_CONNECT_HANDSHAKE_LISTENER_H
#define PEAL_RUNTIME_CONNECT_HANDSHAKE_LISTENER_H

#include "runtime/connect/handshake/handshake.h"
#include "verbs/net/users.h"

/* Where a listener's clients come in. Its carrier embeds it. */
struct listener_backend {
    void (*close)(struct listener_backend *backend);
};

struct peal_listener {
    struct list node; /* under the runtime's lock */
    struct connect_params
        params; /* constant, but for its queue; and if it accepts all, its domain follows each route */
    struct admission admission;
    struct poller *preferred;
    char address[ADDRESS_TEXT_MAX];
    struct listener_backend *backend;    /* NULL once it has stopped */
    _Atomic int status;                  /* why it has, or soon will; or 0. Any thread. */
    struct mailbox_message queue_closed; /* posted at most once, under the runtime's lock */

    /* If it accepts all: the handshakes that await their clients, oldest first. */
    struct list handshakes;
    uint32_t handshake_count;

    /* If it holds requests. The lists are under the runtime's lock. */
    int ready_fd; /* readable while there are `pending` callers; -1 if it accepts all */
    struct list pending;
    struct list taken;
    uint32_t request_count;
    uint64_t last_id;
};

/* A client that has asked, and has had no answer. Its carrier embeds it. */
struct connect_request {
    /* Set by its carrier. Both functions are the last use of it. */
    /* Begins a handshake for the connection; or refuses, the client too. */
    int (*accept)(struct connect_request *request, struct channel_control *control,
                  const struct connect_params *params);
    /* Passes on this thread's message. `data` may be NULL. */
    void (*reject)(struct connect_request *request, int cause, const struct private_data *data);
    struct peal_listener *listener;
    struct private_data private_data;
    char peer[PEAL_PEER_BYTES];
    const struct ucred *process; /* NULL unless it is on shm */
    struct cm_route route;

    uint64_t id; /* 0 unless it is held */
    struct list node;
    struct timer deadline;
    struct slow_accept *slow_accept; /* makes its channel, if its listener accepts all; or NULL */
};

/* In requests.c. Accepts, holds or refuses a new caller. */
void connect_request_arrive(struct connect_request *request);
/* Refuses one that is held, with this thread's message. */
void connect_request_dismiss(struct connect_request *request, int cause);
/* Ends a listener's requests and handshakes, and frees its address. It stays until its owner closes it. */
void listener_stop(struct peal_listener *listener, int cause);

/* A listener's carrier. It fills in `address` and `backend`, or refuses. */
typedef int backend_opener(struct peal_listener *listener);

#endif
