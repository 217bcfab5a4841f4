/* Where a thread or a piece of memory is. */
#ifndef PEAL_VERBS_DEVICE_HOST_LOCATION_H
#define PEAL_VERBS_DEVICE_HOST_LOCATION_H

#include "verbs/device/host/target.h"

/* The GPU or node that holds `memory`. For NULL, or a page that is nowhere yet, the calling thread's node. */
struct place location_of(const void *memory);

#endif
