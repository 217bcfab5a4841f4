/* Makes and ends memory windows, and the indirect keys of DEVX. Any thread. */
#include "tests/lab/nic/model/driver/command.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    CREATE_MKEY = 0x200,
    ENTRIES_PER_BLOCK = 4,
    VARIANT_MASK = 0xff,
    /* In a key's context. */
    UMR_ENABLED = 1 << 7,
    ACCESS_MODE = 3,
    MODE_KLM = 2,
    REMOTE_INVALIDATION = 1 << 24,
};

/* The firmware command. Its key context begins as a UMR's does, and its list follows it. */
struct create_mkey {
    __be16 opcode;
    uint8_t reserved_at_10[14];
    uint8_t context[sizeof(struct mlx5_wqe_mkey_context_seg)];
    uint8_t reserved_at_280[16];
    __be32 entry_count;
    uint8_t reserved_at_320[172];
    struct mlx5_wqe_umr_klm_seg entries[];
};

struct create_mkey_reply {
    __be32 status, syndrome, index, reserved;
};

/* The IBV_ACCESS_ flags for those of a key's context. */
unsigned indirect_rights(uint8_t access_flags)
{
    return (access_flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0) |
           (access_flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
           (access_flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
           (access_flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

static struct indirect *add_indirect(struct object *pd, enum object_kind kind, uint32_t capacity)
{
    struct indirect *indirect =
        object_create(pd->context, kind, sizeof *indirect + capacity * sizeof indirect->entries[0]);
    indirect->pd = pd;
    indirect->key = key_take(&indirect->object);
    indirect->capacity = capacity;
    pd->users++;
    return indirect;
}

void indirect_invalidate(struct indirect *indirect)
{
    if (!indirect->is_free)
        deferral_place_writes(indirect->pd);
    if (indirect->bound_to) {
        indirect->bound_to->users--;
        nic.counters.bound_windows--;
    }
    indirect->bound_to = NULL;
    indirect->is_free = true;
}

void indirect_detach(struct indirect *indirect)
{
    indirect_invalidate(indirect);
    indirect->pd->users--;
    key_give_back(&indirect->object, indirect->key);
}

static int destroy(struct object *object, enum nic_call call)
{
    if (!object)
        return EINVAL;
    int error = object->users ? EBUSY : provider_take_fault(call);
    if (!error)
        object_release(object);
    return error;
}

int window_create(const struct command *command)
{
    struct ib_uverbs_alloc_mw request;
    COMMAND_READ(command, UVERBS_ATTR_CORE_IN, request);
    if (!nic.settings.max_mw || nic.settings.refuse_windows || request.mw_type != IBV_MW_TYPE_2)
        return EOPNOTSUPP;
    struct object *pd = object_find(command->context, OBJECT_PD, request.pd_handle);
    if (!pd)
        return EINVAL;
    int error =
        nic.live[OBJECT_WINDOW] >= nic.settings.max_mw ? ENOMEM : provider_take_fault(NIC_CALL_ALLOC_MW);
    if (error)
        return error;

    struct indirect *window = add_indirect(pd, OBJECT_WINDOW, ENTRIES_PER_BLOCK);
    window->is_free = window->takes_umr = window->takes_remote_invalidation = true;
    window->qp_number = ANY_QP;
    struct ib_uverbs_alloc_mw_resp response = {.mw_handle = window->object.handle, .rkey = window->key};
    COMMAND_WRITE(command, UVERBS_ATTR_CORE_OUT, response);
    return 0;
}

int window_destroy(const struct command *command)
{
    return destroy(command_object(command, UVERBS_ATTR_DESTROY_MW_HANDLE, OBJECT_WINDOW),
                   NIC_CALL_DEALLOC_MW);
}

static int add_mkey(const struct command *command, const struct create_mkey *request, size_t entries_given)
{
    struct mlx5_wqe_mkey_context_seg context;
    memcpy(&context, request->context, sizeof context);
    struct object *pd = object_find(command->context, OBJECT_PD, be32toh(context.flags_pd) & MASK_24_BITS);
    uint32_t capacity = be32toh(context.translations_octword_size), count = be32toh(request->entry_count);
    /* The kernel passes on a refusal by the firmware as this error. */
    if (!pd || (context.access_flags & ACCESS_MODE) != MODE_KLM ||
        !(context.access_flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_READ) || !capacity ||
        capacity % ENTRIES_PER_BLOCK || capacity > nic.settings.max_klm_entries || count > capacity ||
        count > entries_given)
        return EREMOTEIO;
    for (uint32_t i = 0; i < count; i++)
        if (be32toh(request->entries[i].byte_count) > MAX_KLM_BYTES)
            return EREMOTEIO;

    struct indirect *mkey = add_indirect(pd, OBJECT_MKEY, capacity);
    mkey->key = (mkey->key & ~(uint32_t)VARIANT_MASK) | (be32toh(context.qpn_mkey) & VARIANT_MASK);
    mkey->is_free = context.free & MLX5_WQE_MKEY_CONTEXT_FREE;
    mkey->takes_umr = context.access_flags & UMR_ENABLED;
    mkey->takes_remote_invalidation = be32toh(context.flags_pd) & REMOTE_INVALIDATION;
    mkey->qp_number = be32toh(context.qpn_mkey) >> 8;
    mkey->access = indirect_rights(context.access_flags);
    mkey->address = be64toh(context.start_addr);
    mkey->bytes = be64toh(context.len);
    memcpy(mkey->entries, request->entries, count * sizeof mkey->entries[0]);

    struct create_mkey_reply reply = {.index = htobe32(mkey->key >> 8)};
    command_return_handle(command, MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE, mkey->object.handle);
    COMMAND_WRITE(command, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT, reply);
    return 0;
}

int mkey_create(const struct command *command)
{
    size_t bytes = command_capacity(command, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN);
    if (!command->context->devx || bytes < sizeof(struct create_mkey) ||
        command_capacity(command, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT) < sizeof(struct create_mkey_reply))
        return EINVAL;

    struct create_mkey *request = allocate(bytes);
    command_read(command, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN, request, bytes);
    int error = be16toh(request->opcode) == CREATE_MKEY ? provider_take_fault(NIC_CALL_CREATE_MKEY) : EINVAL;
    if (!error)
        error = add_mkey(command, request, (bytes - sizeof *request) / sizeof request->entries[0]);
    free(request);
    return error;
}

int mkey_destroy(const struct command *command)
{
    return destroy(command_object(command, MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE, OBJECT_MKEY),
                   NIC_CALL_DESTROY_MKEY);
}
