/* What reaches the device when memory is registered, pinned or paged on demand. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/support/concurrent.h"
#include "tests/unit/support/lab.h"
#include "verbs/endpoint.h"

enum {
    BYTES = 256 * 1024, /* whole pages, of any size */
    ALL_PAGING = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
                 IBV_ODP_SUPPORT_ATOMIC,
};

static int try_register(struct end *end, uint32_t flags)
{
    const bool implicit = flags & PEAL_IMPLICIT;
    struct peal_region region;

    return peal_register(end->runtime, implicit ? NULL : test_map(BYTES), implicit ? 0 : BYTES, flags,
                         &region);
}

NIC_TEST(registration, the_device_gets_each_right_and_option_only_when_asked)
{
    static const struct {
        uint32_t flags;
        unsigned access;
    } cases[] = {
        {0, IBV_ACCESS_LOCAL_WRITE},
        {PEAL_READ_ONLY | PEAL_REMOTE_READ, IBV_ACCESS_REMOTE_READ},
        {PEAL_REMOTE_WRITE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE},
        {PEAL_REMOTE_ATOMIC, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC},
        {PEAL_REMOTE_ATOMIC | PEAL_CPU_ATOMICS, IBV_ACCESS_LOCAL_WRITE},
        {PEAL_RELAXED_ORDERING, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING},
        {PEAL_ON_DEMAND, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND},
    };
    uint32_t keys[64];
    struct nic_mr_info own;

    pair_open(pair, DIRECT, NULL);
    for (size_t count = nic->list_mrs(keys, COUNT_OF(keys)); count > 0; count--) {
        OK(nic->describe_mr(keys[count - 1], &own));
        CHECK_EQ(own.access & (IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_ON_DEMAND), 0);
    }
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_EQ(mr_info_of(a, end_register(a, test_map(BYTES), BYTES, cases[i].flags).region).access,
                 cases[i].access);
}

NIC_TEST(registration, a_notified_receiver_sees_the_whole_of_a_write_to_relaxed_memory)
{
    CONFIGURE(late_placement, true);
    pair_open(pair, DIRECT, NULL);
    const struct memory source = end_alloc(a, BYTES, 0);
    const struct memory target = end_alloc(b, BYTES, PEAL_REMOTE_WRITE | PEAL_RELAXED_ORDERING);
    const struct peal_slice all = whole(source);
    const struct peal_op op = {.kind = PEAL_WRITE,
                               .flags = PEAL_IMMEDIATE,
                               .remote = end_import(a, target),
                               .slices = &all,
                               .slice_count = 1};

    pattern_fill(source.bytes, BYTES, 1);
    OK(peal_submit(a->queue, &op, 1, NULL));
    EXPECT(b, PEAL_MESSAGE, 0);
    CHECK_PATTERN(target.bytes, BYTES, 1);
}

/* The peer's library would refuse these at submit, so they go by the bare key. */
NIC_TEST(registration, the_device_itself_holds_a_peer_to_a_grants_bounds_and_rights)
{
    for (int attempt = 0; attempt < 3; attempt++) {
        uint8_t bytes[PEAL_DESCRIPTOR_MAX];
        struct descriptor descriptor;
        struct peal_grant grant;
        struct peal_remote remote;

        pair_reopen(pair, DIRECT, NULL);
        const struct memory parent = end_alloc(b, 300, REMOTE_ALL);
        OK(descriptor_decode(&descriptor, bytes,
                             OK(peal_grant(b->runtime, slice(parent, 100, 100), PEAL_REMOTE_WRITE, bytes,
                                           sizeof bytes, &grant))));
        OK(peal_import_verbs(a->runtime, a->channel, descriptor.extents->address - 100, 300,
                             descriptor.extents->keys[1], &remote));
        DONE(a, peal_write_copy(a->queue, remote, 199, "", 1, 0, 0));

        const int64_t ticket = attempt < 2
                                   ? peal_write_copy(a->queue, remote, attempt ? 199 : 99, "xx", 2, 0, 0)
                                   : peal_fetch_add(a->queue, remote, 104, 1, 0, 0);
        CHECK_EQ(WAIT(a, ticket).status, -EACCES);
        CHECK_FILLED(parent.bytes, parent.length, 0);
    }
}

