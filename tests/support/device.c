/* Asks about the device under test, once in each process. */
#include "tests/support/device.h"

#include <pthread.h>

static struct peal_capabilities can = {.size = sizeof can};
static bool has_pools = true;

static void ask(void)
{
    const struct peal_device_query query = {.size = sizeof query,
                                            .target = test_config((struct peal_config){0}).device};
    struct peal_device_attributes attributes = {.size = sizeof attributes};
    struct peal_device_choice choice = {.size = sizeof choice};

    if (!test_on_nic()) {
        OK(peal_capabilities(NULL, test_provider(), &can));
        return;
    }
    CHECK(OK(peal_device_find(&query, &choice, 1)) > 0);
    OK(peal_capabilities(choice.name, test_provider(), &can));
    OK(peal_device_attributes(choice.name, &attributes));
    has_pools = attributes.max_srq > 0 || !test_on_rc();
}

static void ask_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, ask);
}

bool test_has_atomics(void)
{
    ask_once();
    return can.flags & PEAL_CAN_ATOMICS;
}

bool test_device_has_windows(void)
{
    ask_once();
    return can.flags & PEAL_CAN_WINDOWS;
}

bool test_has_windows(void)
{
    return test_device_has_windows() && !test_is_dc();
}

bool test_has_own_qp(void)
{
    return test_on_rc() && !test_is_dc();
}

bool test_has_own_buffers(void)
{
    return !test_is_dc();
}

bool test_has_pools(void)
{
    ask_once();
    return has_pools;
}

uint32_t test_max_slices(void)
{
    ask_once();
    return can.max_slices;
}
