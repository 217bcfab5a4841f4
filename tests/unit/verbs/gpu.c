/* Memory that the CPU cannot use: dmabufs, for which a memfd stands in, and GPU addresses. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/process/census.h"
#include "tests/unit/support/lab.h"

enum {
    BUFFER_BYTES = 256 * 1024,
    OFFSET = 65536 + 64,
    READ_WRITE = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE,
};

struct buffer {
    int fd;
    uint8_t *view; /* the test's own; the library is never told of it */
};

static struct buffer new_buffer(void)
{
    struct buffer buffer = {.fd = memfd_create("buffer", MFD_CLOEXEC)};

    CHECK_EQ(ftruncate(buffer.fd, BUFFER_BYTES), 0);
    buffer.view = mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, buffer.fd, 0);
    CHECK(buffer.view != MAP_FAILED);
    return buffer;
}

static struct peal_extent part_of(struct buffer buffer, uint64_t offset, uint64_t length)
{
    return (struct peal_extent){.length = length, .dmabuf_offset = offset, .dmabuf_fd = buffer.fd};
}

static int try_extent(struct end *end, struct peal_extent extent, uint32_t flags)
{
    struct peal_region region;

    return peal_region_open(
        end->runtime, PEAL_REGION_OPTIONS(.flags = flags, .extents = &extent, .extent_count = 1), &region);
}

/* The region starts at OFFSET, and `bytes` is a view of that. The descriptor is closed. */
static struct memory open_dmabuf(struct end *end, size_t length, uint32_t flags)
{
    const struct buffer buffer = new_buffer();
    const struct peal_extent extent = part_of(buffer, OFFSET, length);
    struct memory memory =
        end_open_region(end, PEAL_REGION_OPTIONS(.flags = flags, .extents = &extent, .extent_count = 1));

    close(buffer.fd);
    memory.bytes = buffer.view + OFFSET;
    return memory;
}

/* The smallest fit in a CQE, from which a CPU would have to copy them. */
NIC_TEST(gpu, a_dmabuf_takes_every_operation_at_every_size)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.no_events = true, .config.flags = PEAL_GPU_DIRECT));
    const struct memory local = open_dmabuf(a, 20000, 0);
    const struct memory target = open_dmabuf(b, 20000, REMOTE_ALL);
    const struct peal_remote remote = end_import(a, target);
    const struct nic_mr_info info = mr_info_of(b, target.region);

    CHECK(info.dmabuf && info.dmabuf_offset == OFFSET && info.length == 20000);
    DONE(a, peal_fetch_add(a->queue, remote, 19992, 3, 0, 0));
    CHECK_EQ(target.bytes[19992], 3);
    for (size_t size = 1; size < 10000; size *= 3) {
        pattern_fill(local.bytes, size, size);
        DONE(a, peal_write(a->queue, remote, 0, slice(local, 0, size), 0, 0));
        DONE(a, peal_read(a->queue, remote, 0, slice(local, 10000, size), 0, 0));
        OK(peal_receive(b->queue, b->channel, slice(target, 10000, size), 0, 0));
        DONE(a, peal_send(a->queue, a->channel, slice(local, 10000, size), 0, 0));
        EXPECT(b, PEAL_RECEIVE, 0);
        CHECK_PATTERN(target.bytes + 10000, size, size);
    }
    CHECK_FILLED(target.bytes - OFFSET, OFFSET, 0);
}

NIC_TEST(gpu, dmabufs_and_ordinary_memory_make_one_region_on_either_side)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.config.max_sge = 2));
    const struct buffer buffers[] = {new_buffer(), new_buffer()};
    uint8_t *ordinary = test_map(100);
    const struct peal_extent extents[] = {part_of(buffers[0], OFFSET, 100),
                                          {.address = ordinary, .length = 100},
                                          part_of(buffers[1], OFFSET, 100),
                                          part_of(buffers[0], 0, 100)};
    const uint8_t *views[] = {buffers[0].view + OFFSET, ordinary, buffers[1].view + OFFSET, buffers[0].view};
    const struct memory mixed =
        end_open_region(b, PEAL_REGION_OPTIONS(.flags = READ_WRITE, .extents = extents, .extent_count = 4));
    const struct memory flat = end_alloc(a, 800, READ_WRITE);

    pattern_fill(flat.bytes, 400, 1);
    DONE(a, peal_write(a->queue, end_import(a, mixed), 0, slice(flat, 0, 400), 0, 0));
    for (size_t i = 0; i < COUNT_OF(views); i++)
        CHECK(memcmp(views[i], flat.bytes + 100 * i, 100) == 0);
    DONE(b, peal_write(b->queue, end_import(b, flat), 400, whole(mixed), 0, 0));
    CHECK_PATTERN(flat.bytes + 400, 400, 1);
    close(buffers[0].fd);
    close(buffers[1].fd);
}

