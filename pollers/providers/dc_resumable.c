/* The poller's code for the operations of a channel with a resume_timeout, compiled for DC. */
#define KEEPS_OPERATIONS true

#include "pollers/providers/channel_path.h"
#include "verbs/dc/data_path.h"

const struct path dc_resumable_path = {CHANNEL_PATH};
