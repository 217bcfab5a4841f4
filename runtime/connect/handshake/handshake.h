/*
 * A channel's handshake through an address, from when the channel exists until it starts or fails. The
 * control thread owns the handshake. Its carrier, a socket or rdma_cm, embeds the struct.
 */
#pragma once

#include "runtime/connect/handshake/join.h"
#include "runtime/connect/handshake/params.h"

/* A result that the control thread hands to a waiting thread, with its error text. */
struct async_result {
    sem_t given;
    int result;
    char message[512];
};

void async_result_init(struct async_result *outcome);
void async_result_set(struct async_result *outcome, int result);
/* Returns the result, and copies its error text to this thread. */
int async_result_await(struct async_result *outcome, struct peal_runtime *runtime);

struct handshake {
    /* Set by its carrier. */
    void (*catch_up)(struct handshake *handshake);          /* reads what has come so far; may be NULL */
    void (*leave)(struct handshake *handshake, int result); /* at the end; may free the handshake */
    bool awaits_control_socket;                             /* a client may end it from a control socket */

    struct channel_control *control;
    struct async_result *outcome; /* may be NULL */
    struct timer deadline;
    struct slow_connect *slow_connect; /* while a job connects its QP */
    struct taken_socket taken;         /* its `state` is set while the provider has the socket */
    struct list node;                  /* among those of a listener that accepts all */
    uint32_t *listed;                  /* counts those; else NULL */
};

void handshake_begin(struct handshake *handshake, struct channel_control *control, int64_t timeout_ns);
/*
 * As channel_connect(), without blocking. If it gives -EINPROGRESS, the handshake must have begun by the time
 * the caller returns to the event loop. `then` later gets the result, unless the handshake has ended first.
 */
int handshake_connect(struct handshake *handshake, struct channel_control *control,
                      const struct endpoint *peer, bool is_peal,
                      void (*then)(struct handshake *handshake, int result));
/*
 * Once the endpoints are exchanged, gives the socket to a provider that has `take_socket`. The handshake ends
 * when the provider is done. If this succeeds, it takes `fd` and leaves -1.
 */
int handshake_hand_over(struct handshake *handshake, struct channel_control *control,
                        const struct endpoint *peer, int *fd, const struct session *session, bool is_dialer);
/* Starts the channel, or fails it with `result`, whose error text is set. */
void handshake_end(struct handshake *handshake, int result);
/* Ends a channel's handshake, if it has one. That succeeds if the peer's last frame has come by now. */
void handshake_cut_short(struct channel_control *control);

/* Begins a client's handshake on one kind of carrier, or refuses. */
typedef int dialer(const struct connect_params *params, struct channel_control *control,
                   struct async_result *outcome);
