/* A publisher and two subscribers on the fabric in memory. Each file of tests has its own. */
#pragma once

#include "tests/support/concurrent.h"
#include "tests/support/rig/ticks.h"
#include "tests/support/secret.h"
#include "tests/support/suite.h"

#include "tests/unit/mcast/fabric.h"

enum {
    LONGEST = 100,
};

static char address[48];
static struct peal_runtime *publisher;
static struct peal_feed *feed;
/* With a ring poller that sleeps, and with a direct one. */
static struct end ends[2];

#define each_end(end)              \
    struct end *end = ends;        \
    (end) < ends + COUNT_OF(ends); \
    (end)++

static inline void open_ends(int64_t peer_timeout_ns, const char *secret)
{
    for (each_end(end)) {
        peal_close(end->runtime);
        *end = END(.direct_pollers = end != ends, .peer_timeout_ns = peer_timeout_ns,
                   .secret_file = secret_file_with(secret));
        end->poller = end != ends;
    }
}

static inline void open_publisher(uint32_t max_channels, const char *secret)
{
    peal_close(publisher);
    publisher = RUNTIME(.direct_pollers = 1, .close_timeout_ns = PATIENCE_NS, .peer_timeout_ns = PATIENCE_NS,
                        .max_channels = max_channels, .secret_file = secret_file_with(secret));
}

/* Tests run side by side, and an address has one publisher on a host. */
static inline void set_up(void)
{
    const unsigned pid = (unsigned)getpid();

    snprintf(address, sizeof address, "mcast://239.%u.%u.%u:7000", pid >> 16, pid >> 8 & 255, pid & 255);
    open_publisher(0, NULL);
    open_ends(PATIENCE_NS, NULL);
}

static inline void tear_down(void)
{
    fabric_follow(NULL);
    for (each_end(end))
        peal_close(end->runtime);
    peal_close(publisher);
    CHECK_EQ(fabric_counts.open_qps, 0);
}

#define SUITE(name) TestSuite(name, .init = set_up, .fini = tear_down)

static inline void open_feed(uint32_t history)
{
    OK(peal_feed_open(publisher, address, PEAL_FEED_OPTIONS(.history = history, .message_size = LONGEST),
                      &feed));
}

static inline int subscribe(struct end *end, uint32_t flags)
{
    return peal_subscribe(
        end->runtime, address,
        PEAL_SUBSCRIPTION_OPTIONS(.flags = flags, .queue = end->queue, .timeout_ns = PATIENCE_NS),
        &end->channel);
}

static inline void start(uint32_t history)
{
    open_feed(history);
    for (each_end(end))
        OK(subscribe(end, PEAL_AWAIT_PUBLISHER));
    CHECK_EQ(peal_feed_subscribers(feed), 2);
}

static inline void publish(uint64_t first, uint64_t last)
{
    ticks_publish(feed, LONGEST, first, last);
}

static inline void all_expect(uint64_t first, uint64_t last)
{
    for (each_end(end))
        ticks_expect(end, LONGEST, first, last);
}

static inline void all_expect_missed(uint64_t first, uint64_t last)
{
    for (each_end(end))
        ticks_expect_missed(end, first, last);
}

static inline void all_expect_closed(int status, uint64_t position)
{
    for (each_end(end))
        CHECK_EQ(EXPECT(end, PEAL_CLOSED, status).position, position);
}

static inline enum fate lose_first_sends(const struct packet *packet, bool is_multicast)
{
    return packet->kind == PACKET_MESSAGE && is_multicast ? FATE_LOST : FATE_ARRIVES;
}

static inline enum fate do_anything(const struct packet *packet, bool is_multicast)
{
    static uint64_t state;

    (void)packet;
    (void)is_multicast;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state >> 61 <= FATE_OVERTAKES ? (enum fate)(state >> 61) : FATE_ARRIVES;
}

/* The beat has reached every member once one has it, as the fabric sends under its lock. */
static inline struct packet overhear_beat(uint64_t newest, struct ud_source *source)
{
    struct ud *witness = fabric_open(true);
    struct packet beat;

    AWAIT(fabric_receive(witness, &beat, source) && beat.kind == PACKET_BEAT && beat.number == newest,
          continue);
    fabric_close(witness);
    return beat;
}

#define OPEN(runtime, text, ...) peal_feed_open((runtime), (text), PEAL_FEED_OPTIONS(__VA_ARGS__), &feed)
#define JOIN(end, text, ...)                                                                            \
    peal_subscribe((end).runtime, (text), PEAL_SUBSCRIPTION_OPTIONS(.queue = (end).queue, __VA_ARGS__), \
                   &(end).channel)
