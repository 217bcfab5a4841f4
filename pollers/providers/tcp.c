/* The poller's code for each operation, compiled for the tcp provider. */
#include "pollers/providers/path.h"
#include "verbs/tcp/data_path.h"

DEFINE_PATH(tcp);
