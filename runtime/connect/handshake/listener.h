/* A listener, and the clients that have asked it for a channel. The control thread's, but where marked. */
#pragma once

#include "runtime/connect/handshake/handshake.h"
#include "verbs/net/users.h"

/* Where a listener's clients come in. Its carrier embeds it. */
struct listener_backend {
    void (*close)(struct listener_backend *backend);
};

struct peal_listener {
    struct list node; /* under the runtime's lock */
    /* Constant, but for the queue, and for the domain of a listener that accepts all: it follows routes. */
    struct connect_params params;
    struct admission admission;
    struct poller *preferred;
    char address[ADDRESS_TEXT_MAX];
    _Atomic bool has_address;            /* other threads may read `address` from then on */
    struct listener_backend *backend;    /* NULL once the listener has stopped */
    _Atomic int status;                  /* why it has stopped or soon will, or 0; any thread */
    struct mailbox_message queue_closed; /* posted at most once, under the runtime's lock */

    /* For a listener that accepts all: the handshakes that await their clients, oldest first. */
    struct list handshakes;
    uint32_t handshake_count;

    /* For a listener that holds requests. The lists are under the runtime's lock. */
    int ready_fd; /* readable while `pending` has requests; -1 if the listener accepts all */
    struct list pending;
    struct list taken; /* by peal_next_request() or by a job, and not yet answered */
    uint32_t request_count;
    uint64_t last_id;
};

/* A client's request for a channel, not yet answered. Its carrier embeds it. */
struct connect_request {
    /* Set by the carrier. The request may not be used after either function. */
    /* Begins the channel's handshake; or fails, and rejects the client. */
    int (*accept)(struct connect_request *request, struct channel_control *control,
                  const struct connect_params *params);
    /* Sends the client this thread's error text. `data` may be NULL. */
    void (*reject)(struct connect_request *request, int cause, const struct private_data *data);
    struct peal_listener *listener;
    struct private_data private_data;
    char peer[PEAL_PEER_BYTES];
    const struct ucred *process; /* the client's; NULL unless on shm */
    struct cm_route route;

    uint64_t id; /* 0 unless the request is held */
    struct list node;
    struct timer deadline;
    struct slow_accept *slow_accept; /* the job that opens a large channel for it, or NULL */
};

/* In requests.c. Accepts, holds or rejects a new request. */
void connect_request_arrive(struct connect_request *request);
/* Rejects a held request, with this thread's error text. */
void connect_request_dismiss(struct connect_request *request, int cause);
/* Ends a listener's requests and handshakes, and frees its address. Only peal_listener_close() frees it. */
void listener_stop(struct peal_listener *listener, int cause);

/* Starts listening on one kind of carrier. Fills in `address` and `backend`, or refuses. */
typedef int backend_opener(struct peal_listener *listener);
