/* Each port's addresses, which requests it carries, and whether one is addressed rightly. Any thread. */
#include "tests/lab/nic/model/model.h"

#include <string.h>
#include <sys/param.h>

enum {
    PKEY_FULL_MEMBER = 0x8000,
    PKEY_PARTITION = 0x7fff,
    WIDTH_1X = 1,
    WIDTH_4X = 2,
    LANE_QDR = 4,
    LANE_FDR = 16,
    LANE_EDR = 32,
    LANE_HDR = 64,
    LANE_NDR = 128,
};

static const struct link_speed speeds[] = {
    {10, WIDTH_1X, LANE_QDR}, {25, WIDTH_1X, LANE_EDR},  {40, WIDTH_4X, LANE_QDR},  {50, WIDTH_1X, LANE_HDR},
    {56, WIDTH_4X, LANE_FDR}, {100, WIDTH_4X, LANE_EDR}, {200, WIDTH_4X, LANE_HDR}, {400, WIDTH_4X, LANE_NDR},
};

/* NULL if no link runs at that speed. */
const struct link_speed *port_speed(uint32_t gbps)
{
    for (const struct link_speed *speed = speeds; speed < speeds + ARRAY_LENGTH(speeds); speed++)
        if (speed->gbps == gbps)
            return speed;
    return NULL;
}

bool port_exists(uint64_t port)
{
    return port >= FIRST_PORT && port <= nic.settings.ports;
}

bool port_is_down(uint32_t device, uint32_t port)
{
    return nic.settings.port_down || nic.settings.down_ports[device] >> (port - FIRST_PORT) & 1;
}

bool qp_link_is_down(const struct qp *qp)
{
    return port_is_down(qp->object.context->device, qp->attr.port_num);
}

static uint32_t ports_before(uint32_t device, uint32_t port)
{
    return device * nic.settings.ports + port - FIRST_PORT;
}

uint16_t port_lid(uint32_t device, uint32_t port)
{
    return (uint16_t)(nic.settings.lid + ports_before(device, port));
}

struct nic_gid port_gid(uint32_t device, uint32_t port, uint32_t index)
{
    struct nic_gid entry = nic.settings.gids[index];
    if (!gid_is_hole(&entry.gid))
        entry.gid.raw[sizeof entry.gid.raw - 1] += (uint8_t)ports_before(device, port);
    return entry;
}

static bool gids_equal(const union ibv_gid *a, const union ibv_gid *b)
{
    return memcmp(a->raw, b->raw, sizeof a->raw) == 0;
}

static bool is_link_local(const union ibv_gid *gid)
{
    return gid->raw[0] == 0xfe && (gid->raw[1] & 0xc0) == 0x80;
}

static bool is_routable(const struct packet *request)
{
    return request->source_gid.type == IBV_GID_TYPE_ROCE_V2 && !is_link_local(&request->source_gid.gid) &&
           !is_link_local(&request->destination_gid);
}

/* Both ends ask, since each process has settings of its own. */
bool port_carries(const struct qp *qp, const struct packet *request)
{
    const struct nic_settings *port = &nic.settings;
    if (qp_link_is_down(qp) || (port->drop_empty_packets && !request->length))
        return false;
    if (MIN(request->length, request->mtu_bytes) > port->mtu_bytes)
        return false;
    return port->infiniband || !port->routed || is_routable(request);
}

static bool port_has_gid(const struct qp *qp, const union ibv_gid *gid, enum ibv_gid_type type)
{
    for (uint32_t index = 0; index < NIC_GID_TABLE_LENGTH; index++) {
        struct nic_gid entry = port_gid(qp->object.context->device, qp->attr.port_num, index);
        if (gids_equal(&entry.gid, gid) && (nic.settings.infiniband || entry.type == type))
            return !gid_is_hole(gid);
    }
    return false;
}

/* Both ends are in one partition, and at least one is a full member of it. */
static bool pkeys_match(uint32_t a, uint32_t b)
{
    return a & PKEY_PARTITION && !((a ^ b) & PKEY_PARTITION) && (a | b) & PKEY_FULL_MEMBER;
}

/* The request must have been meant for this port, and the answer must find its way back. */
bool port_connects(const struct qp *responder, const struct packet *request)
{
    const struct ibv_ah_attr *back = &responder->attr.ah_attr;
    const uint32_t device = responder->object.context->device;
    if (request->type != responder->type || responder->role == ROLE_DCI)
        return false;
    /* A DCT answers from the one GID that it was given. */
    if (responder->role == ROLE_DCT && !nic.settings.infiniband &&
        (responder->source_gid.type != request->source_gid.type ||
         !gids_equal(&responder->source_gid.gid, &request->destination_gid)))
        return false;
    if (responder->type == IBV_QPT_UD || responder->role == ROLE_DCT)
        return (responder->role == ROLE_DCT || request->qkey == responder->attr.qkey) &&
               pkeys_match(nic.settings.pkeys[responder->attr.pkey_index], request->pkey) &&
               (!nic.settings.infiniband ||
                request->destination_lid == port_lid(device, responder->attr.port_num)) &&
               (request->global ? port_has_gid(responder, &request->destination_gid, request->source_gid.type)
                                : !nic.settings.grh_required);
    if ((responder->type == IBV_QPT_UC && responder->attr.dest_qp_num != request->source_qp) ||
        back->is_global != request->global ||
        !pkeys_match(nic.settings.pkeys[responder->attr.pkey_index], request->pkey))
        return false;
    if (nic.settings.infiniband) {
        if (request->destination_lid != port_lid(device, responder->attr.port_num) ||
            back->dlid != request->source_lid)
            return false;
    } else if (responder->source_gid.type != request->source_gid.type) {
        return false;
    }
    return !request->global ||
           (port_has_gid(responder, &request->destination_gid, request->source_gid.type) &&
            gids_equal(&back->grh.dgid, &request->source_gid.gid));
}
