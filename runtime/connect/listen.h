/* A runtime's listeners, on the thread that opens or closes the runtime. */
#pragma once

#include "runtime/control/state.h"

void listeners_init(struct peal_runtime *runtime);
void listeners_close_all(struct peal_runtime *runtime);
