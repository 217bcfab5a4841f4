/* What a peer can reach with a key, on a device that hands keys out in sequence and reuses them. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/unit/support/lab.h"
#include "verbs/endpoint.h"

enum {
    BYTES = 4096,
    READ_WRITE = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE,
    VENDOR_VMWARE = 0x15ad,
};

static struct described_extent described(const struct end *end, struct memory memory, uint32_t extent)
{
    uint8_t bytes[LONG_DESCRIPTOR_BYTES];
    struct descriptor descriptor;

    OK(descriptor_decode(&descriptor, bytes,
                         OK(peal_export(end->runtime, memory.region, bytes, sizeof bytes))));
    return descriptor.extents[extent];
}

/* Writes a 1 from `a`, over a channel of its own, since a refusal ends that. Returns the status. */
static int write_by_key(struct pair *pair, uint64_t address, uint32_t key)
{
    struct peal_remote remote;
    struct end near;
    struct end far;

    pair_add_channel(pair, PAIR_OPTIONS(.no_events = true), &near, &far);
    OK(peal_import_verbs(near.runtime, near.channel, address, 1, key, &remote));
    return WAIT(&near, peal_write_copy(near.queue, remote, 0, "\1", 1, 0, 0)).status;
}

/* `view` shows the first extent's bytes. */
static void check_stale_descriptor_is_dead(struct pair *pair, const struct peal_region_options *options,
                                           const uint8_t *view)
{
    struct end *b = &pair->b;
    struct memory second = end_open_region(b, options);
    struct described_extent stale = {0};

    /* A channel that is ending meanwhile frees keys too, and the device may give one of those. */
    for (int tries = 0, is_reused = false; !is_reused; tries++) {
        CHECK(tries < 100);
        stale = described(b, second, 0);
        end_deregister(b, second.region);
        second = end_open_region(b, options);
        for (uint32_t i = 0; i < options->extent_count; i++)
            is_reused |= described(b, second, i).keys[1] == stale.keys[1];
    }
    CHECK_EQ(write_by_key(pair, stale.address, stale.keys[1]), -EACCES);
    CHECK_EQ(*view, 0);
    const struct described_extent fresh = described(b, second, 0);
    CHECK_EQ(write_by_key(pair, fresh.address, fresh.keys[1]), 0);
    CHECK_EQ(*view, 1);
}

NIC_TEST(keys, a_stale_descriptor_is_dead_though_the_same_memory_has_the_same_key_again)
{
    static const uint32_t kinds[] = {0, PEAL_ON_DEMAND};

    pair_open(pair, DIRECT, NULL);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        for (uint32_t count = 1; count <= 2; count++) {
            uint8_t *bytes = test_map(BYTES);
            const struct peal_extent extents[] = {{.address = bytes + 3, .length = 100},
                                                  {.address = bytes + 50, .length = 100}};
            check_stale_descriptor_is_dead(pair,
                                           PEAL_REGION_OPTIONS(.flags = READ_WRITE | kinds[i],
                                                               .extents = extents, .extent_count = count),
                                           bytes + 3);
        }
    }

    const int fd = memfd_create("buffer", MFD_CLOEXEC);
    CHECK_EQ(ftruncate(fd, BYTES), 0);
    const uint8_t *view = mmap(NULL, BYTES, PROT_READ, MAP_SHARED, fd, 0);
    const struct peal_extent dmabuf = {.length = 100, .dmabuf_offset = 3, .dmabuf_fd = fd};
    check_stale_descriptor_is_dead(
        pair, PEAL_REGION_OPTIONS(.flags = READ_WRITE, .extents = &dmabuf, .extent_count = 1), view + 3);
    close(fd);
}

NIC_TEST(keys, neither_a_pointer_nor_a_neighbours_descriptor_leads_into_a_region)
{
    pair_open(pair, DIRECT, NULL);
    uint8_t *bytes = test_map(2 * BYTES);
    const struct memory given = end_register(b, bytes, BYTES, READ_WRITE);
    const struct memory other = end_register(b, bytes + BYTES, BYTES, READ_WRITE);
    const uint32_t key = described(b, other, 0).keys[1];

    CHECK_EQ(write_by_key(pair, (uintptr_t)other.bytes, key), -EACCES);
    CHECK_EQ(write_by_key(pair, described(b, given, 0).address + BYTES, key), -EACCES);
    CHECK_FILLED(bytes, 2 * BYTES, 0);
}

/* The device can use a huge page only where the iova is aligned like the memory. */
NIC_TEST(keys, an_address_is_random_in_every_bit_above_the_regions_size_and_in_none_below)
{
    static const size_t sizes[] = {8, 4 << 20};

    pair_open(pair, DIRECT, NULL);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const uint64_t kept = MAX(sizes[i], (size_t)sysconf(_SC_PAGESIZE)) - 1;
        uint8_t *bytes = test_map(sizes[i] + 5) + 5;
        uint64_t ones = 0;
        uint64_t zeroes = 0;

        for (int round = 0; round < 64; round++) {
            const struct memory memory = end_register(b, bytes, sizes[i], READ_WRITE);
            const uint64_t address = described(b, memory, 0).address;
            CHECK_EQ(address & kept, (uintptr_t)bytes & kept);
            ones |= address;
            zeroes |= ~address;
            end_deregister(b, memory.region);
        }
        CHECK_EQ((ones & zeroes) | kept << 1 | kept, INT64_MAX);
    }
}

static struct nic_endpoint nic_endpoint_of(const struct end *end)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];
    struct endpoint endpoint;

    OK(endpoint_decode(&endpoint, bytes, OK(peal_endpoint(end->runtime, end->channel, bytes, sizeof bytes))));
    return endpoint.nic;
}

