/* Unpredictable numbers, for keys, generations and packet sequence numbers. */
#ifndef PEAL_VERBS_OS_RANDOM_H
#define PEAL_VERBS_OS_RANDOM_H

#include <stdint.h>

uint64_t random_u64(void);

#endif
