/* The plays on a NIC, looped back. With a batch of 1 they time round trips, and otherwise a rate. */
#ifndef PERF_BENCH_NIC_DRIVERS_H
#define PERF_BENCH_NIC_DRIVERS_H

#include "perf/bench/trial/contender.h"

extern const struct driver nic_peal, nic_post_send, nic_extended;

#endif
