/* What the rest of the runtime asks of its queues. */
#ifndef PEAL_RUNTIME_CONTROL_QUEUES_H
#define PEAL_RUNTIME_CONTROL_QUEUES_H

#include "runtime/control/state.h"

/* How often any queue, open or gone, has been full for a poller's channels. */
uint64_t queues_count_refusals(struct peal_runtime *runtime, const struct poller *poller);

#endif
