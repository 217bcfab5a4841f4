/* The settings' defaults, ranges and environment variables. Read once, while the library is being loaded. */
#include "tests/lab/nic/model/model.h"

#include <arpa/inet.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define PREFIX "PEAL_NIC_"

/* The defaults whose elements differ. The launcher writes the same P_Keys to sysfs. */
static const char *const default_lists[] = {
    "gids=0/v1/::ffff:127.0.0.1,1/v2/::ffff:127.0.0.1",
    "pkeys=0xffff,0x8001,0x8002",
    "firmware=16,35,2000",
};

#define FIELD(name) #name, offsetof(struct nic_settings, name), sizeof nic.settings.name
#define FLAG(name, initial) FIELD(name), OPTION_FLAG, initial, 0, 1
#define NUMBER(name, initial, least, most) FIELD(name), OPTION_NUMBER, initial, least, most
#define POWER_OF_TWO(name, initial, least, most) FIELD(name), OPTION_POWER_OF_TWO, initial, least, most

static const struct option {
    const char *name;
    size_t offset, bytes;
    enum {
        OPTION_FLAG,
        OPTION_NUMBER,
        OPTION_POWER_OF_TWO
    } type;
    uint32_t initial, least, most;
} options[] = {
    {NUMBER(devices, 1, 1, NIC_MAX_DEVICES)},
    {NUMBER(ports, 1, 1, NIC_MAX_PORTS)},
    {NUMBER(pkeys, 0, 0, UINT16_MAX)},
    {FLAG(efa, false)},
    {FLAG(efa_reads, true)},
    {FLAG(efa_writes, true)},
    {FLAG(efa_events, true)},
    {NUMBER(efa_rdma_bytes, 1 << 30, 1, 1 << 30)},
    {NUMBER(efa_timeout_ms, 10000, 1, UINT32_MAX)},
    {FLAG(trap, false)},
    {FLAG(infiniband, false)},
    {FLAG(atomics, true)},
    {FLAG(big_endian_atomics, false)},
    {POWER_OF_TWO(blueflame_bytes, MAX_BLUEFLAME_BYTES, 0, MAX_BLUEFLAME_BYTES)},
    {NUMBER(max_inline, NIC_MAX_WQE_BYTES, 0, NIC_MAX_WQE_BYTES)},
    {NUMBER(max_wqe_bytes, NIC_MAX_WQE_BYTES, MLX5_SEND_WQE_BB, NIC_MAX_WQE_BYTES)},
    {NUMBER(max_sge, 30, 1, 32)},
    {NUMBER(max_qp_wr, 1 << 15, 1, 1 << 15)},
    {POWER_OF_TWO(max_send_wqebb, 1 << 15, 1, 1 << 15)},
    {NUMBER(max_cqe, (1 << 22) - 1, 1, (1 << 22) - 1)},
    {NUMBER(max_mr_size, 0, 0, UINT32_MAX)},
    {NUMBER(max_srq, 1 << 20, 0, 1 << 20)},
    {NUMBER(max_srq_wr, (1 << 15) - 1, 1, (1 << 15) - 1)},
    {NUMBER(max_srq_sge, 31, 1, 31)},
    {NUMBER(max_mw, 1 << 20, 0, 1 << 20)},
    {NUMBER(window_flags, IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B, 0, UINT32_MAX)},
    {FLAG(refuse_windows, false)},
    {FLAG(ud, true)},
    {FLAG(uc, true)},
    {FLAG(dc, true)},
    {NUMBER(dc_atomic_sizes, 0x3c, 0, 0x3c)},
    {POWER_OF_TWO(max_klm_entries, 1 << 16, 0, 1 << 16)},
    {FLAG(indirect_atomics, true)},
    {NUMBER(max_qp_rd_atom, 16, 0, UINT8_MAX)},
    {NUMBER(max_qp_init_rd_atom, 16, 0, UINT8_MAX)},
    {NUMBER(vendor_id, 0x02c9, 0, MASK_24_BITS)},
    {NUMBER(vendor_part_id, 0x1017, 0, UINT16_MAX)}, /* a ConnectX-5 */
    {NUMBER(firmware, 0, 0, UINT16_MAX)},
    {NUMBER(completion_vectors, 8, 1, 64)},
    {FLAG(global_atomics, false)},
    {FLAG(ignore_inline, false)},
    {FLAG(read_first_sge, false)},
    {FLAG(refuse_posts_in_error, false)},
    {FLAG(send_with_invalidate, true)},
    {FLAG(timestamps_hide_lids, false)},
    {FLAG(odp, true)},
    {FLAG(implicit_odp, true)},
    {FLAG(odp_iova, true)},
    {NUMBER(odp_rc_operations, 0x1f, 0, 0x1f)},
    {FLAG(dmabuf, true)},
    {FLAG(timestamps, true)},
    {NUMBER(clock_khz, 156250, 0, 10000000)},
    {FLAG(direct_verbs, true)},
    {FLAG(scatter_to_cqe, true)},
    {FLAG(copy_on_fork, true)},
    {NUMBER(ece_options, 0x10000003, 0, UINT32_MAX)},
    {FLAG(devx, true)},
    {NUMBER(atomic_operations, 0xf, 0, 0xf)},
    {NUMBER(atomic_sizes, 0x3c, 0, 0x3c)},
    {FLAG(port_down, false)},
    {NUMBER(down_ports, 0, 0, (1 << NIC_MAX_PORTS) - 1)},
    {NUMBER(speed_gbps, 100, 10, 400)},
    {NUMBER(interface_index, 1, 0, INT32_MAX)},
    {FLAG(routed, false)},
    {NUMBER(lid, 7, 1, 0xbfff)},
    {POWER_OF_TWO(mtu_bytes, 4096, 256, 4096)},
    {NUMBER(max_msg_sz, 1 << 30, 8, UINT32_MAX)},
    {FLAG(hide_max_msg_sz, false)},
    {FLAG(grh_required, false)},
    {FLAG(late_placement, false)},
    {FLAG(overtake_reads, false)},
    {NUMBER(disorder, 0, 0, UINT32_MAX)},
    {FLAG(prompt_atomics, false)},
    {FLAG(adaptive_routing, false)},
    {FLAG(drop_empty_packets, false)},
    {FLAG(reuse_qp_numbers, false)},
    {FLAG(reuse_keys, true)},
    {FLAG(silent_srq_errors, false)},
    {FLAG(record_wqes, false)},
    {FLAG(carry_to_previous_word, false)},
    {NUMBER(max_locked_bytes, 0, 0, UINT32_MAX)},
    {NUMBER(page_fault_rnrs, 8, 0, UINT32_MAX)},
    {NUMBER(neighbour_timeout_ms, 1000, 0, UINT32_MAX)},
    {NUMBER(vendor_syndrome, 0x81, 0, UINT8_MAX)},
};

