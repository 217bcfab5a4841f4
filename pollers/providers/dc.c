/* The poller's code for each operation, compiled for the mlx5 provider's DC variant. */
#include "pollers/providers/path.h"
#include "verbs/dc/data_path.h"

DEFINE_PATH(dc);
