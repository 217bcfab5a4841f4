/* On mlx5, one indirect key covers a region's extents. */
#include <sys/mman.h>

#include "tests/unit/support/lab.h"
#include "verbs/endpoint.h"

enum {
    READ_WRITE = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE,
    EXTENT_BYTES = 96,
};

#define ONE_SGE PAIR_OPTIONS(.no_events = true, .config.max_sge = 1)

static uint64_t live_keys(void)
{
    return nic_counters_of(NIC_ALL).live_indirect_keys;
}

/* Writes all of `local` to `offset` in the target, reads it back, and returns how many WQEs that took. */
static uint64_t round_trip(struct end *a, const struct scattered *local, struct peal_remote remote,
                           const struct scattered *target, size_t offset)
{
    const uint64_t before = nic_counters_of(qp_of(a)).work_requests;
    const size_t length = local->memory.length;

    scattered_fill(local, 0, length, before + 1);
    scattered_fill(target, 0, 0, 0);
    DONE(a, peal_write(a->queue, remote, 0, whole(local->memory), 0, 0));
    CHECK_SCATTERED(target, offset, length, before + 1);
    scattered_fill(local, 0, 0, 0);
    DONE(a, peal_read(a->queue, remote, 0, whole(local->memory), 0, 0));
    CHECK_SCATTERED(local, 0, length, before + 1);
    return nic_counters_of(qp_of(a)).work_requests - before;
}

/* The target has `count` extents and those flags. */
static void check_target(struct end *a, uint32_t count, uint32_t flags, bool has_key)
{
    const struct scattered local = end_scatter(a, 1, (size_t)count * EXTENT_BYTES, 0);
    const struct scattered target = end_scatter(a->peer, count, EXTENT_BYTES, READ_WRITE | flags);

    CHECK_EQ(live_keys(), has_key);
    CHECK_EQ(round_trip(a, &local, end_import(a, target.memory), &target, 0), has_key ? 2 : 2 * count);
    CHECK_EQ(end_region_info(a->peer, target.memory.region).keyed_length,
             has_key ? target.memory.length : EXTENT_BYTES);
    end_deregister(a->peer, target.memory.region);
    CHECK_EQ(live_keys(), 0);
}

static int write_by_key(struct pair *pair, uint64_t address, uint32_t key)
{
    struct peal_remote remote;
    struct end near;
    struct end far;

    pair_add_channel(pair, PAIR_OPTIONS(.no_events = true), &near, &far);
    OK(peal_import_verbs(near.runtime, near.channel, address, 1, key, &remote));
    return WAIT(&near, peal_write_copy(near.queue, remote, 0, "\1", 1, 0, 0)).status;
}

MLX5_TEST(indirect, an_operation_across_the_extents_of_both_ends_is_one_work_request)
{
    static const uint32_t kinds[] = {0, PEAL_ON_DEMAND, PEAL_RELAXED_ORDERING};

    pair_open(pair, DIRECT, ONE_SGE);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const struct scattered local = end_scatter(a, 63, 61, kinds[i] | (i ? PEAL_REMOTE_READ : 0));
        const struct scattered target = end_scatter(b, PEAL_EXTENTS_MAX, 77, READ_WRITE | kinds[i]);

        CHECK_EQ(round_trip(a, &local, end_import(a, target.memory), &target, 0), 2);
    }
}

MLX5_TEST(indirect, an_operation_is_still_split_at_the_ports_longest_message)
{
    CONFIGURE(max_msg_sz, 1000);
    pair_open(pair, DIRECT, ONE_SGE);
    const struct scattered local = end_scatter(a, 25, 100, 0);
    const struct scattered target = end_scatter(b, 10, 333, READ_WRITE);

    CHECK_EQ(round_trip(a, &local, end_import(a, target.memory), &target, 0), 2 * 3);
}

