/* How both NIC providers ask for a queue pair, and for a shared receive queue. Off the poller. */
#pragma once

#include "verbs/nic/directory.h"
#include "verbs/nic/nic.h"

enum {
    SPARE_SRQ_ENTRIES = 64, /* a buffer that no CQE reports comes back, but its entry may not */
};

/* Its context is `connection`. With a directory, its number is one that can be filed there. */
int queue_pair_create(struct connection *connection, const struct connection_setup *setup, struct ibv_pd *pd,
                      struct directory *directory, struct ibv_qp **made);

/* Once the connection has its state: takes the settings, and registers the credit words. */
int queue_pair_adopt(struct connection *connection, const struct connection_setup *setup);

/* The first and the last step of srq_open(). */
int srq_create(struct srq *srq);
int srq_fill(struct srq *srq);

/* Whether a fenced request could pass an earlier write, if it had only the fence that verbs defines. */
INLINE bool fence_is_too_weak(const struct connection *connection, const struct op *op)
{
    return op->kind != OP_SEND && connection->source->domain->can.passes_writes;
}

/* The post_receives() of a QP whose receives are only counted. */
INLINE bool count_receives(struct connection *connection)
{
    connection->receives.posted = connection->receives.queued;
    return true;
}
