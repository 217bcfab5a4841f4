/*
 * Has the NIC write to GPU memory and then signal in host memory, while a kernel waits for that signal and
 * reads what was written. It takes a kernel that is already running: a later CUDA call would itself flush.
 */
#include "tests/device/cuda/api.h"
#include "tests/device/experiments.h"

#include <dlfcn.h>

enum {
    GPU_BYTES = 2 << 20, /* a whole page of the GPU's, as a dmabuf must be */
    PAYLOAD_WORDS = 8192,
};

#define CUDA_TRY(function, ...) ((__typeof__(function) *)find(#function))(__VA_ARGS__)
#define CUDA(function, ...) check_cuda(CUDA_TRY(function, __VA_ARGS__), #function)

/* Does what struct watch says. */
static const char kernel_ptx[] = ".version 6.0\n"
                                 ".target sm_50\n"
                                 ".address_size 64\n"
                                 ".visible .entry watch(.param .u64 watch_at, .param .u64 word_at) {\n"
                                 "    .reg .u64 %watch, %word, %value;\n"
                                 "    .reg .pred %waits;\n"
                                 "    ld.param.u64 %watch, [watch_at];\n"
                                 "    ld.param.u64 %word, [word_at];\n"
                                 "    mov.u64 %value, 1;\n"
                                 "    st.volatile.u64 [%watch], %value;\n"
                                 "    membar.sys;\n"
                                 "WAIT:\n"
                                 "    ld.volatile.u64 %value, [%watch+8];\n"
                                 "    setp.eq.u64 %waits, %value, 0;\n"
                                 "    @%waits bra WAIT;\n"
                                 "    membar.gl;\n"
                                 "    ld.volatile.u64 %value, [%word];\n"
                                 "    st.volatile.u64 [%watch+16], %value;\n"
                                 "    ret;\n"
                                 "}\n";

static void *driver, *kernel;
static struct subject subject;
static uint64_t gpu_memory;
static struct host_memory {
    struct watch watch;
    uint64_t payload[PAYLOAD_WORDS];
} * host;
static const struct ibv_mr *gpu_mr, *host_mr;

static void *find(const char *name)
{
    void *function = dlsym(driver, name);

    if (!function)
        die("the CUDA driver has no %s()", name);
    return function;
}

static void check_cuda(int error, const char *name)
{
    if (error)
        die("%s() gave CUDA error %d", name, error);
}

static int open_gpu(void)
{
    void *context = NULL, *module = NULL;
    int gpu;

    /* The kernel cannot end before its launch has returned. */
    unsetenv("CUDA_LAUNCH_BLOCKING");
    if (!(driver = dlopen("libcuda.so.1", RTLD_NOW)))
        die("no CUDA driver can be loaded");
    CUDA(cuInit, 0);
    CUDA(cuDeviceGet, &gpu, 0);
    CUDA(cuDevicePrimaryCtxRetain, &context, gpu);
    CUDA(cuCtxSetCurrent, context);
    CUDA(cuModuleLoadData, &module, kernel_ptx);
    CUDA(cuModuleGetFunction, &kernel, module, "watch");
    CUDA(cuMemAlloc_v2, &gpu_memory, GPU_BYTES);
    CUDA(cuMemHostAlloc, (void **)&host, sizeof *host, CUDA_HOST_MEMORY_MAPPED);
    return gpu;
}

/* Returns how. */
static const char *register_gpu_memory(void)
{
    const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    int fd;

    if (subject.capabilities.flags & PEAL_CAN_DMABUF && dlsym(driver, "cuMemGetHandleForAddressRange") &&
        CUDA_TRY(cuMemGetHandleForAddressRange, &fd, gpu_memory, GPU_BYTES, CUDA_HANDLE_DMABUF, 0) == 0 &&
        (gpu_mr = ibv_reg_dmabuf_mr(subject.pd, 0, GPU_BYTES, gpu_memory, fd, access)))
        return "a dmabuf";
    if (!(subject.capabilities.flags & PEAL_CAN_PEER_MEMORY))
        die("GPU memory cannot be registered as a dmabuf, and there is no peer-memory module");
    gpu_mr = CREATED(ibv_reg_mr(subject.pd, (void *)(uintptr_t)gpu_memory, GPU_BYTES, access));
    return "peer memory";
}

/* The payload ends in `number`, and that word is the signal too. */
static bool kernel_misses_write(uint64_t number)
{
    uint64_t *source = &host->payload[PAYLOAD_WORDS - 1];
    uint64_t watch = (uintptr_t)&host->watch, word = gpu_memory + sizeof host->payload - sizeof word, landed;
    struct ibv_sge payload = {(uintptr_t)host->payload, sizeof host->payload, host_mr->lkey};
    struct ibv_sge signal = {(uintptr_t)source, sizeof *source, host_mr->lkey};
    struct ibv_send_wr writes[] = {
        {.sg_list = &payload,
         .num_sge = 1,
         .opcode = IBV_WR_RDMA_WRITE,
         .wr.rdma = {gpu_memory, gpu_mr->rkey}},
        {.sg_list = &signal,
         .num_sge = 1,
         .opcode = IBV_WR_RDMA_WRITE,
         .wr.rdma = {(uintptr_t)&host->watch.signal, host_mr->rkey}},
    };

    *source = number;
    host->watch = (struct watch){0};
    CUDA(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&watch, &word}, NULL);
    AWAIT(host->watch.running, continue);
    subject_run(&subject, writes, COUNT_OF(writes));
    CUDA(cuCtxSynchronize, );
    CUDA(cuMemcpyDtoH_v2, &landed, word, sizeof landed);
    if (landed != number)
        die("a write completed, and even a later copy from the GPU did not find it");
    return host->watch.seen != number;
}

void try_gpu_writes(const char *device)
{
    const int gpu = open_gpu();
    char name[128];
    uint32_t misses = 0;
    int ordering;

    subject = subject_open(device, PEAL_PROVIDER_VERBS);
    host_mr = subject_register(&subject, host, sizeof *host);
    CUDA(cuDeviceGetName, name, sizeof name, gpu);
    printf("%s, through %s\n", name, register_gpu_memory());
    if (CUDA_TRY(cuDeviceGetAttribute, &ordering, CUDA_ATTRIBUTE_WRITES_ORDERING, gpu) == 0)
        printf("its driver says that %s flush is needed\n", ordering >= CUDA_ORDERED_FOR_OWNER ? "no" : "a");
    for (uint32_t i = 1; i <= subject.trials; i++)
        misses += kernel_misses_write(i);
    fputs("a running kernel sees the signal that follows a write, but not the write: ", stdout);
    print_sightings(misses, subject.trials);
    putchar('\n');
}
