/*
 * A listening socket and its visitors, on the control thread. Visitors are bounded in number and in time, and
 * served side by side, so a silent or foreign one harms nobody.
 */
#ifndef PEAL_VERBS_NET_ACCEPTOR_H
#define PEAL_VERBS_NET_ACCEPTOR_H

#include "verbs/net/event_loop.h"

/* The first member of what a gate's owner keeps for each visitor. The rest starts as zeroes. */
struct visitor {
    struct watch watch;
    struct timer timer;
    struct timer pause; /* while it cannot be watched */
    struct list node;
    struct gate *gate;
};

struct gate {
    /* Set by its owner. */
    struct control *control;
    int64_t timeout_ns;
    size_t visitor_bytes;
    void (*hear)(struct visitor *visitor); /* there may be something to read */
    /* Whether the peer of a new socket may stay. If NULL, only this process's user may, on a local socket. */
    bool (*admits)(struct gate *gate, int fd);

    struct watch watch;
    struct timer pause;
    struct list visitors; /* oldest first */
    uint32_t visitor_count;
};

/* Any thread. It owns the socket whether or not it succeeds. */
int gate_open(struct gate *gate, int listening_fd);
void gate_close(struct gate *gate);
/* Hears everyone who has called so far. */
void gate_catch_up(struct gate *gate);

/* Each frees the visitor. The second returns its socket. */
void visitor_dismiss(struct visitor *visitor);
int visitor_admit(struct visitor *visitor);

#endif
