/* Starts and joins second threads and processes. */
#include "tests/support/concurrent.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void *worker_main(void *argument)
{
    struct worker *worker = argument;

    worker->run(worker->argument);
    atomic_store(&worker->finished, true);
    return NULL;
}

void worker_start(struct worker *worker, void (*run)(void *argument), void *argument)
{
    worker->run = run;
    worker->argument = argument;
    atomic_init(&worker->finished, false);
    CHECK_EQ(pthread_create(&worker->thread, NULL, worker_main, worker), 0);
}

void worker_join(struct worker *worker, struct end *end)
{
    if (end)
        AWAIT(atomic_load(&worker->finished), end_step(end));
    CHECK_EQ(pthread_join(worker->thread, NULL), 0);
}

pid_t child_start(void (*run)(void *argument), void *argument)
{
    const pid_t child = fork();

    CHECK(child >= 0);
    if (child == 0) {
        CHECK_EQ(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
        run(argument);
        _exit(0);
    }
    return child;
}

int child_join(pid_t child)
{
    int status;

    CHECK_EQ(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}
