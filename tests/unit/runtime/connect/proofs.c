/* Secret files, and what a listener, a client and a shm listener make of frames that prove nothing. */
#include <inttypes.h>
#include <poll.h>

#include "runtime/connect/handshake/address.h"
#include "runtime/connect/handshake/greeting.h"
#include "tests/support/secret.h"
#include "tests/unit/runtime/connect/server.h"
#include "verbs/os/pages.h"
#include "verbs/shm/link_table.h"

static int open_with(const char *path)
{
    const struct peal_config config = test_config((struct peal_config){.secret_file = path});
    struct peal_runtime *runtime;

    return peal_open(&config, &runtime);
}

Test(proofs, a_file_that_holds_no_good_secret_is_refused)
{
    CHECK_REFUSED(open_with(secret_file_with("")), EINVAL, "is empty");
    CHECK_REFUSED(open_with(secret_file_with("\r\n")), EINVAL, "is empty");
    CHECK_REFUSED(open_with(secret_file_with("fifteen bytes..\n")), EINVAL, "too short");
    CHECK_REFUSED(open_with("/dev/zero"), EINVAL, "too long");
    CHECK_REFUSED(open_with("/no/such/file"), ENOENT, "secret_file /no/such/file");
    CHECK_REFUSED(open_with("/"), EISDIR, "secret_file /");
}

/* A listener that holds requests, and a client, with one secret. The test carries the frames between them. */
struct stage {
    struct end server, client;
    struct peal_listener *listener;
    struct address real;
    int relay;
    char relay_address[ADDRESS_TEXT_MAX];
};

struct recording {
    uint8_t bytes[WIRE_MAX_BYTES];
    size_t length;
};

static void await_input(int fd)
{
    CHECK_EQ(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, PATIENCE_NS / PEAL_MILLISECOND), 1);
}

static struct recording record(int fd)
{
    struct frame_reader reader = {0};
    struct recording frame;
    struct wire wire;
    int result;

    do
        await_input(fd);
    while ((result = frame_read(fd, &reader, WIRE_ANY, &wire)) == -EAGAIN);
    OK(result);
    frame.length = (size_t)OK(wire_frame_length(wire.bytes, WIRE_ANY));
    memcpy(frame.bytes, wire.bytes, frame.length);
    return frame;
}

static void play(int fd, const struct recording *frame)
{
    CHECK_EQ(poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, PATIENCE_NS / PEAL_MILLISECOND), 1);
    CHECK_EQ(send(fd, frame->bytes, frame->length, MSG_NOSIGNAL), frame->length);
}

static struct recording pass_on(int from, int to)
{
    const struct recording frame = record(from);

    play(to, &frame);
    return frame;
}

static void stage_open(struct stage *stage)
{
    struct sockaddr_storage bound;
    socklen_t length = sizeof bound;
    struct address relay;

    *stage = (struct stage){end_with_secret(SECRET), .client = end_with_secret(SECRET)};
    OK(peal_listen(stage->server.runtime, test_address(), NULL, &stage->listener));
    OK(address_parse(&stage->real, peal_listener_address(stage->listener)));
    OK(address_resolve(&stage->real));
    snprintf(stage->relay_address, sizeof stage->relay_address, "%s%s", test_address(),
             stage->real.scheme == SCHEME_SHM ? "-relay" : "");
    OK(address_parse(&relay, stage->relay_address));
    OK(address_resolve(&relay));
    stage->relay = (int)OK(socket_listen(relay.choices, SOCK_STREAM));
    CHECK_EQ(getsockname(stage->relay, (struct sockaddr *)&bound, &length), 0);
    address_describe(&relay, (struct sockaddr *)&bound, stage->relay_address);
}

static void stage_close(struct stage *stage)
{
    close(stage->relay);
    peal_close(stage->client.runtime);
    peal_close(stage->server.runtime);
}

static int socket_to_listener(const struct stage *stage)
{
    return (int)OK(socket_dial(stage->real.choices, SOCK_STREAM));
}

static int socket_from_client(struct stage *stage)
{
    OK(peal_connect_async(
        stage->client.runtime, stage->relay_address,
        PEAL_CHANNEL_OPTIONS(.queue = stage->client.queue, .private_data = "password", .private_length = 8),
        &stage->client.channel));
    await_input(stage->relay);
    return (int)OK(accept4(stage->relay, NULL, NULL, SOCK_CLOEXEC));
}

enum {
    CHALLENGE,
    ANSWER,
    HELLO,
    WELCOME,
    FRAMES
};

