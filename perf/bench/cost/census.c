/* Keeps a table of the process's live blocks and mappings, on whichever thread allocates. */
#include "perf/bench/cost/census.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *address, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *address);

#define CALLER __builtin_return_address(0)

enum {
    TABLE_BITS = 18,
    TABLE_BLOCKS = 1 << TABLE_BITS,
};

/* A slot keeps its address for good. */
static struct block {
    void *address;
    const void *caller;  /* NULL once it is freed */
    size_t mapped_bytes; /* 0 on the heap */
} table[TABLE_BLOCKS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *note(void *address, const void *caller, size_t mapped_bytes)
{
    size_t slot = (uintptr_t)address * UINT64_C(0x9e3779b97f4a7c15) >> (64 - TABLE_BITS);

    if (!address || address == MAP_FAILED)
        return address;
    pthread_mutex_lock(&lock);
    for (size_t tried = 0; table[slot].address && table[slot].address != address; tried++) {
        if (tried == TABLE_BLOCKS) {
            fputs("census: too many blocks to keep track of\n", stderr);
            _exit(EXIT_FAILURE);
        }
        slot = (slot + 1) % TABLE_BLOCKS;
    }
    table[slot] = (struct block){address, caller, mapped_bytes};
    pthread_mutex_unlock(&lock);
    return address;
}

void *malloc(size_t size)
{
    return note(__libc_malloc(size), CALLER, 0);
}

void *calloc(size_t nmemb, size_t size)
{
    return note(__libc_calloc(nmemb, size), CALLER, 0);
}

void *realloc(void *ptr, size_t size)
{
    return note(__libc_realloc(note(ptr, NULL, 0), size), CALLER, 0);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return note(__libc_memalign(alignment, size), CALLER, 0);
}

int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    *memptr = note(__libc_memalign(alignment, size), CALLER, 0);
    return *memptr ? 0 : ENOMEM;
}

void free(void *ptr)
{
    __libc_free(note(ptr, NULL, 0));
}

/* By way of the next in line, which may be the software NIC's. */
void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    __typeof__(mmap) *next = dlsym(RTLD_NEXT, "mmap");

    return note(next(addr, len, prot, flags, fd, offset), CALLER, len);
}

int munmap(void *addr, size_t len)
{
    __typeof__(munmap) *next = dlsym(RTLD_NEXT, "munmap");

    return next(note(addr, NULL, 0), len);
}

static enum owner owner_of(const void *caller)
{
    Dl_info module;

    if (!dladdr(caller, &module))
        return OWNER_OTHERS;
    if (strstr(module.dli_fname, "/libpeal.so"))
        return OWNER_PEAL;
    return strstr(module.dli_fname, "/libibverbs") || strstr(module.dli_fname, "/libmlx5") ||
                   strstr(module.dli_fname, "/librdmacm")
               ? OWNER_RDMA_CORE
               : OWNER_OTHERS;
}

static size_t resident_bytes(char *address, size_t length)
{
    const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    size_t bytes = 0;

    for (size_t offset = 0; offset < length; offset += page_bytes) {
        unsigned char residence;

        if (mincore(address + offset, page_bytes, &residence) == 0 && (residence & 1))
            bytes += page_bytes;
    }
    return bytes;
}

static double count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    double count = 0;

    if (!folder)
        return 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

struct census census_take(void)
{
    struct census census = {.descriptors = count_descriptors()};

    for (size_t slot = 0; slot < TABLE_BLOCKS; slot++) {
        pthread_mutex_lock(&lock);
        const struct block block = table[slot];
        const size_t heap_bytes = block.caller && !block.mapped_bytes ? malloc_usable_size(block.address) : 0;

        pthread_mutex_unlock(&lock);
        if (block.caller)
            census.bytes[owner_of(block.caller)] +=
                (double)(heap_bytes + resident_bytes(block.address, block.mapped_bytes));
    }
    return census;
}
