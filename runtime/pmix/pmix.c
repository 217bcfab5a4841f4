/*
 * Starts a group through PMIx. It uses libpeal as any application would.
 *
 * Every PMIx call may wait for a server, few take a timeout, and a launcher may ignore those that do. So they
 * run on a thread of their own, which the caller waits for only until its deadline.
 */
#include <peal/pmix.h>

#include <errno.h>
#include <pmix.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "ring/base/cancel.h"

#define DEFAULT_TIMEOUT_NS (60 * PEAL_SECOND) /* as peal_group_open() has it */
#define LONGEST_TIMEOUT_NS (INT32_MAX * PEAL_SECOND)
#define FINALIZE_NS (3 * PEAL_SECOND) /* for PMIx_Finalize() */

/* A launcher may keep the first value of a key for good, so each group has its own. */
static atomic_uint groups_started;

/* In the order in which they are taken. */
enum step {
    STEP_NONE,
    STEP_START,
    STEP_EXCHANGE,
    STEP_FINISH,
};

/* The thread may outlive the call, so whichever of the two finishes last frees the job. */
struct job {
    pthread_mutex_t lock; /* for the next four */
    pthread_cond_t changed;
    enum step asked;
    enum step done;
    int holders;

    /* The thread's while it takes a step, and otherwise the caller's. */
    int64_t deadline_ns;
    _Atomic(const char *) call; /* the latest PMIx call, for messages */
    pmix_status_t status;
    pmix_proc_t self;
    uint32_t ranks;
    char key[32];
    uint8_t *values; /* one for each rank */
    size_t length;   /* of one rank's value */
};

static int64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * PEAL_SECOND + now.tv_nsec;
}

static pmix_proc_t process_of(const struct job *job, pmix_rank_t rank)
{
    pmix_proc_t process = job->self;

    process.rank = rank;
    return process;
}

static pmix_status_t count_ranks(struct job *job)
{
    const pmix_proc_t all = process_of(job, PMIX_RANK_WILDCARD);
    pmix_value_t *value = NULL;

    job->call = "PMIx_Get() of the job's size";
    pmix_status_t status = PMIx_Get(&all, PMIX_JOB_SIZE, NULL, 0, &value);
    if (status == PMIX_SUCCESS) {
        status = value->type == PMIX_UINT32 && value->data.uint32 > job->self.rank ? PMIX_SUCCESS
                                                                                   : PMIX_ERR_TYPE_MISMATCH;
        job->ranks = value->data.uint32;
        PMIX_VALUE_RELEASE(value);
    }
    return status;
}

static char *value_of(const struct job *job, pmix_rank_t rank)
{
    return (char *)job->values + rank * job->length;
}

static pmix_status_t publish(struct job *job)
{
    pmix_value_t value = {.type = PMIX_BYTE_OBJECT, .data.bo = {value_of(job, job->self.rank), job->length}};

    job->call = "PMIx_Put()";
    const pmix_status_t status = PMIx_Put(PMIX_GLOBAL, job->key, &value);
    if (status != PMIX_SUCCESS)
        return status;
    job->call = "PMIx_Commit()";
    return PMIx_Commit();
}

/* A launcher that heeds the timeout lets the thread end. To PMIx, no seconds is no limit. */
static pmix_status_t fence(struct job *job)
{
    const pmix_proc_t all = process_of(job, PMIX_RANK_WILDCARD);
    const int64_t left_ns = job->deadline_ns - now_ns();
    const int64_t seconds = left_ns > LONGEST_TIMEOUT_NS / 2 ? 0
                            : left_ns > 0                    ? left_ns / PEAL_SECOND + 1
                                                             : 1;
    const pmix_info_t directives[] = {
        {.key = PMIX_COLLECT_DATA, .value = {.type = PMIX_BOOL, .data.flag = true}},
        {.key = PMIX_TIMEOUT, .value = {.type = PMIX_INT, .data.integer = (int)seconds}},
    };

    job->call = "PMIx_Fence()";
    return PMIx_Fence(&all, 1, directives, sizeof directives / sizeof *directives);
}

