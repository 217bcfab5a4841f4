/* The software EFA's objects, and the layouts of its queues. The NIC's lock guards all of it. */
#pragma once

#include "tests/lab/nic/model/model.h"

enum {
    EFA_QPS = 256,
    EFA_MTU_BYTES = 8928,
    EFA_INLINE_BYTES = 32,
    EFA_SGES = 2,
    EFA_SUB_CQS = 2, /* the first takes sends, and the second receives */
    EFA_UNKNOWN_AH = 0xffff,
};

/* What an object's mmap keys lead to. A CQ has the first two. */
enum efa_page {
    EFA_RING,
    EFA_DOORBELL,
    EFA_RECEIVE_RING,
    EFA_RECEIVE_DOORBELL,
    EFA_PAGES,
};

enum efa_opcode {
    EFA_SEND,
    EFA_READ,
    EFA_WRITE,
};

/* Every field of the queues is little-endian, as is every host that has an EFA. */
struct efa_buffer {
    uint32_t length;
    uint32_t key;
    uint64_t address;
};

struct efa_wqe {
    uint16_t id;
    uint8_t opcode : 4, has_immediate : 1, is_inline : 1, is_extended : 1, is_meta : 1;
    uint8_t phase : 1, reserved : 1, is_first : 1, is_last : 1, is_signalled : 1, spare : 3;
    uint16_t qp_number;
    uint16_t length; /* of inline data, or else of the list */
    uint32_t immediate;
    uint16_t ah;
    uint16_t hints;
    uint32_t qkey;
    uint8_t unused[12];
    union {
        uint8_t bytes[EFA_INLINE_BYTES];
        struct efa_buffer list[EFA_SGES]; /* for RDMA, the remote one and then the local one */
    };
};

struct efa_receive {
    uint64_t address;
    uint16_t id;
    uint16_t length;
    uint32_t key : 24, reserved : 6, is_first : 1, is_last : 1;
};

/* A CQE may be longer, and then continues with the high half of a write's length. */
struct efa_cqe {
    uint16_t id;
    uint8_t status;
    uint8_t phase : 1, queue : 2, has_immediate : 1, opcode : 3, is_unsolicited : 1;
    uint16_t qp_number;
    uint16_t length;
    uint16_t ah;
    uint16_t source_qp;
    uint32_t immediate;
    uint16_t length_high;
};

_Static_assert(sizeof(struct efa_wqe) == 64 && sizeof(struct efa_receive) == 16, "the device's layouts");

/* The first member of a CQ and of a QP. It maps the pages again, since libefa may unmap its own first. */
struct efa_mapped {
    struct object object;
    void *pages[EFA_PAGES];
    size_t lengths[EFA_PAGES];
};

struct efa_cq {
    struct efa_mapped mapped;
    LIST_ENTRY(efa_cq) link;
    uint64_t user_handle;
    struct event_queue *channel;
    uint32_t entry_count; /* of each sub-CQ */
    uint32_t entry_bytes;
    uint32_t produced[EFA_SUB_CQS];
    uint32_t events;
    bool armed;
};

struct efa_ah {
    struct ah ah;
    LIST_ENTRY(efa_ah) link;
    union ibv_gid gid;
    uint16_t number; /* the same for all handles of one PD and GID */
    bool has_answered;
};

/* A request from the time that it is fetched until it is reported. */
struct efa_work {
    TAILQ_ENTRY(efa_work) link;
    enum {
        EFA_WAITING,
        EFA_SENT,
        EFA_OVER
    } stage;
    uint64_t due_turn;
    uint64_t due_ns; /* of an RNR retry, or of the end of the wait for an answer */
    uint64_t serial;
    uint32_t node;
    unsigned rnr_retries;
    uint8_t status;
    struct efa_wqe wqe;
};

struct efa_qp {
    struct efa_mapped mapped;
    struct object *pd;
    struct efa_cq *send_cq, *receive_cq;
    enum ibv_qp_type type;
    enum ibv_qp_state state;
    uint16_t number;
    uint32_t qkey;
    uint8_t rnr_retry;
    struct ibv_qp_cap cap;
    uint32_t send_entries, receive_entries;
    uint16_t fetched, received;
    uint32_t unreported;
    uint64_t draws;
    TAILQ_HEAD(, efa_work) works;
};

extern struct efa {
    struct efa_qp *qps[EFA_QPS];
    uint32_t qp_limit; /* above the highest number that has been used */
    LIST_HEAD(, efa_cq) cqs;
    LIST_HEAD(, efa_ah) ahs;
} efa;

/* Each process is a host of its own, so its node is part of its devices' GIDs. */
static inline union ibv_gid efa_gid(uint32_t node, uint32_t device)
{
    return (union ibv_gid){.raw = {0xfe, 0x80, [13] = 0xef, (uint8_t)node, (uint8_t)(device + 1)}};
}

static inline uint32_t efa_node_of(const union ibv_gid *gid)
{
    return gid->raw[14];
}

static inline uint32_t efa_mtu_bytes(void)
{
    return nic.settings.max_msg_sz < EFA_MTU_BYTES ? nic.settings.max_msg_sz : EFA_MTU_BYTES;
}

/* efa/srd.c */
void efa_forget_requests(struct efa_qp *qp);
