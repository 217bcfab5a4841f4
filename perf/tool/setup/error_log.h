/* Counts a run's errors, from any thread, and keeps the reason for the first. All zero is empty. */
#pragma once

#include "perf/common/status.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct error_log {
    _Atomic uint64_t errors;
    atomic_bool explained;
    char first_reason[REASON_BYTES];
};

/* If these are the first errors, this thread's reason() is kept. */
static inline void error_log_add(struct error_log *error_log, uint64_t errors)
{
    if (atomic_fetch_add(&error_log->errors, errors) == 0) {
        memcpy(error_log->first_reason, reason(), REASON_BYTES);
        error_log->explained = true;
    }
}

static inline const char *error_log_first(const struct error_log *error_log)
{
    return error_log->explained ? error_log->first_reason : "";
}
