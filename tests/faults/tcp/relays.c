/*
 * A relay on loopback stands between two ends, and so can act as either one's peer: one that sends a byte at
 * a time, or one whose records are wrong. One thread steps both direct pollers and the relay.
 */
#include "tests/faults/tcp/cases.h"
#include "tests/support/regions.h"
#include "tests/support/rig/flow_queue.h"
#include "tests/support/secret.h"

#include <endian.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/param.h>
#include <sys/socket.h>

#define SERVER_ADDRESS "tcp://127.0.0.1:18515"
#define RELAY_ADDRESS "tcp://127.0.0.1:18516"

enum {
    SERVER_PORT = 18515,
    RELAY_PORT = 18516,
    CHUNK_BYTES = 4096,
    PAGE_BYTES = 4096,
    RECEIVE_BYTES = 64,
    OPERATION_BYTES = 40,
    LONG_BYTES = 1 << 20,
    PADDING = 0x77,
};

enum side {
    CLIENT,
    SERVER
};

/* The wire's layout, as docs/formats.md gives it. */
enum {
    TYPE_BEAT = 0,
    TYPE_STATUS = 1,
    HEADER_BYTES = 32,
    AT_TYPE = 0,
    AT_FLAGS = 1,
    AT_LENGTH = 4,
    AT_ACKS = 16,
    AT_OFFSET = 40,
    AT_SIZE = 48,
    AT_WHOLE = 56,
    FLAG_IMMEDIATE = 2,
};

static struct {
    int listener;
    int fds[2]; /* to each side; -1 until the client has called */
    uint64_t bytes;
} relay;

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
}

static void relay_open(void)
{
    const struct sockaddr_in address = loopback(RELAY_PORT);

    relay.listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    CHECK_EQ(bind(relay.listener, (const struct sockaddr *)&address, sizeof address), 0);
    CHECK_EQ(listen(relay.listener, 1), 0);
    relay.fds[CLIENT] = -1;
}

static bool relay_is_called(void)
{
    const struct sockaddr_in address = loopback(SERVER_PORT);

    if (relay.fds[CLIENT] >= 0 || (relay.fds[CLIENT] = accept4(relay.listener, NULL, NULL, SOCK_CLOEXEC)) < 0)
        return relay.fds[CLIENT] >= 0;
    relay.fds[SERVER] = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK_EQ(connect(relay.fds[SERVER], (const struct sockaddr *)&address, sizeof address), 0);
    for (enum side side = CLIENT; side <= SERVER; side++)
        CHECK_EQ(setsockopt(relay.fds[side], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), 0);
    return true;
}

static size_t relay_take(enum side sender, uint8_t *bytes, size_t capacity)
{
    const ssize_t length = recv(relay.fds[sender], bytes, capacity, MSG_DONTWAIT);

    return length > 0 ? length : 0;
}

/* The receiver may have hung up. */
static void relay_give(enum side receiver, const uint8_t *bytes, size_t length)
{
    if (length > 0 && send(relay.fds[receiver], bytes, length, MSG_NOSIGNAL) == (ssize_t)length)
        relay.bytes += length;
}

static void relay_pass(enum side sender, size_t most)
{
    uint8_t bytes[CHUNK_BYTES];

    if (relay_is_called())
        relay_give(!sender, bytes, relay_take(sender, bytes, most));
}

static void relay_pass_both(size_t most)
{
    relay_pass(CLIENT, most);
    relay_pass(SERVER, most);
}

static void open_direct_flows(struct flow_queue *flows, uint32_t longest)
{
    const struct end end = TCP_END(.direct_pollers = 1, .secret_file = secret_file_with(SECRET),
                                   .peer_timeout_ns = 10 * PATIENCE_NS);

    peal_queue_close(end.queue);
    flow_queue_open_on(flows, end.runtime, longest, end.poller);
    flows->options.timeout_ns = PATIENCE_NS;
}

/* Loopback delivers within send(), and both pollers are stepped after each byte. */
static void each_byte_comes_alone(void)
{
    struct flow_queue client, server;
    struct peal_channel channel;
    struct stream stream;

    /* Payloads then come both through the connection's buffer and straight to their regions. */
    open_direct_flows(&client, 20000);
    open_direct_flows(&server, 20000);
    flow_queue_listen(&server, SERVER_ADDRESS);
    relay_open();
    OK(peal_connect_async(client.end.runtime, RELAY_ADDRESS, &client.options, &channel));
    flow_queue_adopt(&client, channel, &stream);
    stream.limit = 3 * ROUND;
    for (int64_t deadline_ns = 0; !stream_is_done(&stream);) {
        const uint64_t before = relay.bytes;

        relay_pass_both(1);
        flow_queue_step(&client, 0);
        flow_queue_step(&server, 0);
        CHECK(!stream.closed);
        if (relay.bytes != before || deadline_ns == 0)
            deadline_ns = test_now_ns() + PATIENCE_NS;
        /* The handshake is read by the control threads. */
        if (relay.bytes == before || server.accepted == 0)
            nap_before(__FILE__, __LINE__, "a byte comes", deadline_ns);
    }
    CHECK_EQ(flow_queue_heard(&server), stream.limit);
    CHECK(relay.bytes > 50000);
}

