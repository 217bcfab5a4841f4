/* The poller's code for the operations of a channel with a resume_timeout, compiled for the tcp provider. */
#define KEEPS_OPERATIONS true

#include "pollers/providers/tcp.c" /* NOLINT(bugprone-suspicious-include) */
