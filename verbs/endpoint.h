/* What peers tell each other: one end of a channel, and a region. */
#pragma once

#include "verbs/memory/region.h"

/* Random, so that it names one runtime across hosts and restarts. */
struct runtime_id {
    uint64_t words[2];
};

static inline bool runtime_id_equal(const struct runtime_id *a, const struct runtime_id *b)
{
    return a->words[0] == b->words[0] && a->words[1] == b->words[1];
}

enum fabric {
    FABRIC_SHM = 1,
    FABRIC_INFINIBAND,
    FABRIC_ROCE,
    FABRIC_TCP,
    FABRIC_EFA,
};

enum {
    TCP_KEY_BYTES = 16,
};

enum feature {
    FEATURE_SPLIT_LENGTHS = 1 << 0, /* it can be told the whole length of a split write: see split.c */
    FEATURE_POOL = 1 << 1,          /* it lends credits from a shared pool, and takes idle ones back */
    FEATURE_NEEDS_GRH = 1 << 2,     /* its InfiniBand port takes no packet without a GRH */
    FEATURE_RC_CONTROL = 1 << 3, /* cm://: `datagram_qp` is an RC QP, connected to the one in the request */
    FEATURE_CREDIT_QPS = 1 << 4, /* it can write its credits to a peer's `credit_qp` */
};

struct endpoint {
    struct runtime_id runtime;
    uint32_t fabric;          /* an enum fabric */
    uint32_t domain;          /* picks the key from that runtime's descriptors */
    uint32_t credits;         /* receives that are posted already */
    uint32_t receive_size;    /* of the runtime's buffers; 0 if messages go to none */
    uint32_t access;          /* the rights that the peer may use over this channel */
    uint32_t masked_sizes;    /* that this end serves */
    uint64_t peer_timeout_ns; /* within which this end must hear a heartbeat */
    uint32_t features;        /* from enum feature */
    uint32_t address;         /* the connection's */
    uint32_t is_dc;           /* on a NIC: `qp_number` is a DC target's, and `dc` is filled in */
    uint64_t max_message;     /* that it can send or receive */
    struct shm_endpoint {
        uint32_t poller;
        uint32_t may_sleep;
        uint32_t format; /* of this end's links */
    } shm;
    struct tcp_endpoint {
        uint32_t format; /* of this end's streams */
        uint32_t poller;
        uint8_t has_secret;
        uint8_t ticket[TCP_KEY_BYTES]; /* that the peer shows in order to join the channel */
        struct tcp_place {
            uint8_t ip[16]; /* as a RoCE GID */
            uint16_t port;
        } place; /* where a prepared channel's runtime listens; else zeroes */
    } tcp;
    struct efa_endpoint {
        uint32_t format; /* of this end's packets, above 16 bits for that of its streams */
        uint32_t qp_number;
        uint32_t qkey;
        uint32_t mtu;
        uint32_t rights; /* for which its device has an RDMA operation */
        uint8_t gid[16];
        uint64_t token; /* that each packet for this channel must show */
        struct efa_beats_endpoint {
            uint32_t qp_number;
            uint32_t qkey;
        } beats; /* where a prepared channel's runtime takes heartbeats; else zeroes */
    } efa;
    struct nic_endpoint {
        uint32_t qp_number;
        uint32_t psn;
        uint32_t mtu;
        uint32_t read_depth; /* as a responder */
        uint32_t lid;
        uint8_t gid[16];
        uint32_t credit_key; /* the control word that takes this end's credits */
        uint64_t credit_address;
        /* What this end's user chose, as in struct peal_transport: 0 if nothing. The other end follows. */
        uint32_t chosen_send_psn;
        uint32_t chosen_receive_psn;
        uint32_t chosen_service_level;
        uint32_t chosen_traffic_class;
        union {
            uint32_t datagram_qp;   /* cm://: where this end's control thread takes messages */
            uint32_t read_back_key; /* rails, with a `credit_qp`: reads the credit words by `qp_number` */
        };
        /* All zeroes from release 0.1 and a plain peer, and on cm://, where rdma_cm settles these. */
        struct nic_offers {
            uint32_t ece_vendor;
            uint32_t ece_options;
            uint16_t pkeys[2]; /* InfiniBand: the P_Key that it would rather use, and another or the same */
        } offers;
        struct dc_endpoint {
            uint64_t key;
            uint64_t name;        /* that each message to this end must end with */
            uint64_t retry_ns;    /* for which its initiators try a request that gets no answer */
            uint32_t closing_key; /* with which the peer closes a bracket */
        } dc;
        uint32_t credit_qp; /* takes the writes of credits if `access` lacks write; else 0 */
    } nic;
};

enum {
    DESCRIPTOR_TRAILER_APART = 1 << 30, /* a shared region's trailer has a memfd of its own */
    /* A shared file whose owner serves every operation. Peers can map it only for reading, or not at all. */
    DESCRIPTOR_MAPPED_TO_READ = 1 << 29,
    DESCRIPTOR_UNMAPPED = 1 << 28,
};

struct descriptor {
    struct runtime_id runtime;
    uint32_t flags;   /* from enum peal_region_flags, and those above */
    uint32_t domains; /* a bit for each; only those of NICs have keys */
    uint64_t shm_key;
    uint32_t extent_count;
    struct described_extent {
        uint64_t address; /* the iova */
        uint64_t length;
        uint32_t keys[DOMAINS_MAX];
    } extents[EXTENTS_MAX];
    uint32_t without_atomics; /* a bit for each NIC's domain that takes none, though others do */
};

const char *fabric_name(uint32_t fabric);

/* Encoding returns a length, decoding 0. A negative errno comes with a message. */
int endpoint_encode(const struct endpoint *endpoint, void *buffer, size_t capacity);
int endpoint_decode(struct endpoint *endpoint, const void *buffer, size_t length);
int descriptor_encode(const struct descriptor *descriptor, void *buffer, size_t capacity);
int descriptor_decode(struct descriptor *descriptor, const void *buffer, size_t length);
/* Makes one extent of them all, if in that NIC's domain they lie end to end under one key. */
void descriptor_join_extents(struct descriptor *descriptor, uint32_t domain);

/* Refuses values that no queue pair can have. */
int nic_endpoint_check(const struct endpoint *endpoint);