NIC_TEST(registration, memory_on_demand_is_neither_pinned_nor_touched_until_prefetched)
{
    const size_t pages = BYTES / sysconf(_SC_PAGESIZE);

    pair_open(pair, DIRECT, NULL);
    const uint64_t locked = nic_counters_of(NIC_ALL).locked_bytes;
    const struct memory lazy[] = {end_alloc(a, BYTES, PEAL_ON_DEMAND),
                                  end_register(a, test_map(BYTES), BYTES, PEAL_ON_DEMAND)};

    for (size_t i = 0; i < COUNT_OF(lazy); i++) {
        CHECK_EQ(test_resident_pages(lazy[i].bytes, BYTES), 0);
        OK(peal_prefetch(a->runtime, slice(lazy[i], BYTES / 2, BYTES / 2)));
        CHECK_EQ(mr_info_of(a, lazy[i].region).prefetched_bytes, BYTES / 2);
        CHECK_EQ(test_resident_pages(lazy[i].bytes, BYTES / 2), 0);
        CHECK_EQ(test_resident_pages(lazy[i].bytes + BYTES / 2, BYTES / 2), pages / 2);
        CHECK_REFUSED(peal_prefetch(a->runtime, slice(lazy[i], 1, BYTES)), ERANGE, "region");
        end_deregister(a, lazy[i].region);
        CHECK_EQ(peal_prefetch(a->runtime, whole(lazy[i])), -ESTALE);
    }

    const struct scattered several = end_scatter(a, 3, 100, PEAL_ON_DEMAND);
    const uint64_t before = nic_counters_of(NIC_ALL).prefetched_bytes;
    OK(peal_prefetch(a->runtime, slice(several.memory, 60, 200)));
    CHECK_EQ(nic_counters_of(NIC_ALL).prefetched_bytes - before, 200);
    CHECK_EQ(mr_info_of(a, several.memory.region).prefetched_bytes, 40);
    CHECK_EQ(nic_counters_of(NIC_ALL).locked_bytes, locked);
    CHECK_REFUSED(peal_prefetch(a->runtime, whole(end_alloc(a, 8, 0))), EINVAL, "pinned");
}

NIC_TEST(registration, every_operation_works_on_pages_that_were_never_touched)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.no_events = true));
    const struct memory local = end_alloc(a, 2 * BYTES, PEAL_ON_DEMAND);
    const struct memory target = end_alloc(b, 3 * BYTES, PEAL_ON_DEMAND | REMOTE_ALL);
    const struct peal_remote remote = end_import(a, target);

    pattern_fill(local.bytes, BYTES, 1);
    DONE(a, peal_write(a->queue, remote, 0, slice(local, 0, BYTES), 0, 0));
    DONE(a, peal_read(a->queue, remote, 0, slice(local, BYTES, BYTES), 0, 0));
    OK(peal_receive(b->queue, b->channel, slice(target, BYTES, BYTES), 0, 0));
    DONE(a, peal_send(a->queue, a->channel, slice(local, BYTES, BYTES), 0, 0));
    EXPECT(b, PEAL_RECEIVE, 0);
    CHECK_PATTERN(target.bytes + BYTES, BYTES, 1);
    DONE(a, peal_fetch_add(a->queue, remote, 2 * BYTES, 9, 0, 0));
    CHECK_EQ(target.bytes[2 * BYTES], 9);
}

NIC_TEST(registration, an_implicit_region_takes_addresses_for_offsets_even_of_later_mappings)
{
    struct end near;
    struct end far;

    pair_open(pair, DIRECT, NULL);
    const struct memory all = end_register(a, NULL, 0, PEAL_IMPLICIT);
    const struct memory target = end_alloc(b, BYTES, PEAL_REMOTE_READ);
    uint8_t *later = test_map(2 * BYTES);

    CHECK(mr_info_of(a, all.region).implicit);
    CHECK_EQ(mr_info_of(a, all.region).access, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND);
    pattern_fill(target.bytes, BYTES, 1);
    DONE(a, peal_read(a->queue, end_import(a, target), 0, slice(all, (uintptr_t)later, BYTES), 0, 0));
    CHECK_PATTERN(later, BYTES, 1);
    OK(peal_prefetch(a->runtime, slice(all, (uintptr_t)later + BYTES, BYTES)));
    CHECK_EQ(mr_info_of(a, all.region).prefetched_bytes, BYTES);
    CHECK_REFUSED(peal_prefetch(a->runtime, slice(all, 8, 8)), EFAULT, "prefetch");

    const uint64_t locked = nic_counters_of(NIC_ALL).locked_bytes;
    const struct granted granted =
        end_import_grant(b, slice(all, (uintptr_t)later + BYTES, 1), PEAL_REMOTE_WRITE);
    DONE(b, peal_write_copy(b->queue, granted.remote, 0, "g", 1, 0, 0));
    CHECK_EQ(later[BYTES], 'g');
    CHECK_EQ(nic_counters_of(NIC_ALL).locked_bytes, locked);

    pair_add_channel(pair, PAIR_OPTIONS(.a.flags = PEAL_SAME_HOST, .b.flags = PEAL_SAME_HOST), &near, &far);
    CHECK_REFUSED(peal_send(a->queue, near.channel, slice(all, (uintptr_t)later, 8), 0, 0), EXDEV, "shm");
    CHECK_EQ(WAIT(a, peal_send(a->queue, a->channel, slice(all, 8, 8), 0, 0)).status, -EFAULT);
}

