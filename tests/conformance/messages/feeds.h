/* What the tests of feeds on shm:// share. */
#pragma once

#include "tests/conformance/common.h"

#include <stdio.h>
#include <unistd.h>

/* No other process has it. A child that is forked later keeps its parent's. */
static inline const char *here(void)
{
    static char address[64];

    if (!*address)
        snprintf(address, sizeof address, "shm://feed-%d", getpid());
    return address;
}

#define FEED(end, ...) feed_open((end), PEAL_FEED_OPTIONS(__VA_ARGS__))
static inline struct peal_feed *feed_open(const struct end *end, const struct peal_feed_options *options)
{
    struct peal_feed *feed;

    OK(peal_feed_open(end->runtime, here(), options, &feed));
    return feed;
}

#define SUBSCRIBE(end, ...) subscribe((end), PEAL_SUBSCRIPTION_OPTIONS(__VA_ARGS__))
static inline struct peal_channel subscribe(const struct end *end,
                                            const struct peal_subscription_options *options)
{
    struct peal_channel subscription;

    OK(peal_subscribe(end->runtime, here(), options, &subscription));
    return subscription;
}

/* Each message holds its own number. */
static inline void publish(struct peal_feed *feed, uint64_t first, uint64_t last)
{
    for (uint64_t number = first; number <= last; number++)
        CHECK_EQ(peal_publish(feed, &number, sizeof number), number);
}

static inline struct peal_completion hold(struct end *end, uint64_t number)
{
    const struct peal_completion message = EXPECT(end, PEAL_MESSAGE, 0);

    CHECK_EQ(message.flags, PEAL_HAS_NUMBER);
    CHECK_EQ(message.number, number);
    CHECK_EQ(message.length, sizeof number);
    CHECK_EQ(number_at(message.data), number);
    return message;
}

static inline void expect_run(struct end *end, uint64_t first, uint64_t last)
{
    for (uint64_t number = first; number <= last; number++) {
        const struct peal_completion message = hold(end, number);
        OK(peal_release(end->queue, &message));
    }
}
