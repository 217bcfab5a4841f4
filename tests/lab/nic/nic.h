/*
 * What a test program can ask of the software NIC, from any thread. There is nothing to link: the program
 * also runs without the NIC, and nic_control() then returns NULL.
 *
 * Every process has a NIC of its own, so each call concerns the calling process's queue pairs only.
 */
#pragma once

#include <dlfcn.h>
#include <infiniband/mlx5dv.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    NIC_ALL = 0,          /* in place of a queue-pair number: the whole NIC, with all its devices */
    NIC_EFA_QP = 1 << 16, /* added to the number of an EFA's queue pair, which may be 0 */
    NIC_MAX_DEVICES = 8,
    NIC_MAX_PORTS = 2,
    NIC_PKEY_TABLE_LENGTH = 4,
    NIC_GID_TABLE_LENGTH = 32,
    NIC_MAX_WQE_BYTES = 1024,
    NIC_VIOLATION_BYTES = 200,
    NIC_LONGEST_DELAY_STEPS =
        32, /* a NIC that is not paused takes a step's turn every 20 microseconds at most */
    NIC_STRONG_ORDERING = 3 << 5, /* in a WQE's fm_ce_se, in place of MLX5_WQE_CTRL_FENCE */
    NIC_FLUSH_VENDOR_SYNDROME = 0xf9,
};

struct nic_gid {
    union ibv_gid gid; /* all zero for a hole */
    enum ibv_gid_type type;
    /*
     * Unless 0, the GID's interface is in another network namespace and has this index there. That namespace
     * has no route to any peer, so moving to RTR fails with ENETUNREACH.
     */
    uint32_t foreign_interface;
};

/* The bits of atomic_operations, here and in the device's atomic capabilities. */
enum nic_atomic_operation {
    NIC_COMPARE_SWAP = 1 << 0,
    NIC_FETCH_ADD = 1 << 1,
    NIC_MASKED_COMPARE_SWAP = 1 << 2,
    NIC_MASKED_FETCH_ADD = 1 << 3,
};

/*
 * The launcher takes each field as a flag: max_inline is --max-inline=96, or PEAL_NIC_MAX_INLINE=96. An array
 * is a list of its first elements: --speed-gbps=100,25. Four more flags only fill in sysfs, with an element
 * for each device: --pci-addresses=0000:17:00.0,0000:b1:00.0, --numa-nodes=0,1, --port-traffic-classes=106
 * and
 * --cm-traffic-classes=106. --profile=NAME gives the settings of another vendor's NIC.
 */
struct nic_settings {
    /* What sysfs shows. Only the launcher can set these. */
    uint32_t devices;                      /* mlx5_0, mlx5_1 and so on; 1 by default */
    uint32_t ports;                        /* of each device; 1 by default */
    uint32_t pkeys[NIC_PKEY_TABLE_LENGTH]; /* by default 0xffff, 0x8001, 0x8002 and an empty entry */
    bool efa; /* the devices are efa_0 and so on, under libefa; --profile=efa sets this and their limits */

    /* An EFA. Set these before one is opened. */
    bool efa_reads, efa_writes; /* it has these RDMA operations, and MRs may have their rights */
    bool efa_events;            /* a CQ may have a completion channel */
    uint32_t efa_rdma_bytes;    /* the longest read or write */
    uint32_t efa_timeout_ms;    /* after which a silent peer is unresponsive; 10,000 by default */

