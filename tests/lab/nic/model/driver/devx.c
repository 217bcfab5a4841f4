/* The one query that a DEVX context may send to the firmware, QUERY_HCA_CAP, on the thread that sends it. */
#include "tests/lab/nic/model/driver/command.h"

#include <errno.h>

enum {
    QUERY_HCA_CAP = 0x100,
    PAGE_GENERAL = 0,
    PAGE_ATOMIC = 3,
    CURRENT_VALUES = 1, /* the low bit of op_mod; without it, the most that firmware could be set to */
    HOST_ORDER_MODE = 1 << 6,
    HOST_ORDER_SUPPORTED = 1 << 1,
    OUT_OF_ORDER_RC = 1 << 5,
    UMR_MODIFY_ATOMIC_DISABLED = 1 << 7,
};

struct query {
    __be16 opcode;
    __be16 reserved[2];
    __be16 op_mod;
    __be32 function[2];
};

/* These two go as far as their last field that is not zero. */
struct general_page {
    uint8_t status[16];
    uint8_t reserved_at_0[32];
    uint8_t max_indirection;
    uint8_t reserved_at_108[2];
    uint8_t log_max_klm_list_size;
    uint8_t reserved_at_120[21];
    uint8_t ordering;
    uint8_t reserved_at_1d0[7];
    uint8_t umr_limits;
};

struct atomic_page {
    uint8_t status[16];
    uint8_t reserved_at_0[8];
    uint8_t endianness;
    uint8_t reserved_at_48[9];
    __be16 operations;
    __be16 reserved_at_a0;
    __be16 size_qp;
    __be16 reserved_at_c0;
    __be16 size_dc;
};

static struct atomic_page atomic_page(bool current)
{
    const struct nic_settings *settings = &nic.settings;
    struct atomic_page page = {0};
    if (!settings->atomics)
        return page;

    if (!settings->big_endian_atomics)
        page.endianness = HOST_ORDER_SUPPORTED | (current ? HOST_ORDER_MODE : 0);
    page.operations = htobe16((uint16_t)settings->atomic_operations);
    page.size_qp = htobe16((uint16_t)settings->atomic_sizes);
    page.size_dc = htobe16((uint16_t)(settings->atomic_sizes & settings->dc_atomic_sizes));
    return page;
}

int devx_command(const struct command *command)
{
    struct query query;
    COMMAND_READ(command, MLX5_IB_ATTR_DEVX_OTHER_CMD_IN, query);
    struct atomic_page answer = {0};
    if (!command->context->devx || be16toh(query.opcode) != QUERY_HCA_CAP ||
        command_capacity(command, MLX5_IB_ATTR_DEVX_OTHER_CMD_IN) < sizeof query ||
        command_capacity(command, MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT) < sizeof answer.status)
        return EINVAL;

    uint16_t op_mod = be16toh(query.op_mod);
    switch (op_mod >> 1) {
    case PAGE_GENERAL: { /* otherwise zero, so libmlx5 uses no optional feature and asks for no further page
                          */
        struct general_page general = {.ordering = nic.settings.adaptive_routing ? OUT_OF_ORDER_RC : 0,
                                       .umr_limits =
                                           nic.settings.indirect_atomics ? 0 : UMR_MODIFY_ATOMIC_DISABLED};
        if (nic.settings.max_klm_entries) {
            general.max_indirection = MAX_INDIRECTION;
            general.log_max_klm_list_size = (uint8_t)__builtin_ctz(nic.settings.max_klm_entries);
        }
        COMMAND_WRITE(command, MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT, general);
        return 0;
    }
    case PAGE_ATOMIC:
        answer = atomic_page(op_mod & CURRENT_VALUES);
        nic.counters.capability_queries++;
        break;
    default:
        return EINVAL;
    }
    COMMAND_WRITE(command, MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT, answer);
    return 0;
}
