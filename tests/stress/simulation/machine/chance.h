/* The one source of chance in a run, and the hash of what it led to. */
#pragma once

#include "ring/base/compiler.h"

void chance_seed(uint64_t seed);
uint64_t chance_next(void);
uint32_t below(uint32_t bound);
uint32_t between(uint32_t least, uint32_t most);
/* Never, for 0. */
bool one_in(uint32_t odds);
#define ONE_OF(...) ((const uint32_t[]){__VA_ARGS__}[below(ARRAY_LENGTH(((const uint32_t[]){__VA_ARGS__})))])

/* Two runs with the same hash did the same things at the same times. */
void trace_mix(uint64_t value);
uint64_t trace_hash(void);
