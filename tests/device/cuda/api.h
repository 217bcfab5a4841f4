/* The calls of the CUDA driver that gpu.c makes, each of which returns 0 on success, and its kernel's view.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    CUDA_HOST_MEMORY_MAPPED = 2,
    CUDA_HANDLE_DMABUF = 1,
    CUDA_ATTRIBUTE_WRITES_ORDERING = 118,
    CUDA_ORDERED_FOR_OWNER = 100,
};

/* In host memory. The kernel sets `running`, waits for `signal`, and copies a word of GPU memory to `seen`.
 */
struct watch {
    volatile uint64_t running;
    volatile uint64_t signal;
    volatile uint64_t seen;
};

int cuInit(unsigned flags);
int cuDeviceGet(int *device, int ordinal);
int cuDeviceGetName(char *name, int capacity, int device);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuCtxSynchronize(void);
int cuMemAlloc_v2(uint64_t *address, size_t bytes);
int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags);
int cuMemGetHandleForAddressRange(void *handle, uint64_t address, size_t bytes, int type, uint64_t flags);
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t bytes);
int cuModuleLoadData(void **module, const void *image);
int cuModuleGetFunction(void **function, void *module, const char *name);
int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **parameters,
                   void **extra);
