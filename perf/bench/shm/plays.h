/* The plays that are always there: peal's, and the baselines that need no other software. */
#ifndef PERF_BENCH_SHM_PLAYS_H
#define PERF_BENCH_SHM_PLAYS_H

#include "perf/bench/trial/contender.h"

/* sends.c */
extern const struct play direct_echo, direct_sends, ring_mode_echo;
/* writes.c */
extern const struct play ring_mode_write, ring_mode_writes, large_writes;
/* ring.c */
extern const struct play ring_alone;
/* bare_echo.c */
extern const struct play stamped_echo, header_echo;
/* bare.c */
extern const struct play bare_ring, bare_ring_pair, plain_copies;

#endif