static pmix_status_t fetch(struct job *job, pmix_rank_t rank)
{
    const pmix_proc_t process = process_of(job, rank);
    pmix_value_t *value = NULL;

    job->call = "PMIx_Get() of a rank's address";
    pmix_status_t status = PMIx_Get(&process, job->key, NULL, 0, &value);
    if (status == PMIX_SUCCESS) {
        if (value->type == PMIX_BYTE_OBJECT && value->data.bo.size == job->length)
            memcpy(value_of(job, rank), value->data.bo.bytes, job->length);
        else
            status = PMIX_ERR_TYPE_MISMATCH;
        PMIX_VALUE_RELEASE(value);
    }
    return status;
}

static pmix_status_t exchange(struct job *job)
{
    pmix_status_t status = publish(job);

    if (status == PMIX_SUCCESS)
        status = fence(job);
    for (uint32_t rank = 0; status == PMIX_SUCCESS && rank < job->ranks; rank++)
        status = fetch(job, rank);
    return status;
}

static void let_go(struct job *job)
{
    pthread_mutex_lock(&job->lock);
    const bool is_last = --job->holders == 0;
    pthread_mutex_unlock(&job->lock);
    if (!is_last)
        return;
    pthread_cond_destroy(&job->changed);
    pthread_mutex_destroy(&job->lock);
    free(job->values);
    free(job);
}

/* Reports a step, and gives the next that is asked for. */
static enum step report(struct job *job, enum step step, pmix_status_t status)
{
    pthread_mutex_lock(&job->lock);
    job->status = status;
    job->done = step;
    pthread_cond_broadcast(&job->changed);
    while (step != STEP_FINISH && job->asked <= step)
        pthread_cond_wait(&job->changed, &job->lock);
    const enum step next = job->asked;
    pthread_mutex_unlock(&job->lock);
    return next;
}

static void *take_steps(void *argument)
{
    struct job *job = argument;

    pthread_setname_np(pthread_self(), "peal-pmix");
    const pmix_status_t status = PMIx_Init(&job->self, NULL, 0);
    if (report(job, STEP_START, status == PMIX_SUCCESS ? count_ranks(job) : status) == STEP_EXCHANGE)
        report(job, STEP_EXCHANGE, exchange(job));
    /* A client that cannot reach its server has been initialized all the same. */
    if (status == PMIX_SUCCESS || status == PMIX_ERR_UNREACH)
        PMIx_Finalize(NULL, 0);
    report(job, STEP_FINISH, PMIX_SUCCESS);
    let_go(job);
    return NULL;
}

/* Has the thread take a step, and says whether it did in time. */
static bool ask(struct job *job, enum step step, int64_t deadline_ns)
{
    const struct timespec until = {deadline_ns / PEAL_SECOND, deadline_ns % PEAL_SECOND};

    pthread_mutex_lock(&job->lock);
    job->asked = step;
    pthread_cond_broadcast(&job->changed);
    while (job->done < step && pthread_cond_timedwait(&job->changed, &job->lock, &until) == 0)
        continue;
    const bool is_done = job->done >= step;
    pthread_mutex_unlock(&job->lock);
    return is_done;
}

static int take_step(struct job *job, enum step step)
{
    const bool is_done = ask(job, step, job->deadline_ns);
    char text[256];

    if (!is_done) {
        snprintf(text, sizeof text,
                 "%s did not return within timeout_ns: a rank is missing, or the launcher is stuck",
                 job->call);
        return peal_set_error(-ETIMEDOUT, text);
    }
    if (job->status == PMIX_SUCCESS)
        return 0;
    snprintf(text, sizeof text, "%s failed: %s", job->call, PMIx_Error_string(job->status));
    return peal_set_error(job->status == PMIX_ERR_TIMEOUT ? -ETIMEDOUT : -EIO, text);
}

