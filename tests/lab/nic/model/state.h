/* The state that the software NIC's parts share. One lock guards all of it, on whichever thread. */
#pragma once

#include "tests/lab/nic/nic.h"

#include <sys/queue.h>

#define EXPORTED __attribute__((visibility("default")))
#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define SYNDROME(name) MLX5_CQE_SYNDROME_##name
#define MAX_KLM_BYTES (UINT32_C(1) << 31) /* in one entry of an indirect key */
#define COUNT(qp, counter) ((qp)->counters.counter++, nic.counters.counter++)

enum {
    MASK_24_BITS = 0xffffff,
    NODE_SHIFT = 16, /* a queue-pair number's top byte names the process that holds it */
    NODE_COUNT = 256,
    QPS_PER_NODE = 1 << NODE_SHIFT,
    SEGMENT_BYTES = 16,
    MAX_SEGMENTS = NIC_MAX_WQE_BYTES / SEGMENT_BYTES,
    MAX_BLUEFLAME_BYTES = 256,
    REGISTERS_PER_UAR = 2,
    DOORBELL_BYTES = 8,
    GRH_BYTES = 40,
    CQ_ARM_RECORD = 1,
    FIRST_PORT = 1,
    FENCE_MODE = 7 << 5,   /* of a WQE's flags: a number, and no set of bits */
    PLAIN_FENCE = 2 << 5,  /* MLX5_WQE_CTRL_FENCE is this and the small fence together */
    ANY_QP = MASK_24_BITS, /* in a key's context: it is tied to no queue pair */
    MAX_INDIRECTION = 4,
    MAX_ATOMIC_BYTES = 32,
    MAX_ATOMIC_OPERANDS = 4,
    JUNK = 0xa5, /* read as an opcode or a counter, this is none that a test would hit upon */
    MAX_DESCRIPTORS = 1 << 20,
};

/* In the order in which a closing context releases them: each kind uses only later ones. */
enum object_kind {
    OBJECT_QP,
    OBJECT_SRQ,
    OBJECT_CQ,
    OBJECT_WINDOW,
    OBJECT_MKEY,
    OBJECT_MR,
    OBJECT_AH,
    OBJECT_PD,
    OBJECT_UAR,
    OBJECT_KEY, /* belongs to no context, since a key can outlive its MR */
    OBJECT_KINDS,
};

/* The first member of everything that has a handle. */
struct object {
    enum object_kind kind;
    uint32_t handle;
    unsigned users;
    struct context *context;
};

/* A completion channel or an asynchronous-event queue. */
struct event_queue {
    LIST_ENTRY(event_queue) link;
    int application_fd;
    int device_fd;
    size_t event_bytes;
    unsigned references;
};

struct context {
    LIST_ENTRY(context) link;
    int fd;
    uint32_t device;
    bool devx;
    uint64_t *clock_page; /* the NIC's own view of the page that libmlx5 reads the time from */
    bool dead;            /* after a fatal event */
    bool trapping;
    uint32_t blueflame_bytes;
    struct event_queue *async_events;
};

struct mr {
    struct object object;
    struct object *pd;
    uint32_t key;
    unsigned access;
    uint64_t address; /* of its first byte, as work requests name it */
    uint64_t bytes;
    uintptr_t memory;
    uint64_t locked_bytes;
    uint64_t prefetched_bytes;
    bool dmabuf; /* `memory` is then in a mapping of the NIC's own */
    uint64_t dmabuf_offset;
    void *known_pages; /* a tsearch() tree of the on-demand pages that need no fault */
};

/* A memory window, or an indirect key that DEVX made. To the device, each is a list of other keys' ranges. */
struct indirect {
    struct object object;
    struct object *pd;
    uint32_t key;
    bool is_free;
    bool takes_umr;
    bool takes_remote_invalidation;
    uint32_t qp_number; /* through which alone it can be used, or ANY_QP */
    unsigned access;
    uint64_t address;
    uint64_t bytes;
    struct object *bound_to; /* what a valid window keeps from being destroyed */
    uint32_t capacity;
    struct mlx5_wqe_umr_klm_seg entries[]; /* the list ends at the first that is empty */
};

