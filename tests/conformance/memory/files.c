/* The application's file as a shared region, pointers to a peer's region, and files that lose their pages. */
#include "tests/conformance/common.h"

#include "tests/support/process/census.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LENGTH = 64 * KIB,
    HUGE_PAGE_BYTES = 2 * MIB,
    READ_WRITE = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE,
    PUNCH = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
};

/* A runtime with a NIC has shm channels too. */
#define ON_SHM .a.flags = PEAL_SAME_HOST, .b.flags = PEAL_SAME_HOST

static int file_of(size_t length, unsigned flags)
{
    const int fd = (int)OK(memfd_create("application", MFD_CLOEXEC | flags));

    CHECK_EQ(ftruncate(fd, (off_t)length), 0);
    return fd;
}

static int try_share(const struct end *end, int fd, uint32_t flags)
{
    struct peal_region region;

    return peal_region_open(end->runtime, PEAL_REGION_OPTIONS(.flags = flags, .file_fd = fd), &region);
}

/* `bytes` is the application's own mapping, which holds the pattern 1 before the region is made. */
static struct memory share(struct end *end, int fd, uint32_t flags)
{
    struct memory memory = {.length = (size_t)lseek(fd, 0, SEEK_END)};

    memory.bytes = mmap(NULL, memory.length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(memory.bytes != MAP_FAILED);
    pattern_fill(memory.bytes, memory.length < LENGTH ? memory.length : LENGTH, 1);
    OK(peal_region_open(end->runtime, PEAL_REGION_OPTIONS(.flags = flags | PEAL_SHARED, .file_fd = fd),
                        &memory.region));
    return memory;
}

static uint32_t flags_of(const struct end *end, struct peal_remote remote)
{
    struct peal_remote_info info = {.size = sizeof info};

    OK(peal_remote_info(end->runtime, remote, &info));
    return info.flags;
}

static int try_map(const struct end *end, struct peal_remote remote, uint32_t flags)
{
    return peal_map(end->runtime, remote, flags, &(void *){NULL}, &(size_t){0});
}

static uint8_t *map(const struct end *end, struct peal_remote remote, uint32_t flags, size_t length)
{
    void *address;
    size_t mapped;

    OK(peal_map(end->runtime, remote, flags, &address, &mapped));
    CHECK_EQ(mapped, length);
    return address;
}

/* Has the kernel fill `to` with a pattern, as a read from a disk does. Gives the length or a negative errno.
 */
static int64_t read_from_disk(void *to, uint64_t seed)
{
    static uint8_t block[LENGTH];
    const int disk = file_of(0, 0);

    pattern_fill(block, sizeof block, seed);
    CHECK_EQ(write(disk, block, sizeof block), sizeof block);
    const int64_t result = pread(disk, to, sizeof block, 0) < 0 ? -errno : (int64_t)sizeof block;
    close(disk);
    return result;
}

PAIR_TEST(files, a_memfd_keeps_its_bytes_and_both_ends_operate_on_them)
{
    const size_t length = LENGTH - 3;
    const int fd = file_of(length, MFD_ALLOW_SEALING);
    const struct memory file = share(b, fd, READ_WRITE);
    const struct memory local = end_alloc(a, length, 0);

    close(fd);
    const struct peal_remote remote = end_import(a, file);
    CHECK_EQ(flags_of(a, remote), READ_WRITE | (test_provider() == PEAL_PROVIDER_SHM ? PEAL_SHARED : 0));
    DONE(a, peal_read(a->queue, remote, 0, whole(local), 0, 0));
    CHECK_PATTERN(local.bytes, length, 1);
    pattern_fill(local.bytes, length, 2);
    DONE(a, peal_write(a->queue, remote, 0, whole(local), 0, 0));
    CHECK_PATTERN(file.bytes, length, 2);
    CHECK_EQ(peal_write_copy(a->queue, remote, length, "x", 1, 0, 0), -ERANGE);
    DONE(b, peal_send(b->queue, b->channel, slice(file, 0, KIB), 0, 0));
    CHECK_PATTERN(EXPECT(a, PEAL_MESSAGE, 0).data, KIB, 2);

    end_deregister(b, file.region);
    CHECK_EQ(WAIT(a, peal_write_copy(a->queue, remote, 0, "stale", 5, 0, 0)).status, -EACCES);
    CHECK_PATTERN(file.bytes, length, 2);
}

PAIR_TEST(files, a_window_lets_one_peer_write_part_of_one_that_peers_may_only_read)
{
    NEEDS_WINDOWS();
    const int fd = file_of(LENGTH, MFD_ALLOW_SEALING);
    const struct memory file = share(b, fd, PEAL_REMOTE_READ | PEAL_WINDOWS);
    struct peal_window window;

    close(fd);
    OK(peal_window_alloc(b->runtime, b->channel, &window, 1));
    DONE(b, peal_window_open(b->queue, &window, slice(file, LENGTH - 1, 1), PEAL_REMOTE_WRITE, 0, 0));
    file.bytes[LENGTH - 1] = 0;
    DONE(a, peal_write_copy(a->queue, peal_remote_of(a->channel, window.token.key), window.token.address, "x",
                            1, 0, 0));
    CHECK_PATTERN(file.bytes, LENGTH - 1, 1);
    CHECK_EQ(file.bytes[LENGTH - 1], 'x');
    DONE(b, peal_window_close(b->queue, &window, 0, 0));
    end_deregister(b, file.region);
}

PAIR_TEST(files, nobody_can_shrink_a_shared_memfd_and_a_hole_harms_neither_end, ON_SHM)
{
    const int fd = file_of(LENGTH, MFD_ALLOW_SEALING);
    const struct memory file = share(b, fd, READ_WRITE);
    const struct peal_remote remote = end_import(a, file);
    const uint8_t *pointer = map(a, remote, READ_WRITE, LENGTH);

    CHECK(ftruncate(fd, 0) != 0 && errno == EPERM);
    CHECK_EQ(fallocate(fd, PUNCH, 0, LENGTH), 0);
    DONE(a, peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0));
    CHECK_FILLED(pointer + 1, LENGTH - 1, 0);
    CHECK_EQ(file.bytes[0], 'x');
}

