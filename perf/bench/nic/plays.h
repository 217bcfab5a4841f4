/* The plays on a NIC, looped back. With a batch of 1 they time round trips, and otherwise a rate. */
#ifndef PERF_BENCH_NIC_PLAYS_H
#define PERF_BENCH_NIC_PLAYS_H

#include "perf/bench/trial/contender.h"

extern const struct play nic_peal, nic_post_send, nic_extended;

#endif
