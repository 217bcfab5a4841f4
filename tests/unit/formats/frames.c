/*
 * Each frame is written as its sample was, and the sample reads back to the same values. No two fields of a
 * frame have the same value, so that a change of order shows.
 */
#include "tests/unit/formats/sample.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "runtime/connect/cm/connection.h"
#include "runtime/connect/cm/control_qp.h"
#include "runtime/connect/handshake/greeting.h"
#include "verbs/base/error.h"
#include "verbs/shm/listener.h"

#define RUNTIME_ID .words = {0x0102030405060708, 0x1112131415161718}
#define ANY_ENDPOINT                                                                           \
    .runtime = {RUNTIME_ID}, .credits = 64, .receive_size = 4096, .masked_sizes = 8 + 16 + 32, \
    .access = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC, .peer_timeout_ns = 10 * PEAL_SECOND
#define NIC_ENDPOINT                                                                                      \
    .qp_number = 0xabcdef, .psn = 0x123456, .mtu = 1024, .read_depth = 16, .lid = 0x2a,                   \
    .gid = {[10] = 0xff, 0xff, 192, 0, 2, 1}, .credit_key = 0x21222324, .credit_address = 0x7f3132333438, \
    .chosen_send_psn = 0x414243, .chosen_receive_psn = 0x515253, .chosen_service_level = 9,               \
    .chosen_traffic_class = 104, .datagram_qp = 0x717273

static const struct endpoint on_shm = {ANY_ENDPOINT, .fabric = FABRIC_SHM, .address = 0x30004,
                                       .max_message = UINT64_MAX,
                                       .shm = {.poller = 2, .may_sleep = 1, .format = 1}};
static const struct endpoint on_later_shm = {ANY_ENDPOINT, .fabric = FABRIC_SHM, .address = 0x30004,
                                             .max_message = UINT64_MAX,
                                             .shm = {.poller = 2, .may_sleep = 1, .format = 7}};
static const struct endpoint on_roce = {ANY_ENDPOINT,           .fabric = FABRIC_ROCE, .domain = 5,
                                        .max_message = 1 << 30, .address = 0x61626364, .nic = {NIC_ENDPOINT}};
static const struct endpoint on_infiniband = {ANY_ENDPOINT,          .fabric = FABRIC_INFINIBAND,
                                              .domain = 5,           .max_message = 1 << 30,
                                              .address = 0x61626364, .nic = {NIC_ENDPOINT}};
static const struct private_data password = {4, "open"};

static void check_endpoint_written(const char *path, const struct endpoint *endpoint)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];

    check_frame_sample(path, bytes, OK(endpoint_encode(endpoint, bytes, sizeof bytes)));
}

/* What was read is right if it is written the same, since no two endpoints are. */
static void check_endpoint(const char *path, const struct endpoint *endpoint)
{
    struct endpoint read;

    check_endpoint_written(path, endpoint);
    const struct frame sample = read_frame_sample(path);
    OK(endpoint_decode(&read, sample.bytes, sample.length));
    check_endpoint_written(path, &read);
}

Test(frames, endpoints)
{
    check_endpoint(SAMPLES "endpoint-shm.hex", &on_shm);
    check_endpoint(SAMPLES "endpoint-shm-later.hex", &on_later_shm);
    check_endpoint(SAMPLES "endpoint-roce.hex", &on_roce);
    check_endpoint(SAMPLES "endpoint-infiniband.hex", &on_infiniband);

    struct endpoint offering = on_infiniband;
    offering.nic.offers = (struct nic_offers){0x15b3, 0x10000003, {0x7fff, 0x8001}};
    check_endpoint(SAMPLES "endpoint-offers.hex", &offering);

    offering.is_dc = true;
    offering.nic.dc =
        (struct dc_endpoint){0x7172737475767778, 0x0102030405060700, 0x818283840000003f, 0x11220005};
    check_endpoint(SAMPLES "endpoint-dc.hex", &offering);
}

