/* Encodes and decodes the datagrams of cm:// peers. Any thread. */
#include "runtime/connect/cm/message.h"

#include <peal.h>

struct encoded_endpoint {
    uint32_t length;
    uint8_t bytes[PEAL_ENDPOINT_MAX];
};

static void datagram_fields(struct wire *wire, struct datagram *datagram, struct encoded_endpoint *endpoint)
{
    wire_u32(wire, &datagram->message.kind);
    wire_u64(wire, &datagram->to.words[0]);
    wire_u64(wire, &datagram->to.words[1]);
    wire_u32(wire, &datagram->to_address);
    wire_u64(wire, &datagram->message.from.words[0]);
    wire_u64(wire, &datagram->message.from.words[1]);
    wire_u32(wire, &datagram->message.from_address);
    wire_u32(wire, &datagram->from_qp);
    wire_blob(wire, endpoint->bytes, &endpoint->length, sizeof endpoint->bytes);
}

size_t datagram_encode(struct wire *wire, const struct datagram *datagram)
{
    struct datagram fields = *datagram;
    struct encoded_endpoint endpoint = {0};

    if (fields.message.kind == CM_READY)
        endpoint.length =
            (uint32_t)endpoint_encode(&fields.message.endpoint, endpoint.bytes, sizeof endpoint.bytes);
    wire_start_encoding(wire, WIRE_DATAGRAM);
    datagram_fields(wire, &fields, &endpoint);
    return wire_finish_encoding(wire);
}

bool datagram_decode(struct datagram *datagram, const uint8_t *bytes, size_t length)
{
    struct encoded_endpoint endpoint = {0};
    struct wire wire;

    if (wire_start_decoding(&wire, WIRE_DATAGRAM, bytes, length) < 0)
        return false;
    datagram_fields(&wire, datagram, &endpoint);
    return wire_finish_decoding(&wire) == 0 &&
           (datagram->message.kind != CM_READY ||
            endpoint_decode(&datagram->message.endpoint, endpoint.bytes, endpoint.length) == 0);
}
