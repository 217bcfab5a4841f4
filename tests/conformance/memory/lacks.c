/* What only some devices have either works, or is refused by name while the channel goes on. */
#include "tests/conformance/common.h"

PAIR_TEST(lacks, atomics_work_or_are_refused_by_name)
{
    const struct memory target = end_alloc(b, 8, REMOTE_ALL);
    const struct peal_remote remote = end_import(a, target);

    if (test_has_atomics()) {
        DONE(a, peal_fetch_add(a->queue, remote, 0, 1, 0, 0));
    } else {
        CHECK_REFUSED(peal_fetch_add(a->queue, remote, 0, 1, 0, 0), EOPNOTSUPP, "a device has none");
        CHECK_REFUSED(peal_compare_swap(a->queue, remote, 0, 0, 1, 0, 0), EOPNOTSUPP, "a device has none");
    }
    CHECK_DELIVERS(a);
    CHECK_EQ(number_at(target.bytes), test_has_atomics());
}

PAIR_TEST(lacks, a_shared_pool_works_or_is_refused_by_name, .config.pool_buffers = 4,
          .config.close_timeout_ns = GLANCE_NS)
{
    const struct peal_channel_options *pooled =
        PEAL_CHANNEL_OPTIONS(.flags = PEAL_SHARED_POOL, .queue = b->queue);
    struct end near, far;

    if (test_has_pools()) {
        pair_add_channel(pair, PAIR_OPTIONS(.b = *pooled), &near, &far);
        CHECK_DELIVERS(&near);
    } else {
        CHECK_REFUSED(peal_prepare(b->runtime, pooled, &far.channel), EOPNOTSUPP, "shared receive queue");
    }
    CHECK_DELIVERS(a);
}

PAIR_TEST(lacks, windows_work_or_are_refused_by_name)
{
    struct peal_window window;
    struct peal_region region;
    void *address;

    if (test_has_windows())
        OK(peal_window_alloc(a->runtime, a->channel, &window, 1));
    else
        CHECK_REFUSED(peal_window_alloc(a->runtime, a->channel, &window, 1), EOPNOTSUPP, "memory windows");
    if (test_device_has_windows())
        OK(peal_alloc(a->runtime, 8, PEAL_WINDOWS, &address, &region));
    else
        CHECK_REFUSED(peal_alloc(a->runtime, 8, PEAL_WINDOWS, &address, &region), EOPNOTSUPP,
                      "memory windows");
    CHECK_DELIVERS(a);
}

PAIR_TEST(lacks, a_send_has_as_many_slices_as_the_device_takes_and_more_are_refused_by_name)
{
    const struct memory source = end_alloc(a, PEAL_SLICES_MAX + 1, 0);
    struct peal_slice slices[PEAL_SLICES_MAX + 1];
    struct peal_op send = {PEAL_SEND, .channel = a->channel, .slices = slices,
                           .slice_count = test_max_slices() + 1};

    for (size_t i = 0; i < COUNT_OF(slices); i++)
        slices[i] = slice(source, i, 1);
    CHECK_REFUSED(peal_submit(a->queue, &send, 1, NULL), EINVAL, "slices");
    send.slice_count--;
    DONE(a, peal_submit(a->queue, &send, 1, NULL));
    CHECK_EQ(EXPECT(b, PEAL_MESSAGE, 0).length, test_max_slices());
}
