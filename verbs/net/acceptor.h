/*
 * A listening socket, and the accepted sockets that have yet to send a whole request. The control thread owns
 * both. These pending sockets are bounded in number and in time, and served side by side, so a silent or
 * foreign client delays nobody.
 */
#pragma once

#include "verbs/net/event_loop.h"

/* The first member of what an acceptor's owner keeps for each pending socket. The rest starts as zeroes. */
struct pending_socket {
    struct watch watch;
    struct timer timer;
    struct timer pause; /* retries loop_watch() after a shortage */
    struct list node;
    struct acceptor *acceptor;
};

struct acceptor {
    /* Set by its owner. */
    struct event_loop *loop;
    int64_t timeout_ns;
    size_t pending_bytes;
    void (*hear)(struct pending_socket *pending); /* there may be something to read */
    /* Whether the peer of a new socket may stay. If NULL, only this process's user may, on a local socket. */
    bool (*admits)(struct acceptor *acceptor, int fd);

    struct watch watch;
    struct timer pause;
    struct list pending_sockets; /* oldest first */
    uint32_t pending_count;
};

/* Any thread. Takes `listening_fd`, even on failure. */
int acceptor_open(struct acceptor *acceptor, int listening_fd);
void acceptor_close(struct acceptor *acceptor);
/* Accepts and reads from every client that has connected so far. */
void acceptor_catch_up(struct acceptor *acceptor);

/* Both free `pending`. pending_socket_take() leaves the descriptor open, and returns it. */
void pending_socket_close(struct pending_socket *pending);
int pending_socket_take(struct pending_socket *pending);
