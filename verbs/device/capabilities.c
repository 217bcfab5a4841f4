/* Learns what a device can do: by asking where verbs has a query, and otherwise by trying. */
#include "verbs/device/capabilities.h"

#include <endian.h>
#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>
#include <string.h>

#include "verbs/base/error.h"
#include "verbs/device/host/sysfs.h"
#include "verbs/device/inventory.h"
#include "verbs/os/stack.h"

enum {
    /* With a write's two headers, the most that fits in four mlx5 blocks and so in one BlueFlame copy. */
    INLINE_WANTED = 220,
    MASKED_ATOMIC_SIZES = 8 | 16 | 32,
    EFA_WRITES = 1 << 3, /* EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE, which headers before rdma-core 46 lack */
};

/* Vendors whose drivers go by an MR's pointer: vmw_pvrdma always, and hfi1 and qib in an SGE. */
enum {
    VENDOR_VMWARE = 0x15ad,
    VENDOR_QLOGIC = 0x1175,
    VENDOR_CORNELIS = 0xd0066a,
};

/* Vendors without send with invalidate: libmana refuses it, and libbnxt_re gives it an invalid opcode. */
enum {
    VENDOR_BROADCOM = 0x14e4,
    VENDOR_MICROSOFT = 0x1414,
};

/* The mlx5 firmware's QUERY_HCA_CAP command, in big-endian words of 32 bits. */
enum {
    QUERY_HCA_CAP = 0x100,
    CURRENT_GENERAL_PAGE = 0 << 1 | 1,
    CURRENT_ATOMIC_PAGE = 3 << 1 | 1,
    HEADER_WORDS = 4,
    REPLY_WORDS = HEADER_WORDS + 1024,
    /* In the general page: dp_ordering_ooo_rw_rc and dp_ordering_ooo_all_rc. */
    OOO_RW_WORD = HEADER_WORDS + 14,
    OOO_RW_RC = 1 << 21,
    OOO_ALL_WORD = HEADER_WORDS + 25,
    OOO_ALL_RC = 1 << 11,
    /* max_indirection in the top byte and log_max_klm_list_size in the low bits; umr_modify_atomic_disabled.
     */
    INDIRECTION_WORD = HEADER_WORDS + 8,
    LOG_ENTRIES_MASK = 0x3f,
    UMR_LIMITS_WORD = HEADER_WORDS + 16,
    NO_INDIRECT_ATOMICS = 1 << 23,
    /* In the atomic page. */
    OPERATIONS_WORD = HEADER_WORDS + 4,
    SIZES_WORD = HEADER_WORDS + 5, /* bit n stands for 2^n bytes */
    DC_SIZES_WORD = HEADER_WORDS + 6,
    MASKED_OPERATIONS = 1 << 2 | 1 << 3,
};

const struct capabilities shm_capabilities = {
    .atomics = true,
    .windows = true,
    .masked_atomic_sizes = MASKED_ATOMIC_SIZES,
    .max_sges = SGES_MAX,
    .served_flags = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC | PEAL_WINDOWS,
};

/* What the trials share. A trial that fails for want of a resource must not pass for a missing feature. */
struct probe {
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct capabilities *can;
    int result;
};

static void note_shortage(struct probe *probe, const char *what)
{
    if (probe->result == 0 && error_is_shortage(errno))
        probe->result = device_refuse(probe->pd->context, what);
}

/* Returns the inline size that was granted, or -1 with errno set. */
static int64_t try_pair(const struct probe *probe, uint32_t sges, uint32_t inline_bytes)
{
    struct ibv_qp_init_attr attr = {
        .send_cq = probe->cq,
        .recv_cq = probe->cq,
        .qp_type = IBV_QPT_RC,
        .cap = {.max_send_wr = 1,
                .max_recv_wr = 1,
                .max_send_sge = sges,
                .max_recv_sge = 1,
                .max_inline_data = inline_bytes},
    };
    struct ibv_qp *qp = ibv_create_qp(probe->pd, &attr);

    if (!qp)
        return -1;
    ibv_destroy_qp(qp);
    return attr.cap.max_inline_data;
}

