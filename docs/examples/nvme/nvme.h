/*
 * NVMe over Fabrics on RDMA, as far as the target and its tests need it. Every field is little-endian, as the
 * hosts that peal runs on are.
 */
#ifndef NVME_H
#define NVME_H

#include <stdint.h>

#define NVME_EXAMPLE_SUBSYSTEM "nqn.2026-12.org.peal:example"

/* The private data of rdma_cm's request, and of its acceptance. A queue's number is 0 for the admin queue. */
struct nvme_rdma_request {
    uint16_t format; /* 0 */
    uint16_t queue;
    uint16_t receive_size; /* the host's, in entries */
    uint16_t send_size;    /* likewise, less one */
    uint8_t reserved[24];
};

struct nvme_rdma_reply {
    uint16_t format;       /* 0 */
    uint16_t receive_size; /* the controller's, in entries */
    uint8_t reserved[28];
};

enum nvme_sgl_type {
    NVME_SGL_IN_CAPSULE = 0x01,       /* the data follows the command, `address` bytes after its end */
    NVME_SGL_KEYED = 0x40,            /* the data is in the host's memory */
    NVME_SGL_KEYED_INVALIDATE = 0x4f, /* and the completion is to invalidate the key */
};

struct nvme_sgl {
    uint64_t address;
    uint64_t length : 24;
    uint64_t key : 32;
    uint64_t type : 8;
};

enum nvme_opcode {
    /* On an I/O queue. */
    NVME_FLUSH = 0x00,
    NVME_WRITE = 0x01,
    NVME_READ = 0x02,
    /* On the admin queue. */
    NVME_GET_LOG_PAGE = 0x02,
    NVME_IDENTIFY = 0x06,
    NVME_SET_FEATURES = 0x09,
    NVME_ASYNC_EVENT = 0x0c,
    NVME_KEEP_ALIVE = 0x18,
    /* On either. */
    NVME_FABRICS = 0x7f,
};

/* The low two bits of an opcode, or of a fabrics type. */
enum nvme_direction {
    NVME_FROM_HOST = 1,
    NVME_TO_HOST = 2,
};

enum nvme_fabrics_type {
    NVME_PROPERTY_SET = 0x00,
    NVME_CONNECT = 0x01,
    NVME_PROPERTY_GET = 0x04,
};

enum nvme_property {
    NVME_CAPABILITIES = 0x00, /* 8 bytes; the others have 4 */
    NVME_VERSION = 0x08,
    NVME_CONFIGURATION = 0x14,
    NVME_STATUS = 0x1c,
};

/* Capabilities, beside the most entries in a queue, less one. */
#define NVME_READY_WITHIN_15_S (UINT64_C(30) << 24)
#define NVME_CAPABLE_OF_IO (UINT64_C(1) << 37)

enum {
    NVME_USES_SGL = 0x40, /* every command's `flags` */

    NVME_CONFIGURATION_ENABLE = 1 << 0,
    NVME_CONFIGURATION_SHUTDOWN = 3 << 14,
    NVME_CONFIGURATION_ENTRY_SIZES = 6 << 16 | 4 << 20,
    NVME_STATUS_READY = 1 << 0,
    NVME_STATUS_SHUT_DOWN = 2 << 2,

    NVME_FEATURE_QUEUE_COUNT = 0x07,
    NVME_FORCE_UNIT_ACCESS = 1 << 14, /* in an I/O's `control` */
    NVME_LAST_CONTROLLER = 0xffef,
    NVME_ANY_CONTROLLER = 0xffff,
};

/* The low byte of an identify command's `dwords[0]`. */
enum nvme_identity {
    NVME_IDENTIFY_NAMESPACE = 0,
    NVME_IDENTIFY_CONTROLLER = 1,
    NVME_IDENTIFY_NAMESPACE_LIST = 2,
    NVME_IDENTIFY_NAMESPACE_IDS = 3,
};

