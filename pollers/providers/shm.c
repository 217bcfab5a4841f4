/* The poller's code for each operation, compiled for the shm provider. */
#include "pollers/providers/path.h"
#include "verbs/shm/data_path.h"

DEFINE_PATH(shm);