static void check_descriptor_written(const struct descriptor *descriptor)
{
    uint8_t bytes[PEAL_DESCRIPTOR_MAX];

    check_frame_sample(SAMPLES "descriptor.hex", bytes,
                       OK(descriptor_encode(descriptor, bytes, sizeof bytes)));
}

Test(frames, descriptor)
{
    struct descriptor read;

    check_descriptor_written(&(struct descriptor){
        .runtime = {RUNTIME_ID},
        .flags = PEAL_REMOTE_READ | PEAL_REMOTE_ATOMIC,
        .domains = PEAL_DOMAIN_BIT(0) | PEAL_DOMAIN_BIT(1) | PEAL_DOMAIN_BIT(3),
        .shm_key = 0x2122232425262728,
        .extent_count = 2,
        .extents = {{0x7f0000001000, 0x3000, {[1] = 0x31323334, [3] = 0x41424344}},
                    {0x7f0000800000, 0x100000000, {[1] = 0x51525354, [3] = 0x61626364}}},
    });
    const struct frame sample = read_frame_sample(SAMPLES "descriptor.hex");
    OK(descriptor_decode(&read, sample.bytes, sample.length));
    check_descriptor_written(&read);
}

static void check_sealed(const char *path, struct wire *wire)
{
    check_frame_sample(path, wire->bytes, wire_finish_encoding(wire));
}

static void start_reading(const char *path, enum wire_type type, struct wire *wire)
{
    const struct frame sample = read_frame_sample(path);

    OK(wire_start_decoding(wire, type, sample.bytes, sample.length));
}

static void check_greeting(const char *path, enum wire_type type, const struct endpoint *endpoint,
                           const struct private_data *data)
{
    struct private_data data_read;
    struct endpoint endpoint_read;
    struct wire wire;

    greeting_encode(&wire, type, endpoint, data);
    check_sealed(path, &wire);
    start_reading(path, type, &wire);
    OK(greeting_decode(&wire, &endpoint_read, &data_read));
    greeting_encode(&wire, type, &endpoint_read, &data_read);
    check_sealed(path, &wire);
}

Test(frames, handshake)
{
    check_greeting(SAMPLES "hello.hex", WIRE_HELLO, &on_roce, &password);
    check_greeting(SAMPLES "welcome.hex", WIRE_WELCOME, &on_shm, &password);
}

Test(frames, refusal)
{
    struct private_data data;
    struct endpoint endpoint;
    struct wire wire;

    greeting_encode_refusal(&wire, refuse(ENOSPC, "the house is full"), &password, WIRE_MAX_BYTES);
    check_sealed(SAMPLES "refusal.hex", &wire);
    start_reading(SAMPLES "refusal.hex", WIRE_WELCOME, &wire);
    CHECK_REFUSED(greeting_decode(&wire, &endpoint, &data), ECONNREFUSED, "refused: the house is full");
    CHECK(data.length == password.length && memcmp(data.bytes, password.bytes, data.length) == 0);
}

static void check_next_packet(const char *path, int fd)
{
    struct wire wire;
    int passed_fd;

    CHECK_EQ(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, PATIENCE_NS / PEAL_MILLISECOND), 1);
    OK(packet_read(fd, &wire, &passed_fd));
    check_frame_sample(path, wire.bytes, wire_frame_length(wire.bytes, WIRE_ANY));
    close(fd);
}

Test(frames, ready)
{
    struct frame_reader reader = {0};
    bool has_control_socket = false;
    int fds[2];

    CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    OK(ready_send(fds[0], true));

    const int fd = dup(fds[1]);
    check_next_packet(SAMPLES "ready.hex", fds[1]);

    const struct frame sample = read_frame_sample(SAMPLES "ready.hex");
    CHECK_EQ(write(fds[0], sample.bytes, sample.length), sample.length);
    OK(ready_read(fd, &reader, &has_control_socket));
    CHECK(has_control_socket);
    close(fd);
    close(fds[0]);
}

