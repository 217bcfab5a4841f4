/* The efa provider's endpoint, and the header of its packets. */
#include "tests/unit/formats/sample.h"

#include <string.h>

#include "verbs/efa/packet.h"
#include "verbs/endpoint.h"

Test(efa, endpoint)
{
    const struct endpoint wrote = {.runtime = {{0x0102030405060708, 0x1112131415161718}},
                                   .fabric = FABRIC_EFA,
                                   .domain = 1,
                                   .address = 0x21222324,
                                   .efa = {0x10001,
                                           0x3132,
                                           0x41424344,
                                           8928,
                                           PEAL_REMOTE_READ,
                                           {0xfe, 0x80, [15] = 0x51},
                                           0x6162636465666768,
                                           {0x7172, 0x01828384}}};
    uint8_t bytes[PEAL_ENDPOINT_MAX];
    const size_t length = OK(endpoint_encode(&wrote, bytes, sizeof bytes));
    struct endpoint read;

    check_round_trip(SAMPLES "endpoint-efa.hex", bytes, length);
    OK(endpoint_decode(&read, bytes, length));
    CHECK(read.fabric == FABRIC_EFA && read.address == wrote.address && read.efa.format == wrote.efa.format &&
          read.efa.qp_number == wrote.efa.qp_number && read.efa.qkey == wrote.efa.qkey &&
          read.efa.mtu == wrote.efa.mtu && read.efa.rights == wrote.efa.rights &&
          read.efa.beats.qp_number == wrote.efa.beats.qp_number &&
          read.efa.beats.qkey == wrote.efa.beats.qkey && read.efa.token == wrote.efa.token &&
          memcmp(read.efa.gid, wrote.efa.gid, sizeof read.efa.gid) == 0);
}

Test(efa, packet)
{
    const struct efa_header header = efa_header_order((struct efa_header){
        0x0102030405060708, 0x11121314, 0x21222324, 0x31323334, 0x41424344, 0x51525354, 0x6162, 0x7172});

    check_frame_sample(SAMPLES "efa-packet.hex", &header, sizeof header);
}
