/*
 * The device's clock. libmlx5 reads it from a mapped page with plain loads, so the
 * page is refreshed on each turn of the NIC's thread and with each CQE. Any thread.
 */
#include "tests/lab/nic/model/model.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    NS_PER_MS = 1000000
};

/* So that scaling the ticks is not enough to turn them into the host's time. */
#define TICKS_AT_BOOT (UINT64_C(1) << 40)

/* Returns the time, which no later reading of any context's page is behind. */
uint64_t clock_publish(void)
{
    uint64_t ns = clock_now_ns();
    uint64_t khz = nic.settings.clock_khz;
    uint64_t ticks = TICKS_AT_BOOT + ns / NS_PER_MS * khz + ns % NS_PER_MS * khz / NS_PER_MS;
    for (const struct context *context = LIST_FIRST(&nic.contexts); context;
         context = LIST_NEXT(context, link))
        if (context->clock_page)
            __atomic_store_n(context->clock_page, htobe64(ticks), __ATOMIC_RELAXED);
    return ticks;
}

/* The page is mapped twice, because libmlx5 unmaps its view without telling the driver. */
void *clock_map(struct context *context)
{
    size_t bytes = (size_t)getpagesize();
    int fd = memfd_create("software-nic-clock", MFD_CLOEXEC);
    if (fd < 0)
        return MAP_FAILED;

    void *own = MAP_FAILED, *view = MAP_FAILED;
    if (ftruncate(fd, (off_t)bytes) == 0)
        own = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (own != MAP_FAILED) {
        context->clock_page = own;
        clock_publish();
        view = mmap(NULL, bytes, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);
    }
    close(fd);
    return view;
}

void clock_unmap(const struct context *context)
{
    if (context->clock_page)
        munmap(context->clock_page, (size_t)getpagesize());
}
