/* Protection domains and the registration of memory, on the thread that asks. */
#include "tests/lab/nic/model/driver/command.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    DMABUF_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                    IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_RELAXED_ORDERING,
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
    while (nic.holds & NIC_HOLD_REGISTRATION)
        nic_nap();
    nic.counters.held_registrations--;
}

static uint64_t into_page(uint64_t address)
{
    return address % (unsigned)getpagesize();
}

static bool access_is_valid(unsigned access)
{
    return access & IBV_ACCESS_LOCAL_WRITE ||
           !(access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC));
}

static bool range_is_valid(uint64_t start, uint64_t bytes)
{
    return bytes && start + bytes > start;
}

static struct mr *add_region(struct object *pd, unsigned access, uint64_t address, uint64_t bytes)
{
    struct mr *mr = object_create(pd->context, OBJECT_MR, sizeof *mr);
    mr->pd = pd;
    mr->access = access;
    mr->address = address;
    mr->bytes = bytes;
    mr->key = key_take(&mr->object);
    pd->users++;
    return mr;
}

static int check_paging(const struct ib_uverbs_reg_mr *request)
{
    if (!nic.settings.odp)
        return EOPNOTSUPP;
    return request->length == UINT64_MAX && (request->hca_va || !nic.settings.implicit_odp) ? EINVAL : 0;
}

static int check_pinning(const struct ib_uverbs_reg_mr *request, uint64_t *locked_bytes)
{
    int error = provider_take_fault(NIC_CALL_REG_MR);
    if (error)
        return error;
    if (nic.settings.max_mr_size && request->length > nic.settings.max_mr_size)
        return EINVAL;

    uint32_t limit = nic.settings.max_locked_bytes;
    *locked_bytes = roundup(into_page(request->start) + request->length, (unsigned)getpagesize());
    if (limit && nic.counters.locked_bytes + *locked_bytes > limit)
        return ENOMEM;
    return paging_is_mapped(request->start, request->length) ? 0 : EFAULT;
}

int mr_create(const struct command *command)
{
    struct ib_uverbs_reg_mr request;
    COMMAND_READ(command, UVERBS_ATTR_CORE_IN, request);
    wait_while_registration_is_held();

    struct object *pd = object_find(command->context, OBJECT_PD, request.pd_handle);
    if (!pd || !range_is_valid(request.start, request.length) || !access_is_valid(request.access_flags) ||
        into_page(request.start) != into_page(request.hca_va))
        return EINVAL;
    uint64_t locked_bytes = 0;
    int error = request.access_flags & IBV_ACCESS_ON_DEMAND ? check_paging(&request)
                                                            : check_pinning(&request, &locked_bytes);
    if (error)
        return error;

    if (request.access_flags & IBV_ACCESS_ON_DEMAND && !nic.settings.odp_iova)
        request.hca_va = request.start;
    struct mr *mr = add_region(pd, request.access_flags, request.hca_va, request.length);
    mr->memory = request.start;
    mr->locked_bytes = locked_bytes;
    nic.counters.locked_bytes += locked_bytes;

    struct ib_uverbs_reg_mr_resp response = {
        .mr_handle = mr->object.handle, .lkey = mr->key, .rkey = mr->key};
    COMMAND_WRITE(command, UVERBS_ATTR_CORE_OUT, response);
    return 0;
}

/* Having seals is what tells a memfd from the descriptors that could not stand for a dmabuf. */
static int check_dmabuf(int fd, uint64_t offset, uint64_t bytes)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return EBADF;
    if (fcntl(fd, F_GET_SEALS) < 0 || !range_is_valid(offset, bytes) ||
        offset + bytes > (uint64_t)status.st_size)
        return EINVAL;
    return 0;
}

/* The NIC maps the buffer for itself, so the program need neither map it nor keep it open. */
int mr_create_dmabuf(const struct command *command)
{
    uint64_t offset = command_number(command, UVERBS_ATTR_REG_DMABUF_MR_OFFSET);
    uint64_t bytes = command_number(command, UVERBS_ATTR_REG_DMABUF_MR_LENGTH);
    uint64_t iova = command_number(command, UVERBS_ATTR_REG_DMABUF_MR_IOVA);
    unsigned access = (unsigned)command_number(command, UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS);
    int fd = (int)command_number(command, UVERBS_ATTR_REG_DMABUF_MR_FD);
    if (!nic.settings.dmabuf)
        return EOPNOTSUPP;
    wait_while_registration_is_held();

    struct object *pd = command_object(command, UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE, OBJECT_PD);
    uint64_t lead = into_page(offset);
    if (!pd || lead != into_page(iova) || access & ~(unsigned)DMABUF_ACCESS || !access_is_valid(access))
        return EINVAL;
    int error = check_dmabuf(fd, offset, bytes);
    if (error)
        return error;
    void *pages = mmap(NULL, lead + bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)(offset - lead));
    if (pages == MAP_FAILED)
        return errno;

    struct mr *mr = add_region(pd, access, iova, bytes);
    mr->memory = (uintptr_t)pages + lead;
    mr->dmabuf = true;
    mr->dmabuf_offset = offset;
    command_return_handle(command, UVERBS_ATTR_REG_DMABUF_MR_HANDLE, mr->object.handle);
    COMMAND_WRITE(command, UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, mr->key);
    COMMAND_WRITE(command, UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, mr->key);
    return 0;
}

int mr_destroy(const struct command *command)
{
    struct mr *mr = command_object(command, UVERBS_ATTR_DESTROY_MR_HANDLE, OBJECT_MR);
    if (!mr)
        return EINVAL;
    int error = mr->object.users ? EBUSY : provider_take_fault(NIC_CALL_DEREG_MR);
    if (error)
        return error;

    /* Nothing may touch the memory once this returns, not even an access that was put off. */
    for (struct qp *qp = TAILQ_FIRST(&nic.qps); qp; qp = TAILQ_NEXT(qp, link))
        if (qp->pd == mr->pd)
            deferral_catch_up(qp);
    object_release(&mr->object);
    return 0;
}

void mr_detach(struct mr *mr)
{
    uint64_t lead = into_page(mr->memory);
    if (mr->dmabuf)
        munmap((void *)(mr->memory - lead), lead + mr->bytes);
    nic.counters.locked_bytes -= mr->locked_bytes;
    mr->pd->users--;
    key_give_back(&mr->object, mr->key);
    paging_forget(mr);
}
