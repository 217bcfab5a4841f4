/* A mix of sizes, as --mix gives it, and the draw of one size from it. Both ends of a test draw alike. */
#pragma once

#include "perf/common/text.h"

enum {
    MIX_MAX = 16,
    /* The draws run from 0 to this, less one. A prime, so that no ring's wrap meets the same draw again. */
    MIX_PERIOD = 4093,
};

struct mix {
    uint32_t count;
    uint32_t sizes[MIX_MAX];
    uint16_t ends[MIX_MAX]; /* a size's share of MIX_PERIOD, with the shares before it */
};

/* `text` is a list such as "64:7,256:2,4K": sizes, each with a weight that is 1 by default. */
enum status mix_parse(const char *text, struct mix *mix);
uint64_t mix_largest(const struct mix *mix);
double mix_mean(const struct mix *mix);

static inline struct mix mix_of_one(uint64_t size)
{
    return (struct mix){1, {(uint32_t)size}, {MIX_PERIOD}};
}

/* The fifth power permutes the draws, so the shares are exact and the order has no short pattern. */
static inline uint64_t mix_size(const struct mix *mix, uint64_t draw)
{
    const uint64_t place = draw * draw * draw * draw * draw % MIX_PERIOD;
    uint32_t i = 0;

    while (place >= mix->ends[i])
        i++;
    return mix->sizes[i];
}
