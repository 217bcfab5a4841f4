/* Runs one test against a server, from connecting to checking the totals. */
#pragma once

#include "perf/tool/client/outcome.h"

/* `address` is the server's. There is an outcome even after a failure, and the caller frees it. */
enum status run_test(const struct settings *settings, const char *address, bool shows_progress,
                     struct outcome **result);
void outcome_free(struct outcome *outcome);
