/* Runs one test against a server, from connecting to the verdict. */
#ifndef PERF_TOOL_CLIENT_RUN_H
#define PERF_TOOL_CLIENT_RUN_H

#include "perf/tool/client/outcome.h"

struct progress {
    double elapsed_s;
    uint64_t ops;
    uint64_t worst_ns; /* 0 where nothing is timed */
};

/* Called a few times a second, and with NULL at the end. */
typedef void progress_display(const struct progress *progress);

/*
 * Uses the settings' address, or else `own_address`, where this program's own server listens. `display`
 * may be NULL. There is an outcome even after a failure, and the caller frees it.
 */
enum status run_test(const struct settings *settings, const char *own_address, progress_display *display,
                     struct outcome **result);

void outcome_free(struct outcome *outcome);

#endif
