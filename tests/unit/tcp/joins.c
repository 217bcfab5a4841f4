/* Who may join a channel or a link. The test speaks to a prepared channel's listener as a peer would. */
#include "tests/conformance/common.h"
#include "tests/support/process/census.h"
#include "tests/support/secret.h"

#include <poll.h>

#include "verbs/net/socket.h"
#include "verbs/tcp/join.h"

static const struct variant ring = {.name = "ring"};

static struct endpoint endpoint_of(const struct end *end)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];
    struct endpoint endpoint;

    OK(endpoint_decode(&endpoint, bytes, OK(peal_endpoint(end->runtime, end->channel, bytes, sizeof bytes))));
    return endpoint;
}

static int handshake_with(const struct end *end, struct endpoint peer)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];

    return peal_handshake(end->runtime, end->channel, bytes, OK(endpoint_encode(&peer, bytes, sizeof bytes)));
}

static struct tcp_request request_between(const struct endpoint *from, const struct endpoint *to)
{
    struct tcp_request request = {.to_poller = to->tcp.poller,
                                  .to_address = to->address,
                                  .from = {{from->runtime, from->address}, from->tcp.poller},
                                  .peer_timeout_ns = PATIENCE_NS};

    memcpy(request.ticket, to->tcp.ticket, sizeof request.ticket);
    return request;
}

static void await_socket(int fd, short events)
{
    CHECK_EQ(poll(&(struct pollfd){fd, events, 0}, 1, PATIENCE_NS / PEAL_MILLISECOND), 1);
}

/* Returns 0 with the answer, or a negative errno. The caller closes `*fd`. */
static int ask(const struct endpoint *to, struct tcp_request request, int *fd, struct tcp_answer *answer)
{
    const struct socket_address address = socket_address_of_gid(to->tcp.place.ip, to->tcp.place.port);
    struct frame_reader reader = {0};
    struct wire wire;
    int result;

    await_socket(*fd = (int)OK(socket_dial(&address, SOCK_STREAM)), POLLOUT);
    wire_start_encoding(&wire, WIRE_JOIN);
    tcp_request_fields(&wire, &request);
    OK(frame_send(*fd, &wire, -1));
    while ((result = frame_read(*fd, &reader, WIRE_JOINED, &wire)) == -EAGAIN)
        await_socket(*fd, POLLIN);
    if (result == 0)
        tcp_answer_fields(&wire, answer);
    return result;
}

static void check_turned_away(const struct endpoint *to, struct tcp_request request)
{
    struct tcp_answer answer;
    int fd;

    CHECK_EQ(ask(to, request, &fd, &answer), -ECONNRESET);
    close(fd);
}

Test(joins, a_ticket_is_good_for_its_own_channel_only)
{
    struct pair pair;
    struct end near, far;

    pair_open(&pair, ring, PAIR_OPTIONS(.prepared = true));
    pair_add_channel(&pair, PAIR_OPTIONS(.prepared = true), &near, &far);

    const struct endpoint a = endpoint_of(&pair.a), b = endpoint_of(&pair.b);
    struct tcp_request request = request_between(&a, &b);
    request.ticket[TCP_KEY_BYTES - 1] ^= 1;
    check_turned_away(&b, request);
    memcpy(request.ticket, endpoint_of(&far).tcp.ticket, TCP_KEY_BYTES);
    check_turned_away(&b, request);

    end_handshake(&pair.a, &pair.b);
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
}

Test(joins, with_a_secret_a_ticket_is_not_enough)
{
    struct pair pair;

    pair_open(&pair, ring, PAIR_OPTIONS(.prepared = true, .config.secret_file = secret_file_with(SECRET)));

    const struct endpoint a = endpoint_of(&pair.a), b = endpoint_of(&pair.b);
    check_turned_away(&b, request_between(&a, &b));
    end_handshake(&pair.a, &pair.b);
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
}

static void send_message(int fd, uint32_t address, uint64_t number)
{
    const struct stream_record record = {STREAM_SEND, .length = sizeof number, .address = address,
                                         .credits = COUNTER_ORIGIN, .acks = COUNTER_ORIGIN};
    uint8_t bytes[STREAM_HEADER_BYTES + sizeof number];

    memcpy(bytes + stream_record_encode(record, bytes), &number, sizeof number);
    CHECK_EQ(send(fd, bytes, sizeof bytes, MSG_NOSIGNAL), sizeof bytes);
}