struct ah {
    struct object object;
    struct object *pd;
};

struct blueflame_register {
    unsigned users;        /* queue pairs that have rung it */
    bool half_in_flight;   /* a copy went to `half`, and no doorbell to the other since */
    unsigned half;         /* where the latest doorbell went */
    uint32_t qp_number;    /* whose it was; 0 if it was refused, or its copy has gone wrong */
    bool names_next_wqe;   /* no other WQE was new, so a copy saves the fetch */
    uint32_t stored_bytes; /* how much has been stored since it began */
    uint32_t wqe_bytes;
    uint8_t wqe[NIC_MAX_WQE_BYTES]; /* as it was then: the ring may be reused before the copy ends */
};

struct uar {
    struct object object;
    LIST_ENTRY(uar) link;
    uint8_t *page;
    uint32_t half_bytes;
    struct blueflame_register registers[REGISTERS_PER_UAR];
};

struct cq {
    struct object object;
    LIST_ENTRY(cq) link;
    uint64_t user_handle;
    uint8_t *entries;
    uint32_t *record; /* the consumer index, then the arm request */
    uint32_t entry_count;
    uint32_t entry_bytes;
    uint32_t produced;
    uint32_t vector;
    int (*start_poll)(struct ibv_cq_ex *cq,
                      struct ibv_poll_cq_attr *attr); /* libmlx5's, once it is wrapped */
    bool timestamps;
    bool ignores_overrun;
    bool overrun;

    struct event_queue *channel;
    bool armed;
    bool solicited_only;
    bool event_unread;     /* the latest event may still be in the channel */
    uint32_t solicited_at; /* `produced` just after the latest solicited or failed completion */
    uint32_t events;
    uint32_t async_events;
};

/* A request from the time that it is fetched until it is reported. */
struct work {
    struct work *next;
    uint64_t serial;   /* of the transmission that awaits an answer, or 0 */
    uint64_t due_turn; /* for its next stage */
    bool attempted;
    bool answered;
    uint8_t syndrome;
    uint8_t opcode;
    uint8_t atomic_bytes; /* the size of an atomic's target */
    uint8_t flags;
    uint16_t index;
    uint16_t blocks;
    uint32_t psn;
    uint32_t length;
    uint8_t *response;
    uint32_t data_offset;
    uint32_t wqe_bytes;
    _Alignas(uint64_t) uint8_t wqe[];
};

struct fault {
    unsigned countdown;
    uint8_t syndrome;
};

struct send_queue {
    uint8_t *blocks;
    uint32_t block_count;
    uint16_t posted; /* the doorbell record, when the device last had reason to read it */
    uint16_t fetched;
    uint16_t reported; /* no CQE has yet told software that blocks from here on are free */
    bool overflowed;
    bool owes_small_fence; /* a UMR has been fetched, and no WQE that waits for it */

    /* One list, in posting order: finished, then in flight from `unfinished`, then waiting from `unsent`. */
    struct work *oldest, *unfinished, *unsent, *newest;
    unsigned in_flight;
    unsigned responses_in_flight;
    uint32_t psn;
    uint64_t retry_at_ns;
    unsigned retries;
    unsigned rnr_retries;
};

/* Software links its WQEs into a list, and counts in the record how many of them the device may take. */
struct srq {
    struct object object;
    struct object *pd;
    uint8_t *entries;
    uint32_t *record;
    uint32_t entry_count;
    uint32_t entry_bytes;
    uint16_t head;
    uint16_t consumed;
    bool broken;
};

struct receive_queue {
    uint8_t *entries;
    uint32_t entry_count;
    uint32_t entry_bytes;
    uint16_t consumed;
    bool overflowed;
    bool last_was_write; /* on RC, where it may come again */
    uint32_t psn;
    uint32_t fault_rnrs; /* answers given so far for the page fault in hand */
    struct late_write *late_write;
    struct deferred *responses, *writes, *cqes;
    struct dc_stream *streams; /* a DCT's, in place of `psn` */