/* The driver may round a request down and still succeed, so what counts is what it granted. */
static bool takes(struct probe *probe, uint32_t sges, uint32_t inline_bytes)
{
    int64_t granted = try_pair(probe, sges, inline_bytes);

    /* A driver may also give ENOMEM for a limit. Believe that only if the smallest queue pair can be had. */
    if (granted < 0 && error_is_shortage(errno)) {
        if (try_pair(probe, 1, 0) < 0)
            note_shortage(probe, "a reliable connection");
        else
            granted = try_pair(probe, sges, inline_bytes);
    }
    return granted >= inline_bytes;
}

/*
 * DC needs an SRQ, a little room inline, and one more SGE for a message's trailer. Only making an initiator
 * shows that the firmware has it.
 */
static bool probe_dc(struct probe *probe, const struct ibv_device_attr *device)
{
    struct ibv_context *context = probe->pd->context;
    struct ibv_qp_init_attr_ex attr = {.send_cq = probe->cq,
                                       .recv_cq = probe->cq,
                                       .cap = {.max_send_wr = 1, .max_send_sge = probe->can->max_sges + 1},
                                       .qp_type = IBV_QPT_DRIVER,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD,
                                       .pd = probe->pd};
    struct mlx5dv_qp_init_attr direct = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
                                         .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI};

    if (!mlx5dv_is_supported(context->device) || device->max_srq <= 0 ||
        probe->can->max_inline < 2 * sizeof(uint64_t))
        return false;

    struct ibv_qp *qp = mlx5dv_create_qp(context, &attr, &direct);
    if (qp)
        ibv_destroy_qp(qp);
    else
        note_shortage(probe, "a DC initiator");
    return qp != NULL;
}

/* Verbs has no query for the inline limit, and a gather list that is too long for a send fails alike. */
static int probe_limits(struct probe *probe, const struct ibv_device_attr *device, struct capabilities *can)
{
    const int read_sges = device->max_sge_rd > 0 ? device->max_sge_rd : device->max_sge;
    struct ibv_context *context = probe->pd->context;

    probe->cq = ibv_create_cq(context, 2, NULL, NULL, 0);
    if (!probe->cq)
        return device_refuse(context, "a completion queue");
    can->max_sges = (uint32_t)MAX(1, MIN(MIN(device->max_sge, read_sges), SGES_MAX));
    can->max_inline = INLINE_WANTED;
    if (!takes(probe, can->max_sges, INLINE_WANTED)) {
        while (probe->result == 0 && !takes(probe, can->max_sges, 0))
            if (--can->max_sges == 0)
                probe->result = device_refuse(context, "a reliable connection");
        uint32_t good = 0;
        for (uint32_t bad = INLINE_WANTED; probe->result == 0 && bad - good > 1;) {
            const uint32_t middle = (good + bad) / 2;
            *(takes(probe, can->max_sges, middle) ? &good : &bad) = middle;
        }
        can->max_inline = good;
    }
    can->dc = probe->result == 0 && probe_dc(probe, device);
    ibv_destroy_cq(probe->cq);
    return probe->result;
}

static bool query_page(struct probe *probe, struct ibv_context *context, uint32_t page,
                       uint32_t reply[static REPLY_WORDS])
{
    const uint32_t command[HEADER_WORDS] = {htobe32(QUERY_HCA_CAP << 16), htobe32(page)};

    if (context && (errno = mlx5dv_devx_general_cmd(context, command, sizeof command, reply,
                                                    REPLY_WORDS * sizeof *reply)) == 0)
        return true;
    note_shortage(probe, "a query of its firmware");
    return false;
}

static void read_indirection(const uint32_t general_page[static REPLY_WORDS], struct capabilities *can)
{
    const uint32_t indirection = be32toh(general_page[INDIRECTION_WORD]);

    if (indirection >> 24)
        can->max_indirect_entries = 1U << MIN(indirection & LOG_ENTRIES_MASK, 31);
    can->indirect_atomics = !(be32toh(general_page[UMR_LIMITS_WORD]) & NO_INDIRECT_ATOMICS);
}

