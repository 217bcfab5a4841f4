/* Checks option structs, and fills in their defaults. Calls that fail set the message. */
#pragma once

#include <peal.h>

#include "runtime/config/bounds.h"
#include "verbs/base/sized.h"

/*
 * Each copies what the caller gave, which may be NULL, checks it, and fills in the defaults that are fixed. A
 * field stays 0 where its default depends on the device or the peer. An explicit zero may stay PEAL_ZERO, or
 * -1 in `settle_ns` and `resume_timeout_ns`.
 */
int config_read(struct peal_config *config, const struct peal_config *given);
int queue_options_read(struct peal_queue_options *options, const struct peal_queue_options *given);
/* `defaults` has been through config_read(), and supplies what the channel leaves at 0. */
int channel_options_read(struct peal_channel_options *options, const struct peal_channel_options *given,
                         const struct peal_config *defaults);
