/* A datagram's addresses: from its WQE's address vector, and into its receive's GRH. Runs within a pass. */
#include "tests/lab/nic/model/model.h"

#include <netinet/ip.h>
#include <string.h>

enum {
    VECTOR_HAS_GRH = 1 << 30, /* only on InfiniBand: RoCE always has one */
    VECTOR_GID_INDEX_SHIFT = 20,
    NEXT_HEADER_BTH = 0x1b,
    IPV4_IN_GID = 12,
};

void datagram_address(const struct qp *qp, const struct work *work, struct packet *request)
{
    const struct mlx5_wqe_av *vector = (const void *)(work->wqe + SEGMENT_BYTES);
    uint32_t route = be32toh(vector->grh_gid_fl);
    request->destination_qp = be32toh(vector->dqp_dct) & MASK_24_BITS;
    request->qkey = be32toh(vector->key.qkey.qkey);
    request->destination_lid = be16toh(vector->rlid);
    request->global = !nic.settings.infiniband || route & VECTOR_HAS_GRH;
    request->mtu_bytes = nic.settings.mtu_bytes;
    request->source_gid = port_gid(qp->object.context->device, qp->attr.port_num,
                                   (uint8_t)(route >> VECTOR_GID_INDEX_SHIFT) % NIC_GID_TABLE_LENGTH);
    memcpy(request->destination_gid.raw, vector->rgid, sizeof vector->rgid);
}

static uint16_t checksum(const struct iphdr *header)
{
    uint16_t words[sizeof *header / sizeof(uint16_t)];
    uint32_t sum = 0;
    memcpy(words, header, sizeof words);
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        sum += words[i];
    while (sum > UINT16_MAX)
        sum = (sum & UINT16_MAX) + (sum >> 16);
    return (uint16_t)~sum;
}

/* Bytes that the standard leaves undefined look like the start of an IPv6 header, to mislead the careless. */
void datagram_put_grh(const struct packet *request, uint8_t grh[GRH_BYTES])
{
    bool is_udp = !nic.settings.infiniband && request->source_gid.type == IBV_GID_TYPE_ROCE_V2;
    struct in6_addr source;
    memcpy(&source, request->source_gid.gid.raw, sizeof source);
    memset(grh, 0x66, GRH_BYTES);
    if (is_udp && IN6_IS_ADDR_V4MAPPED(&source)) {
        struct iphdr header = {.version = 4, .ihl = 5, .ttl = 64, .protocol = IPPROTO_UDP};
        memcpy(&header.saddr, &source.s6_addr[IPV4_IN_GID], sizeof header.saddr);
        memcpy(&header.daddr, &request->destination_gid.raw[IPV4_IN_GID], sizeof header.daddr);
        header.check = checksum(&header);
        memcpy(grh + GRH_BYTES - sizeof header, &header, sizeof header);
    } else if (request->global) {
        struct ibv_grh header = {.version_tclass_flow = htobe32(6U << 28),
                                 .next_hdr = is_udp ? IPPROTO_UDP : NEXT_HEADER_BTH,
                                 .sgid = request->source_gid.gid,
                                 .dgid = request->destination_gid};
        memcpy(grh, &header, sizeof header);
    }
}