NIC_TEST(keys, an_ended_channels_credit_words_never_stand_for_the_next_ones)
{
    struct end second = {0};
    struct peal_remote remote;
    int result;

    pair_open(pair, DIRECT, PAIR_OPTIONS(.no_events = true, .config.max_channels = 2));
    second.runtime = b->runtime;
    OK(peal_prepare(b->runtime, NULL, &second.channel));
    const struct nic_endpoint stale = nic_endpoint_of(&second);
    OK(peal_disconnect(b->runtime, second.channel, 0));
    AWAIT((result = peal_prepare(b->runtime, NULL, &second.channel)) != -ENOSPC, end_step(b));
    OK(result);

    CHECK_EQ(nic_endpoint_of(&second).credit_key, stale.credit_key);
    OK(peal_import_verbs(a->runtime, a->channel, stale.credit_address, 8, stale.credit_key, &remote));
    CHECK_EQ(WAIT(a, peal_write_copy(a->queue, remote, 0, "credits", 8, 0, 0)).status, -EACCES);
}

/* Without inline data, the device reads the credit words themselves. */
NIC_TEST(keys, credits_and_a_split_writes_length_go_out_without_inline_data)
{
    CONFIGURE(max_msg_sz, BYTES);
    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.a.transport.inline_size = PEAL_ZERO, .b.transport.inline_size = PEAL_ZERO,
                           .b.receive_depth = 4));
    const struct peal_slice all = whole(end_alloc(a, 3 * BYTES, READ_WRITE));
    const struct peal_op op = {.kind = PEAL_WRITE,
                               .flags = PEAL_IMMEDIATE | PEAL_QUIET,
                               .remote = end_import(a, end_alloc(b, all.length, READ_WRITE)),
                               .slices = &all,
                               .slice_count = 1};

    for (int i = 0; i < 20; i++)
        CHECK_DELIVERS(a);
    OK(peal_submit(a->queue, &op, 1, NULL));
    CHECK_EQ(EXPECT(b, PEAL_MESSAGE, 0).length, all.length);
}

NIC_TEST(keys, a_region_is_pinned_again_only_for_a_caller_that_asks_for_plain_keys)
{
    pair_open(pair, DIRECT, NULL);
    const uint64_t before = nic_counters_of(NIC_ALL).locked_bytes;
    const struct memory memory = end_alloc(b, 8, READ_WRITE);
    const uint64_t once = nic_counters_of(NIC_ALL).locked_bytes - before;
    struct peal_region_info info = {.size = offsetof(struct peal_region_info, lkey)};

    CHECK_EQ(once, sysconf(_SC_PAGESIZE));
    OK(peal_region_info(b->runtime, memory.region, &info));
    CHECK(info.address == memory.bytes);
    CONFIGURE(max_locked_bytes, before + once);
    info.size = sizeof info;
    CHECK_REFUSED(peal_region_info(b->runtime, memory.region, &info), ENOMEM, "mlx5_0");
    CONFIGURE(max_locked_bytes, 0);

    info = end_region_info(b, memory.region);
    CHECK_EQ(end_region_info(b, memory.region).rkey, info.rkey);
    CHECK_EQ(nic_counters_of(NIC_ALL).locked_bytes - before, 2 * once);
    CHECK_EQ(write_by_key(pair, (uintptr_t)memory.bytes, info.rkey), 0);
    CHECK_EQ(*memory.bytes, 1);
    end_deregister(b, memory.region);
    CHECK_EQ(nic->describe_mr(info.rkey, &(struct nic_mr_info){0}), -ENOENT);

    const struct memory closed = end_alloc(b, 8, 0);
    CHECK_EQ(end_region_info(b, closed.region).lkey, mr_info_of(b, closed.region).key);
}

NIC_TEST(keys, paged_memory_is_closed_to_peers_where_the_driver_takes_its_iova_for_a_pointer)
{
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    struct peal_region region;
    struct peal_grant grant;

    CONFIGURE(odp_iova, false);
    pair_open(pair, DIRECT, NULL);
    const struct memory local = end_alloc(a, BYTES, PEAL_ON_DEMAND);

    CHECK_REFUSED(peal_register(a->runtime, test_map(BYTES), BYTES, PEAL_ON_DEMAND | READ_WRITE, &region),
                  EOPNOTSUPP, "mlx5_0 lacks remote rights with on-demand paging");
    CHECK_REFUSED(peal_grant(a->runtime, whole(local), READ_WRITE, descriptor, sizeof descriptor, &grant),
                  EOPNOTSUPP, "remote rights with on-demand paging");
    DONE(a, peal_send(a->queue, a->channel, slice(local, 0, 8), 0, 0));
}

VERBS_TEST(keys, a_device_whose_driver_ignores_the_iova_is_given_pointers)
{
    struct nic_mr_info mr;
    uint32_t keys[64];

    CONFIGURE(vendor_id, VENDOR_VMWARE);
    pair_open(pair, DIRECT, NULL);
    const struct memory memory = end_alloc(b, 8, READ_WRITE);

    CHECK_EQ(described(b, memory, 0).address, (uintptr_t)memory.bytes);
    for (size_t count = nic->list_mrs(keys, COUNT_OF(keys)); count > 0; count--) {
        OK(nic->describe_mr(keys[count - 1], &mr));
        CHECK_EQ(msync((void *)(mr.address - mr.address % sysconf(_SC_PAGESIZE)), 1, MS_ASYNC), 0);
    }
}