static char directory[PATH_MAX];

const char *lab_directory(void)
{
    return directory;
}

bool gid_is_hole(const union ibv_gid *gid)
{
    return !gid->global.subnet_prefix && !gid->global.interface_id;
}

static bool option_allows(const struct option *option, unsigned long value)
{
    return value >= option->least && value <= option->most &&
           (option->type != OPTION_POWER_OF_TWO || !(value & (value - 1)));
}

static size_t option_length(const struct option *option)
{
    return option->type == OPTION_FLAG ? 1 : option->bytes / sizeof(uint32_t);
}

static void option_store(const struct option *option, size_t index, uint32_t value)
{
    void *field = (char *)&nic.settings + option->offset;
    if (option->type == OPTION_FLAG)
        *(bool *)field = value;
    else
        ((uint32_t *)field)[index] = value;
}

bool settings_are_valid(const struct nic_settings *settings)
{
    for (const struct option *option = options; option < options + ARRAY_LENGTH(options); option++) {
        const void *field = (const char *)settings + option->offset;
        for (size_t i = 0; option->type != OPTION_FLAG && i < option_length(option); i++)
            if (!option_allows(option, ((const uint32_t *)field)[i]))
                return false;
    }
    for (size_t device = 0; device < NIC_MAX_DEVICES; device++)
        if (!port_speed(settings->speed_gbps[device]))
            return false;
    return settings->blueflame_bytes % MLX5_SEND_WQE_BB == 0 &&
           settings->atomic_sizes % sizeof(uint32_t) == 0;
}

