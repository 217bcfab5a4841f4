/* The poller's code for each operation, compiled for the mlx5 provider. */
#include "pollers/providers/path.h"
#include "verbs/mlx5/data_path.h"

DEFINE_PATH(mlx5);