static int allgather(const void *mine, void *all, size_t length, int64_t timeout_ns, void *context)
{
    struct job *job = context;

    (void)timeout_ns; /* it is what is left until the job's deadline */
    snprintf(job->key, sizeof job->key, "peal.group.%u", atomic_fetch_add(&groups_started, 1));
    job->length = length;
    if (!(job->values = calloc(job->ranks, length)))
        return peal_set_error(-ENOMEM, "no memory for the addresses of the ranks");
    memcpy(value_of(job, job->self.rank), mine, length);

    const int result = take_step(job, STEP_EXCHANGE);
    if (result == 0)
        memcpy(all, job->values, job->ranks * length);
    return result;
}

/* Gives NULL if there is no memory or no thread. The thread takes no signal. */
static struct job *job_start(int64_t timeout_ns)
{
    struct job *job = calloc(1, sizeof *job);
    pthread_condattr_t monotonic;
    pthread_t thread;
    sigset_t all;
    sigset_t before;

    if (!job)
        return NULL;
    job->holders = 2;
    job->call = "PMIx_Init()";
    job->deadline_ns =
        now_ns() + (timeout_ns < 0 || timeout_ns > LONGEST_TIMEOUT_NS ? LONGEST_TIMEOUT_NS : timeout_ns);
    pthread_mutex_init(&job->lock, NULL);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&job->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int cause = pthread_create(&thread, NULL, take_steps, job);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause == 0) {
        pthread_detach(thread);
        return job;
    }
    job->holders = 1;
    let_go(job);
    return NULL;
}

/* The caller's struct may be shorter or longer than ours. libpeal judges what lies beyond. */
union options {
    struct peal_group_options known;
    uint8_t bytes[4096];
};

static int read_options(union options *options, const struct peal_group_options *given)
{
    const struct peal_group_options *known = &options->known;

    memset(options, 0, sizeof *options);
    if (given && (given->size < sizeof given->size || given->size > sizeof *options))
        return peal_set_error(-EINVAL,
                              "set the size field of a struct peal_group_options to sizeof the struct");
    if (given)
        memcpy(options, given, given->size);
    if (known->size < sizeof *known)
        options->known.size = sizeof *known;
    if (known->rank || known->ranks || known->hosts || known->allgather)
        return peal_set_error(-EINVAL,
                              "the launcher gives rank, ranks and allgather: leave them and hosts out");
    return 0;
}

int peal_pmix_group_open(struct peal_runtime *runtime, const struct peal_group_options *given,
                         struct peal_group **group)
{
    PUT_OFF_CANCELLATION();
    union options options;
    int result = read_options(&options, given);

    if (result < 0)
        return result;
    /* Only libpeal can tell whether this is a handler, and it checks that before its arguments. */
    if (peal_group_open(runtime, NULL, group) == -EDEADLK)
        return -EDEADLK;
    /* Without a launcher, PMIx would make this process a job of one. */
    if (!getenv("PMIX_NAMESPACE"))
        return peal_set_error(-ENOTCONN,
                              "no PMIx launcher started this process: use mpirun or srun --mpi=pmix");

    struct job *job = job_start(options.known.timeout_ns ? options.known.timeout_ns : DEFAULT_TIMEOUT_NS);
    if (!job)
        return peal_set_error(-ENOMEM, "no memory, or no thread, for the calls of PMIx");
    if ((result = take_step(job, STEP_START)) == 0) {
        const int64_t left_ns = job->deadline_ns - now_ns();
        options.known.rank = job->self.rank;
        options.known.ranks = job->ranks;
        options.known.allgather = allgather;
        options.known.context = job;
        options.known.timeout_ns = left_ns > 0 ? left_ns : 1;
        result = peal_group_open(runtime, &options.known, group);
    }

    const int64_t finalize_by_ns = now_ns() + FINALIZE_NS;
    ask(job, STEP_FINISH, finalize_by_ns < job->deadline_ns ? finalize_by_ns : job->deadline_ns);
    let_go(job);
    return result;
}