    /* With a shared receive queue. */
    bool has_claim; /* a message has taken the WQE at `claim`, and has no CQE yet */
    uint16_t claim;
    struct stalled_request *stalled; /* that message, and what came after it */
    bool last_wqe_reached;
};

struct qp {
    struct object object;
    TAILQ_ENTRY(qp) link;
    TAILQ_ENTRY(qp) awake_link;
    enum ibv_qp_type type;
    enum {
        ROLE_NONE,
        ROLE_DCI,
        ROLE_DCT, /* it has no queues of its own, and no `uar` */
    } role;       /* with IBV_QPT_DRIVER */
    uint64_t dc_key;
    uint32_t number;
    uint32_t user_index; /* libmlx5 finds the queue pair of a CQE by this */
    uint64_t user_handle;
    struct object *pd;
    struct cq *send_cq, *receive_cq;
    struct srq *srq;
    struct uar *uar;
    struct blueflame_register *blueflame;
    uint32_t *record; /* the receive counter, then the send counter */
    bool signals_all;
    bool scatters_receives;
    bool scatters_responses;
    struct ibv_qp_attr attr;
    struct nic_gid source_gid;
    uint64_t draws; /* of random numbers */
    uint32_t ece_requested, ece_options;
    uint32_t async_events;

    struct send_queue send;
    struct receive_queue receive;

    bool resting;
    bool stirred; /* something has happened to it since the latest roll call */
    uint32_t bed; /* its place among the resting */
    uint64_t records_seen;

    unsigned holds;
    struct fault fault;
    struct nic_counters counters;
};

/* A whole message or its answer: the fabric does not cut them up, though PSNs advance as if it did. */
struct packet {
    uint64_t serial;
    uint32_t source_qp, destination_qp;
    uint32_t payload_bytes;
    bool is_answer;

    uint8_t syndrome;
    bool may_retry; /* the syndrome holds only once the requester's retries are used up */
    uint8_t rnr_timer;

    uint8_t type; /* of the QP that sent it */
    uint8_t opcode;
    bool solicited;
    bool global;
    uint8_t read_depth;
    uint16_t source_lid, destination_lid;
    uint16_t pkey;
    uint32_t qkey;
    uint64_t dc_key;
    bool connects; /* its DCI has nothing else in flight */
    uint32_t mtu_bytes;
    uint32_t psn;
    uint32_t length;
    uint32_t rkey;
    __be32 immediate;
    uint64_t remote_address;
    uint8_t operands[MAX_ATOMIC_OPERANDS * MAX_ATOMIC_BYTES]; /* as the WQE has them */
    struct nic_gid source_gid;
    union ibv_gid destination_gid;
};

struct completion {
    uint8_t kind; /* MLX5_CQE_REQ and so on */
    uint8_t opcode;
    uint8_t syndrome;
    bool solicited;
    uint16_t counter;
    uint32_t length;
    __be32 immediate;
    uint32_t source_qp; /* these three: of a datagram */
    uint16_t source_lid;
    bool has_grh;
    const uint8_t *scattered; /* the payload, if it travels in the CQE */
};

/* How a request uses registered memory. */
struct use {
    unsigned access;           /* the IBV_ACCESS_ flags that it needs */
    unsigned paging_operation; /* and the IBV_ODP_SUPPORT_ bit, if the memory is paged on demand */
    uint32_t responder;        /* the queue pair through which a peer asks, or 0 for local use */
};

struct link_speed {
    uint32_t gbps;
    uint8_t width, lane_speed; /* as ibv_query_port() encodes them */
};

/* The memory that a WQE's segments name. */
struct spans {
    unsigned count;
    uint64_t bytes;
    struct span {
        const uint8_t *inline_data;
        uint32_t key;
        uint32_t bytes;
        uint64_t address;
    } at[MAX_SEGMENTS];
};

