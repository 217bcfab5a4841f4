/* What peal asks of the kernel about threads. Any thread. */
#include "verbs/os/thread.h"

#include <link.h>
#include <linux/membarrier.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "verbs/base/error.h"

enum {
    STACK_BYTES_MIN = 256 << 10,
};

static int add_thread_locals(struct dl_phdr_info *object, size_t size, void *bytes)
{
    (void)size;
    for (size_t i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == PT_TLS)
            *(size_t *)bytes += object->dlpi_phdr[i].p_memsz + object->dlpi_phdr[i].p_align;
    return 0;
}

/* The default stack may be tiny, and glibc takes the program's thread-local variables out of it. */
static int size_stack(pthread_attr_t *attributes)
{
    size_t least_bytes = STACK_BYTES_MIN;
    size_t default_bytes = 0;

    dl_iterate_phdr(add_thread_locals, &least_bytes);
    pthread_attr_getstacksize(attributes, &default_bytes);
    return pthread_attr_setstacksize(attributes, MAX(default_bytes, least_bytes));
}

/* A fault whose signal is blocked ends the process, bypassing the application's signal handler. */
static void fill_with_all_but_faults(sigset_t *signals)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};

    sigfillset(signals);
    for (size_t i = 0; i < ARRAY_LENGTH(faults); i++)
        sigdelset(signals, faults[i]);
}

static int refuse_thread(const char *name, int cause, bool is_pinned)
{
    const bool is_filtered = is_pinned && (cause == EPERM || cause == ENOSYS);

    errno = cause;
    return refuse_errno("cannot start the thread %s%s", name,
                        cause == EAGAIN ? " (see RLIMIT_NPROC, RLIMIT_AS, the control group's pids.max, and "
                                          "after mlockall() RLIMIT_MEMLOCK)"
                        : is_filtered   ? " (a filter must allow sched_setaffinity, or use direct pollers)"
                                        : "");
}

int thread_start(pthread_t *thread, const char *name, const cpu_set_t *cpus, void *(*run)(void *),
                 void *argument)
{
    pthread_attr_t attributes;
    sigset_t blocked;
    sigset_t before;
    int cause = pthread_attr_init(&attributes);

    if (cause == 0) {
        cause = size_stack(&attributes);
        if (cause == 0 && cpus)
            cause = pthread_attr_setaffinity_np(&attributes, sizeof *cpus, cpus);
        /* The thread inherits the mask, so there is no moment at which it could take a signal. */
        fill_with_all_but_faults(&blocked);
        pthread_sigmask(SIG_SETMASK, &blocked, &before);
        if (cause == 0)
            cause = pthread_create(thread, &attributes, run, argument);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        pthread_attr_destroy(&attributes);
    }
    if (cause != 0)
        return refuse_thread(name, cause, cpus);
    pthread_setname_np(*thread, name);
    return 0;
}

bool membarrier_all_threads(void)
{
    return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0 &&
           syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
}
