/* The packets of mcast://: whatever decodes has its fields in range, and encodes to the same bytes. */
#include <string.h>

#include "tests/unit/fuzz/common/fuzz.h"
#include "verbs/mcast/packet.h"

static uint8_t encoded[PACKET_MAX_BYTES];

void fuzz_start(void)
{
    for (enum packet_kind kind = PACKET_MESSAGE; kind <= PACKET_LEAVE; kind++) {
        const struct packet packet = {kind, .number = 9, .history = 4, .message_size = 64, .length = 8};
        fuzz_seed(encoded, packet_encode(&packet, encoded));
    }
}

void fuzz_one(const uint8_t *bytes, size_t length)
{
    struct packet packet;

    if (!packet_decode(&packet, bytes, length))
        return;
    REQUIRE(packet.kind >= PACKET_MESSAGE && packet.kind <= PACKET_LEAVE &&
            packet.number < UINT64_MAX / 4 + 1);
    if (packet.kind == PACKET_BEAT || packet.kind == PACKET_ANSWER)
        REQUIRE(packet.history - 1 < PACKET_HISTORY_MAX &&
                packet.message_size - 1 < PACKET_MAX_BYTES - PACKET_HEADER_BYTES);
    if (packet.kind == PACKET_MESSAGE) {
        REQUIRE(packet.number > 0 && packet.message + packet.length == bytes + length);
        memcpy(encoded + PACKET_HEADER_BYTES, packet.message, packet.length);
    }

    const size_t again = packet_encode(&packet, encoded);
    REQUIRE(again <= length && memcmp(encoded, bytes, again) == 0);
}
