/* The encoded forms of endpoints and descriptors. Users store them: fields may only be appended. */
#include "verbs/endpoint.h"

#include <stdlib.h>

#include "verbs/base/error.h"
#include "verbs/net/wire.h"

enum {
    FABRIC_WITH_DC = 1 << 8,
};

const char *fabric_name(uint32_t fabric)
{
    static const char *const names[] = {"no fabric", "shm", "InfiniBand", "RoCE", "tcp", "EFA"};

    return names[fabric < ARRAY_LENGTH(names) ? fabric : 0];
}

static void tcp_fields(struct wire *wire, struct endpoint *endpoint)
{
    struct tcp_endpoint *tcp = &endpoint->tcp;

    endpoint->max_message = UINT64_MAX;
    wire_u32(wire, &tcp->format);
    wire_u32(wire, &tcp->poller);
    wire_u32(wire, &endpoint->address);
    wire_u8(wire, &tcp->has_secret);
    wire_bytes(wire, tcp->ticket, sizeof tcp->ticket);
    wire_bytes(wire, tcp->place.ip, sizeof tcp->place.ip);
    wire_u16(wire, &tcp->place.port);
}

static void efa_fields(struct wire *wire, struct endpoint *endpoint)
{
    struct efa_endpoint *efa = &endpoint->efa;

    endpoint->max_message = UINT64_MAX;
    wire_u32(wire, &efa->format);
    wire_u32(wire, &endpoint->address);
    wire_u32(wire, &efa->qp_number);
    wire_u32(wire, &efa->qkey);
    wire_u32(wire, &efa->mtu);
    wire_u32(wire, &efa->rights);
    wire_bytes(wire, efa->gid, sizeof efa->gid);
    wire_u64(wire, &efa->token);
    wire_u32(wire, &efa->beats.qp_number);
    wire_u32(wire, &efa->beats.qkey);
}

/* A new field would not fit an rdma_cm reply, and no device serves more than 255 reads. */
static void read_depth_and_credit_qp(struct wire *wire, struct endpoint *endpoint)
{
    struct nic_endpoint *nic = &endpoint->nic;
    uint32_t both = MIN(nic->read_depth, UINT8_MAX) | nic->credit_qp << 8;

    if (!(endpoint->features & FEATURE_CREDIT_QPS)) {
        wire_u32(wire, &nic->read_depth);
        return;
    }
    wire_u32(wire, &both);
    nic->read_depth = both & UINT8_MAX;
    nic->credit_qp = both >> 8;
}

static void endpoint_fields(struct wire *wire, struct endpoint *endpoint)
{
    wire_u64(wire, &endpoint->runtime.words[0]);
    wire_u64(wire, &endpoint->runtime.words[1]);

    /* To a release without DC this is an unknown fabric, which it refuses. */
    uint32_t fabric = endpoint->fabric | (endpoint->is_dc ? FABRIC_WITH_DC : 0U);
    wire_u32(wire, &fabric);
    endpoint->fabric = fabric & ~(uint32_t)FABRIC_WITH_DC;
    endpoint->is_dc = (fabric & FABRIC_WITH_DC) != 0;
    wire_u32(wire, &endpoint->domain);
    wire_u32(wire, &endpoint->credits);
    wire_u32(wire, &endpoint->receive_size);
    wire_u32(wire, &endpoint->access);

    /* Release 0.1 ignores sizes that it does not have. A new field would not fit an rdma_cm reply. */
    uint32_t sizes_and_features = endpoint->masked_sizes | endpoint->features << 16;
    wire_u32(wire, &sizes_and_features);
    endpoint->masked_sizes = sizes_and_features & UINT16_MAX;
    endpoint->features = sizes_and_features >> 16;
    wire_u64(wire, &endpoint->peer_timeout_ns);
    if (endpoint->fabric == FABRIC_TCP || endpoint->fabric == FABRIC_EFA) {
        (endpoint->fabric == FABRIC_TCP ? tcp_fields : efa_fields)(wire, endpoint);
        return;
    }
    if (endpoint->fabric == FABRIC_SHM) {
        endpoint->max_message = UINT64_MAX;
        wire_u32(wire, &endpoint->shm.poller);
        wire_u32(wire, &endpoint->address);
        wire_u32(wire, &endpoint->shm.may_sleep);
        /* An endpoint of link format 1 ends here. */
        if (wire->decoding ? wire->position == wire->end : endpoint->shm.format == 1)
            endpoint->shm.format = 1;
        else
            wire_u32(wire, &endpoint->shm.format);
        return;
    }

    struct nic_endpoint *nic = &endpoint->nic;
    uint32_t max_message = (uint32_t)endpoint->max_message;
    wire_u32(wire, &nic->qp_number);
    wire_u32(wire, &nic->psn);
    wire_u32(wire, &nic->mtu);
    read_depth_and_credit_qp(wire, endpoint);
    wire_u32(wire, &max_message);
    endpoint->max_message = max_message;
    wire_u32(wire, &nic->lid);
    wire_bytes(wire, nic->gid, sizeof nic->gid);
    wire_u32(wire, &nic->credit_key);
    wire_u64(wire, &nic->credit_address);
    wire_u32(wire, &nic->chosen_send_psn);
    wire_u32(wire, &nic->chosen_receive_psn);
    wire_u32(wire, &nic->chosen_service_level);
    wire_u32(wire, &nic->chosen_traffic_class);
    wire_u32(wire, &endpoint->address);
    wire_u32(wire, &nic->datagram_qp);

    if (endpoint->is_dc) {
        wire_u64(wire, &nic->dc.key);
        wire_u64(wire, &nic->dc.name);
        wire_u64(wire, &nic->dc.retry_ns);
        wire_u32(wire, &nic->dc.closing_key);
    }

    /* An endpoint without offers ends here, and so fits an rdma_cm reply. */
    struct nic_offers *offers = &nic->offers;
    if (wire->decoding ? wire->position == wire->end : offers->ece_options == 0 && offers->pkeys[0] == 0)
        return;
    wire_u32(wire, &offers->ece_vendor);
    wire_u32(wire, &offers->ece_options);
    wire_u16(wire, &offers->pkeys[0]);
    wire_u16(wire, &offers->pkeys[1]);
}

