/*
 * The frames of joining a feed, and of proving a secret. Each input goes to two publishers of this process,
 * of which one has a secret, and through what a subscriber does with an answer.
 */
#include "runtime/feed/joining.h"

#include <peal.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/connect/handshake/greeting.h"
#include "tests/unit/fuzz/common/frames.h"

struct publisher {
    struct peal_runtime *runtime;
    struct socket_address address;
};

static struct publisher plain, guarded;
static struct secret *secret;

static void open_publisher(struct publisher *publisher, const char *name, const char *secret_file)
{
    struct peal_feed *feed;
    char text[48];
    uid_t user;

    snprintf(text, sizeof text, "shm://fuzz-%s-%d", name, getpid());
    REQUIRE(
        peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .direct_pollers = 1, .secret_file = secret_file),
                  &publisher->runtime) == 0);
    REQUIRE(peal_feed_open(publisher->runtime, text, PEAL_FEED_OPTIONS(.history = 1), &feed) == 0);
    REQUIRE(feed_address_read(text, NULL, &publisher->address, &user) == 0);
}

static void close_publishers(void)
{
    peal_close(plain.runtime);
    peal_close(guarded.runtime);
}

static int dial(const struct publisher *publisher)
{
    const int fd = socket_dial(&publisher->address, SOCK_SEQPACKET);

    REQUIRE(fd >= 0);
    return fd;
}

/* Every frame has an answer. Returns whether the ring came with it. */
static bool exchange(int fd, const uint8_t *bytes, size_t length, struct wire *answer)
{
    int memfd;

    REQUIRE(send(fd, bytes, length, MSG_NOSIGNAL) == (ssize_t)length);
    REQUIRE(TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1)) == 1);
    REQUIRE(packet_read(fd, answer, &memfd) == 0);
    if (memfd >= 0)
        close(memfd);
    return memfd >= 0;
}

static bool is_given_ring(int fd, const uint8_t *bytes, size_t length)
{
    struct wire answer;
    const bool is_given = exchange(fd, bytes, length, &answer);

    REQUIRE(is_given || answer.type == WIRE_CHALLENGE ||
            (answer.type == WIRE_WELCOME && !ACCEPTS(greeting_take_open_refusal(&answer))));
    socket_close(fd);
    return is_given;
}

static int dial_with_proof(struct session *session)
{
    const int fd = dial(&guarded);
    struct wire challenge;
    struct wire answer;

    REQUIRE(session_challenge(session, &challenge) == 0);
    REQUIRE(!exchange(fd, challenge.bytes, wire_finish_encoding(&challenge), &answer));
    REQUIRE(greeting_check_answer(session, secret, feed_binding(&guarded.address), &answer) == 0);
    return fd;
}

/* No frame of a stranger's gets the guarded ring, passes for a proof, or unseals. */
static void try_frame(const uint8_t *bytes, size_t length)
{
    const struct binding binding = feed_binding(&guarded.address);
    struct feed_shape shape = {0};
    struct session session;
    struct wire frame;

    REQUIRE(!is_given_ring(dial(&guarded), bytes, length));
    REQUIRE(!is_given_ring(dial_with_proof(&session), bytes, length));
    if (!ACCEPTS(wire_start_decoding(&frame, WIRE_ANY, bytes, length)))
        return;

    struct wire copy = frame;
    REQUIRE(!ACCEPTS(session_unseal(&session, WIRE_FEED, &copy)));
    copy = frame;
    REQUIRE(!ACCEPTS(greeting_check_answer(&session, secret, binding, &copy)));
    copy = frame;
    REQUIRE(!secret_verify(secret, binding, &copy));
    feed_shape_fields(&frame, &shape);
    if (ACCEPTS(feed_shape_check(shape)))
        REQUIRE(feed_bytes(shape) / shape.history > shape.message_size);
}

/* A request fares the same sealed as bare. Fields behind the known ones are a later release's. */
static void try_request(const uint8_t *bytes, size_t length)
{
    struct session session;
    struct wire wire;
    const size_t bare_length = frame_repair(&wire, WIRE_SUBSCRIBE, bytes, MIN(length, 512));
    const bool is_sound = is_given_ring(dial(&plain), wire.bytes, bare_length);
    const int fd = dial_with_proof(&session);

    REQUIRE(is_sound == (bare_length >= FRAMING_BYTES + sizeof(struct join_request) &&
                         memcmp(bytes + WIRE_HEADER_BYTES, (uint8_t[]){0, 0, 0, FEED_FORMAT}, 4) == 0));
    wire_start_encoding(&wire, WIRE_SUBSCRIBE);
    if (bare_length > FRAMING_BYTES)
        wire_bytes(&wire, (void *)(bytes + WIRE_HEADER_BYTES), bare_length - FRAMING_BYTES);
    session_seal(&session, &wire);
    REQUIRE(is_given_ring(fd, wire.bytes, wire_finish_encoding(&wire)) == is_sound);
}

void fuzz_start(void)
{
    const char *path = fuzz_file("0123456789abcdef", 16);
    struct session session;
    struct wire wire;

    REQUIRE(secret_load(&secret, path) == 0);
    open_publisher(&guarded, "guarded", path);
    open_publisher(&plain, "plain", NULL);
    REQUIRE(atexit(close_publishers) == 0);
    REQUIRE(session_challenge(&session, &wire) == 0);
    fuzz_seed(wire.bytes, wire_finish_encoding(&wire));
    wire_start_encoding(&wire, WIRE_FEED);
    feed_shape_fields(&wire, &(struct feed_shape){4, 64});
    fuzz_seed(wire.bytes, wire_finish_encoding(&wire));
    for (int is_sealed = 0; is_sealed <= 1; is_sealed++) {
        wire_start_encoding(&wire, WIRE_SUBSCRIBE);
        join_request_fields(&wire, &(struct join_request){FEED_FORMAT, 1, PEAL_SECOND});
        if (is_sealed)
            session_seal(&session, &wire);
        fuzz_seed(wire.bytes, wire_finish_encoding(&wire));
    }
}

void fuzz_one(const uint8_t *bytes, size_t length)
{
    static const enum wire_type types[] = {WIRE_CHALLENGE, WIRE_SEALED, WIRE_WELCOME, WIRE_FEED};
    struct wire wire;

    /* An empty packet reads as a hang-up. */
    if (length > 0)
        try_frame(bytes, length);
    for (size_t i = 0; i < ARRAY_LENGTH(types); i++)
        try_frame(wire.bytes, frame_repair(&wire, types[i], bytes, length));
    try_request(bytes, length);
}
