/* What the device under test has, for tests that need more than every NIC does. shm has all of it. */
#pragma once

#include "tests/support/end.h"

bool test_has_atomics(void);
bool test_has_windows(void);
/* On a NIC, that takes an SRQ. */
bool test_has_pools(void);
/* In a send or a receive. */
uint32_t test_max_slices(void);

/* These skip a Criterion test. The `lacks` tests check that the library refuses what they skip. */
#define NEEDS_ATOMICS() NEEDS(test_has_atomics(), "the device has no atomics")
#define NEEDS_WINDOWS() NEEDS(test_has_windows(), "the device, or DC, has no memory windows")
#define NEEDS_POOLS() NEEDS(test_has_pools(), "the device has no shared receive queues")
#define NEEDS_OWN_QP() NEEDS(!test_is_dc(), "with DC a channel has no QP of its own")
#define NEEDS_OWN_BUFFERS() NEEDS(!test_is_dc(), "with DC a channel has its pool's buffers and credits")
#define NEEDS_SLICES(count) NEEDS(test_max_slices() >= (count), "the device takes too few SGEs")
#define NEEDS(condition, reason)  \
    do {                          \
        if (!(condition))         \
            cr_skip_test(reason); \
    } while (0)
