/* The plays that are always there: peal's, and the baselines that need no other software. */
#ifndef PERF_BENCH_SHM_DRIVERS_H
#define PERF_BENCH_SHM_DRIVERS_H

#include "perf/bench/trial/contender.h"

/* sends.c */
extern const struct driver direct_echo, direct_sends, ring_mode_echo;
/* writes.c */
extern const struct driver ring_mode_write, ring_mode_writes, large_writes;
/* ring.c */
extern const struct driver ring_alone;
/* bare_echo.c */
extern const struct driver stamped_echo, header_echo;
/* bare.c */
extern const struct driver bare_ring, bare_ring_pair, plain_copies;

#endif