NIC_TEST(registration, opening_the_address_space_to_peers_takes_its_own_flag)
{
    uint8_t *anywhere = test_map(BYTES);
    struct peal_region region;

    pair_open(pair, DIRECT, NULL);
    for (uint32_t right = PEAL_REMOTE_READ; right <= PEAL_REMOTE_ATOMIC; right *= 2)
        CHECK_REFUSED(try_register(b, PEAL_IMPLICIT | right), EINVAL, "PEAL_EXPOSE_ADDRESS_SPACE");
    CHECK_EQ(try_register(b, PEAL_EXPOSE_ADDRESS_SPACE | PEAL_REMOTE_READ), -EINVAL);
    CHECK_REFUSED(peal_register(b->runtime, anywhere, BYTES, PEAL_IMPLICIT, &region), EINVAL, "NULL address");

    const struct memory all =
        end_register(b, NULL, 0, PEAL_IMPLICIT | PEAL_EXPOSE_ADDRESS_SPACE | REMOTE_ALL);
    const struct peal_remote remote = end_import(a, all);
    DONE(a, peal_write_copy(a->queue, remote, (uintptr_t)anywhere, "a", 1, 0, 0));
    CHECK_EQ(DONE(a, peal_fetch_add(a->queue, remote, (uintptr_t)anywhere, 1, 0, 0)).value, 'a');
    CHECK_EQ(*anywhere, 'b');
}

NIC_TEST(registration, each_kind_of_paging_is_refused_by_name_where_the_device_lacks_it)
{
    CONFIGURE(odp_rc_operations, ALL_PAGING & ~IBV_ODP_SUPPORT_ATOMIC);
    CONFIGURE(implicit_odp, false);
    pair_open(pair, DIRECT, NULL);
    OK(try_register(a, PEAL_ON_DEMAND | PEAL_REMOTE_WRITE));
    CHECK_REFUSED(try_register(a, PEAL_ON_DEMAND | PEAL_REMOTE_ATOMIC), EOPNOTSUPP, "atomics with on-demand");
    CHECK_REFUSED(try_register(a, PEAL_IMPLICIT), EOPNOTSUPP, "mlx5_0 lacks implicit on-demand paging");

    CONFIGURE(odp_rc_operations, ALL_PAGING & ~IBV_ODP_SUPPORT_READ);
    pair_reopen(pair, DIRECT, NULL);
    CHECK_REFUSED(try_register(a, PEAL_ON_DEMAND), EOPNOTSUPP, "PEAL_ON_DEMAND");

    CONFIGURE(odp_rc_operations, ALL_PAGING);
    CONFIGURE(odp, false);
    pair_reopen(pair, DIRECT, NULL);
    CHECK_REFUSED(try_register(a, PEAL_ON_DEMAND), EOPNOTSUPP, "mlx5_0 lacks on-demand paging");
    OK(try_register(a, 0));
}

