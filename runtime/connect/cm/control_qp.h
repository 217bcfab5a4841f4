/* A QP of the control thread's, for messages to cm:// peers, so that no poller has a part in a heartbeat. */
#pragma once

#include "ring/base/list.h"
#include "verbs/nic/nic.h"

enum {
    DATAGRAM_BYTES = 256, /* the smallest MTU */
};

struct control_qp {
    /* Set by its owner. The rest starts as zeroes. */
    const struct domain *domain;
    enum ibv_qp_type type; /* RC or UD */
    uint32_t pkey_index;   /* before control_qp_start() */
    void (*hear)(struct control_qp *control_qp, const uint8_t *bytes, size_t length);

    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct control_buffer *buffers;
    struct ibv_mr *mr;
    struct fifo backlog; /* RC: messages that wait for room */
    uint32_t posted;     /* sends */
    uint32_t sent;
    bool is_broken;
};

/* The other end of an RC one. */
struct control_target {
    const struct nic_path *path;
    uint32_t mtu;
    uint32_t qp_number;
    uint8_t ack_timeout_code;
};

/* Its CQ is armed, and has it as its context. Either way, control_qp_close() may follow. */
int control_qp_open(struct control_qp *control_qp, struct ibv_comp_channel *events);
/* Makes it ready to send. A UD one has no target. */
int control_qp_start(struct control_qp *control_qp, const struct control_target *target);
void control_qp_close(struct control_qp *control_qp);

/* Hears what has come so far. */
void control_qp_poll(struct control_qp *control_qp);

/* On UD it may be lost, and the address handle must last until the QP is idle. RC ignores the address. */
void control_qp_send(struct control_qp *control_qp, struct ibv_ah *to, uint32_t qp_number,
                     const uint8_t *bytes, size_t length);

/* On RC, this means that the peer's device has every message, or that none will reach it any more. */
static inline bool control_qp_is_idle(const struct control_qp *control_qp)
{
    return control_qp->sent == control_qp->posted || control_qp->is_broken;
}
