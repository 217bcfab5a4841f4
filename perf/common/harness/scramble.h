/* Scrambles 64 bits one to one, with SplitMix64's constants. Over a counter it is a random stream. */
#pragma once

#include <stdint.h>

static inline uint64_t scramble(uint64_t bits)
{
    bits = (bits + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}