static void record_handshake(struct stage *stage, struct recording frames[FRAMES])
{
    const int client = socket_from_client(stage);
    const int listener = socket_to_listener(stage);
    struct peal_request request = {.size = sizeof request};

    frames[CHALLENGE] = pass_on(client, listener);
    frames[ANSWER] = pass_on(listener, client);
    frames[HELLO] = pass_on(client, listener);
    OK(peal_next_request(stage->listener, &request, PATIENCE_NS));
    OK(peal_accept(stage->listener, &request, NULL, &stage->server.channel));
    frames[WELCOME] = pass_on(listener, client);
    EXPECT(&stage->client, PEAL_CONNECTED, 0);
    OK(peal_disconnect(stage->client.runtime, stage->client.channel, 0));
    CHECK_EQ(NEXT(&stage->client).kind, PEAL_CLOSED);
    close(client);
    close(listener);
}

static void check_listener_refuses(struct stage *stage, int fd, const char *cause)
{
    const struct recording refusal = record(fd);
    struct peal_request request = {.size = sizeof request};
    struct private_data data;
    struct wire wire;

    OK(wire_start_decoding(&wire, WIRE_WELCOME, refusal.bytes, refusal.length));
    CHECK_REFUSED(greeting_decode(&wire, NULL, &data), EACCES, cause);
    check_dropped(fd);
    CHECK_EQ(peal_next_request(stage->listener, &request, 0), -ETIME);
}

/* The client must hang up without another byte. */
static void check_client_refuses(struct stage *stage, int fd)
{
    uint8_t byte;

    EXPECT(&stage->client, PEAL_CLOSED, -EACCES);
    await_input(fd);
    CHECK_EQ(recv(fd, &byte, 1, 0), 0);
    close(fd);
}

Test(proofs, a_recorded_handshake_shows_nothing_and_cannot_be_replayed)
{
    static struct recording frames[FRAMES];
    struct stage stage;

    stage_open(&stage);
    record_handshake(&stage, frames);
    for (int i = 0; i < FRAMES; i++) {
        CHECK(!memmem(frames[i].bytes, frames[i].length, "password", 8));
        CHECK(!memmem(frames[i].bytes, frames[i].length, "peal\1\1", 6));
    }

    int fd = socket_to_listener(&stage);
    play(fd, &frames[CHALLENGE]);
    (void)record(fd);
    play(fd, &frames[HELLO]);
    check_listener_refuses(&stage, fd, "replay");

    fd = socket_from_client(&stage);
    (void)record(fd);
    play(fd, &frames[ANSWER]);
    check_client_refuses(&stage, fd);
    stage_close(&stage);
}

Test(proofs, a_frame_is_no_good_in_the_other_direction)
{
    struct stage stage;

    stage_open(&stage);
    int client = socket_from_client(&stage);
    (void)pass_on(client, client);
    check_client_refuses(&stage, client);

    client = socket_from_client(&stage);
    const int listener = socket_to_listener(&stage);
    (void)pass_on(client, listener);
    const struct recording answer = pass_on(listener, client);
    (void)pass_on(client, client);
    check_client_refuses(&stage, client);
    play(listener, &answer);
    check_listener_refuses(&stage, listener, "not sealed");
    stage_close(&stage);
}

Test(proofs, a_greeting_that_is_not_sealed_is_refused_after_a_good_challenge)
{
    const struct endpoint endpoint = {.fabric = FABRIC_SHM, .shm.format = SHM_FORMAT};
    struct stage stage;

    stage_open(&stage);
    const int client = socket_from_client(&stage);
    const int listener = socket_to_listener(&stage);
    (void)pass_on(client, listener);
    (void)pass_on(listener, client);
    (void)record(client);
    OK(greeting_send(client, NULL, WIRE_WELCOME, &endpoint, NULL, NULL));
    check_client_refuses(&stage, client);
    OK(greeting_send(listener, NULL, WIRE_HELLO, &endpoint, NULL, NULL));
    check_listener_refuses(&stage, listener, "not sealed");
    stage_close(&stage);
}

Test(proofs, a_listener_hands_a_region_only_to_a_holder_of_the_secret)
{
    struct end owner = end_with_secret(SECRET);
    const struct memory memory = end_alloc(&owner, 64, REMOTE_ALL | PEAL_SHARED);
    static const struct {
        const char *secret;
        int error;
    } clients[] = {{SECRET, 0}, {OTHER_SECRET, -EACCES}, {NULL, -ECONNRESET}};
    static struct descriptor descriptor;
    uint8_t bytes[256];

    OK(descriptor_decode(&descriptor, bytes,
                         OK(peal_export(owner.runtime, memory.region, bytes, sizeof bytes))));
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        struct end client = end_with_secret(clients[i].secret);
        const int memfd =
            shm_listener_fetch_region(&client.runtime->set.domains.all[DOMAIN_SHM], &descriptor.runtime,
                                      geteuid(), descriptor.shm_key, PART_BYTES);

        CHECK_EQ(MIN(memfd, 0), clients[i].error);
        if (memfd >= 0)
            close(memfd);
        peal_close(client.runtime);
    }
    peal_close(owner.runtime);
}

