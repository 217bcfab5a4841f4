/* The poller's code for each operation, compiled for the verbs provider. */
#include "pollers/providers/path.h"
#include "verbs/ibverbs/data_path.h"

DEFINE_PATH(ibverbs);
