/*
 * What devices a host has, what they can do, and which one peal would choose. Include <peal.h>.
 *
 * These calls need no runtime. They are slow: each opens the devices that it asks. Structs begin with their
 * size, which the caller sets. In an array, only the first element's size need be set. A call that fills an
 * array returns how many elements there are in all, which may be more than `capacity`; with a capacity of 0
 * the array may be NULL. Ports are numbered from 1, and 0 means the device's first active port, or else its
 * first. A name that no device has gives -ENODEV.
 */
#ifndef PEAL_DEVICE_H
#define PEAL_DEVICE_H

#include <peal/base.h>

/* The sizes of text fields, with the terminator. */
#define PEAL_DEVICE_NAME_BYTES 64
#define PEAL_PCI_ADDRESS_BYTES 24
#define PEAL_REASON_BYTES 256

enum peal_device_transport {
    PEAL_TRANSPORT_OTHER,
    PEAL_TRANSPORT_INFINIBAND, /**< RoCE too. */
    PEAL_TRANSPORT_IWARP,      /**< peal cannot use it. */
    PEAL_TRANSPORT_EFA,
};

enum peal_link_layer {
    PEAL_LINK_ANY, /**< In a query only. */
    PEAL_LINK_INFINIBAND,
    PEAL_LINK_ETHERNET,
    PEAL_LINK_EFA,
};

/** The values are those of enum ibv_port_state. */
enum peal_port_state {
    PEAL_PORT_UNKNOWN,
    PEAL_PORT_DOWN,
    PEAL_PORT_INITIALIZING, /**< The link is up, and no subnet manager has configured it. */
    PEAL_PORT_ARMED,
    PEAL_PORT_ACTIVE,
    PEAL_PORT_ACTIVE_DEFER,
};

enum peal_gid_type {
    PEAL_GID_INFINIBAND,
    PEAL_GID_ROCE_V1,
    PEAL_GID_ROCE_V2,
};

/** A device, as far as it is known without opening it. */
struct peal_device_info {
    uint32_t size;
    enum peal_device_transport transport;
    uint64_t guid;     /**< In host byte order, as are all numbers here. */
    int32_t numa_node; /**< -1 if unknown. */
    uint32_t reserved;
    char name[PEAL_DEVICE_NAME_BYTES];
    char pci_address[PEAL_PCI_ADDRESS_BYTES]; /**< As "0000:3b:00.0"; empty if it has none. */
};

/**
 * Lists the devices in the order of their names. Returns how many there are, or a negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_device_list(struct peal_device_info *devices, size_t capacity);

/** A device's identity and limits. A field with the name of one in struct ibv_device_attr is that one. */
struct peal_device_attributes {
    uint32_t size;
    uint32_t ports;
    uint64_t node_guid;
    uint64_t sys_image_guid;
    uint64_t max_mr_size;
    uint64_t page_size_cap;
    uint32_t vendor_id;
    uint32_t vendor_part_id;
    uint32_t hw_ver;
    uint32_t device_cap_flags;
    uint32_t max_qp;
    uint32_t max_qp_wr;
    uint32_t max_sge;
    uint32_t max_sge_rd;
    uint32_t max_cq;
    uint32_t max_cqe;
    uint32_t max_mr;
    uint32_t max_pd;
    uint32_t max_qp_rd_atom;
    uint32_t max_qp_init_rd_atom;
    uint32_t max_srq;
    uint32_t max_srq_wr;
    uint32_t max_srq_sge;
    uint32_t max_pkeys;
    uint32_t atomic_cap;
    uint32_t num_comp_vectors;
    char fw_ver[64];
};

/** Reads a device's identity and limits. Returns 0, or a negative errno. Threads: any but a handler. */
PEAL_API int peal_device_attributes(const char *device, struct peal_device_attributes *attributes);

/** Who set the traffic class that a RoCE port's channels take by default. */
enum peal_class_source {
    PEAL_CLASS_UNSET,
    PEAL_CLASS_OF_PORT,    /**< `tc/PORT/traffic_class` in the device's sysfs folder. */
    PEAL_CLASS_OF_RDMA_CM, /**< rdma_cm's `default_roce_tos` in configfs. */
};

