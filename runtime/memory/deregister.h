/* What the rest of the runtime needs from deregistration. Not under the runtime's lock. */
#pragma once

#include "runtime/control/state.h"

/* Refuses a stale handle with -ESTALE. This one may be under the lock. */
RARE int refuse_region(uint64_t id, bool is_grant);
void region_give_slot_back(struct peal_runtime *runtime, struct region *region);
/* Once the pollers and the control thread have stopped. */
void regions_free_all(struct peal_runtime *runtime);