/* Whether adaptive routing is in use cannot be asked, only whether the device has it. */
static int query_firmware(void *argument)
{
    struct probe *probe = argument;
    struct capabilities *can = probe->can;
    uint32_t reply[REPLY_WORDS] = {0};

    errno = 0;
    struct ibv_context *context = mlx5dv_open_device(
        probe->pd->context->device, &(struct mlx5dv_context_attr){.flags = MLX5DV_CONTEXT_FLAGS_DEVX});

    can->passes_writes = !query_page(probe, context, CURRENT_GENERAL_PAGE, reply) ||
                         be32toh(reply[OOO_RW_WORD]) & OOO_RW_RC || be32toh(reply[OOO_ALL_WORD]) & OOO_ALL_RC;
    read_indirection(reply, can);
    if (can->atomics && query_page(probe, context, CURRENT_ATOMIC_PAGE, reply) &&
        (be32toh(reply[OPERATIONS_WORD]) & MASKED_OPERATIONS) == MASKED_OPERATIONS) {
        can->masked_atomic_sizes = be32toh(reply[SIZES_WORD]) & MASKED_ATOMIC_SIZES;
        can->dc_atomic_sizes = be32toh(reply[DC_SIZES_WORD]) & MASKED_ATOMIC_SIZES;
    }
    if (context)
        ibv_close_device(context);
    return 0;
}

static void probe_firmware(struct probe *probe)
{
    const int result = on_large_stack(query_firmware, probe);

    if (probe->result == 0)
        probe->result = result;
}

static void read_paging(const struct ibv_odp_caps *paging, struct capabilities *can)
{
    const uint32_t needed =
        IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ;
    const uint32_t reliable = paging->per_transport_caps.rc_odp_caps;

    can->on_demand = (paging->general_caps & IBV_ODP_SUPPORT) && (reliable & needed) == needed;
    can->on_demand_implicit = can->on_demand && (paging->general_caps & IBV_ODP_SUPPORT_IMPLICIT);
    can->on_demand_atomics = can->on_demand && can->atomics && (reliable & IBV_ODP_SUPPORT_ATOMIC);
}

static bool takes_iova(uint32_t vendor)
{
    return vendor != VENDOR_VMWARE && vendor != VENDOR_QLOGIC && vendor != VENDOR_CORNELIS;
}

/*
 * Before Linux 5.6, mlx5 took the iova of a page fault for a pointer. So does rxe, without checking bounds,
 * which is why no other driver is tried.
 */
static bool probe_paging_at_iova(struct probe *probe)
{
    static uint8_t byte;
    const uint64_t iova = (uintptr_t)&byte + (UINT64_C(1) << 62);
    struct ibv_mr *mr = ibv_reg_mr_iova2(probe->pd, &byte, 1, iova, IBV_ACCESS_ON_DEMAND);
    const bool works =
        mr && (errno = ibv_advise_mr(probe->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH,
                                     &(struct ibv_sge){iova, 1, mr->lkey}, 1)) == 0;

    if (!works)
        note_shortage(probe, "a region that is paged on demand");
    /* If this fails, nobody can write the byte, and no peer can read it. */
    if (mr)
        (void)ibv_dereg_mr(mr);
    return works;
}

/* Only a driver that knows dmabuf gets as far as looking at the descriptor. */
static bool probe_dmabuf(struct probe *probe)
{
    errno = 0;
    if (!ibv_reg_dmabuf_mr(probe->pd, 0, 4096, 0, -1, IBV_ACCESS_LOCAL_WRITE) && errno == EBADF)
        return true;
    note_shortage(probe, "a dmabuf region");
    return false;
}

/* The device's flags are no guide: bnxt_re claims windows that it lacks, and irdma has unclaimed ones. */
static bool probe_windows(struct probe *probe)
{
    errno = 0;
    struct ibv_mw *mw = ibv_alloc_mw(probe->pd, IBV_MW_TYPE_2);

    if (mw)
        (void)ibv_dealloc_mw(mw);
    else
        note_shortage(probe, "a memory window");
    return mw != NULL;
}