/* Bytes that lie in one MR. */
struct run {
    struct mr *mr;
    uint64_t address;
    uint64_t bytes;
};

struct store {
    size_t bytes;
    uint8_t data[16];
};

/* What one pass of the engine may do. */
struct pass {
    uint64_t now_ns;
    bool expires_timers;
    unsigned budget;
};

extern struct nic {
    struct nic_settings settings;
    struct nic_counters counters;
    uint64_t live[OBJECT_KINDS];
    LIST_HEAD(, context) contexts;
    LIST_HEAD(, uar) uars;
    LIST_HEAD(, cq) cqs;
    TAILQ_HEAD(, qp) qps, awake;
    uint32_t node;
    bool paused;
    unsigned holds;
    struct fault fault;
    struct call_fault {
        unsigned count;
        int error;
    } call_faults[NIC_CALLS];
    nic_arm_hook *arm_hook;
    void *arm_hook_argument;
} nic;

static inline bool is_held(const struct qp *qp, enum nic_hold hold)
{
    return (qp->holds | nic.holds) & hold;
}

static inline bool is_unreliable(unsigned type)
{
    return type == IBV_QPT_UC || type == IBV_QPT_UD;
}

static inline bool is_masked_atomic(uint8_t opcode)
{
    return opcode == MLX5_OPCODE_ATOMIC_MASKED_FA || opcode == MLX5_OPCODE_ATOMIC_MASKED_CS;
}

static inline bool is_atomic(uint8_t opcode)
{
    return opcode == MLX5_OPCODE_ATOMIC_FA || opcode == MLX5_OPCODE_ATOMIC_CS || is_masked_atomic(opcode);
}

static inline bool has_response(uint8_t opcode)
{
    return opcode == MLX5_OPCODE_RDMA_READ || is_atomic(opcode);
}

static inline bool is_send(uint8_t opcode)
{
    return opcode == MLX5_OPCODE_SEND || opcode == MLX5_OPCODE_SEND_IMM || opcode == MLX5_OPCODE_SEND_INVAL;
}

/* Whether a WQE has no data segments, and sends nothing. */
static inline bool is_local(uint8_t opcode)
{
    return opcode == MLX5_OPCODE_NOP || opcode == MLX5_OPCODE_UMR;
}

static inline bool is_strongly_ordered(const struct work *work)
{
    return (work->flags & FENCE_MODE) == NIC_STRONG_ORDERING;
}

static inline bool is_fenced(const struct work *work)
{
    return (work->flags & FENCE_MODE) >= PLAIN_FENCE;
}

static inline bool is_implicit(const struct mr *mr)
{
    return mr->access & IBV_ACCESS_ON_DEMAND && mr->bytes == UINT64_MAX;
}

static inline bool lies_within(uint64_t address, uint64_t bytes, uint64_t start, uint64_t length)
{
    return address >= start && bytes <= length && address - start <= length - bytes;
}

static inline bool mr_contains(const struct mr *mr, uint64_t address, uint64_t bytes)
{
    return lies_within(address, bytes, mr->address, mr->bytes);
}

static inline bool indirect_serves(const struct indirect *indirect, uint32_t qp_number)
{
    return indirect->qp_number == ANY_QP || indirect->qp_number == qp_number;
}

static inline uint8_t *mr_memory_at(const struct mr *mr, uint64_t address)
{
    return (uint8_t *)(mr->memory + (address - mr->address));
}

static inline uint32_t mtu_in_bytes(enum ibv_mtu mtu)
{
    return 128U << mtu;
}

static inline uint32_t psn_after(const struct packet *request)
{
    uint32_t packets = request->length ? (request->length - 1) / request->mtu_bytes + 1 : 1;
    return (request->psn + packets) & MASK_24_BITS;
}

/* Pairs with the barrier that software puts between its queue entries and their doorbell record. */
static inline uint32_t read_record(const uint32_t *record)
{
    return be32toh(__atomic_load_n(record, __ATOMIC_ACQUIRE));
}