MLX5_TEST(indirect, a_plain_peer_reaches_the_whole_region_by_one_key_and_no_more_is_pinned)
{
    struct peal_remote remote;

    pair_open(pair, DIRECT, ONE_SGE);
    const struct scattered local = end_scatter(a, 1, (size_t)5 * EXTENT_BYTES, 0);
    const struct scattered target = end_scatter(b, 5, EXTENT_BYTES, READ_WRITE);
    const uint64_t locked_bytes = nic_counters_of(NIC_ALL).locked_bytes;

    nic->fail_calls(NIC_CALL_CREATE_MKEY, 1, ENOMEM);
    struct peal_region_info info = {.size = sizeof info};
    CHECK_REFUSED(peal_region_info(b->runtime, target.memory.region, &info), ENOMEM, "an indirect key");
    info = end_region_info(b, target.memory.region);
    CHECK(info.address == target.extents->address && info.keyed_length == info.length);
    CHECK_EQ(end_region_info(b, target.memory.region).rkey, info.rkey);
    CHECK_EQ(nic_counters_of(NIC_ALL).locked_bytes, locked_bytes);

    OK(peal_import_verbs(a->runtime, a->channel, (uintptr_t)info.address, info.length, info.rkey, &remote));
    CHECK_EQ(round_trip(a, &local, remote, &target, 0), 2);
    CHECK_EQ(write_by_key(pair, (uintptr_t)info.address + info.length, info.rkey), -EACCES);
    end_deregister(b, target.memory.region);
    CHECK_EQ(write_by_key(pair, (uintptr_t)info.address, info.rkey), -EACCES);
}

MLX5_TEST(indirect, a_key_has_only_its_regions_rights)
{
    pair_open(pair, DIRECT, NULL);
    for (uint32_t rights = 0; rights <= PEAL_REMOTE_READ; rights += PEAL_REMOTE_READ) {
        const struct scattered target = end_scatter(b, 2, EXTENT_BYTES, rights);
        const struct peal_region_info info = end_region_info(b, target.memory.region);

        CHECK_EQ(info.keyed_length, info.length);
        CHECK_EQ(write_by_key(pair, (uintptr_t)info.address, info.rkey), -EACCES);
        CHECK_SCATTERED(&target, 0, 0, 0);
    }
}

/* Release 0.1 takes each extent by itself. */
MLX5_TEST(indirect, a_descriptor_still_lists_each_extent_at_a_random_address_that_works)
{
    uint8_t bytes[LONG_DESCRIPTOR_BYTES];
    struct descriptor descriptor;

    pair_open(pair, DIRECT, NULL);
    const struct scattered target = end_scatter(b, 3, EXTENT_BYTES, READ_WRITE);

    OK(descriptor_decode(&descriptor, bytes,
                         OK(peal_export(b->runtime, target.memory.region, bytes, sizeof bytes))));
    CHECK_EQ(descriptor.extent_count, 3);
    CHECK_EQ(write_by_key(pair, (uintptr_t)target.extents->address, descriptor.extents->keys[1]), -EACCES);
    for (uint32_t i = 0; i < 3; i++) {
        CHECK_EQ(descriptor.extents[i].length, EXTENT_BYTES);
        CHECK_EQ(write_by_key(pair, descriptor.extents[i].address, descriptor.extents[i].keys[1]), 0);
        CHECK_EQ(*scattered_at(&target, (size_t)i * EXTENT_BYTES), 1);
    }
}

MLX5_TEST(indirect, a_grant_across_extents_has_a_key_of_its_own_that_ends_with_it)
{
    pair_open(pair, DIRECT, ONE_SGE);
    const struct scattered local = end_scatter(a, 1, 250, 0);
    const struct scattered target = end_scatter(b, 5, EXTENT_BYTES, 0);
    const struct granted granted = end_import_grant(a, slice(target.memory, 90, 250), READ_WRITE);

    CHECK_EQ(round_trip(a, &local, granted.remote, &target, 90), 2);
    CHECK_EQ(live_keys(), 2);
    end_revoke(b, granted.grant);
    CHECK_EQ(live_keys(), 1);
    CHECK_EQ(WAIT(a, peal_write_copy(a->queue, granted.remote, 0, "\1", 1, 0, 0)).status, -EACCES);
}

