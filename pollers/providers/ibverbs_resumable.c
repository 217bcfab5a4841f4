/* The poller's code for the operations of a channel with a resume_timeout, compiled for the verbs provider.
 */
#define KEEPS_OPERATIONS true

#include "pollers/providers/ibverbs.c" /* NOLINT(bugprone-suspicious-include) */
