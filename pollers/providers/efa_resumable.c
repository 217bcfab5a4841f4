/* The poller's code for the operations of a channel with a resume_timeout, compiled for the efa provider. */
#define KEEPS_OPERATIONS true

#include "pollers/providers/channel_path.h"
#include "verbs/efa/data_path.h"

const struct path efa_resumable_path = {CHANNEL_PATH};
