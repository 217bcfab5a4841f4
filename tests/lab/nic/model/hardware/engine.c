/* The NIC's own thread, the pass that it repeats, and the lock that every other thread shares with it. */
#include "tests/lab/nic/model/model.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    SPIN_NS = 5000, /* long enough for a thread on another core to answer a CQE with a request */
    SHORTEST_SLEEP_NS = 10000,
    LONGEST_SLEEP_NS = 500000,
    TIME_SLICE_NS = 100000,
    NAP_NS = 200000,
};

struct nic nic = {.qps = TAILQ_HEAD_INITIALIZER(nic.qps), .awake = TAILQ_HEAD_INITIALIZER(nic.awake)};

/* Whoever waits for the lock holds the turnstile, so a busy engine cannot take the lock twice running. */
static pthread_mutex_t turnstile = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool locked __attribute__((tls_model("initial-exec")));

static pthread_t thread;
static sem_t started;
static bool stopping;
static cpu_set_t process_cpus;

/*
 * ThreadSanitizer cannot see the barriers in libmlx5 that order a device's accesses with the program's. It
 * sees no real device's accesses either, so these hide ours. They exist only in a program that it watches.
 */
__attribute__((weak)) void AnnotateIgnoreWritesBegin(const char *file, int line);
__attribute__((weak)) void AnnotateIgnoreWritesEnd(const char *file, int line);

void nic_lock(void)
{
    pthread_mutex_lock(&turnstile);
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&turnstile);
    locked = true;
    if (AnnotateIgnoreWritesBegin)
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
}

void nic_unlock(void)
{
    if (AnnotateIgnoreWritesEnd)
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    locked = false;
    pthread_mutex_unlock(&lock);
}

/* For a command that blocks. Any object may be gone afterwards. */
void nic_nap(void)
{
    nic_unlock();
    nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    nic_lock();
}

bool nic_locked_by_this_thread(void)
{
    return locked;
}

void nic_lock_for_fork(void)
{
    pthread_mutex_lock(&turnstile);
    pthread_mutex_lock(&lock);
}

void nic_unlock_after_fork(void)
{
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&turnstile);
}

uint64_t clock_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

bool engine_pass(struct pass pass)
{
    bool moved = false;
    if (!nic.node)
        return false;

    for (struct cq *cq = LIST_FIRST(&nic.cqs); cq; cq = LIST_NEXT(cq, link))
        if (!cq->object.context->dead)
            moved |= cq_watch_arm_record(cq);

    disorder_begin_pass(&pass);
    rest_call_roll(&pass);
    /* Responders run first, so that what they put off in one pass stays undone until the next. */
    for (struct qp *qp = TAILQ_FIRST(&nic.awake); qp; qp = TAILQ_NEXT(qp, awake_link))
        if (!qp->object.context->dead)
            moved |= responder_run(qp);
    moved |= fabric_receive();
    for (struct qp *qp = TAILQ_FIRST(&nic.awake); qp; qp = TAILQ_NEXT(qp, awake_link))
        if (!qp->object.context->dead)
            moved |= requester_run(qp, &pass);
    moved |= nic.settings.efa && efa_pass(&pass);
    moved |= fabric_flush();
    /* A step brings what is put off nearer. The NIC's own thread may as well sleep until then. */
    return moved || (pass.expires_timers && disorder_is_waiting());
}

/*
 * Every core may be taken by a thread that spins. Yielding to one would cost its whole time slice, whereas a
 * sleeper with a short slice preempts it on waking. Each request here is a hint that the kernel may refuse.
 */
static void ask_for_prompt_scheduling(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } scheduling = {.size = sizeof scheduling, .policy = SCHED_OTHER, .runtime_ns = TIME_SLICE_NS};

    syscall(SYS_sched_setattr, 0, &scheduling, 0);
    prctl(PR_SET_TIMERSLACK, 1UL);
    sched_setaffinity(0, sizeof process_cpus, &process_cpus);
}

static void *run(void *unused)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    prctl(PR_SET_NAME, "software-nic");
    ask_for_prompt_scheduling();
    sem_post(&started);

    for (uint64_t moved_at_ns = clock_now_ns();;) {
        nic_lock();
        uint64_t now_ns = clock_now_ns();
        clock_publish();
        bool stop = stopping;
        bool paused = nic.paused;
        bool moved = !stop && !paused && engine_pass((struct pass){.now_ns = now_ns, .budget = UINT_MAX});
        nic_unlock();

        uint64_t idle_ns = now_ns - moved_at_ns;
        if (stop)
            return unused;
        if (moved)
            moved_at_ns = clock_now_ns();
        else if (paused)
            nanosleep(&(struct timespec){.tv_nsec = LONGEST_SLEEP_NS}, NULL);
        else if (idle_ns > SPIN_NS)
            fabric_wait(MIN(SHORTEST_SLEEP_NS + idle_ns / 16, LONGEST_SLEEP_NS));
    }
}

int engine_start(void)
{
    nic_lock();
    stopping = false;
    int error = fabric_join();
    nic_unlock();
    if (error)
        return error;

    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    sem_init(&started, 0, 0);
    error = pthread_create(&thread, NULL, run, NULL);
    /* A starting thread holds AddressSanitizer's allocator lock, which a fork would leave locked for good. */
    if (!error)
        sem_wait(&started);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);

    if (error) {
        nic_lock();
        fabric_leave();
        nic_unlock();
    }
    return error;
}

void engine_stop(void)
{
    nic_lock();
    stopping = true;
    nic_unlock();
    pthread_join(thread, NULL);

    nic_lock();
    fabric_flush();
    fabric_leave();
    nic_unlock();
}

/* The thread that opens the device may be pinned by then, and the NIC should not inherit that. */
__attribute__((constructor)) static void remember_process_cpus(void)
{
    sched_getaffinity(0, sizeof process_cpus, &process_cpus);
}

/* A program may exit on seeing a CQE, while the pass that wrote it has yet to send the acknowledgement. */
__attribute__((destructor)) static void finish_pass(void)
{
    if (locked)
        return;
    nic_lock();
    nic_unlock();
}
