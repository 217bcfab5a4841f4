/* The packets of a feed on mcast://, one of each kind, end to end. */
#include "tests/unit/formats/sample.h"

#include <string.h>

#include "verbs/mcast/packet.h"
#include "verbs/mcast/seal.h"

#define HEADER .port = 0x1112, .run = 0x2122232425262728, .number = 0x3132333435363738
#define SHAPE .history = 0x515253, .message_size = 0x0601, .data_qp = 0x717273

Test(mcast, packets)
{
    const struct packet packets[] = {
        {PACKET_MESSAGE, HEADER, .length = 4},
        {PACKET_BEAT, HEADER, SHAPE},
        {PACKET_ANSWER, PACKET_HAS_ENDED, HEADER, .serial = 0x4142434445464748, SHAPE},
        {PACKET_REQUEST, HEADER, .serial = 0x4142434445464748, .wanted = {0x01, [31] = 0x80}},
        {PACKET_LEAVE, HEADER},
    };
    uint8_t bytes[COUNT_OF(packets) * PACKET_CONTROL_BYTES] = {[PACKET_HEADER_BYTES] = 't', 'i', 'c', 'k'};
    size_t starts[COUNT_OF(packets) + 1] = {0};

    for (size_t i = 0; i < COUNT_OF(packets); i++)
        starts[i + 1] = starts[i] + packet_encode(&packets[i], bytes + starts[i]);
    check_round_trip(SAMPLES "mcast.hex", bytes, starts[COUNT_OF(packets)]);
    for (size_t i = 0; i < COUNT_OF(packets); i++) {
        const struct packet *wrote = &packets[i];
        struct packet read;

        CHECK(!packet_decode(&read, bytes + starts[i], starts[i + 1] - starts[i] - wrote->length - 1));
        CHECK(packet_decode(&read, bytes + starts[i], starts[i + 1] - starts[i]));
        CHECK(read.kind == wrote->kind && read.flags == wrote->flags && read.port == wrote->port &&
              read.run == wrote->run && read.number == wrote->number && read.serial == wrote->serial);
        CHECK(read.history == wrote->history && read.message_size == wrote->message_size &&
              read.data_qp == wrote->data_qp && read.length == wrote->length);
        CHECK(memcmp(read.wanted, wrote->wanted, sizeof read.wanted) == 0);
        CHECK(!read.message || memcmp(read.message, "tick", 4) == 0);
    }
}

Test(mcast, a_sealed_packet)
{
    struct seal seal = {true,
                        {{0x81, [15] = 0x82}, .qp_number = 0x919293},
                        .count = 0xa1a2,
                        {{0xb1, [31] = 0xb2}, {0xc1, [15] = 0xc2}}};
    uint8_t bytes[PACKET_HEADER_BYTES + 4 + SEAL_BYTES] = {[PACKET_HEADER_BYTES] = 't', 'i', 'c', 'k'};
    struct ud_datagram datagram = {seal.self, bytes, sizeof bytes};
    struct packet read;

    CHECK_EQ(seal_packet(&seal, bytes,
                         packet_encode(&(struct packet){PACKET_MESSAGE, HEADER, .length = 4}, bytes)),
             sizeof bytes);
    check_round_trip(SAMPLES "mcast-sealed.hex", bytes, sizeof bytes);
    CHECK(unseal_packet(&seal, &datagram) && packet_decode(&read, bytes, datagram.length));
    CHECK(read.length == 4 && memcmp(read.message, "tick", 4) == 0);
}
