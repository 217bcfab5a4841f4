/* Tells whether the calling thread is inside a handler, of any runtime in the process. Any thread. */
#ifndef PEAL_VERBS_BASE_HANDLERS_H
#define PEAL_VERBS_BASE_HANDLERS_H

#include "ring/base/list.h"

/* Points at state that a poller keeps anyway, so that calling a handler costs nothing extra. */
struct handler_probe {
    struct list node;
    const _Atomic uintptr_t *thread; /* the pthread_t that steps the poller, or 0 */
    const uint16_t *is_handling;     /* only that thread reads it */
};

void handler_probe_add(struct handler_probe *probe);
void handler_probe_remove(struct handler_probe *probe);

/* Returns 0, or in a handler -EDEADLK with the error text set. Takes a process-wide lock. */
int check_outside_handler(void);

#endif
