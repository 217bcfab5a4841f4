/* A listener on the provider under test, and plain sockets that reach it. */
#pragma once

#include "tests/unit/runtime/common.h"

#include <sys/socket.h>

struct server {
    struct end end;
    struct peal_listener *listener;
    char address[128];
    /* Of the listener's socket, so that a test can reach exactly that one. */
    struct sockaddr_storage socket_address;
    socklen_t socket_address_length;
    int socket_type;
};

struct server start_listener(int64_t connect_timeout_ns, bool accepts_all);
/* One that accepts all. */
struct server start_server(int64_t connect_timeout_ns);

int plain_socket(const struct server *server);
int plain_client(const struct server *server);
/* Waits for the listener to hang up, and closes the socket. */
void check_dropped(int client);
/* A client from a new runtime connects, sends and closes. */
void check_serves(struct server *server);
