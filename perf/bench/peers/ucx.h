/* What the plays of UCX share. */
#ifndef PERF_BENCH_PEERS_UCX_H
#define PERF_BENCH_PEERS_UCX_H

#include "perf/bench/trial/loops.h"

#include <ucp/api/ucp.h>

#define UCX_CHECK(turn, call) ucx_check(turn, call, #call)

TIGHT void ucx_check(const struct turn *turn, ucs_status_t status, const char *call)
{
    if (status != UCS_OK)
        turn_fail(turn, "%s: %s", call, ucs_status_string(status));
}

static inline void ucx_label(const struct turn *turn)
{
    turn_label(turn, "UCX %s", ucp_get_version_string());
}

#endif
