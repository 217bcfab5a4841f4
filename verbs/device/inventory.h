/* The host's RDMA devices: listing, locating and opening them. Calls that fail set the message. */
#pragma once

#include <infiniband/verbs.h>
#include <peal/device.h>

#include "ring/base/compiler.h"

struct inventory {
    struct ibv_device **devices; /* in the order of their names */
    size_t count;
};

/* A host whose kernel has no RDMA at all has an empty one. Refused in a handler, as every query then is. */
int inventory_take(struct inventory *inventory);
void inventory_free(struct inventory *inventory);
/* Refuses with -ENODEV, and names the devices that there are. */
int inventory_refuse_name(const struct inventory *inventory, const char *name);

void device_describe(struct ibv_device *device, struct peal_device_info *info);
bool device_is_hardware(const struct ibv_device *device);

int device_open(struct ibv_device *device, struct ibv_context **context);
int device_open_named(const char *name, struct ibv_context **context);
int device_query(struct ibv_context *context, struct ibv_device_attr *attributes);
/* Port 0 stands for the first that is active, or else the first. */
int device_query_port(struct ibv_context *context, uint32_t port, struct peal_port_attributes *attributes);

/* Settles PEAL_PROVIDER_AUTO. Refuses with -EOPNOTSUPP if the provider cannot drive the device. */
int device_choose_provider(struct ibv_context *context, enum peal_provider *provider);

/* Refuses with the reason, from errno, why making `what` on the device has just failed. */
int device_refuse(const struct ibv_context *context, const char *what);

/* No other driver in Linux leaves its transport unspecified. */
static inline bool device_is_efa(const struct ibv_device *device)
{
    return device->transport_type == IBV_TRANSPORT_UNSPECIFIED;
}

static inline const char *device_name(const struct ibv_context *context)
{
    return ibv_get_device_name(context->device);
}

/* Of all lanes together, from the speed in struct ibv_port_attr and the device's folder in sysfs. */
uint32_t device_speed_mbps(const char *sysfs_path, uint32_t port, uint32_t lanes, uint8_t active_speed);
