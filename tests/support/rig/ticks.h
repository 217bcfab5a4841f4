/* A feed's messages, whose length and bytes follow from their numbers. On the calling thread. */
#pragma once

#include "tests/support/end.h"

enum {
    TICK_BYTES_MAX = 4096,
};

/* The first is of the longest size, and some are empty. */
static inline size_t tick_length(uint64_t number, uint32_t longest)
{
    return longest - (number - 1) * 37 % (longest + 1);
}

static inline uint8_t tick_byte(uint64_t number, size_t index)
{
    return (uint8_t)((number >> index % 2 * 8) + index * 7);
}

static inline void ticks_publish(struct peal_feed *feed, uint32_t longest, uint64_t first, uint64_t last)
{
    uint8_t bytes[TICK_BYTES_MAX];

    for (uint64_t number = first; number <= last; number++) {
        const size_t length = tick_length(number, longest);
        for (size_t i = 0; i < length; i++)
            bytes[i] = tick_byte(number, i);
        CHECK_EQ(peal_publish(feed, bytes, length), number);
    }
}

static inline void tick_check(const struct peal_completion *message, uint32_t longest, uint64_t number)
{
    CHECK_EQ(message->number, number);
    CHECK_EQ(message->length, tick_length(number, longest));
    for (size_t i = 0; i < message->length; i++)
        CHECK(((const uint8_t *)message->data)[i] == tick_byte(number, i));
}

static inline void ticks_expect(struct end *end, uint32_t longest, uint64_t first, uint64_t last)
{
    for (uint64_t number = first; number <= last; number++) {
        const struct peal_completion message = EXPECT(end, PEAL_MESSAGE, 0);
        tick_check(&message, longest, number);
        OK(peal_release(end->queue, &message));
    }
}

static inline void ticks_expect_missed(struct end *end, uint64_t first, uint64_t last)
{
    const struct peal_completion missed = EXPECT(end, PEAL_MISSED, 0);

    CHECK_EQ(missed.number, first);
    CHECK_EQ(missed.length, last + 1 - first);
}
