/* What the plays of UCX share. */
#ifndef PERF_BENCH_PEERS_UCX_H
#define PERF_BENCH_PEERS_UCX_H

#include "perf/bench/trial/loops.h"

#include <ucp/api/ucp.h>

#define UCX_CHECK(trial, call) ucx_check(trial, call, #call)

static ALWAYS_INLINE void ucx_check(const struct trial *trial, ucs_status_t status, const char *call)
{
    if (status != UCS_OK)
        trial_fail(trial, "%s: %s", call, ucs_status_string(status));
}

static inline void ucx_label(const struct trial *trial)
{
    trial_label(trial, "UCX %s", ucp_get_version_string());
}

#endif
