/* Tells whether the calling thread is inside a handler, of any runtime in the process. Any thread. */
#pragma once

#include "ring/base/compiler.h"

/* Points at state that a poller keeps anyway, so that calling a handler costs nothing extra. */
struct handler_probe {
    _Atomic(struct handler_probe *) next;
    const _Atomic uintptr_t *thread; /* the pthread_t that steps the poller, or 0 */
    const uint16_t *is_handling;     /* only that thread reads it */
};

void handler_probe_add(struct handler_probe *probe);
/* Returns once no thread is reading the probe. */
void handler_probe_remove(struct handler_probe *probe);
/* One for each poller in the process. */
uint32_t handler_probe_count(void);

/* Returns 0, or in a handler -EDEADLK with the error text set. Takes no lock. */
int check_outside_handler(void);
