/* What the device under test has, for tests that need more than every NIC does. shm has all of it. */
#pragma once

#include "tests/support/end.h"

bool test_has_atomics(void);
bool test_device_has_windows(void);
/* These three are of the channels under test, which may have DC. */
bool test_has_windows(void);
bool test_has_own_qp(void);
/* Without them a channel is on its poller's pool, which has the runtime's shape of buffer and lends credits.
 */
bool test_has_own_buffers(void);
/* On a NIC, that takes an SRQ. */
bool test_has_pools(void);
/* In a send or a receive. */
uint32_t test_max_slices(void);

/* These skip a Criterion test. The `lacks` tests check that the library refuses what they skip. */
#define NEEDS_ATOMICS() NEEDS(test_has_atomics(), "the device has no atomics")
#define NEEDS_WINDOWS() NEEDS(test_has_windows(), "the device, or DC, has no memory windows")
#define NEEDS_POOLS() NEEDS(test_has_pools(), "the device has no shared receive queues")
#define NEEDS_OWN_BUFFERS() NEEDS(test_has_own_buffers(), "with DC every channel is on a pool")
#define NEEDS_SLICES(count) NEEDS(test_max_slices() >= (count), "the device takes too few SGEs")
#define NEEDS(condition, reason)  \
    do {                          \
        if (!(condition))         \
            cr_skip_test(reason); \
    } while (0)
