/*
 * Adds to the stand-in for the CUDA driver a memfd as GPU memory, and what gpu.c's kernel does, on the
 * caller's thread. With MOCK_CUDA_NEEDS_FLUSH set, a kernel sees no write that came after its launch.
 */
#include "tests/device/cuda/api.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int memory_fd;
static struct watch *watch;
static const uint64_t *word;
static uint64_t word_at_launch;

static bool needs_flush(void)
{
    return getenv("MOCK_CUDA_NEEDS_FLUSH");
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

int cuInit(unsigned flags)
{
    return 0;
}

int cuDeviceGetName(char *name, int capacity, int device)
{
    return snprintf(name, (size_t)capacity, "a mock GPU") < 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    *value = needs_flush() ? 0 : CUDA_ORDERED_FOR_OWNER;
    return attribute != CUDA_ATTRIBUTE_WRITES_ORDERING;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    return 0;
}

int cuCtxSetCurrent(void *context)
{
    return 0;
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes)
{
    memory_fd = memfd_create("gpu", MFD_CLOEXEC);
    *address = (uintptr_t)mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory_fd, 0);
    return ftruncate(memory_fd, (off_t)bytes) != 0 || *address == (uintptr_t)MAP_FAILED;
}

int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags)
{
    return !(*memory = malloc(bytes));
}

int cuMemGetHandleForAddressRange(void *handle, uint64_t address, size_t bytes, int type, uint64_t flags)
{
    *(int *)handle = memory_fd;
    return 0;
}

int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t bytes)
{
    memcpy(to, (const void *)(uintptr_t)from, bytes);
    return 0;
}

int cuModuleLoadData(void **module, const void *image)
{
    return 0;
}

int cuModuleGetFunction(void **function, void *module, const char *name)
{
    return 0;
}

int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **parameters,
                   void **extra)
{
    memcpy((void *)&watch, parameters[0], sizeof(uint64_t));
    memcpy((void *)&word, parameters[1], sizeof(uint64_t));
    word_at_launch = *word;
    watch->running = 1;
    return 0;
}

/* A real kernel would wait for ever without the signal. */
int cuCtxSynchronize(void)
{
    watch->seen = needs_flush() ? word_at_launch : *word;
    return !watch->signal;
}

/* NOLINTEND(misc-unused-parameters) */
