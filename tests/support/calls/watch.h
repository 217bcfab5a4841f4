/* Counts a thread's system calls, allocations and page faults, whichever library makes them. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/types.h>

/* It must be static, since a thread stays watched for life. */
struct watch {
    pid_t thread_id;
    pthread_t supervisor;
    atomic_int listener_fd;
    _Atomic uint64_t system_calls;
    _Atomic uint64_t allocations;
    atomic_int last_call;
};

struct tally {
    uint64_t system_calls;
    uint64_t allocations;
    uint64_t page_faults;
    int last_call; /* its number */
};

void watch_this_thread(struct watch *watch);

/* From any thread, around what is to be measured. A thread's calls of these are not counted against it. */
struct tally watch_start(const struct watch *watch);
struct tally watch_stop(const struct watch *watch, struct tally start);
