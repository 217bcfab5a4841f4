/* What the drivers of UCX share. */
#pragma once

#include "perf/bench/trial/loops.h"

#include <ucp/api/ucp.h>

#define UCX_CHECK(call) ucx_check(call, #call)

static ALWAYS_INLINE void ucx_check(ucs_status_t status, const char *call)
{
    if (status != UCS_OK)
        die("%s: %s", call, ucs_status_string(status));
}

static inline void ucx_label(void)
{
    trial_label(text_of("UCX %s", ucp_get_version_string()));
}
