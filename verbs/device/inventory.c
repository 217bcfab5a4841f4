/* Learns about devices from libibverbs and from sysfs, on the calling thread. */
#include "verbs/device/inventory.h"

#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include "verbs/base/error.h"
#include "verbs/base/handlers.h"
#include "verbs/device/host/sysfs.h"
#include "verbs/device/host/target.h"
#include "verbs/device/text.h"
#include "verbs/os/stack.h"

static int by_name(const void *left, const void *right)
{
    return strverscmp((*(struct ibv_device *const *)left)->name, (*(struct ibv_device *const *)right)->name);
}

int inventory_take(struct inventory *inventory)
{
    int count = 0;

    *inventory = (struct inventory){0};
    if (check_outside_handler() < 0)
        return -EDEADLK;
    inventory->devices = ibv_get_device_list(&count);
    if (!inventory->devices)
        return error_is_shortage(errno) ? refuse_errno("cannot list the RDMA devices") : 0;
    inventory->count = (size_t)count;
    qsort(inventory->devices, inventory->count, sizeof(struct ibv_device *), by_name);
    return 0;
}

void inventory_free(struct inventory *inventory)
{
    if (inventory->devices)
        ibv_free_device_list(inventory->devices);
    *inventory = (struct inventory){0};
}

int inventory_refuse_name(const struct inventory *inventory, const char *name)
{
    char names[PEAL_REASON_BYTES] = "";

    if (inventory->count == 0)
        return refuse(ENODEV,
                      "%s%sthis host has no RDMA device: load the NIC's driver and ib_uverbs, and in a "
                      "container pass /dev/infiniband in",
                      name ? name : "", name ? " was asked for, and " : "");
    for (size_t i = 0; i < inventory->count; i++)
        text_append(names, sizeof names, " %s", inventory->devices[i]->name);
    return refuse(ENODEV, "there is no RDMA device named %s; this host has:%s", name, names);
}

/* An emulation such as Soft-RoCE is wherever the network interface is that it runs on. */
static bool resolve_bus_device(const struct ibv_device *device, char resolved[PATH_MAX])
{
    char path[sizeof device->ibdev_path + sizeof "/device"];
    char interface[32];

    if (sysfs_read(interface, sizeof interface, "%s/parent", device->ibdev_path))
        snprintf(path, sizeof path, "/sys/class/net/%s/device", interface);
    else
        snprintf(path, sizeof path, "%s/device", device->ibdev_path);
    return realpath(path, resolved) != NULL;
}

static void locate(const struct ibv_device *device, struct peal_device_info *info)
{
    char path[PATH_MAX];

    if (!resolve_bus_device(device, path))
        return;
    info->numa_node = sysfs_number(-1, "%s/numa_node", path);
    /* A subfunction or a virtio device lies below its PCI function. */
    for (char *last; (last = strrchr(path, '/')) != NULL; *last = '\0') {
        struct pci_address address;
        if (pci_address_parse(last + 1, &address)) {
            pci_address_print(&address, info->pci_address);
            info->numa_node = sysfs_number(-1, "%s/numa_node", path);
            return;
        }
    }
}

void device_describe(struct ibv_device *device, struct peal_device_info *info)
{
    *info = (struct peal_device_info){
        .size = sizeof *info,
        .transport = device->transport_type == IBV_TRANSPORT_IB      ? PEAL_TRANSPORT_INFINIBAND
                     : device->transport_type == IBV_TRANSPORT_IWARP ? PEAL_TRANSPORT_IWARP
                     : device_is_efa(device)                         ? PEAL_TRANSPORT_EFA
                                                                     : PEAL_TRANSPORT_OTHER,
        .guid = be64toh(ibv_get_device_guid(device)),
        .numa_node = -1,
    };
    snprintf(info->name, sizeof info->name, "%s", device->name);
    locate(device, info);
}

/* The kernel's emulations are on no bus, and those in user space are not in the kernel's sysfs. */
bool device_is_hardware(const struct ibv_device *device)
{
    struct statfs filesystem;

    return statfs(device->ibdev_path, &filesystem) == 0 && filesystem.f_type == SYSFS_MAGIC &&
           sysfs_exists("%s/device", device->ibdev_path) && !sysfs_exists("%s/parent", device->ibdev_path);
}