PAIR_TEST(files, one_that_peers_may_only_read_cannot_be_written_through_its_descriptor, ON_SHM)
{
    const int fd = file_of(LENGTH, MFD_ALLOW_SEALING);
    const struct memory file = share(b, fd, PEAL_REMOTE_READ);
    const struct peal_remote remote = end_import(a, file);

    CHECK(mmap(NULL, LENGTH, PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED);
    CHECK_REFUSED(try_map(a, remote, READ_WRITE), EACCES, "right");
    pattern_fill(file.bytes, LENGTH, 2);
    CHECK_PATTERN(map(a, remote, PEAL_REMOTE_READ, LENGTH), LENGTH, 2);
    CHECK_REFUSED(try_share(b, fd, PEAL_SHARED | PEAL_REMOTE_READ), EACCES, "PEAL_READ_ONLY");

    const uint32_t read_only = PEAL_SHARED | PEAL_REMOTE_READ | PEAL_READ_ONLY;
    const int result = try_share(b, fd, read_only);
    if (result < 0 && test_on_nic())
        CHECK_REFUSED(result, EFAULT, "PEAL_DOMAIN_BIT(0)");
    else
        OK(result);
    const struct memory again = end_open_region(
        b, PEAL_REGION_OPTIONS(.flags = read_only, .domains = PEAL_DOMAIN_BIT(0), .file_fd = fd));
    CHECK_PATTERN(map(a, end_import(a, again), PEAL_REMOTE_READ, LENGTH), LENGTH, 2);
}

PAIR_TEST(files, a_disk_reads_straight_into_the_peers_memory, ON_SHM)
{
    const struct memory regions[] = {share(b, file_of(LENGTH, MFD_ALLOW_SEALING), READ_WRITE),
                                     end_alloc(b, LENGTH, READ_WRITE | PEAL_SHARED)};

    for (uint64_t i = 0; i < COUNT_OF(regions); i++) {
        uint8_t *pointer = map(a, end_import(a, regions[i]), PEAL_REMOTE_WRITE, LENGTH);
        CHECK_EQ(read_from_disk(pointer, 2 + i), LENGTH);
        OK(send_number(a, i, PEAL_QUIET));
        EXPECT_NUMBER(b, i);
        CHECK_PATTERN(regions[i].bytes, LENGTH, 2 + i);
        OK(peal_unmap(a->runtime, pointer));
    }
}

static bool is_mapped(void *address)
{
    return msync(address, 1, MS_ASYNC) == 0;
}

PAIR_TEST(files, a_pointer_outlives_its_remote_its_channel_and_the_peers_region, ON_SHM,
          .config.max_channels = 2)
{
    const struct memory target = end_alloc(b, LENGTH, READ_WRITE | PEAL_SHARED);
    const struct peal_remote remotes[] = {end_import(a, target), end_import(a, target)};
    uint8_t *unimported = map(a, remotes[0], READ_WRITE, LENGTH);
    uint8_t *orphaned = map(a, remotes[1], READ_WRITE, LENGTH);
    struct peal_channel channel;

    CHECK(map(a, remotes[1], READ_WRITE, LENGTH) == orphaned);
    OK(peal_unimport(a->runtime, remotes[0]));
    end_deregister(b, target.region);
    OK(peal_disconnect(b->runtime, b->channel, 0));
    EXPECT(b, PEAL_CLOSED, 0);
    EXPECT(a, PEAL_CLOSED, -ESHUTDOWN);
    CHECK_EQ(try_map(a, remotes[1], READ_WRITE), -ESTALE);
    /* The second slot is free only once the channel is, and its remotes with it. */
    for (size_t i = 0; i < 2; i++)
        AWAIT(peal_prepare(a->runtime, NULL, &channel) == 0, end_step(a));

    pattern_fill(unimported, LENGTH, 2);
    OK(peal_unmap(a->runtime, unimported));
    CHECK(!is_mapped(unimported));
    OK(peal_unmap(a->runtime, orphaned));
    CHECK_PATTERN(orphaned, LENGTH, 2);
    OK(peal_unmap(a->runtime, orphaned));
    CHECK(!is_mapped(orphaned));
    CHECK_REFUSED(peal_unmap(a->runtime, orphaned), EINVAL, "unmapped already");
}

static int count_descriptors_of(int fd)
{
    struct stat file, other;
    int count = 0;

    CHECK_EQ(fstat(fd, &file), 0);
    for (int i = 0; i < FD_SETSIZE; i++)
        count += fstat(i, &other) == 0 && other.st_dev == file.st_dev && other.st_ino == file.st_ino;
    return count;
}

static void check_operations_are_served(struct end *importer, struct peal_remote remote, struct memory file)
{
    const struct memory local = end_alloc(importer, LENGTH, 0);

    CHECK_EQ(flags_of(importer, remote), READ_WRITE);
    DONE(importer, peal_read(importer->queue, remote, 0, whole(local), 0, 0));
    CHECK_PATTERN(local.bytes, LENGTH, 1);
    pattern_fill(local.bytes, LENGTH, 2);
    DONE(importer, peal_write(importer->queue, remote, file.length - LENGTH, whole(local), 0, 0));
    CHECK_PATTERN(file.bytes + file.length - LENGTH, LENGTH, 2);
}

/* The owner's poller would be hit by the shrinking, so it is not stepped again until its region has gone. */
static void check_unsealable(struct end *importer, int fd)
{
    const struct memory file = share(importer->peer, fd, READ_WRITE);
    const struct peal_remote remote = end_import(importer, file);
    struct end unaided = alone(importer);

    /* The owner's runtime has none that a peer could ask for. */
    CHECK_EQ(count_descriptors_of(fd), 1);
    CHECK_REFUSED(try_map(importer, remote, PEAL_REMOTE_READ), EPERM, "MFD_ALLOW_SEALING");
    check_operations_are_served(importer, remote, file);

    CHECK_EQ(fallocate(fd, PUNCH, 0, (off_t)file.length), 0);
    CHECK_EQ(ftruncate(fd, 0), 0);
    const int64_t ticket = OK(peal_write_copy(importer->queue, remote, 0, "y", 1, 0, 0));
    EXPECT_NOTHING(&unaided);
    peal_queue_close(importer->peer->queue);
    OK(peal_deregister(importer->peer->runtime, file.region, PATIENCE_NS));
    OK(peal_queue_open(importer->peer->runtime, NULL, &importer->peer->queue));
    CHECK(WAIT(importer, ticket).status < 0);
}

static void with_direct_pair(void (*body)(struct end *importer, int fd), int fd)
{
    struct pair pair;

    pair_open(&pair, (struct variant){"direct", .direct = true}, PAIR_OPTIONS(ON_SHM, .no_events = true));
    body(&pair.a, fd);
    pair_close(&pair);
    close(fd);
}

Test(files, one_that_takes_no_seals_is_served_and_no_peer_is_handed_it)
{
    with_direct_pair(check_unsealable, file_of(LENGTH, 0));
}

/* `fd` is all that a peer is handed. */
static void check_keeps_its_huge_pages(int fd, const uint8_t *pointer)
{
    CHECK(ftruncate(fd, 0) != 0 && errno == EPERM);
    CHECK(fallocate(fd, PUNCH, 0, HUGE_PAGE_BYTES) != 0 && errno == EPERM);
    CHECK(mmap(NULL, HUGE_PAGE_BYTES, PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED);
    CHECK(madvise((void *)pointer, HUGE_PAGE_BYTES, MADV_REMOVE) != 0);
    CHECK_PATTERN(pointer, LENGTH, 1);
}

static void check_read_only_huge_pages(struct end *importer, int fd)
{
    const struct peal_remote remote = end_import(importer, share(importer->peer, fd, PEAL_REMOTE_READ));

    CHECK_EQ(flags_of(importer, remote), PEAL_REMOTE_READ | PEAL_SHARED);
    check_keeps_its_huge_pages(fd, map(importer, remote, PEAL_REMOTE_READ, HUGE_PAGE_BYTES));
}

static void check_writable_huge_pages(struct end *importer, int fd)
{
    const struct memory file = share(importer->peer, fd, READ_WRITE);
    const struct peal_remote remote = end_import(importer, file);
    const uint8_t *pointer = map(importer, remote, PEAL_REMOTE_READ, HUGE_PAGE_BYTES);

    CHECK_REFUSED(try_map(importer, remote, READ_WRITE), EPERM, "holes");
    check_keeps_its_huge_pages(fd, pointer);
    check_operations_are_served(importer, remote, file);
    CHECK_PATTERN(pointer + HUGE_PAGE_BYTES - LENGTH, LENGTH, 2);
}

/* A lab's guest is the test's own, so there it may have huge pages made on demand. */
static void allow_huge_pages_in_guest(const char *count)
{
    const int setting = getenv("LAB_GUEST") ? open("/proc/sys/vm/nr_overcommit_hugepages", O_WRONLY) : -1;

    if (setting >= 0) {
        CHECK_EQ(write(setting, count, strlen(count)), strlen(count));
        close(setting);
    }
}

static int with_huge_page(int fd)
{
    NEEDS(fd >= 0 && fallocate(fd, 0, 0, HUGE_PAGE_BYTES) == 0 && lseek(fd, 0, SEEK_END) == HUGE_PAGE_BYTES,
          "the host has no huge pages of 2 MiB to spare");
    return fd;
}

static int huge_memfd(void)
{
    return with_huge_page(memfd_create("huge", MFD_CLOEXEC | MFD_HUGETLB | MFD_ALLOW_SEALING));
}

/* Its mount is attached nowhere, and ends with the process. */
static int named_huge_file(void)
{
    const int system = fsopen("hugetlbfs", FSOPEN_CLOEXEC);

    NEEDS(system >= 0 || getenv("LAB_GUEST"), "this user may not mount hugetlbfs");
    CHECK_EQ(fsconfig(system, FSCONFIG_CMD_CREATE, NULL, NULL, 0), 0);

    const int root = (int)OK(fsmount(system, FSMOUNT_CLOEXEC, 0));
    return with_huge_page((int)OK(openat(root, "buffers", O_CREAT | O_RDWR | O_CLOEXEC, 0600)));
}

Test(files, huge_pages_are_sealed_against_holes_or_are_never_handed_to_a_peer)
{
    allow_huge_pages_in_guest("64");
    const int files[] = {huge_memfd(), huge_memfd(), named_huge_file()};
    allow_huge_pages_in_guest("0");
    with_direct_pair(check_read_only_huge_pages, files[0]);
    with_direct_pair(check_writable_huge_pages, files[1]);
    with_direct_pair(check_unsealable, files[2]);
}

PAIR_TEST(files, one_that_cannot_be_shared_is_refused_by_name_and_left_as_it_was)
{
    const uint32_t usual = PEAL_SHARED | READ_WRITE;
    const int good = file_of(LENGTH, MFD_ALLOW_SEALING);
    const int empty = file_of(0, MFD_ALLOW_SEALING);
    const int other = (int)OK(open("/dev/null", O_RDWR | O_CLOEXEC));
    const int64_t descriptors = census_descriptors();
    struct peal_region region;

    CHECK_REFUSED(try_share(b, empty, usual), EINVAL, "empty");
    CHECK_REFUSED(try_share(b, other, usual), EINVAL, "memfd");
    CHECK_REFUSED(try_share(b, -1, usual), EINVAL, "file_fd is -1");
    CHECK_REFUSED(try_share(b, good, READ_WRITE), EINVAL, "PEAL_SHARED");
    CHECK_REFUSED(peal_region_open(b->runtime,
                                   PEAL_REGION_OPTIONS(.flags = usual, .file_fd = good, .allocate = 8),
                                   &region),
                  EINVAL, "file_fd");
    CHECK_EQ(fcntl(good, F_GET_SEALS) & F_SEAL_SHRINK, 0);
    CHECK(!test_on_nic() || census_descriptors() == descriptors);
}

PAIR_TEST(files, only_a_shared_region_on_shm_has_a_pointer)
{
    const struct memory shared = end_alloc(b, LENGTH, READ_WRITE | PEAL_SHARED);
    const struct peal_remote remote = end_import(a, shared);

    CHECK_REFUSED(try_map(a, remote, 0), EINVAL, "rights");
    CHECK_REFUSED(peal_map(a->runtime, remote, READ_WRITE, NULL, NULL), EINVAL, "NULL");
    if (test_provider() != PEAL_PROVIDER_SHM) {
        CHECK_REFUSED(try_map(a, remote, READ_WRITE), EOPNOTSUPP, "only shm");
        return;
    }
    CHECK_REFUSED(try_map(a, end_import(a, end_alloc(b, 8, READ_WRITE)), READ_WRITE), EINVAL, "PEAL_SHARED");
    CHECK_REFUSED(try_map(a, end_import_grant(a, whole(shared), READ_WRITE).remote, READ_WRITE), EINVAL,
                  "grant");
}