    /* Every device. Set these before one is opened. */
    bool trap;                /* work starts only on a doorbell, and every doorbell is checked */
    bool infiniband;          /* addresses are LIDs; otherwise the link is Ethernet */
    bool atomics;             /* without them, atomic_cap is IBV_ATOMIC_NONE and the opcodes fail */
    bool big_endian_atomics;  /* replies are big-endian, and so atomic_cap is IBV_ATOMIC_NONE */
    uint32_t blueflame_bytes; /* half a register, as mlx5dv reports it: 256, 128, 64 or 0 */
    uint32_t max_inline;      /* the most that a queue pair is granted; see the README on rounding */
    uint32_t max_wqe_bytes;
    uint32_t max_sge;
    uint32_t max_qp_wr;
    uint32_t max_send_wqebb; /* 64-byte blocks in one send queue */
    uint32_t max_cqe;
    uint32_t max_mr_size; /* 0, the default, for no limit */
    uint32_t max_srq;     /* 0 for a device without shared receive queues */
    uint32_t max_srq_wr;
    uint32_t max_srq_sge;
    uint32_t max_mw;          /* 0 for a device without memory windows */
    uint32_t window_flags;    /* of device_cap_flags; by default IBV_DEVICE_MEM_WINDOW and its _TYPE_2B */
    bool refuse_windows;      /* ibv_alloc_mw() gives EOPNOTSUPP, whatever the device claims */
    bool ud, uc;              /* it has QPs of these types; with `ud`, address handles too */
    bool dc;                  /* it has DC initiators and targets */
    uint32_t dc_atomic_sizes; /* those of atomic_sizes that a DC target serves */
    uint32_t max_klm_entries; /* in an indirect key: a power of two, or 0 for a device without such keys */
    bool indirect_atomics; /* without it, the device says that such a key takes no atomics, and it does not */
    uint32_t max_qp_rd_atom;      /* reads and atomics in flight, as the responder */
    uint32_t max_qp_init_rd_atom; /* and as the requester */
    uint32_t vendor_id;
    uint32_t vendor_part_id;
    uint32_t firmware[3];        /* major, minor and sub-minor */
    uint32_t completion_vectors; /* 8 by default */
    bool global_atomics;         /* atomic_cap is IBV_ATOMIC_GLOB, and not IBV_ATOMIC_HCA */

    /* What other vendors' providers do. Set these before the first CQ is made. */
    bool ignore_inline;  /* IBV_SEND_INLINE has no effect: the key is checked, and the buffer read later */
    bool read_first_sge; /* a write, a read or a receive with num_sge 0 uses sg_list[0] all the same */
    bool refuse_posts_in_error; /* posting fails with EINVAL once ibv_modify_qp() has set the error state */
    bool send_with_invalidate;  /* without it, posting IBV_WR_SEND_WITH_INV fails with EINVAL */
    bool timestamps_hide_lids;  /* a CQ cannot have both timestamps and IBV_WC_EX_WITH_SLID */

    /* Capabilities, all present by default. Set these too before a device is opened. */
    bool odp;                   /* on-demand paging */
    bool implicit_odp;          /* of the whole address space */
    bool odp_iova;              /* without it, such an MR is addressed by pointer whatever its iova */
    uint32_t odp_rc_operations; /* IBV_ODP_SUPPORT_ bits; any other use of such memory is an error CQE */
    bool dmabuf;                /* a memfd stands in for the buffer */
    bool timestamps;
    uint32_t clock_khz;         /* 156250 by default */
    bool direct_verbs;          /* what mlx5dv_is_supported() answers */
    bool scatter_to_cqe;        /* without it, a queue pair that asks for it gets none */
    bool copy_on_fork;          /* the kernel has it, so ibv_is_fork_initialized() gives IBV_FORK_UNNEEDED */
    uint32_t ece_options;       /* what a new queue pair offers; 0 for a device without ECE */
    bool devx;                  /* a context may have it, and then takes QUERY_HCA_CAP and CREATE_MKEY */
    uint32_t atomic_operations; /* enum nic_atomic_operation */
    uint32_t atomic_sizes;      /* bit n stands for 2^n bytes, so 4 | 8 | 16 | 32 is written 0x3c */

