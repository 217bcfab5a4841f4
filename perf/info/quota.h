/* The limit that control groups put on this process's CPU time. */
#ifndef PERF_INFO_QUOTA_H
#define PERF_INFO_QUOTA_H

#include <stdbool.h>

#include "perf/common/files.h"

struct quota {
    bool known;
    double cpus; /* 0 without a limit */
    double period_us;
    char file[2 * PATH_MAX]; /* that sets it */
};

/* The tightest from the process's own group upwards, in version 1 or 2. `root` holds /proc and /sys. */
struct quota quota_read(const char *root);

#endif
