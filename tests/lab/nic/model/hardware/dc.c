/*
 * What DC adds to a reliable connection, within a pass. An initiator (DCI) connects to the target (DCT) that
 * each WQE names, and the target keeps a PSN for each initiator. An error ends only that initiator's stream.
 */
#include "tests/lab/nic/model/model.h"

#include <stdlib.h>

enum {
    NO_PSN = MASK_24_BITS + 1,
};

struct dc_stream {
    struct dc_stream *next;
    uint32_t initiator;
    uint32_t psn;
};

static const struct mlx5_wqe_av *vector_of(const struct work *work)
{
    return (const void *)(work->wqe + SEGMENT_BYTES);
}

/* An initiator has one target at a time, so a peer that does not answer holds up all that follows. */
bool dc_must_wait(const struct qp *qp, const struct work *work)
{
    return qp->role == ROLE_DCI && qp->send.in_flight && !work->syndrome && !is_local(work->opcode) &&
           (be32toh(vector_of(work)->dqp_dct) & MASK_24_BITS) != qp->attr.dest_qp_num;
}

void dc_address(struct qp *qp, const struct work *work, struct packet *request)
{
    datagram_address(qp, work, request);
    request->mtu_bytes = mtu_in_bytes(qp->attr.path_mtu);
    request->dc_key = be64toh(vector_of(work)->key.dc_key);
    request->connects = qp->send.in_flight == 1;
    qp->attr.dest_qp_num = request->destination_qp;
}

/* The PSN that a responder expects of the request's sender. */
uint32_t *dc_expected_psn(struct qp *qp, const struct packet *request)
{
    if (qp->role != ROLE_DCT)
        return &qp->receive.psn;

    struct dc_stream **place = &qp->receive.streams;
    while (*place && (*place)->initiator != request->source_qp)
        place = &(*place)->next;
    if (!*place) {
        *place = allocate(sizeof **place);
        **place = (struct dc_stream){.initiator = request->source_qp, .psn = NO_PSN};
    }
    if (request->connects)
        (*place)->psn = request->psn;
    return &(*place)->psn;
}

/* A QP goes to the error state. A DCT goes on, and ignores that initiator until it connects again. */
void dc_fail_responder(struct qp *qp, const struct packet *request)
{
    if (qp->role == ROLE_DCT)
        *dc_expected_psn(qp, request) = NO_PSN;
    else
        qp->attr.qp_state = IBV_QPS_ERR;
}

void dc_forget_streams(struct qp *qp)
{
    for (struct dc_stream *stream = qp->receive.streams, *next; stream; stream = next) {
        next = stream->next;
        free(stream);
    }
}
