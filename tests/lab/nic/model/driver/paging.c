/* On-demand paging: faulting pages in for an access, or ahead of one on request. Any thread. */
#include "tests/lab/nic/model/driver/command.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* 0 if the QP takes no page faults. */
unsigned paging_operation(const struct qp *qp, uint8_t opcode)
{
    if (qp->type == IBV_QPT_UC)
        return 0;
    if (is_atomic(opcode))
        return IBV_ODP_SUPPORT_ATOMIC;
    if (is_send(opcode))
        return IBV_ODP_SUPPORT_SEND;
    return opcode == MLX5_OPCODE_RDMA_READ ? IBV_ODP_SUPPORT_READ : IBV_ODP_SUPPORT_WRITE;
}

/* For the calls that want a range to begin on a page. */
static bool succeeds_on_pages(int (*call)(void *, size_t, int), uint64_t start, uint64_t bytes, int argument)
{
    uint64_t lead = start % (unsigned)getpagesize();
    return call((void *)(uintptr_t)(start - lead), lead + bytes, argument) == 0;
}

bool paging_is_mapped(uint64_t start, uint64_t bytes)
{
    return succeeds_on_pages(msync, start, bytes, MS_ASYNC);
}

/* The kernel takes the faults, so a page that is missing or protected gives an error and no signal. */
static bool populate(const uint8_t *start, uint64_t bytes, bool for_writing)
{
    int advice = for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    if (succeeds_on_pages(madvise, (uintptr_t)start, bytes, advice))
        return true;
    bool kernel_knows_advice = madvise(NULL, 0, advice) == 0;
    return !kernel_knows_advice && paging_is_mapped((uintptr_t)start, bytes);
}

/* The tree's keys are no pointers but page numbers, counted from 1. */
static uintptr_t page_of(uint64_t address)
{
    return 1 + address / (unsigned)getpagesize();
}

static int compare_pages(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

bool paging_fault_in(struct mr *mr, uint64_t address, uint64_t bytes, bool for_writing)
{
    if (!populate(mr_memory_at(mr, address), bytes, for_writing))
        return false;
    if (nic.settings.page_fault_rnrs && bytes)
        for (uintptr_t page = page_of(address); page <= page_of(address + bytes - 1); page++)
            tsearch((void *)page, &mr->known_pages, compare_pages);
    return true;
}

bool paging_would_fault(uint32_t key, uint64_t address, uint64_t bytes)
{
    for (struct run run; bytes && (run = memory_run(key, address, bytes)).mr; bytes -= run.bytes) {
        address += run.bytes;
        if (!(run.mr->access & IBV_ACCESS_ON_DEMAND))
            continue;
        for (uintptr_t page = page_of(run.address); page <= page_of(run.address + run.bytes - 1); page++)
            if (!tfind((void *)page, &run.mr->known_pages, compare_pages))
                return true;
    }
    return false;
}

static void keep(void *page)
{
    (void)page;
}

void paging_forget(struct mr *mr)
{
    tdestroy(mr->known_pages, keep);
}

static int prefetch(const struct object *pd, const struct ibv_sge *range, uint64_t advice, bool waits)
{
    bool for_writing = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    struct mr *mr = mr_find(range->lkey);
    if (!mr)
        return ENOENT;
    if (!(mr->access & IBV_ACCESS_ON_DEMAND))
        return EINVAL;
    if (mr->pd != pd || (for_writing && !(mr->access & IBV_ACCESS_LOCAL_WRITE)))
        return EPERM;

    /* A caller that does not wait never hears of a fault. */
    if (!mr_contains(mr, range->addr, range->length) ||
        (advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT &&
         !paging_fault_in(mr, range->addr, range->length, for_writing)))
        return waits ? EFAULT : 0;
    mr->prefetched_bytes += range->length;
    nic.counters.prefetched_bytes += range->length;
    return 0;
}

int paging_prefetch(const struct command *command)
{
    const struct object *pd = command_object(command, UVERBS_ATTR_ADVISE_MR_PD_HANDLE, OBJECT_PD);
    uint64_t advice = command_number(command, UVERBS_ATTR_ADVISE_MR_ADVICE);
    uint64_t flags = command_number(command, UVERBS_ATTR_ADVISE_MR_FLAGS);
    size_t count = command_capacity(command, UVERBS_ATTR_ADVISE_MR_SGE_LIST) / sizeof(struct ibv_sge);
    if (!nic.settings.odp || advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
        return EOPNOTSUPP;
    if (!pd || !count || flags & ~(uint64_t)IBV_ADVISE_MR_FLAG_FLUSH)
        return EINVAL;

    int error = 0;
    struct ibv_sge *ranges = allocate(count * sizeof *ranges);
    command_read(command, UVERBS_ATTR_ADVISE_MR_SGE_LIST, ranges, count * sizeof *ranges);
    for (size_t i = 0; i < count && !error; i++)
        error = prefetch(pd, &ranges[i], advice, flags & IBV_ADVISE_MR_FLAG_FLUSH);
    free(ranges);
    nic.counters.prefetches += !error;
    return error;
}