/** A port's state and limits. A field with the name of one in struct ibv_port_attr is that one. */
struct peal_port_attributes {
    uint32_t size;
    uint32_t port;
    enum peal_port_state state;
    enum peal_link_layer link_layer;
    uint32_t lanes;
    uint32_t speed_mbps; /**< Nominal, of all lanes together; 0 if unknown. */
    uint32_t max_mtu_bytes;
    uint32_t active_mtu_bytes;
    uint32_t max_msg_sz;
    uint32_t port_cap_flags;
    uint32_t phys_state;
    uint32_t gid_tbl_len;
    uint32_t pkey_tbl_len;
    uint32_t lid;
    uint32_t sm_lid;
    uint32_t lmc;
    uint32_t traffic_class; /**< That the host's administrator has set, or 0. */
    enum peal_class_source traffic_class_source;
};

/**
 * Reads a port's state and limits. Returns 0; -EINVAL if there is no such port; or another negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_port_attributes(const char *device, uint32_t port, struct peal_port_attributes *attributes);

/** A port's address, in network byte order. On RoCE it is an IPv6 address, or an IPv4 one mapped. */
struct peal_gid {
    uint8_t bytes[16];
};

struct peal_gid_entry {
    uint32_t size;
    uint32_t port;
    uint32_t index;
    enum peal_gid_type type;
    struct peal_gid gid;
    uint32_t interface_index; /**< Of its network interface; 0 if it has none. */
    uint32_t reserved;
    char interface[16]; /**< Empty if it has none, or that is in another network namespace. */
};

/**
 * Reads the address in one entry of a port's GID table.
 *
 * Returns 0; -ENODATA if that entry is a hole, or -EINVAL if it is past the table's end, and the message then
 * lists the entries that exist; or another negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_gid(const char *device, uint32_t port, uint32_t index, struct peal_gid *gid);

/**
 * Reads the type of one entry of a GID table. Returns an enum peal_gid_type, or fails as peal_gid() does.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_gid_type(const char *device, uint32_t port, uint32_t index);

/**
 * Reads all of one entry of a GID table. Returns 0, or fails as peal_gid() does.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_gid_entry(const char *device, uint32_t port, uint32_t index, struct peal_gid_entry *entry);

/**
 * Reads a port's GID table without its holes. Returns the number of entries, or a negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_gid_table(const char *device, uint32_t port, struct peal_gid_entry *entries,
                            size_t capacity);

struct peal_gid_choice {
    uint32_t size;
    uint32_t port;
    uint32_t index;
    char reason[PEAL_REASON_BYTES];
};

/**
 * Says which GID peal would use, and why. `peer` is NULL, or the numeric IPv4 or IPv6 address of a peer. The
 * host's routes to it are looked up, and nothing is sent.
 *
 * Returns 0; -EADDRNOTAVAIL if the port has no GID; or another negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_gid_choose(const char *device, uint32_t port, const char *peer,
                             struct peal_gid_choice *choice);

enum peal_capability_flags {
    PEAL_CAN_ATOMICS = 1 << 0,
    PEAL_CAN_ON_DEMAND = 1 << 1,          /**< On-demand paging of a given range. */
    PEAL_CAN_ON_DEMAND_IMPLICIT = 1 << 2, /**< And of the whole address space. */
    PEAL_CAN_DMABUF = 1 << 3,
    PEAL_CAN_PEER_MEMORY = 1 << 4, /**< A kernel module lets GPU memory be registered by its address. */
    PEAL_CAN_RELAXED_ORDERING = 1 << 5,
    PEAL_CAN_EXTENDED_CQ = 1 << 6,
    PEAL_CAN_TIMESTAMPS = 1 << 7,
    PEAL_IS_HARDWARE = 1 << 8, /**< A real NIC: not shm, nor an emulation such as Soft-RoCE. */
    PEAL_CAN_WINDOWS = 1 << 9, /**< On a NIC, memory windows of type 2. */
    PEAL_CAN_DC = 1 << 10,     /**< Channels may have the `qp_type` PEAL_QP_DC. */
    /** A device serves reads, on efa the long ones, with no help from a poller. */
    PEAL_CAN_DEVICE_READS = 1 << 11,
    PEAL_CAN_DEVICE_WRITES = 1 << 12, /**< And writes. */
};