/* The shm listener reads an offer with the function that writes it. */
Test(frames, link_offer)
{
    const struct link_offer offer = {.format = 1,
                                     .from = {RUNTIME_ID},
                                     .from_poller = 2,
                                     .to_poller = 3,
                                     .may_sleep = 0,
                                     .peer_timeout_ns = 10 * PEAL_SECOND};
    int fds[2];

    CHECK_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds), 0);
    OK(shm_listener_offer(fds[0], NULL, &offer, -1));
    check_next_packet(SAMPLES "link.hex", fds[1]);
    close(fds[0]);
}

/* A shm listener answers with the key that it was asked for. */
Test(frames, request_for_a_region)
{
    const struct frame sample = read_frame_sample(SAMPLES "map.hex");
    struct peal_runtime *runtime;

    OK(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM), &runtime));
    const int fd = OK(shm_listener_dial(&runtime->id, geteuid()));
    CHECK_EQ(write(fd, sample.bytes, sample.length), sample.length);
    check_next_packet(SAMPLES "map.hex", fd);
    peal_close(runtime);
}

Test(frames, cm_request)
{
    struct private_data data = password;
    uint32_t mtu = 1024;
    uint32_t control_qp = 0;
    struct wire wire;

    wire_start_encoding(&wire, WIRE_CM_HELLO);
    cm_connection_hello_fields(&wire, &mtu, &data, &control_qp);
    check_sealed(SAMPLES "cm-request.hex", &wire);

    mtu = 0;
    data = (struct private_data){0};
    start_reading(SAMPLES "cm-request.hex", WIRE_CM_HELLO, &wire);
    cm_connection_hello_fields(&wire, &mtu, &data, &control_qp);
    OK(wire_finish_decoding(&wire));
    CHECK_EQ(mtu, 1024);
    CHECK(memcmp(&data, &password, sizeof data) == 0);
    CHECK_EQ(control_qp, 0);

    control_qp = 0x717273;
    wire_start_encoding(&wire, WIRE_CM_HELLO);
    cm_connection_hello_fields(&wire, &mtu, &data, &control_qp);
    check_sealed(SAMPLES "cm-request-control.hex", &wire);

    control_qp = 0;
    start_reading(SAMPLES "cm-request-control.hex", WIRE_CM_HELLO, &wire);
    cm_connection_hello_fields(&wire, &mtu, &data, &control_qp);
    OK(wire_finish_decoding(&wire));
    CHECK_EQ(control_qp, 0x717273);
}

/* With the most private data there can be, so that a field which would overflow a reply shows. */
Test(frames, cm_reply)
{
    const struct private_data longest = {PEAL_PRIVATE_MAX, "as much as a caller may give"};

    check_greeting(SAMPLES "cm-reply.hex", WIRE_WELCOME, &on_roce, &longest);
    CHECK(read_frame_sample(SAMPLES "cm-reply.hex").length <= PEAL_PLAIN_ACCEPT_MAX);
}

static void check_datagram(const char *path, enum cm_message_kind kind)
{
    const struct datagram datagram = {
        .to = {RUNTIME_ID},
        .to_address = 0x81828384,
        .from_qp = 0x919293,
        .message = {kind, {{0xa1a2a3a4a5a6a7a8, 0xb1b2b3b4b5b6b7b8}}, 0xc1c2c3c4, on_roce}};
    struct datagram read = {0};
    struct wire wire;

    check_frame_sample(path, wire.bytes, datagram_encode(&wire, &datagram));

    const struct frame sample = read_frame_sample(path);
    CHECK(sample.length <= DATAGRAM_BYTES);
    CHECK(datagram_decode(&read, sample.bytes, sample.length));
    check_frame_sample(path, wire.bytes, datagram_encode(&wire, &read));
}

Test(frames, cm_datagrams)
{
    check_datagram(SAMPLES "cm-beat.hex", CM_BEAT);
    check_datagram(SAMPLES "cm-ready.hex", CM_READY);
    check_datagram(SAMPLES "cm-started.hex", CM_STARTED);
    check_datagram(SAMPLES "cm-goodbye.hex", CM_GOODBYE);
}
