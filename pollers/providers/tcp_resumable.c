/* The poller's code for the operations of a channel with a resume_timeout, compiled for the tcp provider. */
#define KEEPS_OPERATIONS true

#include "pollers/providers/channel_path.h"
#include "verbs/tcp/data_path.h"

const struct path tcp_resumable_path = {CHANNEL_PATH};
