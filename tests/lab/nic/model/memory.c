/* Protection domains and memory regions, and the NIC's reads and writes through them. Any thread. */
#include "tests/lab/nic/model/command.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

enum {
    KEY_HANDLE_SHIFT = 8,
    KEY_VARIANTS = 251, /* a prime, so that variants do not come round in step with handles */
};

int pd_create(const struct command *command)
{
    const struct object *pd = object_create(command->context, OBJECT_PD, sizeof *pd);
    struct ib_uverbs_alloc_pd_resp response = {.pd_handle = pd->handle};
    struct mlx5_ib_alloc_pd_resp driver = {.pdn = pd->handle};
    COMMAND_WRITE(command, UVERBS_ATTR_CORE_OUT, response);
    COMMAND_WRITE(command, UVERBS_ATTR_UHW_OUT, driver);
    return 0;
}

int pd_destroy(const struct command *command)
{
    struct object *pd = command_object(command, UVERBS_ATTR_DESTROY_PD_HANDLE, OBJECT_PD);
    if (!pd)
        return EINVAL;
    if (pd->users)
        return EBUSY;
    object_release(pd);
    return 0;
}

static void wait_while_registration_is_held(void)
{
    nic.counters.held_registrations++;
    while (nic.holds & NIC_HOLD_REGISTRATION) {
        nic_unlock();
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
        nic_lock();
    }
    nic.counters.held_registrations--;
}

static bool is_mapped(uint64_t start, uint64_t bytes)
{
    uint64_t into_page = start % (unsigned)getpagesize();
    return msync((void *)(uintptr_t)(start - into_page), bytes + into_page, MS_ASYNC) == 0;
}

int mr_create(const struct command *command)
{
    static uint32_t registrations;
    struct ib_uverbs_reg_mr request;
    COMMAND_READ(command, UVERBS_ATTR_CORE_IN, request);
    wait_while_registration_is_held();

    struct object *pd = object_find(command->context, OBJECT_PD, request.pd_handle);
    bool peer_writes = request.access_flags & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
    if (!pd || !request.length || request.start + request.length < request.start ||
        (peer_writes && !(request.access_flags & IBV_ACCESS_LOCAL_WRITE)))
        return EINVAL;
    if (request.access_flags & IBV_ACCESS_ON_DEMAND)
        return EOPNOTSUPP;
    if (!is_mapped(request.start, request.length))
        return EFAULT;

    struct mr *mr = object_create(command->context, OBJECT_MR, sizeof *mr);
    mr->pd = pd;
    /* With the node mixed in, two processes that do the same things still get different keys. */
    mr->key = mr->object.handle << KEY_HANDLE_SHIFT | (nic.node + registrations++) % KEY_VARIANTS;
    mr->access = request.access_flags;
    mr->address = request.hca_va;
    mr->bytes = request.length;
    mr->memory = (uint8_t *)(uintptr_t)request.start;
    pd->users++;

    struct ib_uverbs_reg_mr_resp response = {
        .mr_handle = mr->object.handle, .lkey = mr->key, .rkey = mr->key};
    COMMAND_WRITE(command, UVERBS_ATTR_CORE_OUT, response);
    return 0;
}

int mr_destroy(const struct command *command)
{
    struct mr *mr = command_object(command, UVERBS_ATTR_DESTROY_MR_HANDLE, OBJECT_MR);
    if (!mr)
        return EINVAL;

    /* Nothing may touch the memory once this returns, not even an access that was put off. */
    for (struct qp *qp = TAILQ_FIRST(&nic.qps); qp; qp = TAILQ_NEXT(qp, link))
        if (qp->pd == mr->pd)
            responder_catch_up(qp);
    object_release(&mr->object);
    return 0;
}

void mr_detach(struct mr *mr)
{
    mr->pd->users--;
}

uint8_t *memory_translate(const struct qp *qp, uint32_t key, uint64_t address, uint64_t bytes,
                          unsigned access)
{
    const struct mr *mr = object_find(qp->object.context, OBJECT_MR, key >> KEY_HANDLE_SHIFT);
    if (!mr || mr->key != key || mr->pd != qp->pd || (mr->access & access) != access)
        return NULL;
    if (address < mr->address || bytes > mr->bytes || address - mr->address > mr->bytes - bytes)
        return NULL;
    return mr->memory + (address - mr->address);
}

/* Programs poll on the end of a write. It comes last, and in one piece if it is an aligned word. */
void memory_place(uint8_t *target, const uint8_t *source, size_t bytes)
{
    uint64_t word;
    if (bytes >= sizeof word && (uintptr_t)(target + bytes) % sizeof word == 0) {
        size_t body = bytes - sizeof word;
        memcpy(target, source, body);
        memcpy(&word, source + body, sizeof word);
        __atomic_store_n((uint64_t *)(void *)(target + body), word, __ATOMIC_RELEASE);
    } else if (bytes) {
        memcpy(target, source, bytes - 1);
        __atomic_store_n(target + bytes - 1, source[bytes - 1], __ATOMIC_RELEASE);
    }
}

void memory_scatter(const struct spans *spans, const uint8_t *source, size_t bytes)
{
    for (unsigned i = 0; i < spans->count && bytes; i++) {
        size_t part = MIN(bytes, spans->at[i].bytes);
        memory_place(spans->at[i].start, source, part);
        source += part;
        bytes -= part;
    }
}

void memory_gather(const struct spans *spans, uint8_t *target)
{
    for (unsigned i = 0; i < spans->count; i++)
        target = mempcpy(target, spans->at[i].start, spans->at[i].bytes);
}