    /*
     * Every port. These and all that follow may change at any time. Ports are counted from 0 through all the
     * devices, and each adds its count to the LID and to the last byte of every GID.
     */
    bool port_down;
    uint32_t down_ports[NIC_MAX_DEVICES]; /* for each device: 1 takes its first port down, 2 its second */
    uint32_t speed_gbps[NIC_MAX_DEVICES]; /* 10, 25, 40, 50, 56, 100 (the default), 200 or 400 */
    uint32_t interface_index;             /* of RoCE GIDs; by default 1, which is the loopback interface */
    bool routed; /* a router lies between the ends: RoCE v1 and link-local GIDs get no answer */
    uint32_t lid;
    uint32_t mtu_bytes;
    uint32_t max_msg_sz;
    bool hide_max_msg_sz;                      /* ibv_query_port() gives 0, though the limit holds */
    bool grh_required;                         /* also on InfiniBand */
    struct nic_gid gids[NIC_GID_TABLE_LENGTH]; /* by default ::ffff:127.0.0.1, as v1 at 0 and v2 at 1 */

    /*
     * A write's last bytes are placed first, and the rest only after it is acknowledged: in the next pass,
     * or before the next request on that queue pair.
     */
    bool late_placement;
    /*
     * An unfenced request gathers its source before an earlier read's or atomic's response has landed, and
     * executes before an earlier read has fetched its bytes.
     */
    bool overtake_reads;
    /*
     * A seed, or 0 for none. Requests start late, responses land late, CQEs lag, and writes, sends and
     * atomics overtake unfenced reads and atomics. No delay is longer than NIC_LONGEST_DELAY_STEPS.
     */
    uint32_t disorder;
    bool prompt_atomics; /* even so, an atomic executes on arrival, and only its response is late */
    /*
     * A write without immediate data may be placed after later ones, whatever their fences, unless they ask
     * for strong ordering. It is acknowledged only once placed.
     */
    bool adaptive_routing;
    bool drop_empty_packets; /* a message without payload ends in a retry-exceeded error */
    bool reuse_qp_numbers;   /* a new queue pair takes the number that was freed last */
    bool reuse_keys;        /* a new MR takes the whole key that an MR of like size freed last; the default */
    bool silent_srq_errors; /* the error state flushes no WQE of an SRQ, and raises no LAST_WQE_REACHED */
    bool record_wqes;       /* keep executed WQEs for take_wqe() */

    /* A wide fetch-add carries into the previous 64-bit word; by default it carries into the next. */
    bool carry_to_previous_word;
    uint32_t max_locked_bytes; /* pinning more pages than this fails with ENOMEM; 0 means no limit */
    /* A request is answered this many times with RNR if it meets an on-demand page that is new to the NIC. */
    uint32_t page_fault_rnrs;
    uint32_t neighbour_timeout_ms; /* see NIC_HOLD_NEIGHBOUR; 1000 by default */
    uint32_t vendor_syndrome;      /* of a failure, 0x81 by default; a flush has NIC_FLUSH_VENDOR_SYNDROME */
};

/* An EFA's statuses, which libefa gives as `vendor_err`. fail_request() takes them as syndromes. */
enum nic_efa_status {
    NIC_EFA_OK = 0,
    NIC_EFA_FLUSHED = 1,
    NIC_EFA_UNSUPPORTED = 3,
    NIC_EFA_BAD_AH = 4,
    NIC_EFA_BAD_LKEY = 5,
    NIC_EFA_TOO_LONG = 6,
    NIC_EFA_BAD_RKEY = 7,
    NIC_EFA_BAD_QP = 9,
    NIC_EFA_RNR = 10,
    NIC_EFA_RECEIVE_TOO_SHORT = 11,
    NIC_EFA_BAD_RESPONSE = 12,
    NIC_EFA_UNRESPONSIVE = 13,
    NIC_EFA_UNKNOWN_PEER = 14, /* the target of a read or a write has no address handle for the requester */
    NIC_EFA_UNREACHABLE = 15,  /* it has never answered */
};

