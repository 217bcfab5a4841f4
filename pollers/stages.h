/* The stages of a pass, which all run on the poller. Those that return a bool say whether anything moved. */
#ifndef PEAL_POLLERS_STAGES_H
#define PEAL_POLLERS_STAGES_H

#include "pollers/poller/poller.h"

/* In ports.c. */
bool poller_take_in(struct poller *poller, uint32_t looks);
/* Takes in every operation that was flushed before this call. */
void poller_drain_rings(struct poller *poller);
void poller_publish(struct poller *poller);

/* In post.c. */
/* For a poller with active channels. Returns 0 if nothing moved. */
uint32_t poller_post(struct poller *poller);
/* Has up to `limit` stalled channels tried again. */
void poller_retry_stalled(struct poller *poller, uint32_t limit);

/* In events.c. */
bool poller_reap(struct poller *poller, struct completion_source *source);
void poller_take_events(struct poller *poller, const struct completion_source *source,
                        const struct event *event, int count);
/* Takes every event that an engine had before this call. */
void poller_drain_source(struct poller *poller, struct completion_source *source);

/* In handlers.c. */
void poller_call_handlers(struct poller *poller);

#endif
