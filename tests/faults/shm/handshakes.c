/*
 * Kills or stops a victim at each system call of connecting or accepting, and of importing or sharing a
 * region, whichever of its threads makes it. Victims that are never continued pile up, and so share one
 * timeout.
 */
#include "tests/faults/shm/survivor.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum {
    LONGEST = 1000,
    CALLS_MAX = 200,
};

enum fate {
    KILLED,
    PAUSED,
    FROZEN,
};

struct trial {
    struct victim victim;
    enum fate fate;
    uint32_t calls_left;
    struct worker tracer;
    atomic_bool traced;
    /* The survivor's side, if it is the one to connect: a thread, since connecting blocks. */
    struct peal_runtime *runtime;
    struct worker dialer;
    atomic_bool played;
    int cause;
};

/* How often a thread waits depends on the scheduler, and waiting changes nothing that a peer can see. */
static bool is_entering_real_call(pid_t thread)
{
    static const long waits[] = {
#ifdef SYS_epoll_wait
        SYS_epoll_wait,
#endif
        SYS_epoll_pwait,     SYS_epoll_pwait2, SYS_ppoll,           SYS_futex,
        SYS_clock_nanosleep, SYS_sched_yield,  SYS_restart_syscall, SYS_clock_gettime};
    struct __ptrace_syscall_info info;

    CHECK(ptrace(PTRACE_GET_SYSCALL_INFO, thread, sizeof info, &info) > 0);
    if (info.op != PTRACE_SYSCALL_INFO_ENTRY)
        return false;
    for (size_t i = 0; i < COUNT_OF(waits); i++)
        if (info.entry.nr == (uint64_t)waits[i])
            return false;
    return true;
}

static bool is_device(pid_t thread)
{
    char path[64], name[32] = "";

    snprintf(path, sizeof path, "/proc/%d/comm", (int)thread);
    FILE *file = fopen(path, "re");
    CHECK(file != NULL && fgets(name, sizeof name, file) != NULL);
    fclose(file);
    return strcmp(name, "software-nic\n") == 0;
}

static void seize_threads(pid_t pid)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/task", (int)pid);
    DIR *tasks = opendir(path);
    CHECK(tasks != NULL);
    for (const struct dirent *entry; (entry = readdir(tasks));) {
        const pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        int status;

        if (thread == 0 || is_device(thread))
            continue;
        CHECK_EQ(ptrace(PTRACE_SEIZE, thread, NULL, PTRACE_O_TRACESYSGOOD), 0);
        CHECK_EQ(ptrace(PTRACE_INTERRUPT, thread, NULL, NULL), 0);
        CHECK_EQ(waitpid(thread, &status, __WALL), thread);
        CHECK_EQ(ptrace(PTRACE_SYSCALL, thread, NULL, NULL), 0);
    }
    closedir(tasks);
}

static bool has_played(const struct trial *trial)
{
    return trial->victim.board->rounds > 0 || trial->played;
}

/* The end of this thread lets the victim's go, to meet the signal. Heartbeats keep its wait short. */
static void trace(void *argument)
{
    struct trial *trial = argument;

    seize_threads(trial->victim.pid);
    trial->traced = true;
    while (!has_played(trial)) {
        int status;
        const pid_t thread = waitpid(-1, &status, __WALL | __WNOTHREAD);

        CHECK(thread > 0 && WIFSTOPPED(status));
        if (is_entering_real_call(thread) && --trial->calls_left == 0)
            break;
        CHECK_EQ(ptrace(PTRACE_SYSCALL, thread, NULL, NULL), 0);
    }
    CHECK_EQ(kill(trial->victim.pid, trial->fate == KILLED ? SIGKILL : SIGSTOP), 0);
}

static void dial(void *argument)
{
    struct trial *trial = argument;
    struct flow_queue flows;
    struct stream stream;

    flow_queue_open(&flows, trial->runtime, LONGEST);
    trial->cause = flow_queue_connect(&flows, trial->victim.board->plan.address, &stream);
    if (trial->cause == 0) {
        stream.limit = ROUND;
        UNTIL(stream_has_ended(&stream), {
            flow_queue_step(&flows, GLANCE_NS);
            trial->played = stream_is_done(&stream);
        });
        trial->cause = stream.import_error ? stream.import_error : stream.cause;
    }
    flow_queue_close(&flows);
}

