/* The memory that each poller writes, in cache lines. */
#pragma once

#include <peal.h>

/* Records all that a channel's poller writes for it, and for this queue. */
void spans_add_channel(const struct peal_queue *queue, struct peal_channel handle);
/* The first and the last channel must have been on different pollers. */
void spans_check_apart(void);
