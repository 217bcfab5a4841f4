/* A runtime's listeners, on the thread that opens or closes the runtime. */
#pragma once

#include "runtime/control/state.h"

void listeners_init(struct peal_runtime *runtime);
/* On any thread, under the lock. Whether a listener is open at this address. */
bool listeners_serve(const struct peal_runtime *runtime, const char *address);
void listeners_close_all(struct peal_runtime *runtime);
