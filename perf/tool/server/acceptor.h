/*
 * Gives a test its channels. Each test's runtime listens beside the server, on the same kind of address and
 * the same host. A client shows a ticket that names the test and one of its channels.
 */
#ifndef PERF_TOOL_SERVER_ACCEPTOR_H
#define PERF_TOOL_SERVER_ACCEPTOR_H

#include "perf/tool/server/target.h"

#include <pthread.h>

enum {
    ADDRESS_BYTES = 320,
    ACCEPTOR_PORTS = 32, /* tried from --data-port on: one for each client that a server takes */
};

/* All zero is one that is not running. */
struct acceptor {
    struct target *target;
    uint64_t pollers;
    uint64_t test_id;
    struct peal_listener *listener;
    pthread_t thread;
    bool running;
    atomic_bool stopping;
};

/* What a client needs to connect. */
struct invitation {
    char address[ADDRESS_BYTES];
    uint64_t test_id;
};

struct token {
    char text[PEAL_PRIVATE_MAX];
};

/* Accepts until the target has all its channels. `first_port` is 0 for any. It says where in `reply`. */
enum status acceptor_start(struct acceptor *acceptor, struct target *target, uint64_t pollers,
                           const char *server_address, uint64_t first_port, json_object *reply);
/* Call before the runtime closes. */
void acceptor_stop(struct acceptor *acceptor);

/*
 * The host comes from `server_address` and never from the reply, since a server cannot know how it is
 * reached.
 */
enum status invitation_read(json_object *reply, const char *server_address, struct invitation *invitation);
struct token invitation_token(const struct invitation *invitation, uint64_t channel_index);

#endif