/* Ways to delay work. A queue pair obeys its own holds and those of NIC_ALL. */
enum nic_hold {
    NIC_HOLD_WORK = 1 << 0,         /* requests are fetched and counted, but not executed */
    NIC_HOLD_READS = 1 << 1,        /* execution stops at the first read */
    NIC_HOLD_RESPONSES = 1 << 2,    /* reads and atomics execute, but their responses do not land */
    NIC_HOLD_SEND_CQES = 1 << 3,    /* requests execute unreported, so receive CQEs overtake theirs */
    NIC_HOLD_FLUSH = 1 << 4,        /* the error state yields no flush CQEs */
    NIC_HOLD_REGISTRATION = 1 << 5, /* ibv_reg_mr() blocks; with NIC_ALL only */
    NIC_HOLD_LAST_WQE = 1 << 6,     /* the error state raises no IBV_EVENT_QP_LAST_WQE_REACHED */
    /*
     * A send to this queue pair takes a WQE of its shared receive queue and stops half-way, with all behind
     * it. The error state flushes that WQE. Resetting or destroying the queue pair loses it without a CQE.
     */
    NIC_HOLD_ARRIVAL = 1 << 7,
    /* On Ethernet, moving to RTR blocks. After neighbour_timeout_ms it fails with ETIMEDOUT, still in INIT.
     */
    NIC_HOLD_NEIGHBOUR = 1 << 8,
    /* Requests to this queue pair get no answer, as from a dead host. Their senders wait out their retries.
     */
    NIC_HOLD_ANSWERS = 1 << 9,
};

/* Calls that fail_calls() can fail. A failed call has no other effect. */
enum nic_call {
    NIC_CALL_REG_MR, /* of memory to pin */
    NIC_CALL_DEREG_MR,
    NIC_CALL_REQ_NOTIFY_CQ,
    /* ibv_poll_cq() gives the error negated. ibv_start_poll() gives it too, on the CQs that exist already. */
    NIC_CALL_POLL_CQ,
    NIC_CALL_ALLOC_MW,
    NIC_CALL_DEALLOC_MW,
    NIC_CALL_CREATE_MKEY, /* an indirect key, through DEVX */
    NIC_CALL_DESTROY_MKEY,
    NIC_CALL_MODIFY_QP,
    NIC_CALLS,
};

struct nic_counters {
    uint64_t work_requests;       /* send WQEs taken */
    uint64_t doorbells;           /* exact when trapping; otherwise doorbell-record changes that were seen */
    uint64_t blueflame_doorbells; /* those of them that carried a whole WQE; when trapping only */
    uint64_t send_cqes;
    uint64_t receive_cqes;
    uint64_t error_cqes; /* those of both kinds that report an error or a flush */
    uint64_t scattered_cqes;
    uint64_t fenced_requests;
    uint64_t strongly_ordered_requests; /* those of them with NIC_STRONG_ORDERING */
    uint64_t rnr_events;                /* receiver-not-ready answers, counted at the sender */
    uint64_t zero_length_segments;
    uint64_t largest_message;
    uint64_t masked_atomics; /* counted at the requester */
    uint64_t stale_packets;  /* requests and replies that were dropped for their PSN */
    uint64_t timeouts;       /* transmissions that got no answer, and that a retry could help */
    uint64_t page_faults;    /* those answered with RNR, counted at the responder */
    uint64_t binds;          /* UMRs that made a window or an indirect key valid */
    uint64_t local_invalidations;
    uint64_t remote_invalidations; /* counted at the responder */
    uint64_t wrong_dc_keys;        /* likewise */
    uint64_t resets;               /* moves to the reset state */

    /*
     * With the doorbells and the CQEs above, these are what crosses the bus. Each is one WQE or one SGE,
     * however long. A request's own QP counts its end, and the peer's QP the other.
     */
    uint64_t blueflame_wqes; /* not fetched, since a doorbell brought them and nothing else was new; when
                                trapping */
    uint64_t wqe_fetches;    /* work_requests less blueflame_wqes */
    uint64_t receive_wqe_fetches;
    uint64_t payload_reads;  /* none for inline data */
    uint64_t payload_writes; /* none for data that is scattered to a CQE */
    uint64_t cqe_writes;     /* send_cqes and receive_cqes together */

