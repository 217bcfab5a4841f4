/* Atomics, on devices that reply in host order, in big-endian order, and not at all. */
#include "tests/unit/support/lab.h"

#define UNEVEN UINT64_C(0x0102030405060708)

NIC_TEST(atomics, results_are_in_host_order_and_a_misaligned_target_never_reaches_the_nic)
{
    pair_open(pair, DIRECT, NULL);
    const struct memory far = end_alloc(b, 16, REMOTE_ALL);
    const struct peal_remote remote = end_import(a, far);
    uint64_t *word = (uint64_t *)far.bytes;

    *word = UNEVEN;
    for (uint64_t offset = 1; offset < 8; offset++)
        CHECK_REFUSED(peal_fetch_add(a->queue, remote, offset, 1, 0, 0), EINVAL, "aligned");
    CHECK_EQ(DONE(a, peal_fetch_add(a->queue, remote, 0, 0xf8, 0, 0)).value, UNEVEN);
    CHECK_EQ(DONE(a, peal_compare_swap(a->queue, remote, 0, UNEVEN, 1, 0, 0)).value, UNEVEN + 0xf8);
    CHECK_EQ(DONE(a, peal_compare_swap(a->queue, remote, 0, UNEVEN + 0xf8, ~UNEVEN, 0, 0)).value,
             UNEVEN + 0xf8);
    CHECK_EQ(*word, ~UNEVEN);
    CHECK_EQ(nic_counters_of(qp_of(a)).work_requests, 3);
}

static void check_atomics_are_refused(struct pair *pair)
{
    pair_reopen(pair, DIRECT, NULL);
    struct end *a = &pair->a;
    const struct peal_remote remote = end_import(a, end_alloc(&pair->b, 8, REMOTE_ALL));

    CHECK_REFUSED(peal_fetch_add(a->queue, remote, 0, 1, 0, 0), EOPNOTSUPP, "atomics");
    CHECK_REFUSED(peal_compare_swap(a->queue, remote, 0, 0, 1, 0, 0), EOPNOTSUPP, "atomics");
    DONE(a, peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0));
}

NIC_TEST(atomics, a_device_that_replies_big_endian_or_has_none_refuses_them_at_submit)
{
    CONFIGURE(big_endian_atomics, true);
    check_atomics_are_refused(pair);
    CONFIGURE(big_endian_atomics, false);
    CONFIGURE(atomics, false);
    check_atomics_are_refused(pair);
}
