/*
 * Plays either side of the stock ibv_rc_pingpong, ibv_uc_pingpong or ibv_ud_pingpong. Each sends from the
 * buffer that it receives into, so each message from it must equal the last one that it was sent.
 */
#include "tests/support/pair.h"

#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    STOCK_QKEY = 0x11111111,
    MTU_BYTES = 1024,
    /* Its endpoint is text: LID, queue pair, PSN and GID in hexadecimal, with colons between and a NUL. */
    QP_NUMBER_AT = 5,
    PSN_AT = 12,
    GID_AT = 19,
    ENDPOINT_BYTES = GID_AT + 32 + 1,
};

static bool is_ud;
/* With UD: from the side channel at first, and then from each message. */
static struct peal_datagram_address peer;

static void send_endpoint(int side_channel, const struct end *end)
{
    struct peal_verbs_endpoint ours = {.size = sizeof ours};
    char text[ENDPOINT_BYTES];

    OK(peal_endpoint_verbs(end->runtime, end->channel, &ours));
    CHECK_EQ(snprintf(text, sizeof text, "%04x:%06x:%06x:", ours.lid, ours.qp_number, ours.psn), GID_AT);
    for (size_t i = 0; i < sizeof ours.gid; i++)
        snprintf(text + GID_AT + 2 * i, 3, "%02x", ours.gid[i]);
    CHECK_EQ(write(side_channel, text, sizeof text), sizeof text);
}

static uint32_t hexadecimal(const char *text, size_t digits)
{
    char field[8] = "";
    char *rest;
    const uint32_t value = strtoul(memcpy(field, text, digits), &rest, 16);

    CHECK(rest == field + digits);
    return value;
}

static void receive_endpoint(int side_channel, const struct end *end)
{
    struct peal_verbs_endpoint theirs = {.size = sizeof theirs, .mtu = MTU_BYTES};
    char text[ENDPOINT_BYTES];

    CHECK_EQ(recv(side_channel, text, sizeof text, MSG_WAITALL), sizeof text);
    theirs.lid = hexadecimal(text, 4);
    theirs.qp_number = hexadecimal(text + QP_NUMBER_AT, 6);
    theirs.psn = hexadecimal(text + PSN_AT, 6);
    for (size_t i = 0; i < sizeof theirs.gid; i++)
        theirs.gid[i] = hexadecimal(text + GID_AT + 2 * i, 2);
    peer = (struct peal_datagram_address){.qp_number = theirs.qp_number, .lid = theirs.lid};
    memcpy(peer.gid, theirs.gid, sizeof peer.gid);
    if (!is_ud)
        OK(peal_handshake_verbs(end->runtime, end->channel, &theirs));
}

static void meet_server(const struct end *end, const struct addrinfo *address, int side_channel)
{
    CHECK_EQ(connect(side_channel, address->ai_addr, address->ai_addrlen), 0);
    send_endpoint(side_channel, end);
    receive_endpoint(side_channel, end);
    CHECK_EQ(write(side_channel, "done", sizeof "done"), sizeof "done");
}

/* Prints its port once it listens. */
static void meet_client(const struct end *end, const struct addrinfo *address, int listener)
{
    struct sockaddr_in bound = {0};
    socklen_t length = sizeof bound;
    char done[sizeof "done"];

    CHECK_EQ(bind(listener, address->ai_addr, address->ai_addrlen), 0);
    CHECK_EQ(listen(listener, 1), 0);
    CHECK_EQ(getsockname(listener, (struct sockaddr *)&bound, &length), 0);
    printf("%d\n", ntohs(bound.sin_port));
    fflush(stdout);

    const int side_channel = accept(listener, NULL, NULL);
    receive_endpoint(side_channel, end);
    send_endpoint(side_channel, end);
    CHECK_EQ(recv(side_channel, done, sizeof done, MSG_WAITALL), sizeof done);
    close(side_channel);
}

static void serve_ball(struct end *end, struct memory ball, long round)
{
    pattern_fill(ball.bytes, ball.length, round);
    ball.bytes[0] = 0; /* what its -c looks for at the start of each page */

    const struct peal_slice bytes = whole(ball);
    const struct peal_op send = {PEAL_SEND, .channel = end->channel, .slices = &bytes, .slice_count = 1,
                                 .to = is_ud ? &peer : NULL};
    DONE(end, peal_submit(end->queue, &send, 1, NULL));
}

static void check_return(struct end *end, struct memory ball)
{
    const struct peal_completion message = EXPECT(end, PEAL_MESSAGE, 0);

    CHECK_EQ(message.length, ball.length);
    CHECK(memcmp(message.data, ball.bytes, ball.length) == 0);
    if (is_ud) {
        CHECK_EQ(message.source.qp_number, peer.qp_number);
        CHECK(memcmp(message.source.gid, peer.gid, sizeof peer.gid) == 0);
        peer = message.source;
    }
    OK(peal_release(end->queue, &message));
}

int main(int argc, char **argv)
{
    const struct addrinfo numeric = {
        .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    const bool is_server = argc == 7 && strcmp(argv[1], "server") == 0;
    const bool is_client = argc == 7 && strcmp(argv[1], "client") == 0;
    const long rounds = argc == 7 ? strtol(argv[4], NULL, 10) : 0;
    struct addrinfo *address;

    if (!(is_server || is_client) || rounds < 1 || getaddrinfo(argv[2], argv[3], &numeric, &address) != 0) {
        fprintf(stderr, "usage: %s server|client IPV4_ADDRESS PORT ROUNDS rc|uc|ud BYTES\n", argv[0]);
        return 2;
    }
    struct peal_config config = test_config((struct peal_config){0});
    const int side_channel = socket(AF_INET, SOCK_STREAM, 0);
    struct end end = {0};

    OK(peal_config_load_env(&config));
    OK(peal_open(&config, &end.runtime));
    OK(peal_queue_open(end.runtime, NULL, &end.queue));
    is_ud = strcmp(argv[5], "ud") == 0;

    const uint32_t flags = is_ud ? PEAL_DATAGRAMS : strcmp(argv[5], "uc") == 0 ? PEAL_UNRELIABLE : 0;
    OK(peal_prepare(end.runtime,
                    PEAL_CHANNEL_OPTIONS(.flags = flags, .queue = end.queue, .qkey = is_ud ? STOCK_QKEY : 0),
                    &end.channel));
    const struct memory ball = end_alloc(&end, strtoul(argv[6], NULL, 10), 0);
    (is_server ? meet_client : meet_server)(&end, address, side_channel);
    freeaddrinfo(address);
    close(side_channel);

    /* What a stock client with -c sends first. */
    memset(ball.bytes + 1, 0x7b, ball.length - 1);
    for (long round = 0; round < rounds; round++) {
        if (is_server)
            check_return(&end, ball);
        serve_ball(&end, ball, round);
        if (is_client)
            check_return(&end, ball);
    }
    peal_close(end.runtime);
    return 0;
}
