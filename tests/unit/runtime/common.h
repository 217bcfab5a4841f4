/* What the runtime's tests share: a view of this process from outside the library. */
#pragma once

#include "tests/support/concurrent.h"
#include "tests/support/suite.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    IDS_MAX = 256
};

/* Descriptors or threads. */
struct ids {
    int all[IDS_MAX];
    size_t count;
};

struct ids open_descriptors(void);
struct ids running_threads(void);
struct ids ids_added(struct ids before, struct ids after);
/*
 * Gives the rest of the line that starts with `name` in a thread's /proc status. It lasts until the next
 * call.
 */
const char *thread_status(int thread, const char *name);