struct opening {
    struct ibv_device *device;
    struct ibv_context **context;
};

static int open_context(void *argument)
{
    const struct opening *opening = argument;

    *opening->context = ibv_open_device(opening->device);
    return *opening->context
               ? 0
               : refuse_errno("cannot open %s, which needs the right to write /dev/infiniband/%s",
                              opening->device->name, opening->device->dev_name);
}

int device_open(struct ibv_device *device, struct ibv_context **context)
{
    *context = NULL;
    return on_large_stack(open_context, &(struct opening){device, context});
}

int device_open_named(const char *name, struct ibv_context **context)
{
    struct inventory inventory;
    size_t i = 0;

    if (!name)
        return refuse(EINVAL, "the device's name is NULL; peal_device_list() gives the names");
    int result = inventory_take(&inventory);
    if (result < 0)
        return result;
    while (i < inventory.count && strcmp(inventory.devices[i]->name, name) != 0)
        i++;
    result = i < inventory.count ? device_open(inventory.devices[i], context)
                                 : inventory_refuse_name(&inventory, name);
    inventory_free(&inventory);
    return result;
}

int device_query(struct ibv_context *context, struct ibv_device_attr *attributes)
{
    errno = ibv_query_device(context, attributes);
    return errno ? refuse_errno("cannot query %s", device_name(context)) : 0;
}

/* Width and speed are each one bit of a mask. */
static uint32_t decode(uint8_t code, const uint32_t values[8])
{
    return code ? values[__builtin_ctz(code)] : 0;
}

static uint32_t mtu_bytes(enum ibv_mtu mtu)
{
    return mtu >= IBV_MTU_256 && mtu <= IBV_MTU_4096 ? UINT32_C(128) << mtu : 0;
}

/* The speed's last bit also stands for any faster lane. Then sysfs has the truth, such as "800 Gb/sec (4X
 * XDR)". */
uint32_t device_speed_mbps(const char *sysfs_path, uint32_t port, uint32_t lanes, uint8_t active_speed)
{
    static const uint32_t lane_mbps[8] = {2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};
    const bool may_be_faster = active_speed == 0 || active_speed == 0x80;
    const int32_t gbps = may_be_faster ? sysfs_number(0, "%s/ports/%u/rate", sysfs_path, port) : 0;

    return MAX(lanes * decode(active_speed, lane_mbps), (uint32_t)MAX(gbps, 0) * 1000);
}

/* Only NVIDIA's own driver has the first file. The second is there while its folder in configfs is kept. */
static void read_traffic_class(const struct ibv_device *device, struct peal_port_attributes *port)
{
    static const char prefix[] = "Global tclass=";
    const char *class = strstr(device->ibdev_path, "/class/infiniband/");
    char line[64];
    long value = -1;

    if (sysfs_read(line, sizeof line, "%s/tc/%u/traffic_class", device->ibdev_path, port->port) &&
        strncmp(line, prefix, strlen(prefix)) == 0)
        value = strtol(line + strlen(prefix), NULL, 10);
    if (value >= 0 && value <= UINT8_MAX) {
        port->traffic_class = (uint32_t)value;
        port->traffic_class_source = PEAL_CLASS_OF_PORT;
    } else if (class) {
        port->traffic_class = (uint8_t)sysfs_number(
            0, "%.*s/kernel/config/rdma_cm/%s/ports/%u/default_roce_tos", (int)(class - device->ibdev_path),
            device->ibdev_path, device->name, port->port);
        port->traffic_class_source = port->traffic_class ? PEAL_CLASS_OF_RDMA_CM : PEAL_CLASS_UNSET;
    }
}

