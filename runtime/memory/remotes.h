/* What closing a runtime needs from its remotes. */
#pragma once

#include "runtime/control/state.h"

/* Once the channels are freed. Ends the pointers that the application still has from peal_map(). */
void remotes_unmap_all(struct peal_runtime *runtime);