    /* For NIC_ALL only. */
    uint64_t efa_reads, efa_writes; /* counted at the responder */
    uint64_t efa_overtakes;         /* requests that started before an earlier one of their QP */
    uint64_t arms;
    uint64_t arms_behind; /* arms that fired at once, because their index was behind the producer's */
    uint64_t completion_events;
    uint64_t held_registrations; /* calls blocked at this moment */
    uint64_t held_neighbours;    /* moves to RTR that are blocked at this moment */
    uint64_t neighbour_timeouts;
    uint64_t address_handles; /* that the driver has made, which it does only on Ethernet */
    uint64_t failed_calls;    /* by fail_calls() */
    uint64_t live_contexts;
    uint64_t live_pds;
    uint64_t live_mrs;
    uint64_t live_cqs;
    uint64_t live_qps;
    uint64_t live_srqs;
    uint64_t live_windows;
    uint64_t bound_windows;
    uint64_t live_indirect_keys;
    uint64_t resting_qps;        /* idle for so long that passes leave them out */
    uint64_t locked_bytes;       /* whole pages, counted again for each registration that pins them */
    uint64_t prefetches;         /* successful calls of ibv_advise_mr() */
    uint64_t prefetched_bytes;   /* the lengths of the ranges that were brought in */
    uint64_t capability_queries; /* of the atomic page; ibv_query_device_ex() makes one too */
};

struct nic_qp_info {
    struct ibv_qp_attr attr; /* the state, the capacities, and all that ibv_modify_qp() has set */
    uint32_t send_cq_number;
    uint32_t receive_cq_number;
    uint32_t cqe_bytes; /* of the receive CQ */
    uint32_t uar_page;
    bool scatter_to_cqe;
    bool sq_sig_all;
    bool is_dci, is_dct;
    uint64_t dc_key;
    uint32_t device;        /* 1 for mlx5_1 */
    uint32_t pd_handle;     /* as in struct ibv_pd */
    uint32_t srq_number;    /* 0 if it has a receive queue of its own */
    uint32_t srq_posted;    /* WQEs in that shared queue that no message has taken */
    uint32_t next_send_psn; /* `attr` keeps the PSNs that it started from */
    uint32_t next_receive_psn;
    uint32_t ece_requested; /* what ibv_set_ece() last passed to a change of state, or 0 */
    uint32_t ece_options;   /* the part of that which the device has */
};

struct nic_cq_info {
    uint32_t entries; /* one more than the cqe of struct ibv_cq */
    uint32_t cqe_bytes;
    uint32_t device;
    uint32_t vector;
    bool timestamps; /* it was created with IBV_WC_EX_WITH_COMPLETION_TIMESTAMP */
};

struct nic_mr_info {
    uint32_t key;     /* both local and remote */
    unsigned access;  /* IBV_ACCESS_ flags, with ON_DEMAND, RELAXED_ORDERING and HUGETLB as they were given */
    uint64_t address; /* as work requests name it: for a dmabuf, the iova */
    uint64_t length;
    bool implicit; /* the whole address space, on demand */
    bool dmabuf;
    uint64_t dmabuf_offset;
    uint64_t prefetched_bytes;
    uint32_t device;
    uint32_t pd_handle;
};

struct nic_wqe {
    uint32_t qp_number;
    bool receive;
    uint32_t length; /* a send's stated size; a receive's segments, with the terminator if there is one */
    uint8_t bytes[NIC_MAX_WQE_BYTES];
};

/* A CQE that no work accounts for. */
struct nic_stale_cqe {
    bool receive;
    uint8_t syndrome; /* an MLX5_CQE_SYNDROME_ value, or 0 for a successful send */
    uint16_t counter;
    uint32_t length;
};

/* What the fabric may still hold of an earlier connection between the same two queue-pair numbers. */
enum nic_stale_packet {
    NIC_STALE_SEND,  /* the eight bytes "outdated" */
    NIC_STALE_REPLY, /* an acknowledgement; to a read or an atomic it brings bytes of 0xa5 */
};

/* Runs on the arming thread, just before and just after its store to the UAR page takes effect. */
typedef void nic_arm_hook(void *argument, uint32_t cq_number, bool armed);

