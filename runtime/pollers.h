/* Makes a runtime's pollers, on the thread that opens the runtime. */
#pragma once

#include "runtime/control/state.h"

/* Chooses the pollers' CPUs, and makes their state. */
int pollers_open(struct peal_runtime *runtime);
/* Starts the ring pollers' threads, and the control thread on other CPUs if there are any. */
int pollers_start(struct peal_runtime *runtime);
