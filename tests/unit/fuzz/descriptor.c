/* Descriptors: whatever decodes has a length that does not wrap, and encodes to the same fields. */
#include <string.h>

#include "tests/unit/fuzz/common/frames.h"

static struct descriptor descriptor;
static uint8_t encoded[WIRE_MAX_BYTES];

static void add_seed(uint32_t domains, uint32_t extent_count)
{
    descriptor =
        (struct descriptor){.flags = PEAL_REMOTE_READ, .domains = domains, .extent_count = extent_count};
    for (uint32_t i = 0; i < extent_count; i++)
        descriptor.extents[i] = (struct described_extent){.address = 8192 * i, .length = 4096};

    const int length = descriptor_encode(&descriptor, encoded, sizeof encoded);
    REQUIRE(length > 0 && descriptor_decode(&descriptor, encoded, (size_t)length) == 0);
    fuzz_seed(encoded, (size_t)length);
}

void fuzz_start(void)
{
    add_seed(1, 1);
    add_seed(3, 2);
    add_seed((1U << DOMAINS_MAX) - 1, 1);
    add_seed(1, EXTENTS_MAX);
}

static void decode(const uint8_t *bytes, size_t length)
{
    uint64_t total = 0;

    if (!ACCEPTS(descriptor_decode(&descriptor, bytes, length)))
        return;
    REQUIRE(descriptor.extent_count >= 1 && descriptor.extent_count <= EXTENTS_MAX);
    for (uint32_t i = 0; i < descriptor.extent_count; i++)
        REQUIRE(descriptor.extents[i].length > 0 &&
                !__builtin_add_overflow(total, descriptor.extents[i].length, &total));

    const int again = descriptor_encode(&descriptor, encoded, sizeof encoded);
    REQUIRE(again > 0 && (size_t)again <= length);
    REQUIRE(memcmp(encoded + WIRE_HEADER_BYTES, bytes + WIRE_HEADER_BYTES, (size_t)again - FRAMING_BYTES) ==
            0);
}

void fuzz_one(const uint8_t *bytes, size_t length)
{
    struct wire wire;

    decode(bytes, length);
    decode(wire.bytes, frame_repair(&wire, WIRE_DESCRIPTOR, bytes, length));
}
