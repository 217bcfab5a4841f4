/*
 * Hand-written verbs at their best: 8-byte inline writes, or 64-byte inline sends, on a queue pair that is
 * connected to itself, with one doorbell and one CQE for each batch. One thread uses it.
 */
#pragma once

#include "perf/bench/trial/loops.h"

#include <errno.h>
#include <infiniband/verbs.h>

enum {
    NIC_WINDOW = 128, /* writes outstanding, for peal too */
    RAW_ACCESS =
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
};

enum raw_kind {
    RAW_LISTED_WRITES, /* by ibv_post_send(); the others by ibv_wr_*() */
    RAW_EXTENDED_WRITES,
    RAW_EXTENDED_SENDS,
};

struct raw {
    struct ibv_qp *qp;
    struct ibv_cq *cq;
    struct ibv_qp_ex *extended_qp; /* these two, in a thread domain, if it was opened as extended */
    struct ibv_cq_ex *extended_cq;
    uint32_t rkey;
    uint64_t word;
    uint64_t *landing;
    struct ibv_sge source;
    struct ibv_send_wr requests[BATCH]; /* a list, whose tail is each batch */
    struct ibv_sge buffers[BATCH];      /* a cache line of `landing` each */
    struct ibv_recv_wr receives[BATCH]; /* likewise a list; each wr_id is the buffer's address */
};

/* Pass on what a verbs call returned, or die with its error. */
#define CREATED(call) created(call, #call)
#define SUCCEEDS(call) succeeds(call, #call)

static inline void succeeds(int error, const char *call)
{
    if (error)
        die("%.*s(): %s", (int)strcspn(call, "("), call, strerror(error < 0 ? errno : error));
}

static inline void *created(void *object, const char *call)
{
    succeeds(object ? 0 : -1, call);
    return object;
}

/* These die on failure. `access` and `ack_timeout` are as in struct ibv_qp_attr. */
void raw_open(struct raw *raw, const struct peal_device_choice *device, enum raw_kind kind);
struct ibv_context *raw_open_device(const char *name);
void raw_connect_to_itself(struct ibv_qp *qp, const struct peal_device_choice *device, unsigned access,
                           uint8_t ack_timeout);

/* Both ways of posting return 0, or an errno. */
static ALWAYS_INLINE int raw_post(struct raw *raw, unsigned batch)
{
    struct ibv_send_wr *refused;

    return ibv_post_send(raw->qp, &raw->requests[BATCH - batch], &refused);
}

static ALWAYS_INLINE int raw_post_extended(struct raw *raw, unsigned batch)
{
    struct ibv_qp_ex *qp = raw->extended_qp;

    ibv_wr_start(qp);
    for (unsigned left = batch; left > 0; left--) {
        qp->wr_flags = left == 1 ? IBV_SEND_SIGNALED : 0;
        ibv_wr_rdma_write(qp, raw->rkey, (uintptr_t)raw->landing);
        ibv_wr_set_inline_data(qp, &raw->word, sizeof raw->word);
    }
    return ibv_wr_complete(qp);
}

/* Both ways of polling return 1 if a batch has finished, 0 if none has, or -1 for a failure. */
static ALWAYS_INLINE int raw_poll(struct raw *raw)
{
    struct ibv_wc completion;
    const int count = ibv_poll_cq(raw->cq, 1, &completion);

    return count < 0 || (count > 0 && completion.status != IBV_WC_SUCCESS) ? -1 : count;
}

static ALWAYS_INLINE int raw_poll_extended(struct raw *raw)
{
    const int error = ibv_start_poll(raw->extended_cq, &(struct ibv_poll_cq_attr){0});

    if (error)
        return error == ENOENT ? 0 : -1;
    const bool succeeded = raw->extended_cq->status == IBV_WC_SUCCESS;

    ibv_end_poll(raw->extended_cq);
    return succeeded ? 1 : -1;
}
