/* Repairs frames with the library's own encoder. */
#include "tests/unit/fuzz/common/frames.h"

#include <string.h>

#include "verbs/shm/format.h"

bool is_accepted(int64_t result)
{
    REQUIRE(result >= 0 || (result > -4096 && *peal_error()));
    return result >= 0;
}

static void start_with_fields(struct wire *wire, enum wire_type type, const uint8_t *bytes, size_t length)
{
    wire_start_encoding(wire, type);
    if (length > FRAMING_BYTES)
        wire_bytes(wire, (void *)(bytes + WIRE_HEADER_BYTES), MIN(length, WIRE_MAX_BYTES) - FRAMING_BYTES);
}

static void repair_inner_endpoint(uint8_t *fields, const uint8_t *end)
{
    uint8_t *inner = memmem(fields, (size_t)(end - fields), "peal", 4);
    const int length =
        inner && end - inner >= WIRE_HEADER_BYTES ? wire_frame_length(inner, WIRE_ENDPOINT) : -1;
    struct wire wire;

    if (length < 0 || length > end - inner)
        return;
    start_with_fields(&wire, WIRE_ENDPOINT, inner, (size_t)length);
    REQUIRE(wire_finish_into(&wire, inner, (size_t)length) == length);
}

size_t frame_repair(struct wire *wire, enum wire_type type, const uint8_t *bytes, size_t length)
{
    start_with_fields(wire, type, bytes, length);
    repair_inner_endpoint(wire->bytes + WIRE_HEADER_BYTES, wire->bytes + wire->position);
    return wire_finish_encoding(wire);
}

struct endpoint sample_endpoint(enum fabric fabric)
{
    struct endpoint endpoint = {.runtime = {{1, 2}},
                                .fabric = fabric,
                                .credits = 64,
                                .receive_size = 4096,
                                .access = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE,
                                .peer_timeout_ns = PEAL_SECOND};

    if (fabric == FABRIC_SHM) {
        endpoint.address = 1;
        endpoint.shm.format = SHM_FORMAT;
    } else {
        endpoint.domain = 1;
        endpoint.max_message = 1 << 30;
        endpoint.nic = (struct nic_endpoint){.qp_number = 7, .mtu = 1024, .read_depth = 16};
    }
    return endpoint;
}
