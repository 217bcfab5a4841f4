/*
 * Plays either side of the stock rping, over cm://. In each round the client names a buffer, which the server
 * reads, and then another, into which the server writes what it read. Both sides check the text.
 *
 * With --peal the peer is another copy of this program, and they connect as peal peers, at any address.
 */
#include "tests/support/pair.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    PING_BYTES = 10000, /* several packets, so that a wrong MTU shows */
};

/* Its only message, big-endian. The server's are as long, and mean "go ahead". */
struct offer {
    uint64_t address;
    uint32_t rkey;
    uint32_t length;
};

/*
 * What the stock client sends: a title, and then the characters from 'A' to 'z', starting one later each
 * round.
 */
static void write_ping(uint8_t *ping, long round)
{
    const int title = snprintf((char *)ping, PING_BYTES, "rdma-ping-%ld: ", round);

    for (long i = title; i < PING_BYTES - 1; i++)
        ping[i] = (uint8_t)('A' + (round + i - title) % ('z' - 'A' + 1));
    ping[PING_BYTES - 1] = '\0';
}

static void check_ping(const uint8_t *ping, long round)
{
    uint8_t expected[PING_BYTES];

    write_ping(expected, round);
    CHECK(memcmp(ping, expected, sizeof expected) == 0);
}

static void say(struct end *end, struct offer offer)
{
    OK(peal_send_copy(end->queue, end->channel, &offer, sizeof offer, 0, PEAL_QUIET));
}

static struct offer hear(struct end *end)
{
    const struct peal_completion message = EXPECT(end, PEAL_MESSAGE, 0);
    struct offer offer;

    CHECK_EQ(message.length, sizeof offer);
    memcpy(&offer, message.data, sizeof offer);
    OK(peal_release(end->queue, &message));
    return offer;
}

static void offer_and_wait(struct end *end, struct memory memory)
{
    struct peal_region_info info = {.size = sizeof info};

    OK(peal_region_info(end->runtime, memory.region, &info));
    say(end, (struct offer){htobe64((uintptr_t)info.address), htobe32(info.rkey), htobe32(PING_BYTES)});
    hear(end);
}

static void play_client(struct end *end, const char *address, uint32_t flags, long rounds)
{
    const struct memory source = end_alloc(end, PING_BYTES, PEAL_REMOTE_READ);
    const struct memory sink = end_alloc(end, PING_BYTES, PEAL_REMOTE_WRITE);
    const struct peal_channel_options *options =
        PEAL_CHANNEL_OPTIONS(.flags = flags, .queue = end->queue, .timeout_ns = PATIENCE_NS);
    int result;

    /* Nothing shows from outside when a stock server has begun to listen. */
    AWAIT((result = peal_connect(end->runtime, address, options, &end->channel)) != -ECONNREFUSED,
          test_sleep(5 * GLANCE_NS));
    OK(result);
    for (long round = 0; round < rounds; round++) {
        write_ping(source.bytes, round);
        offer_and_wait(end, source);
        offer_and_wait(end, sink);
        check_ping(sink.bytes, round);
    }
}

static struct peal_remote take_offer(struct end *end)
{
    const struct offer offer = hear(end);
    struct peal_remote remote;

    CHECK_EQ(be32toh(offer.length), PING_BYTES);
    OK(peal_import_verbs(end->runtime, end->channel, be64toh(offer.address), PING_BYTES, be32toh(offer.rkey),
                         &remote));
    return remote;
}

static void play_server(struct end *end, const char *address, uint32_t flags, long rounds)
{
    const struct memory ping = end_alloc(end, PING_BYTES, 0);

    OK(peal_listen(end->runtime, address, PEAL_CHANNEL_OPTIONS(.flags = flags, .queue = end->queue), NULL));
    puts("listening");
    fflush(stdout);
    end->channel = EXPECT(end, PEAL_ACCEPTED, 0).channel;
    for (long round = 0; round < rounds; round++) {
        const struct peal_remote source = take_offer(end);
        DONE(end, peal_read(end->queue, source, 0, whole(ping), 0, 0));
        check_ping(ping.bytes, round);
        say(end, (struct offer){0});

        const struct peal_remote sink = take_offer(end);
        DONE(end, peal_write(end->queue, sink, 0, whole(ping), 0, 0));
        say(end, (struct offer){0});
        OK(peal_unimport(end->runtime, source));
        OK(peal_unimport(end->runtime, sink));
    }
    CHECK_EQ(AWAIT_CLOSED(end), -ESHUTDOWN);
}

int main(int argc, char **argv)
{
    const bool is_server = argc >= 4 && strcmp(argv[1], "server") == 0;
    const bool is_client = argc >= 4 && strcmp(argv[1], "client") == 0;
    const bool is_peal = argc == 5 && strcmp(argv[4], "--peal") == 0;
    const long rounds = argc >= 4 ? strtol(argv[3], NULL, 10) : 0;

    if (!(is_server || is_client) || rounds < 1 || argc != 4 + is_peal) {
        fprintf(stderr, "usage: %s server|client ADDRESS ROUNDS [--peal]\n", argv[0]);
        return 2;
    }
    struct peal_config config = test_config((struct peal_config){0});
    struct end end = {0};

    OK(peal_config_load_env(&config));
    OK(peal_open(&config, &end.runtime));
    OK(peal_queue_open(end.runtime, NULL, &end.queue));
    (is_server ? play_server : play_client)(&end, argv[2], is_peal ? 0 : PEAL_PLAIN_PEER, rounds);
    peal_close(end.runtime);
    return 0;
}
