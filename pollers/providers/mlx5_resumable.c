/* The poller's code for the operations of a channel with a resume_timeout, compiled for the mlx5 provider. */
#define KEEPS_OPERATIONS true

#include "pollers/providers/mlx5.c" /* NOLINT(bugprone-suspicious-include) */