static int query_port(struct ibv_context *context, uint32_t number, struct peal_port_attributes *attributes)
{
    static const uint32_t lanes[8] = {1, 4, 8, 12, 2};
    struct ibv_port_attr port;

    errno = ibv_query_port(context, (uint8_t)number, &port);
    if (errno)
        return refuse_errno("cannot query port %u of %s", number, device_name(context));
    *attributes = (struct peal_port_attributes){
        .size = sizeof *attributes,
        .port = number,
        .state = (enum peal_port_state)port.state,
        .link_layer = device_is_efa(context->device)               ? PEAL_LINK_EFA
                      : port.link_layer == IBV_LINK_LAYER_ETHERNET ? PEAL_LINK_ETHERNET
                                                                   : PEAL_LINK_INFINIBAND,
        .lanes = decode(port.active_width, lanes),
        .speed_mbps = device_speed_mbps(context->device->ibdev_path, number, decode(port.active_width, lanes),
                                        port.active_speed),
        .max_mtu_bytes = mtu_bytes(port.max_mtu),
        .active_mtu_bytes = mtu_bytes(port.active_mtu),
        .max_msg_sz = port.max_msg_sz,
        .port_cap_flags = port.port_cap_flags,
        .phys_state = port.phys_state,
        .gid_tbl_len = (uint32_t)port.gid_tbl_len,
        .pkey_tbl_len = port.pkey_tbl_len,
        .lid = port.lid,
        .sm_lid = port.sm_lid,
        .lmc = port.lmc,
    };
    if (attributes->link_layer == PEAL_LINK_ETHERNET)
        read_traffic_class(context->device, attributes);
    return 0;
}

int device_query_port(struct ibv_context *context, uint32_t port, struct peal_port_attributes *attributes)
{
    struct ibv_device_attr device;
    const int result = device_query(context, &device);

    if (result < 0)
        return result;
    if (port > device.phys_port_cnt)
        return refuse(EINVAL, "%s has no port %u: its ports are 1 to %u", device_name(context), port,
                      device.phys_port_cnt);
    for (uint32_t each = 1; port == 0 && each <= device.phys_port_cnt; each++) {
        const int asked = query_port(context, each, attributes);
        if (asked == 0 ? attributes->state == PEAL_PORT_ACTIVE : error_is_shortage(-asked))
            return asked;
    }
    return query_port(context, MAX(port, 1), attributes);
}

/* Why the mlx5 provider cannot drive a device, or NULL if it can. */
static const char *mlx5_obstacle(struct ibv_context *context)
{
    if (!mlx5dv_is_supported(context->device))
        return "it is not an mlx5 device";
    if (getenv("MLX5_QP_SIGNATURE"))
        return "MLX5_QP_SIGNATURE is set, which changes the format of work requests";
    return NULL;
}

int device_choose_provider(struct ibv_context *context, enum peal_provider *provider)
{
    const char *obstacle = mlx5_obstacle(context);

    if (device_is_efa(context->device)) {
        if (*provider != PEAL_PROVIDER_AUTO && *provider != PEAL_PROVIDER_EFA)
            return refuse(EOPNOTSUPP,
                          "the %s provider cannot drive %s: an EFA has no reliable connections; use efa",
                          peal_provider_name(*provider), device_name(context));
        *provider = PEAL_PROVIDER_EFA;
        return 0;
    }
    if (context->device->transport_type != IBV_TRANSPORT_IB)
        return refuse(EOPNOTSUPP, "%s is neither InfiniBand nor RoCE, nor an EFA", device_name(context));
    if (*provider == PEAL_PROVIDER_EFA)
        return refuse(EOPNOTSUPP, "the efa provider cannot drive %s: it is not an EFA", device_name(context));
    if (*provider == PEAL_PROVIDER_MLX5 && obstacle)
        return refuse(EOPNOTSUPP, "the mlx5 provider cannot drive %s: %s; use verbs", device_name(context),
                      obstacle);
    if (*provider == PEAL_PROVIDER_AUTO)
        *provider = obstacle ? PEAL_PROVIDER_VERBS : PEAL_PROVIDER_MLX5;
    return 0;
}

int device_refuse(const struct ibv_context *context, const char *what)
{
    const int cause = errno;
    struct rlimit limit;

    /* The kernel gives EPERM where the limit is 0. */
    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        (cause == ENOMEM ? limit.rlim_cur != RLIM_INFINITY : cause == EPERM && limit.rlim_cur == 0))
        return refuse(ENOMEM,
                      "%s has no memory for %s; the locked-memory limit is %llu KiB: raise it with "
                      "`ulimit -l` or LimitMEMLOCK",
                      device_name(context), what, (unsigned long long)limit.rlim_cur / 1024);
    errno = cause;
    return refuse_errno("%s cannot make %s", device_name(context), what);
}