MLX5_TEST(indirect, an_extent_may_be_longer_than_an_entry)
{
    const size_t length = (UINT64_C(5) << 30) + 4;
    uint8_t *large =
        mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    uint8_t *small = test_map(4);
    const struct peal_extent extents[] = {{.address = large, .length = length},
                                          {.address = small, .length = 4}};

    CHECK(large != MAP_FAILED);
    pair_open(pair, DIRECT, ONE_SGE);
    const struct memory target = end_open_region(
        b, PEAL_REGION_OPTIONS(.flags = READ_WRITE | PEAL_ON_DEMAND, .extents = extents, .extent_count = 2));

    CHECK_EQ(live_keys(), 1);
    DONE(a, peal_write_copy(a->queue, end_import(a, target), length - 8, "one two six", 12, 0, 0));
    CHECK(memcmp(large + length - 8, "one two ", 8) == 0 && memcmp(small, "six", 4) == 0);
    end_deregister(b, target.region);
    CHECK_EQ(munmap(large, length), 0);
}

MLX5_TEST(indirect, beyond_the_devices_limits_operations_are_split)
{
    CONFIGURE(max_klm_entries, 8);
    CONFIGURE(indirect_atomics, false);
    pair_open(pair, DIRECT, ONE_SGE);
    check_target(a, 8, 0, true);
    check_target(a, 9, 0, false);
    check_target(a, 2, PEAL_REMOTE_ATOMIC, false);
    nic->fail_calls(NIC_CALL_CREATE_MKEY, 1, EREMOTEIO);
    check_target(a, 2, 0, false);

    CONFIGURE(devx, false);
    pair_reopen(pair, DIRECT, ONE_SGE);
    check_target(a, 2, 0, false);
}

VERBS_TEST(indirect, the_verbs_provider_makes_none)
{
    pair_open(pair, DIRECT, ONE_SGE);
    check_target(a, 3, 0, false);
}

MLX5_TEST(indirect, a_region_has_keys_in_all_its_domains_or_in_none)
{
    uint8_t *bytes = test_map(64);
    const struct peal_extent extents[] = {{.address = bytes, .length = 8},
                                          {.address = bytes + 32, .length = 8}};

    pair_open(pair, DIRECT, ONE_SGE);
    const int mlx5 = (int)OK(peal_domain_open(b->runtime, PEAL_DOMAIN_OPTIONS(.device = "mlx5_1")));
    const int verbs =
        (int)OK(peal_domain_open(b->runtime, PEAL_DOMAIN_OPTIONS(.provider = PEAL_PROVIDER_VERBS)));

    end_open_region(b, PEAL_REGION_OPTIONS(.extents = extents, .extent_count = 2,
                                           .domains = PEAL_DOMAIN_BIT(1) | PEAL_DOMAIN_BIT(mlx5)));
    CHECK_EQ(live_keys(), 2);
    const struct memory mixed =
        end_open_region(b, PEAL_REGION_OPTIONS(.flags = READ_WRITE, .extents = extents, .extent_count = 2,
                                               .domains = PEAL_DOMAIN_BIT(1) | PEAL_DOMAIN_BIT(verbs)));
    CHECK_EQ(live_keys(), 2);
    DONE(a, peal_write_copy(a->queue, end_import(a, mixed), 6, "span", 4, 0, 0));
    CHECK(memcmp(bytes + 6, "sp", 2) == 0 && memcmp(bytes + 32, "an", 2) == 0);
}

MLX5_TEST(indirect, a_key_that_the_device_would_not_destroy_is_tried_again_after_its_mrs)
{
    pair_open(pair, DIRECT, NULL);
    const struct scattered target = end_scatter(b, 2, EXTENT_BYTES, READ_WRITE);

    CHECK_EQ(live_keys(), 1);
    nic->fail_calls(NIC_CALL_DESTROY_MKEY, 1, EBUSY);
    end_deregister(b, target.memory.region);
    CHECK_EQ(live_keys(), 0);
}
