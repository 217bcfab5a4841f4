/* How both NIC providers ask for a queue pair, and for a shared receive queue. Off the poller. */
#ifndef PEAL_VERBS_QUEUE_PAIR_H
#define PEAL_VERBS_QUEUE_PAIR_H

#include "verbs/directory.h"
#include "verbs/nic.h"

/* Its context is the pair. With a directory, its number is one that can be filed there. NULL sets errno. */
struct ibv_qp *queue_pair_create(struct pair *pair, const struct pair_setup *setup, struct ibv_pd *pd,
                                 struct directory *directory);

int shared_queue_create(struct shared_queue *shared);
/* After all its queue pairs. It may follow a failure. */
void shared_queue_destroy(struct shared_queue *shared);

/* The post_receives() of a pair whose receives are only counted. */
INLINE uint32_t count_receives(struct pair *pair)
{
    pair->receives.posted = pair->receives.queued;
    return POSTED_SOME;
}

#endif
