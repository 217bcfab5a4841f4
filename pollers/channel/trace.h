/* Notes when an operation with PEAL_TRACE passes each stage. All but the last call run on the poller. */
#ifndef PEAL_POLLERS_CHANNEL_TRACE_H
#define PEAL_POLLERS_CHANNEL_TRACE_H

#include "pollers/channel/channel.h"

void trace_taken(struct channel *channel, struct request *request);
/* After a doorbell for the sends from `first` on. */
void trace_posted(struct channel *channel, uint32_t first);
/* Returns the flag for its completion, if it is to have one. */
uint16_t trace_finished(struct channel *channel, struct request *request, int16_t status);
void trace_delivered(const struct poller_set *set, struct record *record);

#endif
