/* The frames that peers exchange. */
#include "verbs/net/wire.h"

#include <string.h>

#include "tests/support/suite.h"
#include "verbs/endpoint.h"

/* Users store frames, so these bytes must decode for ever. The checksum is zlib's. */
static const uint8_t stored[] = {'p', 'e', 'a', 'l', 2,  1, 0, 30, 1, 2,   3,   4,    5,    6,    7,
                                 8,   9,   10,  11,  12, 0, 0, 0,  2, 'h', 'i', 0x68, 0x2c, 0xb9, 0xf9};

struct fields {
    uint32_t narrow;
    uint64_t wide;
    uint32_t length;
    char text[4];
};

static void visit(struct wire *wire, struct fields *fields, size_t capacity)
{
    wire_u32(wire, &fields->narrow);
    wire_u64(wire, &fields->wide);
    wire_blob(wire, fields->text, &fields->length, capacity);
}

Test(wire, a_frame_has_the_documented_bytes_and_decodes_to_its_fields)
{
    struct fields fields = {0x01020304, 0x05060708090a0b0c, 2, "hi"};
    struct fields decoded = {0};
    uint8_t frame[sizeof stored];
    struct wire wire;

    wire_start_encoding(&wire, WIRE_DESCRIPTOR);
    visit(&wire, &fields, sizeof fields.text);
    CHECK_REFUSED(wire_finish_into(&wire, frame, sizeof frame - 1), ENOSPC, "30 bytes");
    CHECK_EQ(wire_finish_into(&wire, frame, sizeof frame), sizeof stored);
    CHECK(memcmp(frame, stored, sizeof stored) == 0);

    OK(wire_start_decoding(&wire, WIRE_DESCRIPTOR, stored, sizeof stored));
    visit(&wire, &decoded, sizeof decoded.text);
    OK(wire_finish_decoding(&wire));
    CHECK(decoded.narrow == fields.narrow && decoded.wide == fields.wide && decoded.length == 2);
    CHECK(strcmp(decoded.text, "hi") == 0);
}

Test(wire, every_cut_and_every_flipped_bit_is_refused)
{
    struct wire wire;

    for (size_t length = 0; length < sizeof stored; length++)
        CHECK_REFUSED(wire_start_decoding(&wire, WIRE_DESCRIPTOR, stored, length), EBADMSG, "cut short");
    for (size_t bit = 0; bit < 8 * sizeof stored; bit++) {
        uint8_t frame[2 * WIRE_MAX_BYTES] = {0};
        memcpy(frame, stored, sizeof stored);
        frame[bit / 8] ^= 1 << bit % 8;
        CHECK_REFUSED(wire_start_decoding(&wire, WIRE_DESCRIPTOR, frame, sizeof frame),
                      bit / 8 == 5 ? EPROTONOSUPPORT : EBADMSG, "descriptor");
    }
    CHECK_REFUSED(wire_start_decoding(&wire, WIRE_ENDPOINT, stored, sizeof stored), EBADMSG,
                  "not a peal endpoint");
}

Test(wire, a_reader_may_stop_early_but_never_runs_past_the_frame_or_its_own_buffer)
{
    struct fields fields = {0};
    struct wire wire;

    OK(wire_start_decoding(&wire, WIRE_DESCRIPTOR, stored, sizeof stored));
    wire_u32(&wire, &fields.narrow);
    OK(wire_finish_decoding(&wire));

    OK(wire_start_decoding(&wire, WIRE_DESCRIPTOR, stored, sizeof stored));
    visit(&wire, &fields, 1);
    CHECK_REFUSED(wire_finish_decoding(&wire), EBADMSG, "do not fit");
    CHECK_FILLED(fields.text, sizeof fields.text, 0);

    OK(wire_start_decoding(&wire, WIRE_DESCRIPTOR, stored, sizeof stored));
    visit(&wire, &fields, sizeof fields.text);
    wire_u32(&wire, &fields.narrow);
    CHECK_REFUSED(wire_finish_decoding(&wire), EBADMSG, "do not fit");
}