/* A call that returns int gives 0, or -ENOENT if there is no such queue pair, unless it says otherwise. */
struct nic_control {
    size_t layout; /* NIC_LAYOUT */
    void (*get_settings)(struct nic_settings *settings);
    /*
     * -EINVAL for a value out of range, or a change to what sysfs shows. -ENOTSUP if this host cannot trap;
     * the rest is then applied.
     */
    int (*set_settings)(const struct nic_settings *settings);

    /* Once pause() has returned, the NIC does nothing except in step() and settle(). */
    void (*pause)(void);
    void (*resume)(void);
    /*
     * One pass on the calling thread, with every retry timer taken as expired. Executes at most max_requests
     * and says whether anything moved.
     */
    bool (*step)(unsigned max_requests);
    /* Passes until nothing moves, paused or not. It does not wait for other processes. */
    void (*settle)(void);

    int (*counters)(uint32_t qp_number, struct nic_counters *counters);
    /* Fills in live queue pairs, oldest first, and returns how many there are in all. */
    size_t (*list_qps)(uint32_t *qp_numbers, size_t capacity);
    int (*describe_qp)(uint32_t qp_number, struct nic_qp_info *info);
    /* Removes the oldest recorded WQE of that queue pair; false if there is none. */
    bool (*take_wqe)(uint32_t qp_number, struct nic_wqe *wqe);

    /* A violation is a broken rule of the hardware. One that is never taken fails the launcher. */
    size_t (*violations)(void);
    bool (*take_violation)(char text[NIC_VIOLATION_BYTES]);

    /* Fails the nth request to be executed from now on (1 is the next) with an MLX5_CQE_SYNDROME_ value. */
    int (*fail_request)(uint32_t qp_number, unsigned nth, uint8_t syndrome);
    int (*hold)(uint32_t qp_number, unsigned holds);
    int (*release)(uint32_t qp_number, unsigned holds);
    /* Called only when trapping. The hook may post work and use this interface. NULL removes it. */
    void (*on_arm)(nic_arm_hook *hook, void *argument);
    /*
     * Raises a port or device event on every open context with NIC_ALL, or else an event of that queue pair.
     * PORT_ERR and PORT_ACTIVE also set the port's state, and QP_FATAL the error state. After DEVICE_FATAL
     * the contexts that were open yield no more CQEs, and every command on them fails with EIO. With a
     * queue pair, that befalls only its context, as if that were on another host.
     */
    int (*raise_event)(uint32_t qp_number, enum ibv_event_type event);

    /* Fills in the keys of live registrations, in no set order, and returns how many there are in all. */
    size_t (*list_mrs)(uint32_t *keys, size_t capacity);
    /* -ENOENT if there is no such key, or no such CQ. describe_qp() gives a CQ's number. */
    int (*describe_mr)(uint32_t key, struct nic_mr_info *info);
    int (*describe_cq)(uint32_t cq_number, struct nic_cq_info *info);

    /*
     * Writes to the CQ of the queue pair that has this number, or that had it last if that CQ still exists.
     */
    int (*inject_cqe)(uint32_t qp_number, struct nic_stale_cqe cqe);
    /*
     * Delivers a packet that is right in all but, perhaps, its PSN. As on hardware, it is taken for genuine
     * if the connection expects that PSN. Otherwise it counts in stale_packets.
     */
    int (*inject_packet)(uint32_t qp_number, enum nic_stale_packet kind, uint32_t psn);

    /* The next `count` such calls fail with this errno. A count of 0 ends that. */
    void (*fail_calls)(enum nic_call call, unsigned count, int error);
};

/* Nothing links a program to the NIC, so either can be left over from another version of this file. */
#define NIC_LAYOUT \
    (sizeof(struct nic_settings) << 16 | (sizeof(struct nic_counters) + sizeof(struct nic_control)))

static inline const struct nic_control *nic_control(void)
{
    const struct nic_control *control = dlsym(RTLD_DEFAULT, "peal_nic_control");

    if (control && control->layout != NIC_LAYOUT) {
        fputs("This program and the software NIC were built from different versions of nic.h. Build both "
              "again.\n",
              stderr);
        _Exit(2);
    }
    return control;
}
