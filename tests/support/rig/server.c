/* The server's thread. */
#include "tests/support/rig/server.h"

#include <stdio.h>

static void serve(void *argument)
{
    struct server *server = argument;
    struct flow_queue flows;

    flow_queue_open_on(&flows, server->runtime, LONGEST_OPERATION, server->poller);
    flows.options.flags = server->channel_flags;
    flows.options.transport.resume_timeout_ns = server->resume_timeout_ns;
    struct peal_listener *listener = flow_queue_listen(&flows, server->address);
    snprintf(server->address, sizeof server->address, "%s", peal_listener_address(listener));
    for (server->listening = true; !server->stop;)
        flow_queue_step(&flows, 5 * PEAL_MILLISECOND);
    peal_listener_close(listener);
    flow_queue_close(&flows);
}

void server_start(struct server *server)
{
    static atomic_int started;

    if (test_provider() == PEAL_PROVIDER_SHM)
        snprintf(server->address, sizeof server->address, "%s-server-%d", test_address(), ++started);
    else
        snprintf(server->address, sizeof server->address, "%s", test_address());
    worker_start(&server->worker, serve, server);
    UNTIL(server->listening, (void)0);
}

void server_stop(struct server *server)
{
    server->stop = true;
    worker_join(&server->worker, NULL);
}
