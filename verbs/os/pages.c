/* Maps, pre-faults and seals memory, on the calling thread. */
#include "verbs/os/pages.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "verbs/base/error.h"
#include "verbs/os/headroom.h"
#include "verbs/os/withheld.h"

enum {
    HUGE_PAGE_BYTES = 2 << 20,
    FAULT_STEP_BYTES = 64 << 20,
    MADVISE_COLLAPSE = 25, /* newer than the C library's headers */
    WRITE_SEALS = F_SEAL_WRITE | F_SEAL_FUTURE_WRITE,
};

size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static uint64_t limit_on(int resource)
{
    struct rlimit limit;

    return getrlimit((unsigned)resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

/* Explains the errno of mmap(), whose EAGAIN does not mean that trying again would help. */
static int refuse_mapping(size_t length, const char *purpose)
{
    if (errno == EAGAIN)
        return refuse(ENOMEM,
                      "cannot map %zu bytes for %s: after mlockall() they count against the limit on locked "
                      "memory, %" PRIu64 " bytes; raise RLIMIT_MEMLOCK (ulimit -l)",
                      length, purpose, limit_on(RLIMIT_MEMLOCK));
    if (errno == ENOMEM && limit_on(RLIMIT_AS) != RLIM_INFINITY)
        return refuse(ENOMEM,
                      "cannot map %zu bytes of memory for %s: RLIMIT_AS (ulimit -v) is %" PRIu64 " bytes",
                      length, purpose, limit_on(RLIMIT_AS));
    if (errno == ENOMEM && limit_on(RLIMIT_DATA) != RLIM_INFINITY)
        return refuse(ENOMEM,
                      "cannot map %zu bytes of memory for %s: RLIMIT_DATA (ulimit -d) is %" PRIu64 " bytes",
                      length, purpose, limit_on(RLIMIT_DATA));
    return refuse_errno("cannot map %zu bytes for %s", length, purpose);
}

static void *map_private(size_t length, int flags, const char *purpose)
{
    void *address = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

    if (address != MAP_FAILED)
        return address;
    (void)refuse_mapping(length, purpose);
    return NULL;
}

/* Faults in a new mapping. Other processes may take the room for it meanwhile, so each step checks again. */
static int fault_in(void *address, size_t length, const char *purpose)
{
    const size_t page = page_bytes();

    for (size_t done = 0; done < length; done += FAULT_STEP_BYTES) {
        uint8_t *start = (uint8_t *)address + done;
        const size_t step = MIN(length - done, FAULT_STEP_BYTES);
        if (done > 0 && headroom_check(length - done, purpose) < 0)
            return -ENOMEM;
        if (madvise(start, step, MADV_POPULATE_WRITE) == 0)
            continue;
        if (errno == ENOMEM || errno == EFAULT)
            return refuse(ENOMEM, "there is no memory for the %zu bytes of %s", length, purpose);
        /* Kernels before 5.14 lack the advice. */
        for (size_t offset = 0; offset < step; offset += page)
            ((volatile uint8_t *)start)[offset] = 0;
    }
    return 0;
}

/* Returns the mapping, which may be NULL; or frees it and returns NULL. */
static void *faulted_in(void *address, size_t length, const char *purpose)
{
    if (!address || fault_in(address, length, purpose) == 0)
        return address;
    pages_free(address, length);
    return NULL;
}

void *pages_reserve(size_t length, const char *purpose)
{
    void *address = map_private(length, MAP_NORESERVE, purpose);

    if (address)
        (void)madvise(address, length, MADV_WIPEONFORK);
    return address;
}

void *pages_alloc(size_t length, const char *purpose)
{
    return headroom_check(length, purpose) < 0 ? NULL
                                               : faulted_in(pages_reserve(length, purpose), length, purpose);
}

/* Returns the mapping, which may be NULL; or frees it and returns NULL. */
static void *withheld(void *address, size_t length)
{
    if (!address || withheld_add(address, length) == 0)
        return address;
    pages_free(address, length);
    return NULL;
}

void *pages_alloc_for_messages(size_t length, const char *purpose)
{
    return withheld(pages_alloc(length, purpose), length);
}

/* Transparent huge pages need an aligned range, which mmap() does not promise: map more, and trim. */
static void *map_aligned(size_t length)
{
    uint8_t *loose = map_private(length + HUGE_PAGE_BYTES, 0, "a region");

    if (!loose)
        return NULL;

    const size_t lead = round_up((uintptr_t)loose, HUGE_PAGE_BYTES) - (uintptr_t)loose;
    if (lead > 0)
        munmap(loose, lead);
    munmap(loose + lead + length, HUGE_PAGE_BYTES - lead);
    (void)madvise(loose + lead, length, MADV_HUGEPAGE);
    return loose + lead;
}

void *pages_alloc_for_user(size_t length, enum user_pages kind, size_t *mapped_bytes)
{
    const int reserved_pages =
        MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | __builtin_ctz(HUGE_PAGE_BYTES) << MAP_HUGE_SHIFT;
    const bool is_large = length >= HUGE_PAGE_BYTES;
    const bool prefault = kind != USER_PAGES_UNTOUCHED;

    *mapped_bytes = round_up(length, is_large ? HUGE_PAGE_BYTES : page_bytes());

    /*
     * Reserved huge pages are apart from the host's other memory, and once mapped they are certain. But
     * libibverbs cannot withhold part of one, so it could not register a grant there.
     */
    void *address = is_large && kind == USER_PAGES_FAULTED ? mmap(NULL, *mapped_bytes, PROT_READ | PROT_WRITE,
                                                                  reserved_pages | MAP_POPULATE, -1, 0)
                                                           : MAP_FAILED;
    if (address != MAP_FAILED)
        return address;
    if (prefault && headroom_check(*mapped_bytes, "a region") < 0)
        return NULL;
    address = is_large ? map_aligned(*mapped_bytes) : map_private(*mapped_bytes, 0, "a region");
    if (prefault)
        address = faulted_in(address, *mapped_bytes, "a region");
    return kind == USER_PAGES_WITHHELD ? withheld(address, *mapped_bytes) : address;
}

void pages_free(void *address, size_t length)
{
    if (!address)
        return;
    withheld_remove(address);
    munmap(address, length);
}

int pages_prefault(void *address, size_t length, bool writable)
{
    const size_t lead = (uintptr_t)address % page_bytes();
    void *start = (uint8_t *)address - lead;
    const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

    if (writable && headroom_check_range(start, lead + length, "a region") < 0)
        return -ENOMEM;
    if (madvise(start, lead + length, advice) == 0)
        return 0;

    /* A hole in the range gives ENOMEM too. */
    const bool lacks_memory = errno == ENOMEM;
    const bool is_mapped = msync(start, lead + length, MS_ASYNC) == 0;
    if (is_mapped && lacks_memory)
        return refuse(ENOMEM, "there is no memory to fault in the %zu bytes at %p", length, address);
    /* Kernels before 5.14 refuse the advice even for no bytes. There, only the mapping can be checked. */
    if (is_mapped && madvise(start, 0, advice) != 0)
        return 0;
    return refuse(EFAULT, "the %zu bytes at %p are not all mapped and %s", length, address,
                  writable ? "writable; read-only memory needs PEAL_READ_ONLY" : "readable");
}

static int map_memfd(int fd, size_t length, bool writable, bool is_new, void **address)
{
    void *mapping = mmap(NULL, length, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);

    if (mapping == MAP_FAILED)
        return refuse_mapping(length, "shared memory");

    int result = withheld_add(mapping, length);
    if (result == 0 && is_new)
        result = fault_in(mapping, length, "shared memory");
    else if (result == 0 && pages_prefault(mapping, length, writable) < 0)
        result = refuse(ENOMEM, "there is no memory for %zu shared bytes", length);
    if (result < 0) {
        pages_free(mapping, length);
        return result;
    }
    /* Shared memory gets huge pages only if asked afterwards, and only from Linux 6.1. */
    if (length >= HUGE_PAGE_BYTES && writable)
        (void)madvise(mapping, length, MADVISE_COLLAPSE);
    *address = mapping;
    return 0;
}

int pages_share(size_t length, bool peer_may_write, void **address)
{
    const int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL | (peer_may_write ? 0 : F_SEAL_FUTURE_WRITE);
    void *mapping = NULL;

    /* ftruncate() would raise SIGXFSZ, which ends the process. */
    if (length > limit_on(RLIMIT_FSIZE))
        return refuse(EFBIG,
                      "%zu bytes of shared memory count as a file, and the limit on a file's size is %" PRIu64
                      " bytes; raise RLIMIT_FSIZE (ulimit -f)",
                      length, limit_on(RLIMIT_FSIZE));
    if (headroom_check(length, "shared memory") < 0)
        return -ENOMEM;

    const int fd = memfd_create("peal", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return refuse_errno("cannot create shared memory");
    int result = ftruncate(fd, (off_t)length) == 0
                     ? map_memfd(fd, length, true, true, &mapping)
                     : refuse_errno("cannot make %zu bytes of shared memory", length);
    if (result == 0 && fcntl(fd, F_ADD_SEALS, seals) != 0)
        result = refuse_errno("cannot seal shared memory");
    if (result < 0) {
        pages_free(mapping, length);
        close(fd);
        return result;
    }
    *address = mapping;
    return fd;
}

/* A file in memory: on tmpfs, as a memfd is by default, or on hugetlbfs. */
struct memory_file {
    int seals;
    size_t length;
    size_t resident_bytes;
    size_t huge_page_bytes; /* 0 on tmpfs */
};

/* Only such files have seals, so this asks no other file system anything, which might never answer. */
static bool examine(int fd, struct memory_file *file)
{
    const int seals = fcntl(fd, F_GET_SEALS);
    struct statfs system;
    struct stat status;

    if (seals < 0 || fstat(fd, &status) != 0 || fstatfs(fd, &system) != 0)
        return false;
    *file = (struct memory_file){seals, (size_t)status.st_size, (size_t)status.st_blocks * S_BLKSIZE,
                                 (uint32_t)system.f_type == HUGETLBFS_MAGIC ? (size_t)system.f_bsize : 0};
    return true;
}

/*
 * A hole that is punched in a tmpfs file fills with zeroes at the next fault. On hugetlbfs that fault raises
 * SIGBUS if no huge page is free, and only a seal against writing forbids holes.
 */
static bool keeps_its_pages(const struct memory_file *file)
{
    return file->seals & F_SEAL_SHRINK && (file->huge_page_bytes == 0 || file->seals & WRITE_SEALS);
}

static int map_file(int fd, const struct memory_file *file, size_t length, bool writable, void **address)
{
    /* Pages that the file lacks would be ours to pay for. Huge pages are apart from the host's others. */
    if (file->huge_page_bytes == 0 &&
        headroom_check(length - MIN(length, file->resident_bytes), "shared memory") < 0)
        return -ENOMEM;
    return map_memfd(fd, length, writable, false, address);
}

/* Any writable mapping lets a peer punch holes, with MADV_REMOVE. So none may have one of huge pages. */
static int seals_lacking(const struct memory_file *file, struct file_terms terms)
{
    const bool stays_writable = terms.peer_may_write && file->huge_page_bytes == 0;
    const int write_seal = stays_writable || file->seals & WRITE_SEALS ? 0 : F_SEAL_FUTURE_WRITE;

    return (F_SEAL_SHRINK | write_seal) & ~file->seals;
}

/* A read-only descriptor would be no substitute for seals: /proc/self/fd can open it again for writing. */
static enum file_sharing sharing_of(const struct memory_file *file, struct file_terms terms, bool can_seal)
{
    if (seals_lacking(file, terms) && (!can_seal || file->seals & F_SEAL_SEAL))
        return FILE_UNMAPPED;
    return terms.peer_may_write && file->huge_page_bytes > 0 ? FILE_MAPPED_TO_READ : FILE_MAPPED;
}

int pages_map_file(int fd, struct file_terms terms, void **address, size_t *length)
{
    const bool is_open_to_write = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR;
    struct memory_file file;

    if (!examine(fd, &file))
        return refuse(EINVAL, "file_fd is %d, and must be an open memfd, or a file on tmpfs or hugetlbfs",
                      fd);
    if (file.length == 0)
        return refuse(EINVAL, "the file is empty; give it its size with ftruncate() first");
    if (terms.writable && (file.seals & WRITE_SEALS || !is_open_to_write))
        return refuse(EACCES, "the file is read-only or sealed against writing, so it needs PEAL_READ_ONLY");

    const int result = map_file(fd, &file, file.length, terms.writable, address);
    if (result < 0)
        return result;
    *length = file.length;
    return (int)sharing_of(&file, terms, is_open_to_write);
}

int pages_seal_file(int fd, struct file_terms terms, size_t length)
{
    struct memory_file file;

    if (!examine(fd, &file) ||
        (seals_lacking(&file, terms) && fcntl(fd, F_ADD_SEALS, seals_lacking(&file, terms)) != 0))
        return refuse_errno("cannot seal the file");
    if (!examine(fd, &file) || file.length < length)
        return refuse(EINVAL, "the file shrank while it was being mapped");
    return 0;
}

static bool has_length(const struct memory_file *file, size_t length)
{
    return file->length >= length && (file->huge_page_bytes == 0 || length % file->huge_page_bytes == 0);
}

int pages_map_shared(int fd, size_t length, bool writable, void **address)
{
    struct memory_file file;

    if (!examine(fd, &file) || !keeps_its_pages(&file) || !has_length(&file, length))
        return refuse(EPROTO, "the peer's shared memory is not a sealed memfd of %zu bytes", length);
    return map_file(fd, &file, length, writable, address);
}
