/* Starts a trial's processes and collects their measurement; and in those processes, serves the drivers. */
#include "perf/bench/trial/trial.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TIMEOUT_S = 120,
    PROCESSES = 2,
};

static const double warmup_share = 0.25; /* of the measured time */

struct trial trial;

/* The first process to end the trial has the cause: the other only fails for want of it. */
_Noreturn static void end_trial(char report[static REASON_BYTES], const char *why)
{
    if (atomic_flag_test_and_set(&trial.shared->has_ended))
        _exit(STATUS_OK);
    snprintf(report, REASON_BYTES, "%s", why);
    _exit(STATUS_FAILED);
}

static void report_failure(void)
{
    end_trial(trial.shared->failure, reason());
}

void trial_absent(const char *why)
{
    end_trial(trial.shared->measurement.absence, why);
}

void trial_label(struct text label)
{
    if (!trial.responds)
        snprintf(trial.shared->measurement.label, LABEL_BYTES, "%.*s", LABEL_BYTES - 1, label.text);
}

size_t trial_exchange(const void *ours, size_t length, void *theirs, size_t capacity)
{
    const ssize_t received =
        send(trial.socket, ours, length, MSG_NOSIGNAL) < 0 ? -1 : recv(trial.socket, theirs, capacity, 0);

    if (received <= 0)
        die("one of its processes has gone");
    return (size_t)received;
}

static void barrier(void)
{
    char byte = 0;

    if (trial.socket >= 0)
        trial_exchange(&byte, 1, &byte, 1);
}

void trial_begin(void)
{
    struct sched_param scheduling;

    /* Under a real-time policy, two threads spinning at full priority would starve a library's threads. */
    if (sched_getparam(0, &scheduling) == 0 && scheduling.sched_priority > 1) {
        scheduling.sched_priority--;
        sched_setparam(0, &scheduling);
    }
    if (cores_pin(&trial.setup->cores, trial.responds))
        exit_failed();
    barrier();
}

bool trial_next_phase(bool times_trips)
{
    struct meter *meter = &trial.meter;

    for (enum phase phase = 0; meter->phases_begun == 0 && phase < PHASES; phase++) {
        meter->limits[phase] = (struct limit){UINT64_MAX, trial.setup->trial_s * 1e9 *
                                                              (phase == PHASE_WARMUP ? warmup_share : 1)};
        meter->histograms[phase] = times_trips ? allocate(1, sizeof(struct histogram)) : NULL;
    }
    if (meter_next_phase(meter, clock_ticks()))
        return true;
    if (times_trips)
        trial.shared->measurement.round_trip = *meter->histogram;
    else
        trial.shared->measurement.ops_per_s = meter_ops_per_s(meter);
    return false;
}

static const struct driver *load_driver(const struct peer *peer, const char *symbol)
{
    char program[PATH_MAX];

    if (!realpath("/proc/self/exe", program))
        die("cannot find the program's own folder: %s", strerror(errno));
    const struct text path =
        text_of("%.*s/peers/%s.so", (int)(strrchr(program, '/') - program), program, peer->module);

    if (access(path.text, F_OK) != 0)
        trial_absent(peer->advice);
    void *module = dlopen(path.text, RTLD_NOW);

    if (!module)
        trial_absent(text_of("%s; %s", dlerror(), peer->advice).text);
    const struct driver *driver = dlsym(module, symbol);

    if (!driver)
        die("%s", dlerror());
    return driver;
}

_Noreturn static void run_process(const struct contender *contender)
{
    struct text variables = text_of("%s", contender->environment ? contender->environment : "");

    exit_hook = report_failure;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(TIMEOUT_S);
    for (char *rest = variables.text; rest && *rest;)
        putenv(strsep(&rest, " "));
    const struct driver *driver =
        contender->peer ? load_driver(contender->peer, contender->symbol) : contender->driver;

    if (!driver->respond)
        trial.socket = -1;
    if (!trial.responds)
        driver->initiate();
    else if (driver->respond)
        driver->respond();
    barrier(); /* or the other process might see its peer die */
    _exit(STATUS_OK);
}

/* A process would spin for good on one that has failed, so the first failure ends both. */
static int await_processes(pid_t processes[static PROCESSES])
{
    int first_failure = 0, result;

    for (pid_t ended; (ended = wait(&result)) > 0;) {
        for (size_t i = 0; i < PROCESSES; i++) {
            if (processes[i] == ended)
                processes[i] = -1;
            else if (processes[i] > 0 && result != 0)
                kill(processes[i], SIGKILL);
        }
        first_failure = first_failure ? first_failure : result;
    }
    return first_failure;
}

enum status trial_run(const struct contender *contender, const struct setup *setup,
                      struct measurement *measurement)
{
    struct shared *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    pid_t processes[PROCESSES];
    int sockets[PROCESSES];
    enum status status = STATUS_OK;

    if (shared == MAP_FAILED || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0)
        die("cannot prepare a trial: %s", strerror(errno));
    shared->sent = UINT64_MAX;
    fflush(stdout);
    for (size_t i = 0; i < PROCESSES; i++) {
        trial = (struct trial){setup, contender, shared, .responds = i == 1, .socket = sockets[i]};
        if ((processes[i] = fork()) < 0)
            die("cannot start a process: %s", strerror(errno));
        if (processes[i] == 0)
            run_process(contender);
    }
    const int result = await_processes(processes);

    if (result != 0 && !shared->measurement.absence[0])
        status = !WIFSIGNALED(result)
                     ? fail("%s", shared->failure[0] ? shared->failure : "one of its processes gave up")
                 : WTERMSIG(result) == SIGALRM ? fail("the trial did not end in %d seconds", TIMEOUT_S)
                                               : fail("%s", strsignal(WTERMSIG(result)));
    *measurement = shared->measurement;
    close(sockets[0]);
    close(sockets[1]);
    munmap(shared, sizeof *shared);
    return status;
}