/*
 * A comma-separated list of INDEX/TYPE/ADDRESS, where TYPE is v1 or v2, and %INTERFACE may follow for a
 * foreign one. It replaces the whole table.
 */
static bool parse_gids(const char *text)
{
    memset(nic.settings.gids, 0, sizeof nic.settings.gids);
    while (*text) {
        char *rest, version, address[INET6_ADDRSTRLEN];
        int length;
        unsigned long index = strtoul(text, &rest, 10);
        if (index >= NIC_GID_TABLE_LENGTH || sscanf(rest, "/v%c/%45[^,%]%n", &version, address, &length) != 2)
            return false;

        struct nic_gid *entry = &nic.settings.gids[index];
        if ((version != '1' && version != '2') || inet_pton(AF_INET6, address, entry->gid.raw) != 1)
            return false;
        entry->type = version == '1' ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
        rest += length;
        if (*rest == '%' && !(entry->foreign_interface = (uint32_t)strtoul(rest + 1, &rest, 10)))
            return false;
        if (*rest && *rest != ',')
            return false;
        text = rest + (*rest == ',');
    }
    return true;
}

/* Elements that the list does not reach keep their defaults. */
static bool parse_list(const struct option *option, const char *text)
{
    for (size_t i = 0; i < option_length(option); i++) {
        char *end;
        unsigned long value = strtoul(text, &end, 0);
        if (end == text || !option_allows(option, value))
            return false;
        option_store(option, i, (uint32_t)value);
        if (*end != ',')
            return !*end;
        text = end + 1;
    }
    return false;
}

static const char *value_of(const char *assignment, const char *name)
{
    size_t length = strlen(name);
    return strncasecmp(assignment, name, length) == 0 && assignment[length] == '=' ? assignment + length + 1
                                                                                   : NULL;
}

static bool parse_assignment(const char *assignment)
{
    const char *text = value_of(assignment, "gids");
    if (text)
        return parse_gids(text);

    for (const struct option *option = options; option < options + ARRAY_LENGTH(options); option++) {
        text = value_of(assignment, option->name);
        if (text)
            return parse_list(option, text) && settings_are_valid(&nic.settings);
    }
    return false;
}

void settings_load(void)
{
    const char *sysfs = getenv("SYSFS_PATH");
    snprintf(directory, sizeof directory, "%s", sysfs ? sysfs : "/nonexistent");

    for (const struct option *option = options; option < options + ARRAY_LENGTH(options); option++)
        for (size_t i = 0; i < option_length(option); i++)
            option_store(option, i, option->initial);
    for (size_t i = 0; i < ARRAY_LENGTH(default_lists); i++)
        parse_assignment(default_lists[i]);

    /* A misspelt setting would otherwise make a test pass without the fault that it is about. */
    for (char **variable = environ; *variable; variable++) {
        if (strncmp(*variable, PREFIX, strlen(PREFIX)) == 0 &&
            !parse_assignment(*variable + strlen(PREFIX))) {
            fprintf(stderr, "software NIC: %s is no setting, or is out of range\n", *variable);
            _exit(2);
        }
    }

    if (nic.settings.trap && !store_can_be_taken) {
        fputs("software NIC: cannot trap doorbells on this architecture; watching their records\n", stderr);
        nic.settings.trap = false;
    }
}
