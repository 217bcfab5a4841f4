/* Random numbers from the seed, and the record of what they led to. Any fiber. */
#include "tests/stress/simulation/machine/chance.h"

#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

static uint64_t state, hash;

/* SplitMix64. */
static uint64_t scramble(uint64_t value)
{
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

void chance_seed(uint64_t seed)
{
    state = scramble(seed);
}

uint64_t chance_next(void)
{
    return scramble(state += GOLDEN_RATIO);
}

uint32_t below(uint32_t bound)
{
    return (uint32_t)((chance_next() >> 32) * bound >> 32);
}

uint32_t between(uint32_t least, uint32_t most)
{
    return least + below(most - least + 1);
}

bool one_in(uint32_t odds)
{
    return odds > 0 && below(odds) == 0;
}

void trace_mix(uint64_t value)
{
    hash = scramble(hash + GOLDEN_RATIO) ^ value;
}

uint64_t trace_hash(void)
{
    return hash;
}
