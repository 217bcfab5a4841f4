/*
 * Makes indirect keys, on the calling thread.
 *
 * The firmware's CREATE_MKEY command takes the key's whole list. mlx5dv_create_mkey() would leave the list to
 * a work request, which needs a connected QP, has room for 52 entries, and starts the key at address 0.
 */
#include "verbs/memory/indirect.h"

#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <stdlib.h>

#include "verbs/base/error.h"

enum {
    CREATE_MKEY = 0x200,
    ENTRY_BYTES_MAX = 1 << 30,
    ENTRIES_PER_BLOCK = 4,
    ENTRIES_MAX = 4000, /* a command has less than 64 KiB */
    /* In a key's context. */
    RELAXED_WRITES = 1 << 2,
    LIST_MODE = 2,
    ANY_QP = 0xffffff,
};

/* As create_mkey_in and mkc in the kernel's mlx5_ifc.h. */
struct create_mkey {
    __be16 opcode;
    uint8_t reserved1[15];
    uint8_t ordering;
    uint8_t access;
    uint8_t reserved2;
    __be32 qp_and_variant;
    __be32 reserved3;
    __be32 pd_number;
    __be64 address;
    __be64 length;
    uint8_t reserved4[20];
    __be32 capacity;
    uint8_t reserved5[24];
    __be32 entry_count;
    uint8_t reserved6[172];
    struct mlx5_wqe_umr_klm_seg entries[];
};

struct create_mkey_reply {
    __be32 status;
    __be32 syndrome;
    __be32 index;
    __be32 reserved;
};

_Static_assert(sizeof(struct create_mkey) == 272, "the firmware's layout");

static uint64_t count_entries(const struct indirect_plan *plan)
{
    uint64_t count = 0;

    for (uint32_t i = 0; i < plan->extent_count; i++)
        count += (plan->extents[i].range.length - 1) / ENTRY_BYTES_MAX + 1;
    return count;
}

static bool is_within_limits(const struct indirect_plan *plan, const struct domain *domain)
{
    return round_up(count_entries(plan), ENTRIES_PER_BLOCK) <=
               MIN(domain->can.max_indirect_entries, ENTRIES_MAX) &&
           (domain->can.indirect_atomics || !(plan->atomic_nics & 1U << domain->index));
}

static uint8_t access_in(const struct indirect_plan *plan, uint32_t domain)
{
    return (uint8_t)(MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_READ |
                     (plan->flags & PEAL_READ_ONLY ? 0 : MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE) |
                     (plan->flags & PEAL_REMOTE_READ ? MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ : 0) |
                     (plan->flags & PEAL_REMOTE_WRITE ? MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE : 0) |
                     (plan->atomic_nics & 1U << domain ? MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC : 0));
}

/* Returns the length of the region. */
static uint64_t list_entries(const struct indirect_plan *plan, uint32_t domain,
                             struct mlx5_wqe_umr_klm_seg *entry)
{
    uint64_t length = 0;

    for (const struct extent *extent = plan->extents; extent < plan->extents + plan->extent_count; extent++) {
        for (uint64_t offset = 0; offset < extent->range.length; offset += ENTRY_BYTES_MAX)
            *entry++ = (struct mlx5_wqe_umr_klm_seg){
                .byte_count = htobe32((uint32_t)MIN(extent->range.length - offset, ENTRY_BYTES_MAX)),
                .mkey = htobe32(extent->registration.keys[domain]),
                .address = htobe64(range_iova(&extent->range) + offset)};
        length += extent->range.length;
    }
    return length;
}

