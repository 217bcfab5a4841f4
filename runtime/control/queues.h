/* What the rest of the runtime asks of its queues. */
#pragma once

#include "runtime/control/state.h"

/* Opens a poller's own queue. */
int queues_open_local(struct peal_runtime *runtime, struct poller *poller);
void queues_free_all(struct peal_runtime *runtime);

/* Under the domain lock. Every queue's payloads are registered in every domain. */
int queues_add_domain(struct peal_runtime *runtime, const struct domain *domain);
void queues_remove_domain(struct peal_runtime *runtime, const struct domain *domain);
/* On the control thread, after that. The same for the closed queues that only await their grace period. */
void queues_remove_domain_from_condemned(struct peal_runtime *runtime, const struct domain *domain);

/* Not under the lock. Gives each application queue a ring pair to a poller that is getting a channel. */
int queues_join_all(struct peal_runtime *runtime, struct poller *poller);
/* The same, for each queue that a channel which is moving has operations of. */
int queues_join_concerned(struct peal_runtime *runtime, const struct move *move);

/* Not under the lock. Marks the submits that are under way, and tells whether any of those still is. */
void queues_mark_submits(struct peal_runtime *runtime);
bool queues_have_marked_submits(struct peal_runtime *runtime);

/* Under the lock. A queue is not freed while a channel or a listener refers to it. */
int queue_refer(struct peal_runtime *runtime, struct peal_queue *queue);
void queue_unrefer(struct peal_runtime *runtime, struct peal_queue *queue);

/* Under the lock, while no other thread uses the runtime. Hands the pollers what has not been flushed. */
void queues_publish_all(struct peal_runtime *runtime);

/* How often any queue, open or gone, has been full for a poller's channels. */
uint64_t queues_count_refusals(struct peal_runtime *runtime, const struct poller *poller);