struct nvme_command {
    uint8_t opcode;
    uint8_t flags;
    uint16_t id;
    union {
        uint32_t namespace_id;
        uint8_t fabrics_type;
    };
    uint64_t reserved[2];
    struct nvme_sgl sgl;
    union {
        uint32_t dwords[6]; /* 10 to 15 */
        struct {
            uint64_t first_block;
            uint16_t blocks; /* less one */
            uint16_t control;
        } io;
        struct {
            uint16_t format; /* 0 */
            uint16_t queue;
            uint16_t size; /* in entries, less one */
            uint16_t attributes;
            uint32_t keep_alive_ms;
        } connect;
        struct {
            uint32_t is_wide; /* 1 for 8 bytes */
            uint32_t offset;
            uint64_t value;
        } property;
    };
};

/* As a completion's `status` has them: above the phase bit. All but the first and the last say not to retry.
 */
enum nvme_status {
    NVME_SUCCESS = 0,
    NVME_BAD_OPCODE = 0x4001 << 1,
    NVME_BAD_FIELD = 0x4002 << 1,
    NVME_BAD_NAMESPACE = 0x400b << 1,
    NVME_BAD_SEQUENCE = 0x400c << 1,
    NVME_BAD_SGL_LENGTH = 0x400f << 1,
    NVME_BAD_SGL_TYPE = 0x4011 << 1,
    NVME_OUT_OF_RANGE = 0x4080 << 1,
    NVME_BAD_CONNECT = 0x4182 << 1,
    NVME_INTERNAL_ERROR = 0x0006 << 1,
};

struct nvme_completion {
    uint64_t result;
    uint16_t queue_head;
    uint16_t queue;
    uint16_t id;
    uint16_t status;
};

/* The data of a connect command. Its result is the controller's number. */
struct nvme_connect_data {
    uint8_t host_id[16];
    uint16_t controller; /* NVME_ANY_CONTROLLER on the admin queue */
    uint8_t reserved1[238];
    char subsystem[256];
    char host[256];
    uint8_t reserved2[256];
};

struct nvme_controller_identity {
    uint8_t reserved1[4];
    char serial[20];
    char model[40];
    char firmware[8];
    uint8_t reserved2[5];
    uint8_t max_transfer; /* 4 KiB, shifted left by this */
    uint16_t controller;
    uint32_t version;
    uint8_t reserved3[236];
    uint16_t keep_alive_step; /* in 100 ms */
    uint8_t reserved4[190];
    uint8_t command_sizes;
    uint8_t completion_sizes;
    uint16_t max_commands;
    uint32_t namespaces;
    uint8_t reserved5[5];
    uint8_t has_write_cache;
    uint8_t reserved6[10];
    uint32_t sgl_support;
    uint8_t reserved7[228];
    char subsystem[256];
    uint8_t reserved8[768];
    uint32_t command_capsule; /* these two are in 16 bytes */
    uint32_t completion_capsule;
    uint8_t reserved9[3];
    uint8_t max_sgls;
    uint8_t reserved10[2292];
};

enum {
    NVME_SUPPORTS_SGLS = 1 << 0,
    NVME_SUPPORTS_KEYED_SGLS = 1 << 2,
    NVME_SUPPORTS_IN_CAPSULE_SGLS = 1 << 20,
};

struct nvme_namespace_identity {
    uint64_t blocks;
    uint64_t capacity;
    uint64_t used;
    uint8_t reserved1[106];
    uint8_t block_shift; /* of the first format */
    uint8_t reserved2[3965];
};

_Static_assert(sizeof(struct nvme_rdma_request) == 32 && sizeof(struct nvme_rdma_reply) == 32,
               "as specified");
_Static_assert(sizeof(struct nvme_command) == 64 && sizeof(struct nvme_completion) == 16, "as specified");
_Static_assert(sizeof(struct nvme_connect_data) == 1024 && sizeof(struct nvme_controller_identity) == 4096 &&
                   sizeof(struct nvme_namespace_identity) == 4096,
               "as specified");

#endif
