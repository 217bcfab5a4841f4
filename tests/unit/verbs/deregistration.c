/* When a device refuses to end an MR, the caller is told, and the memory is neither freed nor reused. */
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/concurrent.h"
#include "tests/support/process/sanitizer.h"
#include "tests/unit/support/lab.h"

enum {
    MRS_MAX = 64,
};

static bool is_mapped(uintptr_t address)
{
    return msync((void *)(address - address % sysconf(_SC_PAGESIZE)), 1, MS_ASYNC) == 0;
}

static void skip_if_leaks_are_checked(void)
{
    if (ADDRESS_SANITIZED)
        cr_skip_test("libibverbs never frees its record of an MR that the driver has refused to end");
}

NIC_TEST(deregistration, a_region_stays_until_a_later_call_succeeds)
{
    pair_open(pair, DIRECT, NULL);
    const struct memory memory = end_alloc(b, 8, PEAL_REMOTE_WRITE);
    const struct peal_remote remote = end_import(a, memory);

    nic->fail_calls(NIC_CALL_DEREG_MR, 1, EIO);
    CHECK_REFUSED(peal_deregister(b->runtime, memory.region, PEAL_FOREVER), EIO, "mlx5_0 cannot deregister");
    DONE(a, peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0));
    CHECK_EQ(*memory.bytes, 'x');
    CHECK_EQ(peal_send(b->queue, b->channel, whole(memory), 0, 0), -ESTALE);

    OK(peal_deregister(b->runtime, memory.region, PEAL_FOREVER));
    CHECK(!is_mapped((uintptr_t)memory.bytes));
    CHECK_EQ(WAIT(a, peal_write_copy(a->queue, remote, 0, "y", 1, 0, 0)).status, -EACCES);
}

/* Whatever the driver's errno, the result must not read as "try again soon" or "it is gone". */
NIC_TEST(deregistration, a_grant_stays_and_holds_its_region_until_a_later_call_succeeds)
{
    pair_open(pair, DIRECT, NULL);
    const struct memory memory = end_alloc(b, 8, 0);
    const struct granted granted = end_import_grant(a, whole(memory), PEAL_REMOTE_WRITE);

    nic->fail_calls(NIC_CALL_DEREG_MR, 1, EBUSY);
    CHECK_REFUSED(peal_revoke(b->runtime, granted.grant, PEAL_FOREVER), EIO, "busy");
    CHECK_REFUSED(peal_deregister(b->runtime, memory.region, PEAL_FOREVER), EBUSY, "grants");
    end_revoke(b, granted.grant);
    CHECK_EQ(WAIT(a, peal_write_copy(a->queue, granted.remote, 0, "y", 1, 0, 0)).status, -EACCES);
    end_deregister(b, memory.region);
}

NIC_TEST(deregistration, plain_keys_must_end_too)
{
    pair_open(pair, DIRECT, NULL);
    const struct memory memory = end_alloc(b, 8, PEAL_REMOTE_WRITE);
    const uint32_t key = end_region_info(b, memory.region).rkey;

    nic->fail_calls(NIC_CALL_DEREG_MR, 1, EIO);
    CHECK_EQ(peal_deregister(b->runtime, memory.region, PEAL_FOREVER), -EIO);
    OK(nic->describe_mr(key, &(struct nic_mr_info){0}));
    CHECK(is_mapped((uintptr_t)memory.bytes));
    end_deregister(b, memory.region);
    CHECK_EQ(nic->describe_mr(key, &(struct nic_mr_info){0}), -ENOENT);
}

static void ask_for_plain_keys(void *argument)
{
    const struct end *end = argument;
    struct peal_region region;

    CHECK_EQ(peal_domain_regions(end->runtime, 1, &region, 1), 1);
    end_region_info(end, region);
}

