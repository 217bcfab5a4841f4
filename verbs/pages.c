/* Maps, pre-faults and seals memory, on the calling thread. */
#include "verbs/pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "verbs/error.h"

enum {
    HUGE_PAGE_BYTES = 2 << 20,
    MADVISE_COLLAPSE = 25, /* newer than the C library's headers */
};

size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static void *map_private(size_t length, int flags, const char *purpose)
{
    void *address = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

    if (address != MAP_FAILED)
        return address;
    error_format(errno, "cannot map %zu bytes for %s", length, purpose);
    return NULL;
}

static void *touch(void *address, size_t length)
{
    const size_t step = page_bytes();

    if (address && madvise(address, length, MADV_POPULATE_WRITE) != 0)
        for (size_t offset = 0; offset < length; offset += step)
            ((volatile uint8_t *)address)[offset] = 0;
    return address;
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
    return touch(pages_reserve(length, purpose), length);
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

void *pages_alloc_for_user(size_t length, bool prefault, size_t *mapped_bytes)
{
    const int reserved_pages =
        MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | __builtin_ctz(HUGE_PAGE_BYTES) << MAP_HUGE_SHIFT;
    const bool is_large = length >= HUGE_PAGE_BYTES;

    *mapped_bytes = round_up(length, is_large ? HUGE_PAGE_BYTES : page_bytes());

    void *address = is_large && prefault
                        ? mmap(NULL, *mapped_bytes, PROT_READ | PROT_WRITE, reserved_pages, -1, 0)
                        : MAP_FAILED;
    if (address == MAP_FAILED)
        address = is_large ? map_aligned(*mapped_bytes) : map_private(*mapped_bytes, 0, "a region");
    return prefault ? touch(address, length) : address;
}

void pages_free(void *address, size_t length)
{
    if (address)
        munmap(address, length);
}

int pages_prefault(void *address, size_t length, bool writable)
{
    const size_t lead = (uintptr_t)address % page_bytes();
    void *start = (uint8_t *)address - lead;
    const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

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

static int map_memfd(int fd, size_t length, bool writable, void **address)
{
    void *mapping = mmap(NULL, length, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);

    if (mapping == MAP_FAILED)
        return refuse_errno("cannot map %zu bytes of shared memory", length);
    (void)madvise(mapping, length, MADV_DONTFORK);
    if (pages_prefault(mapping, length, writable) < 0) {
        munmap(mapping, length);
        return refuse(ENOMEM, "there is no memory for %zu shared bytes", length);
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
    const int fd = memfd_create("peal", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *mapping = NULL;

    if (fd < 0)
        return refuse_errno("cannot create shared memory");
    int result = ftruncate(fd, (off_t)length) == 0
                     ? map_memfd(fd, length, true, &mapping)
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

int pages_map_shared(int fd, size_t length, bool writable, void **address)
{
    const int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;

    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) != 0 || (size_t)status.st_size < length)
        return refuse(EPROTO, "the peer's shared memory is not a sealed memfd of %zu bytes", length);
    return map_memfd(fd, length, writable, address);
}
