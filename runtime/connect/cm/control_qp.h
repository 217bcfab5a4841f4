/* The control thread's unreliable-datagram queue pair, so that no poller has a part in a heartbeat. */
#ifndef PEAL_RUNTIME_CONNECT_CM_CONTROL_QP_H
#define PEAL_RUNTIME_CONNECT_CM_CONTROL_QP_H

#include "verbs/device/domain.h"
#include "verbs/net/event_loop.h"

enum {
    DATAGRAM_BYTES = 256, /* the smallest MTU */
};

struct control_qp {
    /* Set by its owner. The rest starts as zeroes. */
    struct event_loop *loop;
    const struct domain *domain;
    uint32_t pkey_index;
    void (*hear)(struct control_qp *port, const uint8_t *bytes, size_t length);

    struct ibv_comp_channel *events;
    struct watch watch;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct datagram_buffers *buffers;
    struct ibv_mr *mr;
    uint32_t posted; /* sends */
    uint32_t sent;
    bool is_broken;
};

/* Either way, control_qp_close() may follow. That waits a moment for sends to leave. */
int control_qp_open(struct control_qp *port);
void control_qp_close(struct control_qp *port);

/* Hears what has come so far. */
void control_qp_poll(struct control_qp *port);

/* It may be lost. The address handle must last until the port is idle. */
void control_qp_send(struct control_qp *port, struct ibv_ah *to, uint32_t qp_number, const uint8_t *bytes,
                     size_t length);

static inline bool control_qp_is_idle(const struct control_qp *port)
{
    return port->sent == port->posted;
}

#endif
