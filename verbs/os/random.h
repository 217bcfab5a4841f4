/* Unpredictable numbers, for keys, generations and packet sequence numbers. */
#pragma once

#include <stdint.h>

uint64_t random_u64(void);