/* Returns whether the call came before the end of the first round. */
static bool strike(struct survivor *survivor, struct trial *trial, enum role role, enum fate fate,
                   uint32_t call)
{
    *trial = (struct trial){.victim = survivor_victim(survivor, (struct plan){role, true, .shares = true}),
                            .fate = fate,
                            .calls_left = call,
                            .runtime = survivor->flows.end.runtime};
    worker_start(&trial->tracer, trace, trial);
    UNTIL(trial->traced, (void)0);
    victim_grant(trial->victim, MAY_CONNECT);
    if (role == TARGET)
        worker_start(&trial->dialer, dial, trial);
    UNTIL(trial->tracer.finished, survivor_serve(survivor));
    worker_join(&trial->tracer, NULL);
    if (fate != KILLED) {
        int status;

        CHECK_EQ(waitpid(trial->victim.pid, &status, WUNTRACED), trial->victim.pid);
        CHECK(WIFSTOPPED(status));
    }
    survivor_serve(survivor);
    return trial->calls_left == 0;
}

static void await_dialer(struct survivor *survivor, struct trial *trial)
{
    if (trial->victim.board->plan.role == TARGET) {
        UNTIL(trial->dialer.finished, survivor_serve(survivor));
        worker_join(&trial->dialer, NULL);
        CHECK(trial->cause < 0);
    }
}

static uint32_t kill_or_pause(struct survivor *survivor, enum role role, enum fate fate)
{
    struct trial trial;
    uint32_t call = 0;

    for (bool was_within = true; was_within;) {
        CHECK(++call < CALLS_MAX);
        was_within = strike(survivor, &trial, role, fate, call);
        if (fate == PAUSED) {
            CHECK_EQ(kill(trial.victim.pid, SIGCONT), 0);
            UNTIL(has_played(&trial), survivor_serve(survivor));
        }
        victim_kill(trial.victim);
        await_dialer(survivor, &trial);
        UNTIL(!survivor->flows.targets, survivor_serve(survivor));
        victim_forget(trial.victim);
    }
    return call - 1;
}

static uint32_t freeze(struct survivor *survivor, enum role role)
{
    static struct trial trials[CALLS_MAX];
    uint32_t count = 0;

    for (bool was_within = true; was_within; count++) {
        CHECK(count < CALLS_MAX);
        was_within = strike(survivor, &trials[count], role, FROZEN, count + 1);
    }
    for (uint32_t i = 0; i < count; i++) {
        await_dialer(survivor, &trials[i]);
        CHECK(role == INITIATOR || trials[i].cause == -ETIMEDOUT || trials[i].cause == -EHOSTDOWN);
        victim_forget(trials[i].victim);
    }
    /* Everything must come back while they still exist. */
    survivor_close(survivor);
    for (uint32_t i = 0; i < count; i++)
        victim_kill(trials[i].victim);
    return count - 1;
}

void strike_at_each_system_call(enum role role)
{
    const int64_t timeout_ns = 3 * PEAL_SECOND / 2;
    struct survivor survivor;

    survivor_open(&survivor, (struct peal_config){.connect_timeout_ns = PATIENCE_NS}, LONGEST);
    survivor.flows.exposure = SHARED_REGION;
    const uint32_t killed = kill_or_pause(&survivor, role, KILLED);
    const uint32_t paused = kill_or_pause(&survivor, role, PAUSED);
    survivor_close(&survivor);

    survivor_open(&survivor,
                  (struct peal_config){.connect_timeout_ns = timeout_ns, .peer_timeout_ns = timeout_ns},
                  LONGEST);
    survivor.flows.exposure = SHARED_REGION;
    const uint32_t frozen = freeze(&survivor, role);
    CHECK(killed > 10 && paused > 10 && frozen > 10);
    printf("ok: %s: killed at %u, paused at %u, frozen at %u\n", check_context, killed, paused, frozen);
}
