/* Starts a group through PMIx, on the calling thread. It uses libpeal as any application would. */
#include <peal/pmix.h>

#include <errno.h>
#include <limits.h>
#include <pmix.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A launcher may keep the first value of a key for good, so each group has its own. */
static atomic_uint groups_started;

struct job {
    pmix_proc_t self;
    uint32_t ranks;
    char key[32];
};

static int fail(const char *call, pmix_status_t status)
{
    char text[256];

    snprintf(text, sizeof text, "%s failed: %s", call, PMIx_Error_string(status));
    return peal_set_error(status == PMIX_ERR_TIMEOUT ? -ETIMEDOUT : -EIO, text);
}

static pmix_proc_t process_of(const struct job *job, pmix_rank_t rank)
{
    pmix_proc_t process = job->self;

    process.rank = rank;
    return process;
}

static int count_ranks(struct job *job)
{
    const pmix_proc_t all = process_of(job, PMIX_RANK_WILDCARD);
    pmix_value_t *value = NULL;
    pmix_status_t status = PMIx_Get(&all, PMIX_JOB_SIZE, NULL, 0, &value);

    if (status == PMIX_SUCCESS) {
        status = value->type == PMIX_UINT32 ? PMIX_SUCCESS : PMIX_ERR_TYPE_MISMATCH;
        job->ranks = value->data.uint32;
        PMIX_VALUE_RELEASE(value);
    }
    return status == PMIX_SUCCESS ? 0 : fail("PMIx_Get() of the job's size", status);
}

static int publish(const struct job *job, const void *mine, size_t length)
{
    pmix_value_t value = {.type = PMIX_BYTE_OBJECT, .data.bo = {(char *)mine, length}};
    pmix_status_t status = PMIx_Put(PMIX_GLOBAL, job->key, &value);

    if (status != PMIX_SUCCESS)
        return fail("PMIx_Put()", status);
    status = PMIx_Commit();
    return status == PMIX_SUCCESS ? 0 : fail("PMIx_Commit()", status);
}

static int fence(const struct job *job, int64_t timeout_ns)
{
    const pmix_proc_t all = process_of(job, PMIX_RANK_WILDCARD);
    /* To PMIx, no seconds is no limit. */
    const int64_t seconds = timeout_ns < 0 ? 0 : (timeout_ns - 1) / PEAL_SECOND + 1;
    const pmix_info_t directives[] = {
        {.key = PMIX_COLLECT_DATA, .value = {.type = PMIX_BOOL, .data.flag = true}},
        {.key = PMIX_TIMEOUT,
         .value = {.type = PMIX_INT, .data.integer = seconds > INT_MAX ? 0 : (int)seconds}},
    };
    const pmix_status_t status = PMIx_Fence(&all, 1, directives, sizeof directives / sizeof *directives);

    return status == PMIX_SUCCESS ? 0 : fail("PMIx_Fence()", status);
}

static int fetch(const struct job *job, pmix_rank_t rank, void *place, size_t length)
{
    const pmix_proc_t process = process_of(job, rank);
    pmix_value_t *value = NULL;
    pmix_status_t status = PMIx_Get(&process, job->key, NULL, 0, &value);

    if (status == PMIX_SUCCESS) {
        if (value->type == PMIX_BYTE_OBJECT && value->data.bo.size == length)
            memcpy(place, value->data.bo.bytes, length);
        else
            status = PMIX_ERR_TYPE_MISMATCH;
        PMIX_VALUE_RELEASE(value);
    }
    return status == PMIX_SUCCESS ? 0 : fail("PMIx_Get() of a rank's address", status);
}

static int allgather(const void *mine, void *all, size_t length, int64_t timeout_ns, void *context)
{
    struct job *job = context;

    snprintf(job->key, sizeof job->key, "peal.group.%u", atomic_fetch_add(&groups_started, 1));

    int result = publish(job, mine, length);
    if (result == 0)
        result = fence(job, timeout_ns);
    for (uint32_t rank = 0; result == 0 && rank < job->ranks; rank++)
        result = fetch(job, rank, (uint8_t *)all + rank * length, length);
    return result;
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
    union options options;
    struct job job = {0};
    int result = read_options(&options, given);

    if (result < 0)
        return result;
    /* Without a launcher, PMIx would make this process a job of one. */
    if (!getenv("PMIX_NAMESPACE"))
        return peal_set_error(-ENOTCONN,
                              "no PMIx launcher started this process: use mpirun or srun --mpi=pmix");

    const pmix_status_t status = PMIx_Init(&job.self, NULL, 0);
    result = status == PMIX_SUCCESS ? count_ranks(&job) : fail("PMIx_Init()", status);
    if (result == 0) {
        options.known.rank = job.self.rank;
        options.known.ranks = job.ranks;
        options.known.allgather = allgather;
        options.known.context = &job;
        result = peal_group_open(runtime, &options.known, group);
    }
    /* One that cannot reach its server has started all the same. */
    if (status == PMIX_SUCCESS || status == PMIX_ERR_UNREACH)
        PMIx_Finalize(NULL, 0);
    return result;
}