/*
 * A second channel joins the link that the first made. The listener may send there at once, while its answer
 * to the join is held up in the relay; so that answer finds the client in the middle of a payload.
 */
static void a_long_message_overtakes_the_handshake(void)
{
    struct end first = TCP_END(.direct_pollers = 1), server = TCP_END(.direct_pollers = 1), client = first;
    struct peal_channel_options options =
        *PEAL_CHANNEL_OPTIONS(.queue = server.queue, .receive_size = LONG_BYTES, .receive_depth = 2);
    const struct memory message = end_alloc(&server, LONG_BYTES, 0);
    struct peal_listener *listener;
    struct peal_completion event;

    tcp_connect(&first, &server, options);
    OK(peal_listen(server.runtime, SERVER_ADDRESS, &options, &listener));
    relay_open();
    options.queue = client.queue;
    OK(peal_connect_async(client.runtime, RELAY_ADDRESS, &options, &client.channel));
    /* The client's greeting, the listener's, and the client's join. */
    for (int i = 0; i < 3; i++) {
        const uint64_t before = relay.bytes;
        AWAIT(relay.bytes > before, (relay_pass(i % 2 ? SERVER : CLIENT, CHUNK_BYTES), end_step(&client)));
    }
    server.channel = EXPECT(&server, PEAL_ACCEPTED, 0).channel;
    pattern_fill(message.bytes, LONG_BYTES, 3);
    OK(peal_send(server.queue, server.channel, whole(message), 0, PEAL_QUIET));
    peal_flush(server.queue);

    client.peer = NULL;
    end_idle(&client, GLANCE_NS);
    AWAIT(peal_reap(client.queue, &event, 1, 0) == 1, relay_pass(SERVER, CHUNK_BYTES));
    CHECK_EQ(event.kind, PEAL_CONNECTED);
    client.peer = &server;
    event = EXPECT(&client, PEAL_MESSAGE, 0);
    CHECK_EQ(event.length, LONG_BYTES);
    CHECK_PATTERN(event.data, LONG_BYTES, 3);
}

/* A field of a record's header gets another value. */
struct edit {
    uint8_t at;
    uint8_t width;
    uint64_t value;
};

struct forgery {
    enum peal_kind kind; /* of the client's operation */
    enum side victim;    /* the client is sent a wrong reply */
    struct edit edits[2];
    size_t padding; /* bytes added */
    size_t cut;     /* bytes left off */
    bool hangs_up;
    bool follows_a_beat; /* which the victim has taken alone */
    int cause;           /* with which the victim's channel ends */
};

/* A page, between two that nothing may touch. */
static struct memory guarded_page(struct end *end)
{
    return end_register(end, test_map(3 * PAGE_BYTES) + PAGE_BYTES, PAGE_BYTES, REMOTE_ALL);
}

static void check_guards(struct memory memory, size_t used)
{
    CHECK_FILLED(memory.bytes - PAGE_BYTES, PAGE_BYTES, 0);
    CHECK_FILLED(memory.bytes + used, 2 * PAGE_BYTES - used, 0);
}

static void connect_through_relay(struct end *client, struct end *server)
{
    struct peal_channel_options options =
        *PEAL_CHANNEL_OPTIONS(.queue = server->queue, .receive_size = RECEIVE_BYTES);
    struct peal_listener *listener;
    struct peal_completion event;

    client->peer = server;
    server->peer = client;
    OK(peal_listen(server->runtime, SERVER_ADDRESS, &options, &listener));
    relay_open();
    options.queue = client->queue;
    OK(peal_connect_async(client->runtime, RELAY_ADDRESS, &options, &client->channel));
    AWAIT(peal_reap(client->queue, &event, 1, 0) == 1, (relay_pass_both(CHUNK_BYTES), end_step(server)));
    CHECK_EQ(event.kind, PEAL_CONNECTED);
    AWAIT(peal_reap(server->queue, &event, 1, 0) == 1, (relay_pass_both(CHUNK_BYTES), end_step(client)));
    CHECK_EQ(event.kind, PEAL_ACCEPTED);
    server->channel = event.channel;
}

