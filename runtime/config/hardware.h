/* The two options that name hardware, `cpus` and `device`. Calls that fail set the message. */
#pragma once

#include <stdint.h>

#include "runtime/config/bounds.h"

enum {
    DEVICE_TARGET_BYTES = 256,
};

/* Returns how many CPUs the list names, in its own order. */
int cpus_read(const char *list, int32_t cpus[POLLERS_MAX]);
/* Takes the first target off a list, which becomes NULL after its last. */
int device_take_target(const char **list, char target[DEVICE_TARGET_BYTES]);

/* These two check only the syntax, since a later file or variable may replace what this host lacks. */
int cpus_check(const char *list);
int device_check(const char *list);

/* Returns `result`. A failure other than a shortage gains the line or variable that `value` was read from. */
int hardware_blame(const char *value, int result);
