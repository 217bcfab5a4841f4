/* What closing a runtime asks of its feeds, once the pollers and the control thread have stopped. */
#pragma once

#include "runtime/control/state.h"

/* In publish.c. */
void feeds_close_all(struct peal_runtime *runtime);
/* In subscribe.c. */
void subscriptions_free_all(struct peal_runtime *runtime);
/* In sender.c, after those. Waits for the feeds on mcast:// that linger for their subscribers. */
void senders_free_all(struct peal_runtime *runtime);