NIC_TEST(registration, a_refusal_to_pin_names_the_limit_its_value_and_the_remedy)
{
    struct rlimit original;
    struct peal_region region;

    pair_open(pair, DIRECT, NULL);
    const struct nic_counters before = nic_counters_of(NIC_ALL);
    const struct peal_extent extents[] = {{.address = test_map(BYTES), .length = 8},
                                          {.address = test_map(BYTES), .length = BYTES}};

    CONFIGURE(max_locked_bytes, before.locked_bytes + BYTES / 2);
    CHECK_EQ(getrlimit(RLIMIT_MEMLOCK, &original), 0);
    CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){48 << 10, original.rlim_max}), 0);
    CHECK_REFUSED(try_register(a, 0), ENOMEM, "locked-memory limit is 48 KiB");
    CHECK_REFUSED(
        peal_region_open(a->runtime, PEAL_REGION_OPTIONS(.extents = extents, .extent_count = 2), &region),
        ENOMEM, "ulimit -l");
    CHECK_EQ(nic_counters_of(NIC_ALL).live_mrs, before.live_mrs);
    OK(try_register(a, PEAL_ON_DEMAND));
    CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &original), 0);
    CHECK_DELIVERS(a);
}

NIC_TEST(registration, a_drivers_bare_errno_is_explained)
{
    struct rlimit original;

    CONFIGURE(max_mr_size, 4 * BYTES);
    pair_open(pair, DIRECT, NULL);
    CHECK_REFUSED(peal_region_open(a->runtime, PEAL_REGION_OPTIONS(.allocate = 4 * BYTES + 1),
                                   &(struct peal_region){0}),
                  EINVAL, "at most 1048576 bytes");

    nic->fail_calls(NIC_CALL_REG_MR, 1, EFAULT);
    CHECK_REFUSED(try_register(a, 0), EFAULT, "shared mapping of a file");

    CHECK_EQ(getrlimit(RLIMIT_MEMLOCK, &original), 0);
    CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, original.rlim_max}), 0);
    nic->fail_calls(NIC_CALL_REG_MR, 1, EPERM);
    CHECK_REFUSED(try_register(a, 0), ENOMEM, "locked-memory limit is 0 KiB");
    CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &original), 0);
}

NIC_TEST(registration, a_file_that_the_device_refuses_is_not_sealed_and_can_be_shared_as_advised)
{
    const int fd = (int)OK(memfd_create("application", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    const uint32_t flags = PEAL_SHARED | PEAL_REMOTE_READ;
    const int seals = fcntl(fd, F_GET_SEALS);
    struct peal_region region;

    CHECK_EQ(ftruncate(fd, BYTES), 0);
    pair_open(pair, DIRECT, NULL);
    nic->fail_calls(NIC_CALL_REG_MR, 1, EFAULT);
    CHECK_REFUSED(peal_region_open(a->runtime,
                                   PEAL_REGION_OPTIONS(.flags = flags | PEAL_READ_ONLY, .file_fd = fd),
                                   &region),
                  EFAULT, "without PEAL_READ_ONLY");
    CHECK_EQ(fcntl(fd, F_GET_SEALS), seals);
    OK(peal_region_open(a->runtime, PEAL_REGION_OPTIONS(.flags = flags, .file_fd = fd), &region));
    CHECK_EQ(fcntl(fd, F_GET_SEALS), seals | F_SEAL_SHRINK | F_SEAL_FUTURE_WRITE);
    close(fd);
}

static void allocate_a_region(void *end)
{
    end_alloc(end, BYTES, REMOTE_ALL);
}

static void check_a_stuck_registration_delays_nothing(struct end *a)
{
    const struct memory target = end_alloc(a->peer, 8, PEAL_REMOTE_ATOMIC);
    const struct memory spare = end_alloc(a, 8, 0);
    struct worker registrar;

    OK(nic->hold(NIC_ALL, NIC_HOLD_REGISTRATION));
    worker_start(&registrar, allocate_a_region, a);
    AWAIT(nic_counters_of(NIC_ALL).held_registrations == 1, continue);
    const struct peal_remote remote = end_import(a, target);
    for (int i = 0; i < 100; i++) {
        CHECK_DELIVERS(i % 2 ? a : a->peer);
        CHECK_EQ(DONE(a, peal_fetch_add(a->queue, remote, 0, 1, 0, 0)).value, i);
    }
    end_deregister(a, spare.region);
    CHECK(!registrar.finished);
    OK(nic->release(NIC_ALL, NIC_HOLD_REGISTRATION));
    worker_join(&registrar, NULL);
}

NIC_TEST(registration, one_that_is_stuck_in_the_driver_delays_no_poller_and_no_other_call)
{
    pair_open(pair, RING, NULL);
    check_a_stuck_registration_delays_nothing(a);
    pair_reopen(pair, DIRECT, NULL);
    check_a_stuck_registration_delays_nothing(a);
}
