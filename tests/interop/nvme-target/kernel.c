/* The kernel's initiator writes and reads through the target, across a controller reset and a restart. */
#include "tests/interop/nvme-target/target.h"

#include <fcntl.h>
#include <linux/nvme_ioctl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/uio.h>
#include <unistd.h>

/* A long keep-alive time, so that a guest that stands still does not reconnect of its own accord. */
#define CONNECT(subsystem)                                                                                \
    "transport=rdma,traddr=" TARGET_HOST ",trsvcid=" TARGET_PORT ",reconnect_delay=1,keep_alive_tmo=120," \
    "nqn=" subsystem
#define CONTROLLER "/sys/class/nvme/nvme0/"
#define TRACING "/sys/kernel/tracing/"
#define DISK "/dev/nvme0n1"

enum {
    WRITERS = 16,
    STRIPE_BLOCKS = FILE_BLOCKS / WRITERS,
    LONGEST_BLOCKS = 40, /* the kernel splits that in three */
    ROUNDS_PER_STAGE = 8,
};

struct writer {
    uint32_t first_block;
    unsigned seed;
    _Atomic uint64_t rounds;
    struct worker worker;
};

static struct writer writers[WRITERS];
static uint32_t versions[FILE_BLOCKS]; /* how often each block has been written */
static atomic_bool should_stop;
static int disk;

/* Returns 0 or a negative errno. */
static int tell_kernel(const char *path, const char *text)
{
    const int fd = open(path, O_WRONLY);
    const int result = fd < 0 || write(fd, text, strlen(text)) < 0 ? -errno : 0;

    close(fd);
    return result;
}

static bool kernel_says(const char *path, const char *expected)
{
    char text[256] = "";
    const int fd = open(path, O_RDONLY);

    CHECK(fd >= 0 && read(fd, text, sizeof text - 1) >= 0);
    close(fd);
    return strstr(text, expected);
}

static void read_and_check(int fd, uint8_t *bytes, uint32_t first, uint32_t count)
{
    CHECK_EQ(pread(fd, bytes, count * BLOCK_BYTES, (off_t)first * BLOCK_BYTES), count * BLOCK_BYTES);
    for (uint64_t block = first; block < first + count; block++, bytes += BLOCK_BYTES)
        if (versions[block] == 0)
            CHECK_FILLED(bytes, BLOCK_BYTES, 0);
        else
            CHECK_PATTERN(bytes, BLOCK_BYTES, block << 32 | versions[block]);
}

/* A write of one block travels in its command's message. The target reads longer ones with a key. */
static void write_until_stopped(void *argument)
{
    struct writer *writer = argument;
    uint8_t *bytes = aligned_alloc(BLOCK_BYTES, LONGEST_BLOCKS * BLOCK_BYTES);

    for (; !should_stop; writer->rounds++) {
        const uint32_t count = writer->rounds % 2 ? 1 : 1 + rand_r(&writer->seed) % LONGEST_BLOCKS;
        const uint32_t first = writer->first_block + rand_r(&writer->seed) % (STRIPE_BLOCKS - count + 1);
        const struct iovec all = {bytes, count * BLOCK_BYTES};

        for (uint64_t i = 0; i < count; i++)
            pattern_fill(bytes + i * BLOCK_BYTES, BLOCK_BYTES, (first + i) << 32 | ++versions[first + i]);
        CHECK_EQ(pwritev2(disk, &all, 1, (off_t)first * BLOCK_BYTES, writer->rounds % 5 ? 0 : RWF_DSYNC),
                 all.iov_len);
        CHECK(writer->rounds % 7 || fdatasync(disk) == 0);
        memset(bytes, 0xee, all.iov_len);
        read_and_check(disk, bytes, first, count);
    }
    free(bytes);
}

/* The target numbers its controllers, so the number shows any reconnection that was not asked for. */
static void await_rounds(const char *controller, const char *stage)
{
    uint64_t goals[WRITERS];

    for (size_t i = 0; i < WRITERS; i++)
        goals[i] = writers[i].rounds + ROUNDS_PER_STAGE;
    for (size_t i = 0; i < WRITERS; i++)
        for (uint64_t rounds; (rounds = writers[i].rounds) < goals[i];)
            AWAIT(writers[i].rounds > rounds, test_sleep(GLANCE_NS));
    CHECK(kernel_says(CONTROLLER "cntlid", controller));
    printf("ok: %s: %d writers read back what they write %s\n", check_context, WRITERS, stage);
}