int endpoint_encode(const struct endpoint *endpoint, void *buffer, size_t capacity)
{
    struct endpoint fields = *endpoint;
    struct wire wire;

    wire_start_encoding(&wire, WIRE_ENDPOINT);
    endpoint_fields(&wire, &fields);
    return wire_finish_into(&wire, buffer, capacity);
}

int nic_endpoint_check(const struct endpoint *endpoint)
{
    const struct nic_endpoint *nic = &endpoint->nic;

    if (nic->qp_number >> 24 || nic->psn >> 24 || nic->lid >> 16)
        return refuse(EINVAL, "the peer's queue pair %#x, PSN %#x or LID %#x is out of range", nic->qp_number,
                      nic->psn, nic->lid);
    if (nic->mtu < 256 || nic->mtu > 4096 || (nic->mtu & (nic->mtu - 1)))
        return refuse(EINVAL, "the peer's MTU is %u, and must be 256, 512, 1024, 2048 or 4096", nic->mtu);
    if (setting_or(nic->chosen_receive_psn, 0) >> 24 || setting_or(nic->chosen_service_level, 0) >> 4 ||
        setting_or(nic->chosen_traffic_class, 0) >> 8)
        return refuse(EINVAL, "the peer's receive_psn, service_level or traffic_class is out of range");
    if (endpoint->max_message == 0)
        return refuse(EINVAL, "the peer's port takes no message of any size");
    return 0;
}

int endpoint_decode(struct endpoint *endpoint, const void *buffer, size_t length)
{
    struct wire wire;
    int result = wire_start_decoding(&wire, WIRE_ENDPOINT, buffer, length);

    if (result < 0)
        return result;
    *endpoint = (struct endpoint){0};
    endpoint_fields(&wire, endpoint);
    if (endpoint->domain >= DOMAINS_MAX)
        wire.overrun = true;
    if (endpoint->fabric < FABRIC_SHM || endpoint->fabric > FABRIC_EFA)
        return refuse(EPROTONOSUPPORT, "the endpoint is on an unknown kind of fabric (%u)", endpoint->fabric);
    result = wire_finish_decoding(&wire);
    return result < 0 || (endpoint->fabric != FABRIC_INFINIBAND && endpoint->fabric != FABRIC_ROCE)
               ? result
               : nic_endpoint_check(endpoint);
}

static void descriptor_fields(struct wire *wire, struct descriptor *descriptor)
{
    wire_u64(wire, &descriptor->runtime.words[0]);
    wire_u64(wire, &descriptor->runtime.words[1]);
    wire_u32(wire, &descriptor->flags);
    wire_u32(wire, &descriptor->domains);
    wire_u64(wire, &descriptor->shm_key);
    wire_u32(wire, &descriptor->extent_count);
    if (descriptor->extent_count - 1 >= EXTENTS_MAX || descriptor->domains >> DOMAINS_MAX)
        wire->overrun = true;
    for (uint32_t i = 0; i < descriptor->extent_count && !wire->overrun; i++) {
        struct described_extent *extent = &descriptor->extents[i];
        wire_u64(wire, &extent->address);
        wire_u64(wire, &extent->length);
        for (uint32_t domain = DOMAIN_SHM + 1; domain < DOMAINS_MAX; domain++)
            if (descriptor->domains & 1U << domain)
                wire_u32(wire, &extent->keys[domain]);
        if (extent->length - 1 >= RANGE_LENGTH_MAX)
            wire->overrun = true;
    }
    /* Most descriptors end here, as do all of release 0.1. */
    if (wire->decoding ? wire->position + sizeof(uint32_t) <= wire->end : descriptor->without_atomics != 0)
        wire_u32(wire, &descriptor->without_atomics);
}

int descriptor_encode(const struct descriptor *descriptor, void *buffer, size_t capacity)
{
    /* Together they are too large for a fibre's stack. */
    struct {
        struct descriptor fields;
        struct wire wire;
    } *scratch = malloc(sizeof *scratch);

    if (!scratch)
        return refuse(ENOMEM, "no memory to encode a descriptor");
    scratch->fields = *descriptor;
    wire_start_encoding(&scratch->wire, WIRE_DESCRIPTOR);
    descriptor_fields(&scratch->wire, &scratch->fields);

    const int result = wire_finish_into(&scratch->wire, buffer, capacity);
    free(scratch);
    return result;
}

int descriptor_decode(struct descriptor *descriptor, const void *buffer, size_t length)
{
    struct wire wire;
    const int result = wire_start_decoding(&wire, WIRE_DESCRIPTOR, buffer, length);

    if (result < 0)
        return result;
    *descriptor = (struct descriptor){0};
    descriptor_fields(&wire, descriptor);
    return wire_finish_decoding(&wire);
}

void descriptor_join_extents(struct descriptor *descriptor, uint32_t domain)
{
    struct described_extent *first = descriptor->extents;
    uint64_t length = 0;

    for (const struct described_extent *extent = first; extent < first + descriptor->extent_count; extent++) {
        if (extent->keys[domain] != first->keys[domain] || extent->address != first->address + length)
            return;
        length += extent->length;
    }
    first->length = length;
    descriptor->extent_count = 1;
}
