/* Counts of what runs have reached, so that a simulation that has stopped reaching something fails. */
#ifndef PEAL_TESTS_STRESS_SIMULATION_CENSUS_H
#define PEAL_TESTS_STRESS_SIMULATION_CENSUS_H

#include <peal.h>

/* The name of each, and whether only a NIC can reach it. */
#define SIGHTS(X)                 \
    X(successes, false)           \
    X(messages, false)            \
    X(never_sent, false)          \
    X(may_arrive, false)          \
    X(full_queues, false)         \
    X(stale_handles, false)       \
    X(refused_accesses, false)    \
    X(fenced_overwrites, false)   \
    X(writes_by_token, false)     \
    X(writes_by_window, false)    \
    X(invalidations, false)       \
    X(reopened_windows, false)    \
    X(bad_keys, false)            \
    X(headers, false)             \
    X(many_slices, false)         \
    X(file_regions, false)        \
    X(joined_extents, false)      \
    X(aligned_messages, false)    \
    X(single_calls, false)        \
    X(timer_calls, false)         \
    X(descriptor_calls, false)    \
    X(submits_by_tasks, false)    \
    X(contested_stops, false)     \
    X(claims, false)              \
    X(long_copies, false)         \
    X(deregistrations, false)     \
    X(revocations, false)         \
    X(closed_queues, false)       \
    X(deaths, false)              \
    X(frozen_threads, false)      \
    X(pooled_messages, false)     \
    X(counter_wraps, false)       \
    X(stalled_sends, false)       \
    X(turns_among_streams, false) \
    X(bursts, false)              \
    X(rooms_by_credit, false)     \
    X(error_cqes, true)           \
    X(reused_qp_numbers, true)    \
    X(stale_packets, true)

/* It is shared with the parent of each run. */
extern struct census {
#define FIELD(name, needs_nic) uint64_t name;
    SIGHTS(FIELD)
#undef FIELD
    uint64_t switches;
    uint64_t trace_hash; /* of the latest run */
} * census;

/* In director.c. One whole run, in a process of its own, whose exit status says how it went. */
_Noreturn void simulate(enum peal_provider provider, uint64_t seed);

#endif
