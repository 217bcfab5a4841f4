/* Counts of what runs have reached, so that a simulation that has stopped reaching something fails. */
#pragma once

#include <peal.h>
#include <stdbool.h>

/* What a run needs in order to reach a kind of event. */
enum {
    ANY_RUN = 0,
    A_NIC = 1 << 0,
    CUTS = 1 << 1,
    NO_CUTS = 1 << 2, /* runs with cuts or DC have no windows, no crowd, and few faults of the NIC */
    NO_DC = 1 << 3,
    RAILS = 1 << 4,
    NO_RAILS = 1 << 5, /* runs with rails have no tokens and no pools */
    AN_EFA = 1 << 6,
    NO_EFA = 1 << 7,
    MOVES = 1 << 8,
};

#define SIGHTS(X)                                  \
    X(successes, ANY_RUN)                          \
    X(messages, ANY_RUN)                           \
    X(never_sent, ANY_RUN)                         \
    X(may_arrive, ANY_RUN)                         \
    X(full_queues, ANY_RUN)                        \
    X(stale_handles, ANY_RUN)                      \
    X(refused_accesses, ANY_RUN)                   \
    X(fenced_overwrites, ANY_RUN)                  \
    X(writes_by_token, NO_RAILS)                   \
    X(writes_by_window, NO_CUTS)                   \
    X(invalidations, NO_CUTS)                      \
    X(reopened_windows, NO_CUTS)                   \
    X(bad_keys, NO_RAILS)                          \
    X(headers, ANY_RUN)                            \
    X(many_slices, ANY_RUN)                        \
    X(claims, ANY_RUN)                             \
    X(long_copies, ANY_RUN)                        \
    X(deregistrations, ANY_RUN)                    \
    X(revocations, ANY_RUN)                        \
    X(closed_queues, ANY_RUN)                      \
    X(deaths, ANY_RUN)                             \
    X(frozen_threads, ANY_RUN)                     \
    X(pooled_messages, NO_RAILS)                   \
    X(counter_wraps, ANY_RUN)                      \
    X(stalled_sends, NO_CUTS)                      \
    X(turns_among_streams, NO_CUTS)                \
    X(bursts, NO_CUTS)                             \
    X(rooms_by_credit, NO_CUTS)                    \
    X(file_regions, ANY_RUN)                       \
    X(joined_extents, ANY_RUN)                     \
    X(aligned_messages, NO_DC)                     \
    X(single_calls, ANY_RUN)                       \
    X(timer_calls, ANY_RUN)                        \
    X(descriptor_calls, ANY_RUN)                   \
    X(submits_by_tasks, ANY_RUN)                   \
    X(contested_stops, ANY_RUN)                    \
    X(error_cqes, A_NIC)                           \
    X(reused_qp_numbers, A_NIC | NO_CUTS | NO_EFA) \
    X(stale_packets, A_NIC | NO_CUTS | NO_EFA)     \
    X(overtakes, AN_EFA)                           \
    X(device_reads, AN_EFA)                        \
    X(resumes, CUTS)                               \
    X(cut_sockets, CUTS)                           \
    X(cuts_while_resuming, CUTS)                   \
    X(heard_closes, CUTS)                          \
    X(consumed_writes, CUTS)                       \
    X(cuts_at_both_ends, A_NIC | CUTS | NO_EFA)    \
    X(rails_taken_down, RAILS)                     \
    X(changes_of_rail, RAILS)                      \
    X(long_ops_on_two_rails, RAILS)                \
    X(moves, MOVES)                                \
    X(moves_at_both_ends, MOVES)                   \
    X(moves_between_pools, MOVES | NO_RAILS)       \
    X(moves_of_handlers, MOVES)                    \
    X(moves_of_receives, MOVES)                    \
    X(unknown_atomics, A_NIC | CUTS | NO_EFA)

extern bool is_dc;
extern bool has_moves;

/* It is shared with the parent of each run. */
extern struct census {
#define FIELD(name, needs) uint64_t name;
    SIGHTS(FIELD)
#undef FIELD
    uint64_t switches;
    uint64_t trace_hash; /* of the latest run */
} * census;

static inline bool runs_on_nic(enum peal_provider provider)
{
    return provider != PEAL_PROVIDER_SHM && provider != PEAL_PROVIDER_TCP;
}

/* Whether the channels of runs with cuts have two rails. */
extern bool has_rails;

/* In director.c. One whole run, in a process of its own, whose exit status says how it went. */
_Noreturn void simulate(enum peal_provider provider, uint64_t seed, bool has_cuts, bool is_dense);
