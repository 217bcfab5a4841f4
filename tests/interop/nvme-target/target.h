/* The example's NVMe-oF target as a child process, and the hosts that are tried against it. In a guest. */
#pragma once

#include "docs/examples/nvme/nvme.h"
#include "tests/support/concurrent.h"

#define TARGET_HOST "192.0.2.1"
#define TARGET_PORT "4420"
#define TARGET_ADDRESS "cm://" TARGET_HOST ":" TARGET_PORT

enum {
    BLOCK_BYTES = 4096,
    FILE_BLOCKS = 4096,
};

/* Returns once the target listens. */
void target_start(const char *file);
/* With SIGKILL. The target must have lived until then. */
void target_kill(void);

/* Each prints a line for each check. The file is all zeroes for the first, and the target is running. */
void try_kernel_host(const char *file);
void try_odd_hosts(void);
