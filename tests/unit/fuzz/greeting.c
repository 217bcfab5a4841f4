/*
 * The frames of connecting, read from a socket in two pieces. A greeting survives a round trip, and a
 * stranger's reason for refusing is printable.
 */
#include "runtime/connect/handshake/greeting.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "tests/unit/fuzz/common/frames.h"

static int sockets[2];

static void add_seed(struct wire *wire)
{
    fuzz_seed(wire->bytes, wire_finish_encoding(wire));
}

void fuzz_start(void)
{
    const struct private_data data = {5, "hello"};
    struct wire wire;

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets) == 0);
    for (enum fabric fabric = FABRIC_SHM; fabric <= FABRIC_ROCE; fabric++) {
        const struct endpoint endpoint = sample_endpoint(fabric);
        greeting_encode(&wire, WIRE_WELCOME, &endpoint, &data);
        add_seed(&wire);
    }
    greeting_encode(&wire, WIRE_WELCOME, NULL, NULL);
    add_seed(&wire);
    error_set("not today");
    greeting_encode_refusal(&wire, -EACCES, &data, WIRE_MAX_BYTES);
    add_seed(&wire);
}

static int receive(const uint8_t *bytes, size_t length, struct endpoint *endpoint, struct private_data *data)
{
    static struct frame_reader reader;
    const size_t cut = length ? bytes[length - 1] % length : 0;
    uint8_t rest[WIRE_MAX_BYTES];

    reader.length = 0;
    REQUIRE(write(sockets[0], bytes, cut) == (ssize_t)cut);
    error_set("");

    int result =
        greeting_read(sockets[1], NULL, &reader, WIRE_WELCOME, endpoint, data, &(struct resume_greeting){0});
    REQUIRE(write(sockets[0], bytes + cut, length - cut) == (ssize_t)(length - cut));
    if (result == -EAGAIN)
        result = greeting_read(sockets[1], NULL, &reader, WIRE_WELCOME, endpoint, data,
                               &(struct resume_greeting){0});
    while (read(sockets[1], rest, sizeof rest) > 0)
        continue;
    REQUIRE(data->length <= PEAL_PRIVATE_MAX);
    return result;
}

static int check(const uint8_t *bytes, size_t length)
{
    struct endpoint endpoint;
    struct private_data data;
    struct wire first;
    struct wire second;
    const int result = receive(bytes, length, &endpoint, &data);

    for (const char *at = peal_error(); *at; at++)
        REQUIRE(isprint((unsigned char)*at));
    if (result == -EAGAIN || !is_accepted(result))
        return result;

    greeting_encode(&first, WIRE_WELCOME, &endpoint, &data);
    const size_t encoded = wire_finish_encoding(&first);
    REQUIRE(receive(first.bytes, encoded, &endpoint, &data) == 0);
    greeting_encode(&second, WIRE_WELCOME, &endpoint, &data);
    REQUIRE(wire_finish_encoding(&second) == encoded && memcmp(first.bytes, second.bytes, encoded) == 0);
    return 0;
}

void fuzz_one(const uint8_t *bytes, size_t length)
{
    struct wire wire;

    check(bytes, length);
    REQUIRE(check(wire.bytes, frame_repair(&wire, WIRE_WELCOME, bytes, length)) != -EAGAIN);
}