static struct socket_address shm_listener_of(const struct runtime_id *id)
{
    char name[40];

    snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64, id->words[0], id->words[1]);
    return socket_abstract_address("peal/runtime/%s", name);
}

/* A shm listener that takes an offer dials back, so the test has a shm listener too. Returns whether that was
 * dialed. */
static bool is_taken(const struct runtime_id *shm_listener, const struct runtime_id *from, struct wire *offer,
                     int memfd)
{
    const struct socket_address own = shm_listener_of(from);
    struct pollfd outcomes[] = {
        {.fd = (int)OK(socket_listen(&own, SOCK_SEQPACKET)), .events = POLLIN},
        {.fd = (int)OK(shm_listener_dial(shm_listener, geteuid())), .events = POLLRDHUP}};

    OK(frame_send(outcomes[1].fd, offer, memfd));
    CHECK(poll(outcomes, 2, PATIENCE_NS / PEAL_MILLISECOND) > 0);
    close(outcomes[0].fd);
    close(outcomes[1].fd);
    return outcomes[0].revents != 0;
}

/* Records an offer, by holding a shm listener's name before its runtime does. It is left ready to send. */
static void record_offer(const struct runtime_id *shm_listener, const struct secret *secret,
                         const struct link_offer *offer, int memfd, struct wire *wire)
{
    const struct socket_address address = shm_listener_of(shm_listener);
    const int holder = (int)OK(socket_listen(&address, SOCK_SEQPACKET));
    const int fd = (int)OK(shm_listener_dial(shm_listener, geteuid()));
    const int client = (int)OK(accept4(holder, NULL, NULL, SOCK_CLOEXEC));
    uint8_t packet[WIRE_MAX_BYTES];

    OK(shm_listener_offer(fd, secret, offer, memfd));
    OK(wire_start_decoding(wire, WIRE_ANY, packet, (size_t)OK(recv(client, packet, sizeof packet, 0))));
    wire->position = wire->end;
    close(client);
    close(fd);
    close(holder);
}

static void close_listener(void *listener)
{
    acceptor_close(&((struct shm_listener *)listener)->acceptor);
}

Test(proofs, a_listener_takes_only_a_link_that_is_signed_for_it_and_for_that_memfd)
{
    struct peal_runtime *runtime = end_with_secret(SECRET).runtime;
    struct peal_runtime *other = end_with_secret(OTHER_SECRET).runtime;
    const struct link_offer offer = {SHM_FORMAT, .from = {{(uint64_t)getpid(), 1}}};
    const struct runtime_id elsewhere = {{(uint64_t)getpid(), 2}};
    static struct wire good, misdirected, wrong, bare;
    void *areas[2];
    const int memfds[] = {(int)OK(pages_share(shm_area_bytes(), true, &areas[0])),
                          (int)OK(pages_share(shm_area_bytes(), true, &areas[1]))};

    struct shm_listener *listener = &link_table_of(&runtime->set.domains.all[DOMAIN_SHM])->listener;
    loop_call(&runtime->loop, close_listener, listener);
    record_offer(&runtime->id, runtime->secret, &offer, memfds[0], &good);
    record_offer(&elsewhere, runtime->secret, &offer, memfds[0], &misdirected);
    record_offer(&runtime->id, other->secret, &offer, memfds[0], &wrong);
    record_offer(&runtime->id, NULL, &offer, memfds[0], &bare);
    OK(shm_listener_open(listener));

    CHECK(!is_taken(&runtime->id, &offer.from, &good, memfds[1]));
    CHECK(!is_taken(&runtime->id, &offer.from, &misdirected, memfds[0]));
    CHECK(!is_taken(&runtime->id, &offer.from, &wrong, memfds[0]));
    CHECK(!is_taken(&runtime->id, &offer.from, &bare, memfds[0]));
    CHECK(is_taken(&runtime->id, &offer.from, &good, memfds[0]));
    for (int i = 0; i < 2; i++) {
        close(memfds[i]);
        pages_free(areas[i], shm_area_bytes());
    }
    peal_close(other);
    peal_close(runtime);
}
