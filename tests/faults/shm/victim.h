/* A second process on shm, which a test stops and kills. It is this program, started afresh. */
#pragma once

#include "tests/support/rig/flow_queue.h"

enum role {
    INITIATOR, /* it connects */
    TARGET,    /* it listens */
};

struct plan {
    enum role role;
    bool direct;
    uint32_t longest;
    /*
     * If set, the victim plays one round and pauses. It plays the next in batches of this size, with the
     * library's part of each between two SIGSTOPs for a tracer to step through, and then carries on.
     */
    uint32_t batch;
    /* As a target, it puts each channel's ledger in a shared region, and not on the board. */
    bool shares;
    char address[64];
};

/* The victim advances to odd phases, and waits for the test to grant the next. */
enum phase {
    OPEN = 1, /* it has a runtime, and listens if it is the target */
    MAY_CONNECT,
    PLAYED, /* a round */
    MAY_GO_ON,
};

/* Shared between the two. */
struct board {
    struct plan plan;
    _Atomic uint32_t phase;
    _Atomic uint64_t rounds;
    struct ledger ledger;
};

struct victim {
    pid_t pid;
    struct board *board;
};

/* Returns when it is OPEN. A target's address is filled in. */
struct victim victim_start(struct plan plan);
void victim_grant(struct victim victim, enum phase phase);
/* Kills it, and fails if it had ended in any other way. */
void victim_kill(struct victim victim);
void victim_forget(struct victim victim);
/* `board_fd` is the argument that victim_start() passed. */
_Noreturn void victim_main(const char *board_fd);
