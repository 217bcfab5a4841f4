/* Simulated threads and simulated time. One real thread runs them all, in an order that the seed chooses. */
#pragma once

#include <sched.h>
#include <setjmp.h>

#include "ring/base/compiler.h"

#define CLOCK_START_NS INT64_C(1000000000)

enum {
    FIBERS_MAX = 32,
    NO_PROCESS = 9,
};

struct fiber {
    char name[16];
    int process; /* the simulated process that it runs in; a new fiber inherits it */
    bool done;
    bool joined; /* its place is free */
    bool frozen;
    bool is_progress; /* whatever it does counts as that */
    int64_t wake_ns;
    uint32_t weight;

    /* What system.c keeps for each thread. */
    uint32_t locks;
    uint32_t read_depth;
    uint32_t idle_passes;
    cpu_set_t cpus;

    void *(*run)(void *argument);
    void *argument;
    void *stack;
    bool started;
    jmp_buf context;
};

struct schedule {
    uint32_t calm_halvings; /* of the clock's greatest speed, which it reaches while nothing makes progress */
    int64_t tick_ns;        /* what a switch takes, while there is progress */
    uint32_t slice;         /* the most shared accesses between two switches */
    uint32_t idle_passes;   /* that a poller makes before it gives way */
    uint32_t short_io_odds; /* these two are 0 but on tcp */
    int socket_bytes;
};

extern struct schedule schedule;
extern struct fiber fibers[FIBERS_MAX], *running;
extern uint32_t fiber_count;
extern int64_t clock_ns, progress_ns;
extern uint64_t switches;

_Noreturn void fibers_start(const char *name, void *(*run)(void *argument));
struct fiber *fiber_spawn(const char *name, void *(*run)(void *argument), void *argument);
void fiber_may_preempt(void);
void fiber_yield(void);
void fiber_sleep(int64_t duration_ns);
/* Time runs faster and faster until the next call, so that a long timeout takes few switches. */
void note_progress(void);

/* Each line that these print names the running fiber and the simulated time. */
extern bool is_tracing;
__attribute__((format(printf, 1, 2))) void trace_line(const char *format, ...);
#define TRACE(...) (is_tracing ? trace_line(__VA_ARGS__) : (void)0)

__attribute__((format(printf, 1, 2))) _Noreturn void fail(const char *format, ...);
/* The message begins with the promise that was broken. */
#define REQUIRE(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))

/* In system.c. Waits for a descriptor for a moment, and says whether it is readable. */
bool system_poll(int fd);
/* What the kernel does for a process that has died. */
void system_hang_up(int process);
/* Breaks a connection that stands in for TCP. Returns false if there is none. */
bool system_cut_socket(void);
