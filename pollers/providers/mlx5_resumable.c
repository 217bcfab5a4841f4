/* The poller's code for the operations of a channel with a resume_timeout, compiled for the mlx5 provider. */
#define KEEPS_OPERATIONS true

#include "pollers/providers/channel_path.h"
#include "verbs/mlx5/data_path.h"

const struct path mlx5_resumable_path = {CHANNEL_PATH};
