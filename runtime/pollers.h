/* A runtime's pollers, as it opens. */
#ifndef PEAL_RUNTIME_POLLERS_H
#define PEAL_RUNTIME_POLLERS_H

#include "runtime/control/state.h"

/* The first chooses their CPUs; the second starts their threads, and the control thread on other CPUs. */
int pollers_open(struct peal_runtime *runtime);
int pollers_start(struct peal_runtime *runtime);

#endif
