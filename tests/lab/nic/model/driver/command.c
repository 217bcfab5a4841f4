/* Decodes the kernel's verbs ioctl and picks its handler, on the thread that made the call. */
#include "tests/lab/nic/model/driver/command.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

static struct ib_uverbs_attr *find_attribute(const struct command *command, uint16_t id)
{
    for (unsigned i = 0; i < command->header->num_attrs; i++)
        if (command->header->attrs[i].attr_id == id)
            return &command->header->attrs[i];
    return NULL;
}

bool command_has(const struct command *command, uint16_t id)
{
    return find_attribute(command, id);
}

size_t command_capacity(const struct command *command, uint16_t id)
{
    const struct ib_uverbs_attr *attribute = find_attribute(command, id);
    return attribute ? attribute->len : 0;
}

uint64_t command_number(const struct command *command, uint16_t id)
{
    const struct ib_uverbs_attr *attribute = find_attribute(command, id);
    if (!attribute)
        return 0;
    if (attribute->len != sizeof(uint32_t))
        return attribute->data;

    uint32_t narrow;
    memcpy(&narrow, &attribute->data, sizeof narrow);
    return narrow;
}

void *command_object(const struct command *command, uint16_t id, enum object_kind kind)
{
    return object_find(command->context, kind, command_number(command, id));
}

void command_read(const struct command *command, uint16_t id, void *value, size_t bytes)
{
    const struct ib_uverbs_attr *attribute = find_attribute(command, id);
    memset(value, 0, bytes);
    if (!attribute)
        return;

    /* An input that fits is carried in place of the pointer to it. */
    bool in_place = attribute->len <= sizeof attribute->data;
    memcpy(value, in_place ? (const void *)&attribute->data : (const void *)(uintptr_t)attribute->data,
           MIN(bytes, attribute->len));
}

void command_write(const struct command *command, uint16_t id, const void *value, size_t bytes)
{
    struct ib_uverbs_attr *attribute = find_attribute(command, id);
    if (!attribute)
        return;

    void *output = (void *)(uintptr_t)attribute->data;
    memset(output, 0, attribute->len);
    memcpy(output, value, MIN(bytes, attribute->len));
    attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
}

void command_return_handle(const struct command *command, uint16_t id, uint64_t handle)
{
    struct ib_uverbs_attr *attribute = find_attribute(command, id);
    if (attribute)
        attribute->data = handle;
}

static int run(command_handler *handler, const struct command *command)
{
    return (nic.settings.efa ? efa_handler(handler) : handler)(command);
}

/* Commands older than the ioctl interface travel inside one of its methods. */
static int dispatch_write_command(const struct command *command)
{
    /* libibverbs probes for the method with an empty call, and takes this error for a yes. */
    if (!command_has(command, UVERBS_ATTR_CORE_IN))
        return ENOSPC;

    switch (command_number(command, UVERBS_ATTR_WRITE_CMD) & ~(uint64_t)IB_USER_VERBS_CMD_FLAG_EXTENDED) {
    case IB_USER_VERBS_CMD_QUERY_DEVICE:
        return run(device_query, command);
    case IB_USER_VERBS_CMD_ALLOC_PD:
        return run(pd_create, command);
    case IB_USER_VERBS_CMD_REG_MR:
        return run(mr_create, command);
    case IB_USER_VERBS_CMD_ALLOC_MW:
        return run(window_create, command);
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
        return run(event_create_channel, command);
    case IB_USER_VERBS_CMD_CREATE_AH:
        return run(ah_create, command);
    case IB_USER_VERBS_CMD_MODIFY_QP:
        return run(qp_modify, command);
    case IB_USER_VERBS_CMD_QUERY_QP:
        return run(qp_query, command);
    default:
        return EOPNOTSUPP;
    }
}

static const struct method {
    uint16_t object_id;
    uint16_t method_id;
    command_handler *handler;
} methods[] = {
    {UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, dispatch_write_command},
    {UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, device_get_context},
    {UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_PORT, device_query_port},
    {UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_ENTRY, device_query_gid},
    {UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_TABLE, device_query_gid_table},
    {UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC, event_create_async_queue},
    {UVERBS_OBJECT_PD, UVERBS_METHOD_PD_DESTROY, pd_destroy},
    {UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR, mr_create_dmabuf},
    {UVERBS_OBJECT_MR, UVERBS_METHOD_ADVISE_MR, paging_prefetch},
    {UVERBS_OBJECT_MR, UVERBS_METHOD_MR_DESTROY, mr_destroy},
    {UVERBS_OBJECT_MW, UVERBS_METHOD_MW_DESTROY, window_destroy},
    {UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_CREATE, cq_create},
    {UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_DESTROY, cq_destroy},
    {UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_CREATE, srq_create},
    {UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_DESTROY, srq_destroy},
    {UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE, qp_create},
    {UVERBS_OBJECT_QP, UVERBS_METHOD_QP_DESTROY, qp_destroy},
    {UVERBS_OBJECT_AH, UVERBS_METHOD_AH_DESTROY, ah_destroy},
    {MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC, uar_create},
    {MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY, uar_destroy},
    {MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER, devx_command},
    {MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_CREATE, mkey_create},
    {MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_DESTROY, mkey_destroy},
};

int command_dispatch(const struct command *command)
{
    if (command->context->dead)
        return EIO;

    for (const struct method *method = methods; method < methods + ARRAY_LENGTH(methods); method++)
        if (method->object_id == command->header->object_id &&
            method->method_id == command->header->method_id)
            return run(method->handler, command);
    return EPROTONOSUPPORT;
}
