/*
 * The device's objects that the efa provider makes. Any thread but a poller, except for efa_read_cqes().
 *
 * An EFA serves a read or a write at any QP of the MR's PD. So only a channel's bulk QP is in the PD of the
 * regions, and each QP that outlives a channel has a PD of its own.
 */
#pragma once

#include "verbs/source.h"

/* The device's own, from `vendor_err`. Releases of libefa differ in which status of verbs they give each. */
enum efa_status {
    EFA_STATUS_OK = 0,
    EFA_STATUS_BAD_LKEY = 5,
    EFA_STATUS_BAD_RKEY = 7,
    EFA_STATUS_ABORTED = 8,
    EFA_STATUS_BAD_QP = 9,
    EFA_STATUS_RNR = 10,
    EFA_STATUS_RECEIVE_TOO_SHORT = 11,
    EFA_STATUS_BAD_RESPONSE = 12,
    EFA_STATUS_UNRESPONSIVE = 13,
    EFA_STATUS_UNKNOWN_PEER = 14, /* the peer has no address handle for this host yet */
    EFA_STATUS_UNREACHABLE = 15,
};

/* A receive's id is its index. The id of every other request has this bit. */
#define EFA_ID_SEND (UINT64_C(1) << 63)

/* An SRD QP, which starts as zeroes. It has a CQ to itself, since libefa cannot poll past a destroyed QP's
 * CQE. */
struct efa_qp {
    struct ibv_qp_ex *qp;
    struct ibv_cq_ex *cq;
    struct ibv_pd *own_pd; /* NULL if the QP is in the PD of the regions */
    uint32_t qkey;         /* QP numbers are soon reused, so this stops what was meant for an earlier QP */
    uint32_t receive_count;
    uint32_t receive_bytes; /* of each buffer */
    uint8_t *receives;
    struct ibv_mr *receives_mr;
};

struct efa_qp_plan {
    uint32_t qkey;
    uint32_t send_depth;
    uint32_t receive_count; /* 0 for a bulk QP, which is for reads and writes alone */
    uint32_t receive_bytes;
    struct ibv_comp_channel *events; /* may be NULL */
    uint32_t vector;
};

/* Where a request goes. */
struct efa_route {
    struct ibv_ah *ah;
    uint32_t qp_number;
    uint32_t qkey;
};

/* A Q_Key with its top bit set would be a privileged one. */
INLINE uint32_t efa_qkey_from(uint64_t random)
{
    return (uint32_t)(random >> 33) | 1;
}

INLINE void efa_begin(struct ibv_qp_ex *qp, uint64_t id)
{
    qp->wr_id = EFA_ID_SEND | id;
    qp->wr_flags = IBV_SEND_SIGNALED;
}

INLINE void efa_aim(struct ibv_qp_ex *qp, struct efa_route route)
{
    ibv_wr_set_ud_addr(qp, route.ah, route.qp_number, route.qkey);
}

/* Posts every receive too. efa_qp_close() follows even a failure, and leaves zeroes. */
int efa_qp_open(struct efa_qp *qp, const struct domain *domain, const struct efa_qp_plan *plan);
void efa_qp_close(struct efa_qp *qp, const struct domain *domain);
/* Registers memory for the QP's own requests, which name it by its address plus `iova_offset`. */
int efa_qp_register(const struct efa_qp *qp, const struct domain *domain, struct range range,
                    struct ibv_mr **mr);
/* Makes an address handle for the QP's requests. Destroy it before the QP is closed. */
int efa_qp_reach(const struct efa_qp *qp, const struct domain *domain, const uint8_t gid[16],
                 struct ibv_ah **ah);

/* On the thread that owns the QP. `count` is at most CQES_PER_POLL. Returns 0 or an errno. */
int efa_post_receives(const struct efa_qp *qp, const uint32_t *indexes, uint32_t count);
/* The same thread. Returns how many CQEs it has copied out, or -1. libefa's lock is then free again. */
int efa_read_cqes(const struct efa_qp *qp, struct ibv_wc wcs[static CQES_PER_POLL]);

/* Why a channel must end after a CQE of that status, or 0. */
int efa_error_of(uint32_t status);
