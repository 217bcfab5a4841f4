/* Scenes of regions. Each ends with bytes written through the peer's region and read back. */
#include "tests/faults/resources/scenes.h"

#include "tests/support/regions.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    LENGTH = 8192,
    HUGE_LENGTH = 2 << 20,
};

static struct memory local;
static struct peal_region target;
static _Alignas(4096) uint8_t own_bytes[2][LENGTH];
static int dmabuf_fd;

static void set_channel(void)
{
    stage_connect();
    local = end_alloc(&(struct end){.runtime = stage.runtime}, LENGTH, 0);
    target.id = 0;
}

static int import_and_use(const void *descriptor, size_t length, uint32_t flags)
{
    struct peal_remote_info info = {.size = sizeof info};
    struct peal_remote remote;
    int result = peal_import(stage.runtime, stage.channel, descriptor, length, &remote);

    if (result < 0)
        return result;
    OK(peal_remote_info(stage.runtime, remote, &info));
    CHECK_EQ(info.flags & PEAL_SHARED, flags & PEAL_SHARED);
    stage_write_and_read(remote, local);
    /* This takes nothing, and leaves the mapping for the runtime's close to free. */
    if (flags & PEAL_SHARED)
        OK(peal_map(stage.runtime, remote, PEAL_REMOTE_READ, &(void *){NULL}, &(size_t){0}));
    return 0;
}

static int open_target(const struct peal_region_options *options)
{
    return target.id ? 0 : peal_region_open(stage.peer, options, &target);
}

static int open_and_use(const struct peal_region_options *options)
{
    uint8_t descriptor[LONG_DESCRIPTOR_BYTES];
    int result = open_target(options);

    if (result == 0 && options->flags & PEAL_ON_DEMAND)
        result = peal_prefetch(stage.peer, peal_slice_of(target, 0, LENGTH));
    if (result < 0 || (result = peal_export(stage.peer, target, descriptor, sizeof descriptor)) < 0)
        return result;
    return import_and_use(descriptor, result, options->flags);
}

static int allocate(void)
{
    return open_and_use(PEAL_REGION_OPTIONS(.flags = REMOTE_ALL, .allocate = HUGE_LENGTH));
}

static int share(void)
{
    return open_and_use(PEAL_REGION_OPTIONS(.flags = REMOTE_ALL | PEAL_SHARED, .allocate = LENGTH));
}

static int page_on_demand(void)
{
    return open_and_use(PEAL_REGION_OPTIONS(.flags = REMOTE_ALL | PEAL_ON_DEMAND, .allocate = LENGTH));
}

static const struct peal_extent extents[] = {{.address = own_bytes[1], .length = LENGTH / 2},
                                             {.address = own_bytes[0], .length = LENGTH / 2}};

static int register_extents(void)
{
    return open_and_use(PEAL_REGION_OPTIONS(.flags = REMOTE_ALL, .extent_count = 2, .extents = extents));
}

/* The software NIC takes a memfd for a dmabuf. */
static void set_dmabuf(void)
{
    set_channel();
    dmabuf_fd = (int)OK(memfd_create("dmabuf", MFD_CLOEXEC));
    CHECK_EQ(ftruncate(dmabuf_fd, LENGTH), 0);
}

static int register_dmabuf(void)
{
    const struct peal_extent extent = {.length = LENGTH, .dmabuf_fd = dmabuf_fd};

    return open_and_use(PEAL_REGION_OPTIONS(.flags = REMOTE_ALL, .extent_count = 1, .extents = &extent));
}

static void strike_dmabuf(void)
{
    close(dmabuf_fd);
}

static int file_fd;

static void set_file(void)
{
    set_channel();
    file_fd = (int)OK(memfd_create("file", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    CHECK_EQ(ftruncate(file_fd, LENGTH), 0);
}

static int share_file(void)
{
    return open_and_use(PEAL_REGION_OPTIONS(.flags = REMOTE_ALL | PEAL_SHARED, .file_fd = file_fd));
}

static void strike_file(void)
{
    close(file_fd);
}

static int grant_and_revoke(void)
{
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    struct peal_grant grant;
    int result = open_target(PEAL_REGION_OPTIONS(.allocate = LENGTH));

    if (result < 0 || (result = peal_grant(stage.peer, peal_slice_of(target, 0, LENGTH), REMOTE_ALL,
                                           descriptor, sizeof descriptor, &grant)) < 0)
        return result;
    result = import_and_use(descriptor, result, 0);
    OK(peal_revoke(stage.peer, grant, PATIENCE_NS));
    if (result == 0)
        OK(peal_deregister(stage.peer, target, PATIENCE_NS));
    return result;
}

const struct scene memory_scenes[] = {
    {"allocate", set_channel, allocate, .on_shm = "mmap", .on_nic = "ibv_reg_mr_iova2"},
    {"share", set_channel, share, .on_shm = "recvmsg"},
    {"register extents", set_channel, register_extents, .spare_blocks = 1, .on_shm = "madvise",
     .on_nic = "ibv_reg_mr_iova2"},
    {"page on demand", set_channel, page_on_demand, .on_nic = "ibv_advise_mr"},
    {"register a dmabuf", set_dmabuf, register_dmabuf, .on_nic = "ibv_reg_dmabuf_mr",
     .strike = strike_dmabuf},
    {"share a file", set_file, share_file, .on_shm = "fcntl", .strike = strike_file},
    {"grant", set_channel, grant_and_revoke, .on_shm = "mmap", .on_nic = "ibv_reg_mr_iova2",
     .on_efa = "ibv_reg_mr_iova2"},
    {0},
};
