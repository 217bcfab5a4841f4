/* Decides which requests the network carries, and whether one is addressed rightly. Runs within a pass. */
#include "tests/lab/nic/model/model.h"

#include <string.h>
#include <sys/param.h>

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
bool port_carries(const struct packet *request)
{
    const struct nic_settings *port = &nic.settings;
    if (port->port_down || (port->drop_empty_packets && !request->length))
        return false;
    if (MIN(request->length, request->mtu_bytes) > port->mtu_bytes)
        return false;
    return port->infiniband || !port->routed || is_routable(request);
}

static bool port_has_gid(const union ibv_gid *gid, enum ibv_gid_type type)
{
    for (const struct nic_gid *entry = nic.settings.gids; entry < nic.settings.gids + NIC_GID_TABLE_LENGTH;
         entry++)
        if (gids_equal(&entry->gid, gid) && (nic.settings.infiniband || entry->type == type))
            return !gid_is_hole(gid);
    return false;
}

/* The request must have been meant for this port, and the answer must find its way back. */
bool port_connects(const struct qp *responder, const struct packet *request)
{
    const struct ibv_ah_attr *back = &responder->attr.ah_attr;
    if (responder->attr.dest_qp_num != request->source_qp || back->is_global != request->global)
        return false;
    if (nic.settings.infiniband) {
        if (request->destination_lid != nic.settings.lid || back->dlid != request->source_lid)
            return false;
    } else if (responder->source_gid.type != request->source_gid.type) {
        return false;
    }
    return !request->global || (port_has_gid(&request->destination_gid, request->source_gid.type) &&
                                gids_equal(&back->grh.dgid, &request->source_gid.gid));
}
