/* Where a thread or a piece of memory is. */
#pragma once

#include "verbs/device/host/target.h"

/* The GPU or node that holds `memory`. For NULL, or a page that is nowhere yet, the calling thread's node. */
struct place location_of(const void *memory);