Test(joins, a_peer_that_gives_anothers_name_gets_neither_its_link_nor_its_channels)
{
    struct pair pair;
    struct end near, far;
    struct tcp_answer answer = {0};
    int fd;

    pair_open(&pair, ring, NULL);
    CHECK_DELIVERS(&pair.a);
    pair_add_channel(&pair, PAIR_OPTIONS(.prepared = true), &near, &far);

    const struct endpoint a = endpoint_of(&pair.a), b = endpoint_of(&pair.b), offered = endpoint_of(&far);
    OK(ask(&offered, request_between(&a, &offered), &fd, &answer));
    CHECK_EQ(answer.has_link, 0);
    send_message(fd, b.address, 1);
    send_message(fd, offered.address, 2);
    EXPECT_NUMBER(&far, 2);
    close(fd);
    CHECK_EQ(EXPECT(&far, PEAL_CLOSED, -ECONNRESET).channel.id, far.channel.id);
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
}

Test(joins, a_channel_that_has_its_peer_is_not_taken_over)
{
    uint8_t bytes[STREAM_HEADER_BYTES] = {STREAM_BEAT};
    struct stream_record record = {0};
    struct tcp_answer answer;
    struct pair pair;
    int fd;

    pair_open(&pair, ring, NULL);
    CHECK_DELIVERS(&pair.a);

    const struct endpoint a = endpoint_of(&pair.a), b = endpoint_of(&pair.b);
    OK(ask(&b, request_between(&a, &b), &fd, &answer));
    send_message(fd, b.address, 1);
    while (bytes[0] == STREAM_BEAT) {
        await_socket(fd, POLLIN);
        CHECK_EQ(recv(fd, bytes, 1, 0), 1);
    }
    CHECK_EQ(recv(fd, bytes + 1, sizeof bytes - 1, 0), sizeof bytes - 1);
    CHECK_EQ(stream_record_decode(&record, bytes, sizeof bytes), STREAM_HEADER_BYTES);
    CHECK(record.type == STREAM_CLOSE && record.immediate == CLOSE_FAILED);
    close(fd);
    CHECK_DELIVERS(&pair.a);
    CHECK_DELIVERS(&pair.b);
    pair_close(&pair);
}

/* One of the two would dial, and the other waits for that. */
Test(joins, a_prepared_channel_whose_peer_has_gone_ends_in_either_part)
{
    for (uint64_t word = 0; word <= 1; word++) {
        struct pair pair;

        pair_open(&pair, ring, PAIR_OPTIONS(.prepared = true, .a.timeout_ns = word ? GLANCE_NS : 0));

        struct endpoint gone = endpoint_of(&pair.b);
        struct end survivor = alone(&pair.a);
        /* Its ticket stops being good, as after a restart on the same port. */
        gone.tcp.ticket[0] ^= 1;
        gone.runtime.words[0] = word ? UINT64_MAX : 0;
        OK(handshake_with(&survivor, gone));
        const int64_t ticket = send_number(&survivor, 1, 0);
        if (ticket != -ENOTCONN)
            CHECK_EQ(WAIT(&survivor, ticket).flags, PEAL_NEVER_SENT);
        CHECK_EQ(AWAIT_CLOSED(&survivor), word ? -ETIMEDOUT : -ECONNRESET);
        pair_close(&pair);
    }
}

/* Has `end` dial the test's listener in place of its peer's. Returns the socket, with its request read. */
static int take_dial(const struct end *end, struct endpoint peer, int listener, struct tcp_request *request)
{
    struct socket_address address = {.length = sizeof address.storage};
    struct frame_reader reader = {0};
    struct wire wire;
    int result;

    CHECK_EQ(getsockname(listener, (struct sockaddr *)&address.storage, &address.length), 0);
    peer.tcp.place.port = socket_address_port((const struct sockaddr *)&address.storage);
    peer.runtime.words[0] = 0; /* the greater end dials */
    OK(handshake_with(end, peer));
    await_socket(listener, POLLIN);

    const int fd = (int)OK(socket_accept(listener));
    while ((result = frame_read(fd, &reader, WIRE_JOIN, &wire)) == -EAGAIN)
        await_socket(fd, POLLIN);
    OK(result);
    tcp_request_fields(&wire, request);
    return fd;
}

static void send_answer(int fd, struct tcp_answer answer)
{
    struct wire wire;

    wire_start_encoding(&wire, WIRE_JOINED);
    tcp_answer_fields(&wire, &answer);
    OK(frame_send(fd, &wire, -1));
}

/* Reads a link that carries no payload, up to a goodbye. Returns its address, or 0 if the link is quiet. */
static uint32_t next_goodbye(int fd, int64_t quiet_ns)
{
    uint8_t bytes[STREAM_HEADER_MAX];
    struct stream_record record = {0};

    for (size_t count = 0; record.type != STREAM_CLOSE || count > 0;) {
        if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, (int)(quiet_ns / PEAL_MILLISECOND)) == 0)
            return 0;
        CHECK_EQ(recv(fd, &bytes[count++], 1, 0), 1);
        if (OK(stream_record_decode(&record, bytes, count)) > 0)
            count = 0;
    }
    return record.address;
}

