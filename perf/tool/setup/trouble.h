/* Counts what goes wrong in a run, from any thread, and keeps the reason for the first. All zero is none. */
#ifndef PERF_TOOL_SETUP_TROUBLE_H
#define PERF_TOOL_SETUP_TROUBLE_H

#include "perf/common/status.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct trouble {
    _Atomic uint64_t errors;
    atomic_bool explained;
    char first_reason[REASON_BYTES];
};

/* Takes this thread's reason. */
static inline void trouble_note(struct trouble *trouble, uint64_t errors)
{
    if (atomic_fetch_add(&trouble->errors, errors) == 0) {
        memcpy(trouble->first_reason, reason(), REASON_BYTES);
        trouble->explained = true;
    }
}

static inline const char *trouble_reason(const struct trouble *trouble)
{
    return trouble->explained ? trouble->first_reason : "";
}

#endif