NIC_TEST(gpu, a_dmabuf_is_granted_after_its_descriptor_is_closed_and_leaves_none_open)
{
    pair_open(pair, DIRECT, NULL);
    const int64_t open_before = census_descriptors();
    const struct memory parent = open_dmabuf(b, 10000, 0);
    const struct granted granted = end_import_grant(a, slice(parent, 5001, 5), PEAL_REMOTE_WRITE);

    DONE(a, peal_write_copy(a->queue, granted.remote, 0, "grant", 5, 0, 0));
    CHECK(strcmp((char *)parent.bytes + 5001, "grant") == 0);
    end_revoke(b, granted.grant);
    end_deregister(b, parent.region);
    CHECK_EQ(census_descriptors(), open_before);
}

NIC_TEST(gpu, shm_channels_are_refused_a_dmabuf_at_submit_and_at_import)
{
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    struct peal_remote remote;

    pair_open(pair, DIRECT, PAIR_OPTIONS(.a.flags = PEAL_SAME_HOST, .b.flags = PEAL_SAME_HOST));
    const struct memory memory = open_dmabuf(b, 64, REMOTE_ALL);
    const size_t length = OK(peal_export(b->runtime, memory.region, descriptor, sizeof descriptor));

    CHECK_REFUSED(peal_send(b->queue, b->channel, whole(memory), 0, 0), EXDEV, "CPU can reach");
    CHECK_REFUSED(peal_import(a->runtime, a->channel, descriptor, length, &remote), EXDEV, "shm");
}

NIC_TEST(gpu, a_bad_dmabuf_is_refused_and_so_is_any_where_the_device_has_none)
{
    const struct buffer buffer = new_buffer();
    const struct peal_config config = test_config((struct peal_config){.flags = PEAL_GPU_DIRECT});
    struct peal_runtime *runtime;

    pair_open(pair, DIRECT, NULL);
    CHECK_REFUSED(try_extent(a, part_of(buffer, 1, BUFFER_BYTES), 0), EINVAL, "dmabuf");
    CHECK_REFUSED(try_extent(a, part_of(buffer, 0, 8), PEAL_ON_DEMAND), EINVAL, "dmabuf");
    CHECK_REFUSED(try_extent(a, part_of((struct buffer){.fd = INT_MAX}, 0, 8), 0), EBADF, "dmabuf");

    CONFIGURE(dmabuf, false);
    pair_reopen(pair, DIRECT, NULL);
    CHECK_REFUSED(try_extent(a, part_of(buffer, 0, 8), 0), EOPNOTSUPP, "mlx5_0 lacks dmabuf");
    CHECK_REFUSED(peal_open(&config, &runtime), EOPNOTSUPP, "gpu_direct");
    close(buffer.fd);
}

NIC_TEST(gpu, an_address_needs_gpu_direct_and_a_peer_memory_module)
{
    const struct peal_extent extent = {.address = test_map(64), .length = 64};

    pair_open(pair, DIRECT, NULL);
    CHECK_REFUSED(try_extent(a, extent, PEAL_GPU_MEMORY), EINVAL, "PEAL_GPU_DIRECT");
    pair_reopen(pair, DIRECT, PAIR_OPTIONS(.config.flags = PEAL_GPU_DIRECT));
    CHECK_REFUSED(try_extent(a, extent, PEAL_GPU_MEMORY), EOPNOTSUPP, "peer-memory module");
}

/*
 * Tests that run at once share the launcher's sysfs, so this process gets one of its own: a link to the same
 * devices, beside a module. libibverbs reads the variable once, at its first call.
 */
static void pretend_peer_memory_is_loaded(void)
{
    char own_sysfs[PATH_MAX];

    CHECK(getenv("SYSFS_PATH"));
    snprintf(own_sysfs, sizeof own_sysfs, "%s/with-peer-memory", getenv("SYSFS_PATH"));
    CHECK_EQ(mkdir(own_sysfs, 0700), 0);

    const int folder = open(own_sysfs, O_PATH | O_CLOEXEC);
    CHECK_EQ(symlinkat("../class", folder, "class"), 0);
    CHECK_EQ(mkdirat(folder, "module", 0700), 0);
    CHECK_EQ(mkdirat(folder, "module/nvidia_peermem", 0700), 0);
    close(folder);
    CHECK_EQ(setenv("SYSFS_PATH", own_sysfs, 1), 0);
}

TestSuite(peer_memory, .init = pretend_peer_memory_is_loaded);

NIC_TEST(peer_memory, a_gpu_address_is_registered_without_a_dmabuf_and_kept_from_shm)
{
    CONFIGURE(dmabuf, false);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.config.flags = PEAL_GPU_DIRECT));
    const struct memory memory = end_register(b, test_map(64), 64, PEAL_GPU_MEMORY | PEAL_REMOTE_WRITE);

    CHECK_EQ(end_region_info(b, memory.region).domains, PEAL_DOMAIN_BIT(1));
    DONE(a, peal_write_copy(a->queue, end_import(a, memory), 0, "g", 1, 0, 0));
    CHECK_EQ(*memory.bytes, 'g');
}
