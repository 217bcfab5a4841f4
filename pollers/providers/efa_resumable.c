/* The poller's code for the operations of a channel with a resume_timeout, compiled for the efa provider. */
#define KEEPS_OPERATIONS true

#include "pollers/providers/efa.c" /* NOLINT(bugprone-suspicious-include) */