Test(wire, an_endpoint_keeps_every_field_and_one_out_of_range_is_refused)
{
    const struct endpoint endpoint = {
        .runtime = {{1, 2}},
        .fabric = FABRIC_ROCE,
        .domain = 3,
        .credits = 4,
        .receive_size = 5,
        .access = 6,
        .masked_sizes = 24,
        .max_message = 7,
        .nic = {0xffffff, 0xfffffe, 256, 6, 0xffff, {8, [15] = 9}, 10, 11, 12, 0xffffff, 15, 255}};
    struct endpoint other;
    uint8_t frame[PEAL_ENDPOINT_MAX];

    OK(endpoint_decode(&other, frame, OK(endpoint_encode(&endpoint, frame, sizeof frame))));
    CHECK(runtime_id_equal(&other.runtime, &endpoint.runtime));
    CHECK(other.fabric == FABRIC_ROCE && other.domain == 3 && other.credits == 4 && other.receive_size == 5);
    CHECK(memcmp(&other.nic, &endpoint.nic, offsetof(struct nic_endpoint, credit_key)) == 0);
    CHECK(other.nic.credit_key == 10 && other.nic.credit_address == 11);
    CHECK(other.access == 6 && other.masked_sizes == 24);
    CHECK(other.nic.chosen_send_psn == 12 && other.nic.chosen_receive_psn == 0xffffff);
    CHECK(other.nic.chosen_service_level == 15 && other.nic.chosen_traffic_class == 255);

    uint32_t *const limited[] = {&other.nic.qp_number,
                                 &other.nic.lid,
                                 &other.nic.mtu,
                                 &other.nic.chosen_receive_psn,
                                 &other.nic.chosen_service_level,
                                 &other.nic.chosen_traffic_class,
                                 &other.fabric};
    for (size_t i = 0; i < COUNT_OF(limited); i++) {
        struct endpoint decoded;
        other = endpoint;
        *limited[i] += limited[i] == &other.fabric ? 16 : 1;
        CHECK_EQ(endpoint_decode(&decoded, frame, OK(endpoint_encode(&other, frame, sizeof frame))),
                 limited[i] == &other.fabric ? -EPROTONOSUPPORT : -EINVAL);
    }
}

Test(wire, a_descriptor_keeps_a_key_for_every_extent_in_every_domain)
{
    struct descriptor descriptor = {{{1, 2}}, 3, (1U << DOMAINS_MAX) - 1, 4, .extent_count = 1};
    struct descriptor other;
    uint8_t frame[WIRE_MAX_BYTES];

    for (uint32_t i = 0; i < EXTENTS_MAX; i++) {
        descriptor.extents[i] = (struct described_extent){.address = 100 + i, .length = 200 + i};
        for (uint32_t domain = DOMAIN_SHM + 1; domain < DOMAINS_MAX; domain++)
            descriptor.extents[i].keys[domain] = i << 8 | domain;
    }
    OK(descriptor_encode(&descriptor, frame, PEAL_DESCRIPTOR_MAX));

    descriptor.extent_count = EXTENTS_MAX;
    OK(descriptor_decode(&other, frame, OK(descriptor_encode(&descriptor, frame, sizeof frame))));
    CHECK(runtime_id_equal(&other.runtime, &descriptor.runtime));
    CHECK(other.flags == 3 && other.domains == descriptor.domains && other.shm_key == 4);
    CHECK_EQ(other.extent_count, EXTENTS_MAX);
    for (uint32_t i = 0; i < EXTENTS_MAX; i++) {
        CHECK(other.extents[i].address == 100 + i && other.extents[i].length == 200 + i);
        CHECK(memcmp(other.extents[i].keys, descriptor.extents[i].keys, sizeof other.extents[i].keys) == 0);
    }

    other.extent_count++;
    const int length = OK(descriptor_encode(&other, frame, sizeof frame));
    CHECK_REFUSED(descriptor_decode(&other, frame, length), EBADMSG, "damaged");
}