/* An acceptor skips what comes for its channel until it has put that on the link, and only then answers. */
Test(joins, a_dialer_that_has_timed_out_says_goodbye_to_a_peer_that_was_just_accepting)
{
    struct tcp_request first = {0}, second = {0};
    struct end near, far;
    struct pair pair;

    pair_open(&pair, ring, PAIR_OPTIONS(.prepared = true, .config.peer_timeout_ns = PATIENCE_NS));
    pair_add_channel(&pair, PAIR_OPTIONS(.prepared = true, .a.timeout_ns = PEAL_SECOND), &near, &far);

    const struct socket_address address = socket_address_of_gid(endpoint_of(&pair.b).tcp.place.ip, 0);
    const int listener = (int)OK(socket_listen(&address, SOCK_STREAM));
    const int link = take_dial(&pair.a, endpoint_of(&pair.b), listener, &first);
    send_answer(link, (struct tcp_answer){0});
    send_message(link, first.from.channel.address, 1);
    EXPECT_NUMBER(&pair.a, 1);

    const int late = take_dial(&near, endpoint_of(&far), listener, &second);
    CHECK_EQ(EXPECT(&near, PEAL_CLOSED, -ETIMEDOUT).channel.id, near.channel.id);
    CHECK(socket_has_hung_up(late));
    (void)next_goodbye(link, GLANCE_NS);
    send_answer(late, (struct tcp_answer){.has_link = 1});
    CHECK_EQ(next_goodbye(link, PATIENCE_NS), second.to_address);
    close(late);
    close(link);
    close(listener);
    pair_close(&pair);
}

Test(joins, another_format_or_a_secret_at_one_end_is_refused_and_the_channel_stays_prepared)
{
    struct pair pair;

    pair_open(&pair, ring, PAIR_OPTIONS(.prepared = true));

    struct endpoint other = endpoint_of(&pair.b);
    other.tcp.has_secret = true;
    CHECK_REFUSED(handshake_with(&pair.a, other), EACCES, "secret_file");
    other.tcp.format++;
    CHECK_REFUSED(handshake_with(&pair.a, other), EPROTONOSUPPORT, "format");
    end_handshake(&pair.a, &pair.b);
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
}

Test(joins, channels_made_in_any_way_share_a_link_that_is_closed_when_unused_and_made_again)
{
    const struct pair_options ways[] = {{.listened = true}, {.listened = false}};
    struct end near[6], far[COUNT_OF(near)];
    struct pair pair;

    pair_open(&pair, ring, PAIR_OPTIONS(.prepared = true, .config.peer_timeout_ns = 2 * PEAL_SECOND));

    const int64_t without = census_descriptors();
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT_OF(near); i++) {
            pair_add_channel(&pair, &ways[(i + round) % 2], &near[i], &far[i]);
            CHECK_DELIVERS(&near[i]);
        }
        AWAIT(census_descriptors() == without + 2, end_step(&pair.a));
        for (size_t i = 0; i < COUNT_OF(near); i++) {
            OK(peal_disconnect(near[i].runtime, near[i].channel, 0));
            EXPECT(&near[i], PEAL_CLOSED, 0);
            EXPECT(&far[i], PEAL_CLOSED, -ESHUTDOWN);
        }
        AWAIT(census_descriptors() == without, end_step(&pair.a));
    }
    pair_close(&pair);
}

Test(joins, a_peer_cannot_keep_a_link_that_has_no_channel)
{
    const uint8_t beat = STREAM_BEAT;
    struct tcp_answer answer;
    struct pair pair;
    int fd;

    pair_open(&pair, ring, PAIR_OPTIONS(.prepared = true, .config.peer_timeout_ns = PEAL_SECOND));

    const struct endpoint a = endpoint_of(&pair.a), b = endpoint_of(&pair.b);
    OK(peal_disconnect(pair.b.runtime, pair.b.channel, 0));
    EXPECT(&pair.b, PEAL_CLOSED, 0);
    OK(ask(&b, request_between(&a, &b), &fd, &answer));
    AWAIT(send(fd, &beat, sizeof beat, MSG_NOSIGNAL) < 0 && errno != EAGAIN, end_idle(&pair.b, GLANCE_NS));
    close(fd);
    pair_close(&pair);
}

Test(joins, device_names_an_interface)
{
    struct peal_runtime *runtime;

    CHECK_REFUSED(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_TCP, .device = "absent0"), &runtime),
                  ENODEV, "interface \"absent0\"");
    CHECK_REFUSED(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_TCP, .port = 1), &runtime), EOPNOTSUPP,
                  "tcp provider has no port");
}