static bool has_peer_memory(const struct ibv_device *device)
{
    static const char *const signs[] = {"module/nvidia_peermem", "module/nv_peer_mem",
                                        "kernel/mm/memory_peers/amdkfd"};
    /* In the same sysfs as libibverbs reads. */
    const char *class = strstr(device->ibdev_path, "/class/infiniband/");

    for (size_t i = 0; class && i < ARRAY_LENGTH(signs); i++)
        if (sysfs_exists("%.*s/%s", (int)(class - device->ibdev_path), device->ibdev_path, signs[i]))
            return true;
    return false;
}

static bool makes_extended_cq(struct probe *probe, uint64_t fields)
{
    errno = 0;
    struct ibv_cq_ex *cq = ibv_create_cq_ex(
        probe->pd->context,
        &(struct ibv_cq_init_attr_ex){.cqe = 2, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | fields});

    if (cq)
        ibv_destroy_cq(ibv_cq_ex_to_cq(cq));
    else
        note_shortage(probe, "a completion queue");
    return cq != NULL;
}

/* The CPU copies all that is short, so memory that only a device can reach is of no use. */
static int query_efa(struct ibv_context *context, struct capabilities *can)
{
    struct efadv_device_attr efa;

    errno = efadv_query_device(context, &efa, sizeof efa);
    if (errno)
        return refuse_errno("cannot query %s as an EFA", device_name(context));

    const uint32_t rights = (efa.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ ? PEAL_REMOTE_READ : 0U) |
                            (efa.device_caps & EFA_WRITES ? PEAL_REMOTE_WRITE : 0U);
    *can = shm_capabilities;
    can->hardware = device_is_hardware(context->device);
    can->iova = can->extended_cq = true;
    can->srd = (struct srd_capabilities){efa.max_rdma_size ? rights : 0, efa.max_rdma_size,
                                         efa.device_caps & EFADV_DEVICE_ATTR_CAPS_RNR_RETRY};
    can->served_flags &= ~can->srd.rights;
    return 0;
}

int capabilities_probe(struct ibv_context *context, struct ibv_pd *pd, struct capabilities *capabilities)
{
    const bool mlx5 = mlx5dv_is_supported(context->device);
    struct probe probe = {.pd = pd, .can = capabilities};
    struct ibv_device_attr_ex device;

    if (device_is_efa(context->device))
        return query_efa(context, capabilities);
    errno = ibv_query_device_ex(context, NULL, &device);
    if (errno)
        return refuse_errno("cannot query %s", device_name(context));
    *capabilities = (struct capabilities){
        .hardware = device_is_hardware(context->device),
        /* The mlx5 driver reports none where replies would be big-endian, so a result is in host order. */
        .atomics = device.orig_attr.atomic_cap != IBV_ATOMIC_NONE,
        .windows = device.orig_attr.max_mw > 0 && probe_windows(&probe),
        .lacks_send_with_invalidate =
            device.orig_attr.vendor_id == VENDOR_BROADCOM || device.orig_attr.vendor_id == VENDOR_MICROSOFT,
        .iova = takes_iova(device.orig_attr.vendor_id),
        .dmabuf = probe_dmabuf(&probe),
        .peer_memory = has_peer_memory(context->device),
        /* There is no query, and a driver that lacks it ignores the flag. */
        .relaxed_ordering = mlx5,
        .extended_cq = makes_extended_cq(&probe, 0),
    };
    if (mlx5)
        probe_firmware(&probe);
    read_paging(&device.odp_caps, capabilities);
    capabilities->on_demand_iova = mlx5 && capabilities->on_demand && probe_paging_at_iova(&probe);
    capabilities->timestamps = device.completion_timestamp_mask && device.hca_core_clock &&
                               makes_extended_cq(&probe, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP);
    if (capabilities->timestamps)
        capabilities->clock_khz = device.hca_core_clock;
    return probe.result < 0 ? probe.result : probe_limits(&probe, &device.orig_attr, capabilities);
}

void capabilities_narrow(struct capabilities *capabilities, enum peal_provider provider)
{
    /* libibverbs has no opcode for masked atomics, no indirect keys and no DC. */
    if (provider == PEAL_PROVIDER_VERBS) {
        capabilities->masked_atomic_sizes = 0;
        capabilities->max_indirect_entries = 0;
        capabilities->dc = false;
    }
}
