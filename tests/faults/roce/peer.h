/*
 * The second guest, as the first commands it. Orders go through the lab's shared folder, which no fault
 * touches.
 */
#pragma once

#include "tests/support/rig/flow_queue.h"

#define PEER_ADDRESS "rdma://192.0.2.2:18515"
#define PEER_RESUMING_ADDRESS "rdma://192.0.2.2:18514"
#define PEER_UNUSED_ADDRESS "rdma://192.0.2.2:18516"
/* Heartbeats are to end no channel here. */
#define PEER_TIMEOUT_NS (10 * PATIENCE_NS)

enum host {
    HERE = 1 << 0,
    THERE = 1 << 1,
    BOTH = HERE | THERE
};

/* The second guest's part: it obeys until peer_dismiss(). */
void peer_serve(void);
void peer_dismiss(void);

/* Starts and kills the process that listens on PEER_ADDRESS. */
void peer_start_target(void);
void peer_kill_target(void);
/* Waits until the target is dead or its channel has ended, and then does as ledger_judge(). */
struct verdict peer_judge(const struct account *account);

/* Runs a program, whose words have spaces between them. */
void hosts_run(enum host hosts, const char *command);
/* Adds up one of rxe0's hardware counters. */
uint64_t hosts_count(enum host hosts, const char *counter);
