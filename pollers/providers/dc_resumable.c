/* The poller's code for the operations of a channel with a resume_timeout, compiled for DC. */
#define KEEPS_OPERATIONS true

#include "pollers/providers/dc.c" /* NOLINT(bugprone-suspicious-include) */
