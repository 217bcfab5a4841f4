/* The poller's code for each operation, compiled for the efa provider. */
#include "pollers/providers/path.h"
#include "verbs/efa/data_path.h"

DEFINE_PATH(efa);
