/*
 * The verbs provider's state. It keeps to ibv_post_send() and ibv_poll_cq(), which every device has and which
 * work in every release. A work request's ID is its QP's address above its counter, so that a CQE needs no
 * other field to be understood: those of a failed one are undefined. An SRQ's receive has no address and
 * names its buffer; its QP is found by the QP number, which is always valid.
 */
#pragma once

#include "ring/base/copy.h"
#include "verbs/nic/queue_pair.h"

enum {
    UNPOSTED_WRS = 128, /* that the QPs of one CQ can have written and not yet posted */
    /* An ID keeps 31 bits of the counter, far more than a work queue is deep, and then the direction. */
    ID_RECEIVE = 1,
    MANA_READ_QUEUE_BYTES = 4096,
    VENDOR_RXE = 0xffffff,
    RXE_WC_WITH_INV = 1 << 2, /* the kernel's own flag, which rxe passes on in place of IBV_WC_WITH_INV */
    /* With one of these, a receive's CQE may have immediate data or an invalidated key. */
    WC_WITH_WORD = IBV_WC_WITH_IMM | IBV_WC_WITH_INV | RXE_WC_WITH_INV,
};

/* A work request, from being written until ibv_post_send() has read it. */
struct unposted_wr {
    struct ibv_send_wr wr;
    struct ibv_sge sges[SGES_MAX];
};

struct ibverbs_cq {
    struct nic_cq nic;
    struct ibv_send_wr *free;      /* a list */
    const struct ibv_wc *next_cqe; /* these two are for provider_next_message() */
    const struct ibv_wc *end_cqe;
    struct ibv_wc cqes[CQES_PER_POLL];
    struct unposted_wr wrs[UNPOSTED_WRS];
    struct directory sharers;   /* of an SRQ */
    _Atomic bool has_datagrams; /* set by the thread that makes its first UD QP */
};

struct ibverbs_qp {
    struct nic_qp nic;
    struct ibv_send_wr *first; /* these two are a list of those from `sends.posted` to `sends.queued` */
    struct ibv_send_wr *last;
    struct connection *connection;
    uint64_t max_inline;     /* at most COPY_SHORT_MAX */
    uint32_t filed_number;   /* 0 unless it is among the sharers */
    uint32_t after_response; /* the number that follows its last read or atomic */
    uint32_t read_bytes;     /* of MANA_READ_QUEUE_BYTES, since it last had no read in flight */
    bool is_rxe;
    bool is_mana;
};

INLINE struct ibverbs_cq *ibverbs_cq_of(struct completion_source *source)
{
    return container_of(source, struct ibverbs_cq, nic.source);
}

INLINE uint64_t request_id(const struct connection *connection, uint32_t counter, uint32_t direction)
{
    return (uint64_t)connection->address << 32 | counter << 1 | direction;
}

/* libirdma and liberdma use the first entry even of an empty list. */
INLINE void list_sges(const struct nic_qp *nic, struct ibv_sge *list, const struct op *op)
{
    const struct sge *sges = op_sges(op);

    if (unlikely(op->sge_count == 0))
        *list = (struct ibv_sge){0};
    for (uint32_t i = 0; i < op->sge_count; i++)
        list[i] = (struct ibv_sge){sge_iova(nic, &sges[i]), (uint32_t)sges[i].length, sges[i].key};
}

/* A QP's work requests go back to its CQ's list. It has at least one. */
INLINE void free_wrs(struct connection *connection)
{
    const struct ibverbs_qp *ibverbs = connection->state;
    struct ibverbs_cq *cq = ibverbs_cq_of(connection->source);

    ibverbs->last->next = cq->free;
    cq->free = ibverbs->first;
}

/* In post.c. Describes the opening or closing of a window. False if that must wait for the next doorbell. */
bool ibverbs_describe_window(const struct connection *connection, enum op_kind kind, struct window *window,
                             struct ibv_send_wr *wr);

/* In poll.c. Reports the CQEs of an extended CQ, and says whether there were any. */
bool ibverbs_poll_extended(struct ibverbs_cq *cq);
/* Reports any CQE. `ticks` is its timestamp, if the CQ has those. */
void ibverbs_report(struct ibverbs_cq *cq, const struct ibv_wc *cqe, uint64_t ticks);
/* The CQ could not be polled or armed. */
RARE void ibverbs_fail_cq(struct completion_source *source);
/* A post has failed: sets the connection's `fault`. */
RARE void ibverbs_note_refusal(struct connection *connection);