static void check_all(const char *path)
{
    const int fd = open(path, O_RDONLY);
    uint8_t *bytes = malloc(STRIPE_BLOCKS * BLOCK_BYTES);

    CHECK_EQ(lseek(fd, 0, SEEK_END), FILE_BLOCKS * BLOCK_BYTES);
    for (uint32_t first = 0; first < FILE_BLOCKS; first += STRIPE_BLOCKS)
        read_and_check(fd, bytes, first, STRIPE_BLOCKS);
    free(bytes);
    close(fd);
    printf("ok: %s: every block of %s is as last written\n", check_context, path);
}

static int status_of(uint8_t opcode, uint32_t first_block, uint32_t blocks)
{
    static _Alignas(BLOCK_BYTES) uint8_t bytes[BLOCK_BYTES];
    struct nvme_passthru_cmd command = {opcode,
                                        .nsid = 1,
                                        .addr = (uintptr_t)bytes,
                                        .data_len = sizeof bytes,
                                        .cdw10 = first_block,
                                        .cdw12 = blocks - 1};

    return ioctl(disk, NVME_IOCTL_IO_CMD, &command) << 1;
}

static void try_bad_commands(void)
{
    CHECK_EQ(status_of(NVME_READ, FILE_BLOCKS - 1, 1), NVME_SUCCESS);
    CHECK_EQ(status_of(NVME_WRITE, FILE_BLOCKS, 1), NVME_OUT_OF_RANGE);
    CHECK_EQ(status_of(NVME_WRITE, 0, 2), NVME_BAD_SGL_LENGTH);
    CHECK_EQ(status_of(0x82, 0, 1), NVME_BAD_OPCODE);
    printf("ok: %s: bad commands get their statuses\n", check_context);
}

/* The kernel invalidates a key itself only if the target's answer did not. The first call starts the count.
 */
static long local_invalidations(void)
{
    char count[32];

    if (access(TRACING "kprobe_events", F_OK) != 0) {
        CHECK_EQ(mount("none", TRACING, "tracefs", 0, NULL), 0);
        CHECK_EQ(tell_kernel(TRACING "kprobe_events", "p:invalidated nvme_rdma_inv_rkey_done"), 0);
        CHECK_EQ(tell_kernel(TRACING "events/kprobes/invalidated/enable", "1"), 0);
    }

    FILE *profile = fopen(TRACING "kprobe_profile", "r");
    CHECK(profile && fscanf(profile, " invalidated %31[0-9]", count) == 1);
    fclose(profile);
    return strtol(count, NULL, 10);
}

void try_kernel_host(const char *file)
{
    memset(versions, 0, sizeof versions);
    should_stop = false;
    CHECK_EQ(local_invalidations(), 0);
    CHECK(tell_kernel("/dev/nvme-fabrics", CONNECT("nqn.2026-12.org.peal:other")) < 0);
    AWAIT(access(CONTROLLER, F_OK) != 0, test_sleep(GLANCE_NS));
    CHECK_EQ(tell_kernel("/dev/nvme-fabrics", CONNECT(NVME_EXAMPLE_SUBSYSTEM)), 0);
    AWAIT((disk = open(DISK, O_RDWR | O_DIRECT)) >= 0, test_sleep(GLANCE_NS));
    try_bad_commands();

    for (uint32_t i = 0; i < WRITERS; i++) {
        writers[i] = (struct writer){i * STRIPE_BLOCKS, .seed = i};
        worker_start(&writers[i].worker, write_until_stopped, &writers[i]);
    }
    await_rounds("1\n", "at first");
    CHECK_EQ(tell_kernel(CONTROLLER "reset_controller", "1"), 0);
    await_rounds("2\n", "through a controller reset");
    target_kill();
    target_start(file);
    await_rounds("1\n", "through a restart of the target");
    should_stop = true;
    for (size_t i = 0; i < WRITERS; i++)
        worker_join(&writers[i].worker, NULL);
    close(disk);

    check_all(DISK);
    CHECK_EQ(tell_kernel(CONTROLLER "delete_controller", "1"), 0);
    check_all(file);
    CHECK_EQ(local_invalidations(), 0);
    printf("ok: %s: the target's answers invalidated every key\n", check_context);
}