/* Returns NULL with errno set. */
static struct mlx5dv_devx_obj *create(const struct indirect_plan *plan, const struct domain *domain,
                                      uint64_t address, uint32_t *key)
{
    const uint32_t count = (uint32_t)count_entries(plan);
    const uint32_t capacity = (uint32_t)round_up(count, ENTRIES_PER_BLOCK);
    const size_t bytes = sizeof(struct create_mkey) + capacity * sizeof(struct mlx5_wqe_umr_klm_seg);
    struct create_mkey_reply reply = {0};
    struct mlx5dv_pd pd = {0};

    errno = mlx5dv_init_obj(&(struct mlx5dv_obj){.pd = {domain->pd, &pd}}, MLX5DV_OBJ_PD);
    struct create_mkey *command = errno ? NULL : calloc(1, bytes);
    if (!command)
        return NULL;

    command->opcode = htobe16(CREATE_MKEY);
    command->ordering = plan->flags & PEAL_RELAXED_ORDERING ? RELAXED_WRITES : 0;
    command->access = access_in(plan, domain->index) | LIST_MODE;
    command->qp_and_variant = htobe32((uint32_t)ANY_QP << 8);
    command->pd_number = htobe32(pd.pdn);
    command->address = htobe64(address);
    command->length = htobe64(list_entries(plan, domain->index, command->entries));
    command->capacity = htobe32(capacity);
    command->entry_count = htobe32(count);

    struct mlx5dv_devx_obj *object =
        mlx5dv_devx_obj_create(domain->context, command, bytes, &reply, sizeof reply);
    const int cause = errno;
    free(command);
    errno = cause;
    *key = be32toh(reply.index) << 8;
    return object;
}

static void destroy(struct mlx5dv_devx_obj **object)
{
    if (*object && mlx5dv_devx_obj_destroy(*object) == 0)
        *object = NULL;
}

int indirect_keys_open(struct indirect_keys **opened, const struct domains *domains,
                       struct indirect_plan plan)
{
    *opened = NULL;
    if (plan.extent_count == 1 || !plan.nics)
        return 0;
    for (uint32_t i = DOMAIN_SHM + 1; i < DOMAINS_MAX; i++)
        if (plan.nics & 1U << i && !is_within_limits(&plan, &domains->all[i]))
            return 0;

    struct indirect_keys *keys = calloc(1, sizeof *keys);
    if (!keys)
        return refuse(ENOMEM, "no memory for a region's indirect keys");
    for (uint32_t i = DOMAIN_SHM + 1; i < DOMAINS_MAX; i++) {
        const struct domain *domain = &domains->all[i];
        if (!(plan.nics & 1U << i))
            continue;
        keys->objects[i] = create(&plan, domain, range_iova(&plan.extents->range), &keys->keys[i]);
        if (keys->objects[i])
            continue;

        /* The firmware has limits that it does not state, and an application's context may lack DEVX. */
        const int result = error_is_shortage(errno) ? domain_refuse(domain, "an indirect key") : 0;
        indirect_keys_end(keys);
        free(keys);
        return result;
    }
    *opened = keys;
    return 0;
}

int indirect_plain_key(struct indirect_keys *keys, const struct domains *domains, struct indirect_plan plan,
                       uint32_t *key)
{
    const struct domain *domain = &domains->all[__builtin_ctz(plan.nics)];
    const struct range *first = &plan.extents->range;
    uint32_t earlier = 0;
    uint32_t made = 0;

    *key = first->iova_offset ? load_relaxed(&keys->plain_key) : keys->keys[domain->index];
    if (*key)
        return 0;

    struct mlx5dv_devx_obj *object = create(&plan, domain, first->address, &made);
    if (!object)
        return domain_refuse(domain, "an indirect key");
    if (atomic_compare_exchange_strong(&keys->plain_key, &earlier, made))
        keys->plain_object = object;
    else
        destroy(&object);
    *key = earlier ? earlier : made;
    return 0;
}

void indirect_keys_end(struct indirect_keys *keys)
{
    if (!keys)
        return;
    destroy(&keys->plain_object);
    for (uint32_t i = 0; i < DOMAINS_MAX; i++)
        destroy(&keys->objects[i]);
}
