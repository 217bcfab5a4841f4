/* A tcp endpoint, the frames that join a link, and a record of each shape. */
#include "tests/unit/formats/sample.h"

#include <peal.h>

#include "verbs/tcp/join.h"

#define RUNTIME_ID .words = {0x0102030405060708, 0x1112131415161718}
#define COUNTS .address = 0x21222324, .credits = 0x31323334, .acks = 0x41424344, .position = 0x51525354

Test(tcp, endpoint)
{
    struct endpoint endpoint = {.runtime = {RUNTIME_ID},
                                .fabric = FABRIC_TCP,
                                .credits = 64,
                                .receive_size = 4096,
                                .address = 0x30004,
                                .tcp = {.format = STREAM_FORMAT,
                                        .poller = 2,
                                        .has_secret = 1,
                                        .ticket = {0x21, [15] = 0x2f},
                                        .place = {{[10] = 0xff, 0xff, 192, 0, 2, 1}, 0x3132}}};
    uint8_t bytes[PEAL_ENDPOINT_MAX];

    for (int round = 0; round < 2; round++) {
        const size_t length = OK(endpoint_encode(&endpoint, bytes, sizeof bytes));
        check_round_trip(SAMPLES "endpoint-tcp.hex", bytes, length);
        OK(endpoint_decode(&endpoint, bytes, length));
    }
}

Test(tcp, joining)
{
    struct tcp_request request = {
        {0x21, [15] = 0x2f}, 2, 0x30004, {{{RUNTIME_ID}, 0x50006}, 7}, 10 * PEAL_SECOND, {0x31, [15] = 0x3f},
        {0x41, [15] = 0x4f}};
    struct tcp_answer answer = {1, {0x51, [15] = 0x5f}};
    struct wire wire;

    wire_start_encoding(&wire, WIRE_JOIN);
    tcp_request_fields(&wire, &request);
    check_frame_sample(SAMPLES "tcp-join.hex", wire.bytes, wire_finish_encoding(&wire));
    wire_start_encoding(&wire, WIRE_JOINED);
    tcp_answer_fields(&wire, &answer);
    check_frame_sample(SAMPLES "tcp-joined.hex", wire.bytes, wire_finish_encoding(&wire));
}

Test(tcp, records)
{
    static const struct stream_record records[] = {
        {STREAM_STATUS, COUNTS, .immediate = 3},
        {STREAM_SEND, STREAM_INVALIDATE, .length = 0x0102, COUNTS, .immediate = 0x61626364},
        {STREAM_WRITE, STREAM_IMMEDIATE, .length = 5, COUNTS, .details.key = 0x7172737475767778,
         .details.offset = 0x8182, .details.size = 5, .details.whole = 0x9192},
        {STREAM_MASKED_COMPARE_SWAP, .length = sizeof(struct masked_operands), COUNTS, .details.size = 32},
        {STREAM_DATA, STREAM_MORE, .length = 6, COUNTS},
        {STREAM_CLOSE, COUNTS, .immediate = CLOSE_TOO_LONG},
    };
    uint8_t bytes[COUNT_OF(records) * STREAM_HEADER_MAX];
    size_t length = 0;

    for (size_t i = 0; i < COUNT_OF(records); i++)
        length += stream_record_encode(records[i], bytes + length);
    check_round_trip(SAMPLES "stream-headers.hex", bytes, length);
    for (size_t i = 0, at = 0; i < COUNT_OF(records); i++) {
        struct stream_record read = {0};
        at += OK(stream_record_decode(&read, bytes + at, length - at));
        CHECK(memcmp(&read, &records[i], sizeof read) == 0);
    }
}
