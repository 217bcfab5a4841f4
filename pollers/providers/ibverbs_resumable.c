/* The poller's code for the operations of a channel with a resume_timeout, compiled for the verbs provider.
 */
#define KEEPS_OPERATIONS true

#include "pollers/providers/channel_path.h"
#include "verbs/ibverbs/data_path.h"

const struct path ibverbs_resumable_path = {CHANNEL_PATH};