/** What one provider can do on one device. */
struct peal_capabilities {
    uint32_t size;
    enum peal_provider provider;  /**< Never PEAL_PROVIDER_AUTO: the one that it stands for. */
    uint32_t flags;               /**< From enum peal_capability_flags. */
    uint32_t masked_atomic_sizes; /**< Those of 8, 16 and 32 bytes that work, or-ed together. */
    uint32_t max_inline;          /**< Bytes that peal would put in a work request; 0 on shm. */
    uint32_t max_slices;          /**< Of one work request. */
    uint64_t clock_khz;           /**< Of the timestamps; 0 without them. */
};

/**
 * Tries out what a provider can do on a device. For shm and tcp, `device` is NULL.
 *
 * Returns 0; -EOPNOTSUPP if the provider cannot drive the device; or another negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_capabilities(const char *device, enum peal_provider provider,
                               struct peal_capabilities *capabilities);

enum peal_device_query_flags {
    PEAL_FIND_ON_NODE = 1 << 0,  /**< Only devices on `numa_node`. */
    PEAL_FIND_INACTIVE = 1 << 1, /**< Ports that are not active too, after those that are. */
};

/** Which ports are wanted, and what they should be near to. Zero, or NULL, means any. */
struct peal_device_query {
    uint32_t size;
    uint32_t flags; /**< From enum peal_device_query_flags. */
    /**
     * "nic:NAME", or just NAME: devices of that name, which may be a shell pattern such as "mlx5_[01]".
     * "cpu:NODE": the nearest to that NUMA node.
     * "gpu:ORDINAL": the nearest to that GPU. GPUs count from 0, in the order of their PCI addresses.
     * A PCI address, as "0000:3b:00.0" or "3b:00.0": the nearest to that PCI device.
     */
    const char *target;
    const char *name; /**< A name or pattern, to narrow a target that is a place. */
    /**
     * If the target is not a place: the nearest to this host or CUDA memory. Default: to the calling thread.
     */
    const void *memory;
    /** Orders ports that tie. The same key gives the same order, and keys spread evenly. Default: by name. */
    const char *key;
    uint32_t port;
    enum peal_link_layer link_layer;
    uint32_t min_speed_mbps;
    uint32_t numa_node; /**< With PEAL_FIND_ON_NODE. */
};

#define PEAL_DEVICE_QUERY(...) \
    (&(const struct peal_device_query){.size = sizeof(struct peal_device_query), __VA_ARGS__})

struct peal_device_choice {
    uint32_t size;
    uint32_t port;
    int32_t numa_node; /**< -1 if unknown. */
    uint32_t rank;     /**< 0 for the best. Ports of one rank are equally good. */
    char name[PEAL_DEVICE_NAME_BYTES];
    char reason[PEAL_REASON_BYTES];
};

/**
 * Finds the ports that fit, best first: hardware before emulations, then the nearest, then the fastest.
 * `query` may be NULL.
 *
 * Returns how many fit, at least 1; -EINVAL for a malformed target; -ENOENT if the host has no such node, GPU
 * or PCI device; -ENODEV if no device fits; -ENETDOWN if those that fit are not active; -EOPNOTSUPP if they
 * are none of InfiniBand, RoCE and EFA; or another negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_device_find(const struct peal_device_query *query, struct peal_device_choice *choices,
                              size_t capacity);

struct peal_gpu_info {
    uint32_t size;
    int32_t numa_node; /**< -1 if unknown. */
    uint32_t vendor_id;
    uint32_t device_id;
    char pci_address[PEAL_PCI_ADDRESS_BYTES];
};

/**
 * Lists the GPUs as "gpu:ORDINAL" counts them. Returns how many there are, or a negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_gpu_list(struct peal_gpu_info *gpus, size_t capacity);

#endif