/* Returns once a write has gone there and back, so that only whole records are left on the way. */
static void settle(struct end *client, struct peal_remote remote)
{
    const int64_t ticket = OK(peal_write_copy(client->queue, remote, 0, "", 1, 0, 0));
    int status;

    AWAIT((status = peal_wait(client->queue, ticket, NULL, 0)) != -ETIME,
          (relay_pass_both(CHUNK_BYTES), end_step(client)));
    CHECK_EQ(status, 0);
}

/* Passes on heartbeats and counts, and returns the length of the first other record. */
static size_t intercept(enum side sender, struct end *client, uint8_t *bytes)
{
    size_t length = 0;

    AWAIT(length > 0, {
        relay_pass(!sender, CHUNK_BYTES);
        end_step(client);
        length = relay_take(sender, bytes, CHUNK_BYTES);
        while (length > 0 && (bytes[AT_TYPE] == TYPE_BEAT || bytes[AT_TYPE] == TYPE_STATUS)) {
            const size_t skipped = bytes[AT_TYPE] == TYPE_BEAT ? 1 : HEADER_BYTES;
            relay_give(!sender, bytes, skipped);
            memmove(bytes, bytes + skipped, length -= skipped);
        }
    });
    /* No payload here ends in a zero, so those are heartbeats. */
    while (length > 2 * HEADER_BYTES + sizeof(uint32_t) && bytes[length - 1] == TYPE_BEAT)
        length--;
    return length;
}

static void forge(const struct forgery *forgery, struct end *client)
{
    static uint8_t bytes[3 * CHUNK_BYTES];
    const size_t length = intercept(!forgery->victim, client, bytes);

    for (const struct edit *edit = forgery->edits; edit < forgery->edits + 2; edit++)
        memcpy(bytes + edit->at, &(uint64_t){htole64(edit->value)}, edit->width);
    memset(bytes + length, PADDING, forgery->padding);
    if (forgery->follows_a_beat) {
        relay_give(forgery->victim, (uint8_t[]){TYPE_BEAT}, 1);
        end_idle(client, GLANCE_NS);
    }
    relay_give(forgery->victim, bytes, length + forgery->padding - forgery->cut);
    if (forgery->hangs_up)
        shutdown(relay.fds[forgery->victim], SHUT_WR);
}

/* The victim's channel ends, nothing is delivered or overrun, and the victim's other peer notices nothing. */
static void refuse(struct forgery forgery)
{
    const int64_t peer_timeout_ns = forgery.cause == -EHOSTDOWN ? PEAL_SECOND : 10 * PATIENCE_NS;
    struct end ends[] = {TCP_END(.direct_pollers = 1, .peer_timeout_ns = 10 * PATIENCE_NS),
                         TCP_END(.direct_pollers = 1, .peer_timeout_ns = peer_timeout_ns)};
    struct end *client = &ends[CLIENT], *victim = &ends[forgery.victim];
    struct end bystander = TCP_END(.direct_pollers = 1), beside = *victim;
    const struct memory local = guarded_page(client), theirs = guarded_page(&ends[SERVER]);
    const struct peal_slice part = slice(local, 0, OPERATION_BYTES);

    tcp_connect(&bystander, &beside, (struct peal_channel_options){0});
    connect_through_relay(client, &ends[SERVER]);
    const struct peal_remote remote = end_import(client, theirs);
    settle(client, remote);
    pattern_fill(local.bytes, OPERATION_BYTES, 1);
    pattern_fill(theirs.bytes, OPERATION_BYTES, 2);

    const int64_t ticket =
        OK(forgery.kind == PEAL_SEND    ? peal_send(client->queue, client->channel, part, 0, 0)
           : forgery.kind == PEAL_WRITE ? peal_write(client->queue, remote, 0, part, 0, 0)
           : forgery.kind == PEAL_READ  ? peal_read(client->queue, remote, 0, part, 0, 0)
                                        : peal_fetch_add(client->queue, remote, 0, 1, 0, 0));
    forge(&forgery, client);
    if (forgery.victim == CLIENT)
        CHECK(WAIT(client, ticket).flags & PEAL_MAY_ARRIVE);
    EXPECT(victim, PEAL_CLOSED, forgery.cause);
    check_guards(local, OPERATION_BYTES);
    check_guards(theirs, OPERATION_BYTES);
    CHECK_DELIVERS(&bystander);
    CHECK_DELIVERS(&beside);
    peal_close(victim->runtime);
}

