/* Forges the CQEs and packets that an earlier connection could leave behind, on the test's thread. */
#include "tests/lab/nic/model/model.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* What a CQE needs of the queue pair that last had each number. */
static struct epitaph {
    uint32_t number, user_index;
    uint32_t send_cq, receive_cq;
} epitaphs[QPS_PER_NODE];

void stale_remember(const struct qp *qp)
{
    epitaphs[qp->number % QPS_PER_NODE] = (struct epitaph){
        qp->number, qp->user_index, qp->send_cq->object.handle, qp->receive_cq->object.handle};
}

int stale_write_cqe(uint32_t qp_number, struct nic_stale_cqe cqe)
{
    const struct epitaph *epitaph = &epitaphs[qp_number % QPS_PER_NODE];
    struct qp ghost = {
        .number = epitaph->number,
        .user_index = epitaph->user_index,
        .send_cq = object_find_anywhere(OBJECT_CQ, epitaph->send_cq),
        .receive_cq = object_find_anywhere(OBJECT_CQ, epitaph->receive_cq),
    };
    struct qp *qp = qp_find(qp_number);
    if (!qp && (ghost.number != qp_number || !(cqe.receive ? ghost.receive_cq : ghost.send_cq)))
        return -ENOENT;

    uint8_t success = cqe.receive ? MLX5_CQE_RESP_SEND : MLX5_CQE_REQ;
    uint8_t failure = cqe.receive ? MLX5_CQE_RESP_ERR : MLX5_CQE_REQ_ERR;
    struct completion completion = {
        .kind = cqe.syndrome ? failure : success,
        .opcode = cqe.receive ? 0 : MLX5_OPCODE_SEND,
        .syndrome = cqe.syndrome,
        .counter = cqe.counter,
        .length = cqe.length,
    };
    cq_complete(qp ? qp : &ghost, &completion);
    return 0;
}

/* Its serial number is 0, which no answer is awaited for. */
static void deliver_send(const struct qp *qp, uint32_t psn)
{
    static const uint8_t payload[8] = {'o', 'u', 't', 'd', 'a', 't', 'e', 'd'};
    const struct ibv_ah_attr *peer = &qp->attr.ah_attr;
    struct packet request = {
        .type = IBV_QPT_RC,
        .source_qp = qp->attr.dest_qp_num,
        .destination_qp = qp->number,
        .payload_bytes = sizeof payload,
        .opcode = MLX5_OPCODE_SEND,
        .global = peer->is_global,
        .source_lid = peer->dlid,
        .destination_lid = port_lid(qp->object.context->device, qp->attr.port_num),
        .pkey = (uint16_t)nic.settings.pkeys[qp->attr.pkey_index],
        .mtu_bytes = mtu_in_bytes(qp->attr.path_mtu),
        .psn = psn,
        .length = sizeof payload,
        .source_gid = {.gid = peer->grh.dgid, .type = qp->source_gid.type},
        .destination_gid = qp->source_gid.gid,
    };
    responder_take_request(&request, payload);
}

static void deliver_reply(struct qp *qp, uint32_t psn)
{
    const struct work *work = qp->send.unfinished;
    while (work != qp->send.unsent && (work->psn != psn || work->answered))
        work = work->next;
    if (work == qp->send.unsent) {
        COUNT(qp, stale_packets);
        return;
    }

    struct packet reply = {
        .is_answer = true,
        .serial = work->serial,
        .destination_qp = qp->number,
        .payload_bytes = has_response(work->opcode) ? work->length : 0,
    };
    uint8_t *payload = memset(allocate(reply.payload_bytes), JUNK, reply.payload_bytes);
    requester_take_answer(&reply, payload);
    free(payload);
}

void stale_deliver(struct qp *qp, enum nic_stale_packet kind, uint32_t psn)
{
    if (kind == NIC_STALE_SEND)
        deliver_send(qp, psn);
    else
        deliver_reply(qp, psn);
}