NIC_TEST(deregistration, it_waits_for_plain_keys_that_are_being_made)
{
    struct worker asker;

    pair_open(pair, DIRECT, NULL);
    const struct memory memory = end_alloc(b, 8, PEAL_REMOTE_WRITE);

    OK(nic->hold(NIC_ALL, NIC_HOLD_REGISTRATION));
    worker_start(&asker, ask_for_plain_keys, b);
    AWAIT(nic_counters_of(NIC_ALL).held_registrations == 1, continue);
    CHECK_EQ(peal_deregister(b->runtime, memory.region, 10 * PEAL_MILLISECOND), -ETIME);
    OK(nic->release(NIC_ALL, NIC_HOLD_REGISTRATION));
    worker_join(&asker, NULL);
    end_deregister(b, memory.region);
}

NIC_TEST(deregistration, a_channel_whose_credit_words_stay_open_keeps_its_slot)
{
    struct peal_channel channel;

    skip_if_leaks_are_checked();
    pair_open(pair, DIRECT, PAIR_OPTIONS(.no_events = true, .config.max_channels = 2));
    OK(peal_prepare(b->runtime, NULL, &channel));
    const uint64_t failed = nic_counters_of(NIC_ALL).failed_calls;

    nic->fail_calls(NIC_CALL_DEREG_MR, 1, EIO);
    OK(peal_disconnect(b->runtime, channel, 0));
    AWAIT(nic_counters_of(NIC_ALL).failed_calls > failed, end_step(b));
    end_idle(b, GLANCE_NS);
    CHECK_REFUSED(peal_prepare(b->runtime, NULL, &channel), ENOSPC, "max_channels");
}

NIC_TEST(deregistration, a_runtime_that_closes_keeps_all_such_memory_and_says_so)
{
    uintptr_t addresses[MRS_MAX];
    uint32_t keys[MRS_MAX];
    size_t count = 0;

    skip_if_leaks_are_checked();
    pair_open(pair, RING, PAIR_OPTIONS(.b.flags = PEAL_SHARED_POOL));
    end_alloc(a, 8, 0);
    for (size_t left = nic->list_mrs(keys, MRS_MAX); left > 0; left--) {
        struct nic_mr_info mr;
        OK(nic->describe_mr(keys[left - 1], &mr));
        if (!(mr.access & IBV_ACCESS_REMOTE_WRITE))
            addresses[count++] = mr.address;
    }
    CHECK(count >= 5); /* two queues, receive buffers, a pool and the region */

    nic->fail_calls(NIC_CALL_DEREG_MR, UINT_MAX, EIO);
    CHECK_REFUSED(peal_shutdown(a->runtime, 0), EIO, "deregister");
    CHECK_REFUSED(peal_shutdown(b->runtime, 0), EIO, "deregister");
    nic->fail_calls(NIC_CALL_DEREG_MR, 0, 0);
    *pair = (struct pair){0};
    while (count > 0)
        CHECK(is_mapped(addresses[--count]));
}

NIC_TEST(deregistration, a_grant_that_outlasts_its_runtime_keeps_its_regions_memory)
{
    skip_if_leaks_are_checked();
    pair_open(pair, RING, NULL);
    struct end owner = END();
    const struct memory memory = end_alloc(&owner, 8, 0);
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    struct peal_grant grant;

    /* It is refused for want of room once it has been registered. */
    nic->fail_calls(NIC_CALL_DEREG_MR, 1, EIO);
    CHECK_REFUSED(peal_grant(owner.runtime, whole(memory), REMOTE_ALL, descriptor, 8, &grant), ENOSPC,
                  "bytes");
    CHECK_EQ(peal_shutdown(owner.runtime, 0), -EIO);
    CHECK(is_mapped((uintptr_t)memory.bytes));
}

/* The kernel has then ended every MR itself, and refuses every command. */
Test(deregistration, a_device_that_is_gone_holds_no_memory)
{
    skip_if_leaks_are_checked();
    CHECK_EQ(setenv("PEAL_TEST_PROVIDER", "verbs", 1), 0);
    struct end end = END();
    const struct memory memory = end_alloc(&end, 8, PEAL_REMOTE_WRITE);

    CHECK_EQ(nic->raise_event(NIC_ALL, IBV_EVENT_DEVICE_FATAL), 0);
    end_deregister(&end, memory.region);
    CHECK(!is_mapped((uintptr_t)memory.bytes));
    OK(peal_shutdown(end.runtime, 0));
}