/* clang-format off */
#define FORGERIES(X) \
    X(a_record_has_no_known_type, PEAL_SEND, SERVER, {{AT_TYPE, 1, 200}}, .cause = -EPROTO) \
    X(a_record_has_unknown_flags, PEAL_SEND, SERVER, {{AT_FLAGS, 1, 0x80}}, .cause = -EPROTO) \
    X(a_record_is_longer_than_any_may_be, PEAL_SEND, SERVER, {{AT_LENGTH, 4, UINT32_MAX}}, .cause = -EPROTO) \
    X(a_record_acknowledges_what_was_not_sent, PEAL_SEND, SERVER, {{AT_ACKS, 4, 12345}}, .cause = -EPROTO) \
    X(a_send_is_longer_than_its_buffer, PEAL_SEND, SERVER, {{AT_LENGTH, 4, RECEIVE_BYTES + 1}}, \
      .padding = RECEIVE_BYTES + 1 - OPERATION_BYTES, .cause = -EMSGSIZE) \
    X(a_write_has_more_bytes_than_it_claims, PEAL_WRITE, SERVER, {{AT_LENGTH, 4, 2 * PAGE_BYTES}}, \
      .padding = 2 * PAGE_BYTES - OPERATION_BYTES, .cause = -EPROTO) \
    X(a_write_is_longer_than_its_region, PEAL_WRITE, SERVER, \
      {{AT_LENGTH, 4, PAGE_BYTES + 1}, {AT_SIZE, 8, PAGE_BYTES + 1}}, \
      .padding = PAGE_BYTES + 1 - OPERATION_BYTES, .cause = -EACCES) \
    X(a_writes_range_wraps_around, PEAL_WRITE, SERVER, {{AT_OFFSET, 8, UINT64_MAX - 7}}, .cause = -EACCES) \
    X(a_write_announces_less_than_it_has, PEAL_WRITE, SERVER, \
      {{AT_FLAGS, 1, FLAG_IMMEDIATE}, {AT_WHOLE, 8, OPERATION_BYTES - 1}}, .cause = -EPROTO) \
    X(a_write_announces_bytes_before_its_region, PEAL_WRITE, SERVER, \
      {{AT_FLAGS, 1, FLAG_IMMEDIATE}, {AT_WHOLE, 8, OPERATION_BYTES + 1}}, .cause = -EACCES) \
    X(a_write_announces_a_length_that_wraps_around, PEAL_WRITE, SERVER, \
      {{AT_FLAGS, 1, FLAG_IMMEDIATE}, {AT_WHOLE, 8, UINT64_MAX}}, .cause = -EACCES) \
    X(a_read_is_longer_than_its_region, PEAL_READ, SERVER, {{AT_SIZE, 8, PAGE_BYTES + 1}}, .cause = -EACCES) \
    X(a_reads_range_wraps_around, PEAL_READ, SERVER, {{AT_SIZE, 8, UINT64_MAX}}, .cause = -EACCES) \
    X(a_reply_is_longer_than_its_read, PEAL_READ, CLIENT, {{AT_LENGTH, 4, OPERATION_BYTES + 1}}, .padding = 1, \
      .cause = -EPROTO) \
    X(a_reply_is_shorter_than_its_read, PEAL_READ, CLIENT, {{AT_LENGTH, 4, OPERATION_BYTES - 1}}, .cut = 1, \
      .cause = -EPROTO) \
    X(a_reply_is_longer_than_its_atomic, PEAL_FETCH_ADD, CLIENT, {{AT_LENGTH, 4, 8 + PAGE_BYTES}}, \
      .padding = PAGE_BYTES, .cause = -EPROTO) \
    X(the_stream_ends_in_a_header, PEAL_SEND, SERVER, .cut = OPERATION_BYTES + 1, .hangs_up = true, \
      .cause = -ECONNRESET) \
    X(the_stream_ends_in_a_message, PEAL_SEND, SERVER, .cut = 1, .hangs_up = true, .cause = -ECONNRESET) \
    X(the_stream_ends_in_a_reply, PEAL_READ, CLIENT, .cut = 1, .hangs_up = true, .cause = -ECONNRESET) \
    X(an_idle_stream_stalls_in_a_header, PEAL_SEND, SERVER, .cut = OPERATION_BYTES + HEADER_BYTES - 2, \
      .follows_a_beat = true, .cause = -EHOSTDOWN) \
    X(the_stream_stalls_in_a_write, PEAL_WRITE, SERVER, .cut = 1, .cause = -EHOSTDOWN)

#define DEFINE_CASE(name, ...) static void name(void) { refuse((struct forgery){__VA_ARGS__}); }
#define LIST_CASE(name, ...) CASE(name),

FORGERIES(DEFINE_CASE)

const struct test_case relay_cases[] = {
    CASE(each_byte_comes_alone), CASE(a_long_message_overtakes_the_handshake), FORGERIES(LIST_CASE) {0}};
/* clang-format on */
