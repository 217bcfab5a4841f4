/* Starts a turn's processes and collects their reading, on the main thread; and serves the plays in them. */
#include "perf/bench/trial/trial.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TIMEOUT_S = 120,
    PARTS = 2,
};

/* The first to end the turn has the cause: the other part only fails for want of it. */
_Noreturn static void end_trial(const struct trial *trial, char *text, const char *format, va_list arguments)
{
    if (atomic_flag_test_and_set(&trial->shared->has_failed))
        _exit(STATUS_OK);
    vsnprintf(text, REASON_BYTES, format, arguments);
    _exit(STATUS_FAILED);
}

void trial_fail(const struct trial *trial, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    end_trial(trial, trial->shared->failure, format, arguments);
}

void trial_absent(const struct trial *trial, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    end_trial(trial, trial->shared->measurement.absence, format, arguments);
}

void trial_label(const struct trial *trial, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (!trial->responds)
        vsnprintf(trial->shared->measurement.label, sizeof trial->shared->measurement.label, format,
                  arguments);
    va_end(arguments);
}

size_t trial_exchange(const struct trial *trial, const void *ours, size_t length, void *theirs,
                      size_t capacity)
{
    ssize_t received = -1;

    if (send(trial->socket, ours, length, MSG_NOSIGNAL) >= 0)
        received = recv(trial->socket, theirs, capacity, 0);
    if (received <= 0)
        trial_fail(trial, "one of its processes has gone");
    return (size_t)received;
}

void trial_barrier(const struct trial *trial)
{
    char byte = 0;

    if (trial->socket >= 0)
        trial_exchange(trial, &byte, 1, &byte, 1);
}

/* Under a real-time policy, two spinning threads would keep a library's own from ever running. */
static void step_below_helpers(void)
{
    struct sched_param scheduling;

    if (sched_getparam(0, &scheduling) == 0 && scheduling.sched_priority > 1) {
        scheduling.sched_priority--;
        sched_setparam(0, &scheduling);
    }
}

void trial_begin(const struct trial *trial)
{
    step_below_helpers();
    if (cores_pin(&trial->setup->cores, trial->responds))
        trial_fail(trial, "%s", reason());
    trial_barrier(trial);
}

static const struct driver *load_driver(const struct trial *trial)
{
    const struct peer *peer = trial->contender->peer;
    char program[PATH_MAX], path[2 * PATH_MAX];

    if (!realpath("/proc/self/exe", program))
        trial_fail(trial, "cannot find the program's own folder: %s", strerror(errno));
    snprintf(path, sizeof path, "%.*s/peers/%s.so", (int)(strrchr(program, '/') - program), program,
             peer->module);
    if (access(path, F_OK) != 0)
        trial_absent(trial, "%s", peer->advice);
    void *module = dlopen(path, RTLD_NOW);

    if (!module)
        trial_absent(trial, "%s; %s", dlerror(), peer->advice);
    const struct driver *driver = dlsym(module, trial->contender->symbol);

    if (!driver)
        trial_fail(trial, "%s", dlerror());
    return driver;
}

_Noreturn static void run_process(struct trial *trial)
{
    const struct contender *contender = trial->contender;
    char settings[REASON_BYTES];

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(TIMEOUT_S);
    snprintf(settings, sizeof settings, "%s", contender->environment ? contender->environment : "");
    for (char *rest = settings; rest && *rest;)
        putenv(strsep(&rest, " "));
    const struct driver *driver = contender->peer ? load_driver(trial) : contender->driver;

    if (!driver->respond)
        trial->socket = -1;
    if (!trial->responds)
        driver->initiate(trial);
    else if (driver->respond)
        driver->respond(trial);
    trial_barrier(trial); /* or the other might see its peer die */
    _exit(STATUS_OK);
}

/* A part would spin for good on one that has failed, so the first failure ends both. */
static int await_processes(pid_t *parts)
{
    int first_failure = 0, result;

    for (pid_t ended; (ended = wait(&result)) > 0;) {
        for (size_t i = 0; i < PARTS; i++) {
            if (parts[i] == ended)
                parts[i] = -1;
            else if (parts[i] > 0 && result != 0)
                kill(parts[i], SIGKILL);
        }
        first_failure = first_failure ? first_failure : result;
    }
    return first_failure;
}

static enum status run_processes(struct trial *trial, const int *sockets)
{
    pid_t parts[PARTS] = {-1, -1};

    for (size_t i = 0; i < PARTS; i++) {
        trial->responds = i == 1;
        trial->socket = sockets[i];
        if ((parts[i] = fork()) == 0)
            run_process(trial);
        if (parts[i] < 0)
            return fail("cannot start a process: %s", strerror(errno));
    }
    const int result = await_processes(parts);

    if (result == 0 || trial->shared->measurement.absence[0])
        return STATUS_OK;
    if (WIFSIGNALED(result) && WTERMSIG(result) == SIGALRM)
        return fail("a turn did not end in %d seconds", TIMEOUT_S);
    if (WIFSIGNALED(result))
        return fail("%s", strsignal(WTERMSIG(result)));
    return fail("%s", trial->shared->failure[0] ? trial->shared->failure : "one of its processes gave up");
}

enum status trial_run(const struct contender *contender, const struct setup *setup,
                      struct measurement *measurement)
{
    struct shared *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    int sockets[PARTS];
    enum status status;

    if (shared == MAP_FAILED)
        return fail("cannot map memory for a turn: %s", strerror(errno));
    shared->sent = UINT64_MAX;
    fflush(stdout);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) == 0) {
        status = run_processes(&(struct trial){setup, contender, .shared = shared}, sockets);
        close(sockets[0]);
        close(sockets[1]);
    } else {
        status = fail("cannot make a socket pair: %s", strerror(errno));
    }
    *measurement = shared->measurement;
    munmap(shared, sizeof *shared);
    return status;
}
