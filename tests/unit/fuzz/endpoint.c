/* Endpoints: whatever decodes is in range, and encodes to a frame that decodes to the same. */
#include <peal.h>
#include <string.h>

#include "tests/unit/fuzz/common/frames.h"

void fuzz_start(void)
{
    for (enum fabric fabric = FABRIC_SHM; fabric <= FABRIC_ROCE; fabric++) {
        const struct endpoint endpoint = sample_endpoint(fabric);
        struct endpoint decoded;
        uint8_t bytes[PEAL_ENDPOINT_MAX];
        const int length = endpoint_encode(&endpoint, bytes, sizeof bytes);

        REQUIRE(length > 0 && endpoint_decode(&decoded, bytes, (size_t)length) == 0);
        fuzz_seed(bytes, (size_t)length);
    }
}

static void decode(const uint8_t *bytes, size_t length)
{
    struct endpoint endpoint;
    uint8_t first[PEAL_ENDPOINT_MAX];
    uint8_t second[PEAL_ENDPOINT_MAX];

    if (!ACCEPTS(endpoint_decode(&endpoint, bytes, length)))
        return;
    REQUIRE(endpoint.domain < DOMAINS_MAX);
    if (endpoint.fabric == FABRIC_INFINIBAND || endpoint.fabric == FABRIC_ROCE)
        REQUIRE(endpoint.nic.qp_number < 1 << 24 && endpoint.nic.mtu >= 256);

    /* The input may have more fields, which a later release has appended. */
    const int encoded = endpoint_encode(&endpoint, first, sizeof first);
    REQUIRE(encoded > 0 && (size_t)encoded <= length);
    REQUIRE(memcmp(first + WIRE_HEADER_BYTES, bytes + WIRE_HEADER_BYTES, (size_t)encoded - FRAMING_BYTES) ==
            0);
    REQUIRE(endpoint_decode(&endpoint, first, (size_t)encoded) == 0);
    REQUIRE(endpoint_encode(&endpoint, second, sizeof second) == encoded);
    REQUIRE(memcmp(first, second, (size_t)encoded) == 0);
}

void fuzz_one(const uint8_t *bytes, size_t length)
{
    struct wire wire;

    decode(bytes, length);
    decode(wire.bytes, frame_repair(&wire, WIRE_ENDPOINT, bytes, length));
}
