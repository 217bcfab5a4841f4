/* A stand-in for PMIx, whose launcher ignores every timeout and stops answering in one call or another. */
#include "tests/support/process/census.h"
#include "tests/support/rig/flow_queue.h"

#include <criterion/criterion.h>
#include <peal/pmix.h>
#include <pmix.h>
#include <stdatomic.h>

#define UNUSED __attribute__((unused))

static _Atomic(const char *) stuck_in;
static atomic_int starts; /* that are not yet finalized */
static pmix_value_t published;

static pmix_status_t answer(const char *call)
{
    for (const char *stuck; (stuck = stuck_in) && strcmp(stuck, call) == 0;)
        test_sleep(PEAL_MILLISECOND);
    return PMIX_SUCCESS;
}

pmix_status_t PMIx_Init(pmix_proc_t *proc, UNUSED pmix_info_t info[], UNUSED size_t ninfo)
{
    *proc = (pmix_proc_t){.nspace = "job"};
    starts++;
    return answer("PMIx_Init()");
}

pmix_status_t PMIx_Finalize(UNUSED const pmix_info_t info[], UNUSED size_t ninfo)
{
    answer("PMIx_Finalize()");
    starts--;
    return PMIX_SUCCESS;
}

pmix_status_t PMIx_Put(UNUSED pmix_scope_t scope, UNUSED const char key[], pmix_value_t *val)
{
    return PMIx_Value_xfer(&published, val);
}

pmix_status_t PMIx_Commit(void)
{
    return answer("PMIx_Commit()");
}

pmix_status_t PMIx_Fence(UNUSED const pmix_proc_t procs[], UNUSED size_t nprocs,
                         UNUSED const pmix_info_t info[], UNUSED size_t ninfo)
{
    return answer("PMIx_Fence()");
}

pmix_status_t PMIx_Get(UNUSED const pmix_proc_t *proc, const char key[], UNUSED const pmix_info_t info[],
                       UNUSED size_t ninfo, pmix_value_t **val)
{
    const bool is_size = strcmp(key, PMIX_JOB_SIZE) == 0;
    const pmix_value_t size = {.type = PMIX_UINT32, .data.uint32 = 1};

    *val = calloc(1, sizeof **val);
    CHECK_EQ(PMIx_Value_xfer(*val, is_size ? &size : &published), PMIX_SUCCESS);
    return answer(is_size ? "PMIx_Get() of the job's size" : "PMIx_Get() of a rank's address");
}

pmix_status_t PMIx_Value_xfer(pmix_value_t *dest, const pmix_value_t *src)
{
    *dest = *src;
    if (src->type == PMIX_BYTE_OBJECT)
        dest->data.bo.bytes = memcpy(malloc(src->data.bo.size), src->data.bo.bytes, src->data.bo.size);
    return PMIX_SUCCESS;
}

static int open_group(struct peal_runtime *runtime, const char *call)
{
    struct peal_group *group;

    check_context = call;
    stuck_in = call;
    setenv("PMIX_NAMESPACE", "job", 1);
    alarm(PATIENCE_NS / PEAL_SECOND);
    return peal_pmix_group_open(runtime, PEAL_GROUP_OPTIONS(.timeout_ns = PEAL_SECOND / 2), &group);
}

static void check_nothing_stays(int64_t threads)
{
    stuck_in = NULL;
    UNTIL(starts == 0 && census_threads() == threads, (void)0);
}

Test(pmix, each_call_that_waits_for_the_launcher_is_given_up_at_the_deadline)
{
    static const char *const calls[] = {"PMIx_Init()", "PMIx_Get() of the job's size", "PMIx_Commit()",
                                        "PMIx_Fence()", "PMIx_Get() of a rank's address"};
    struct peal_runtime *runtime = RUNTIME();
    const int64_t threads = census_threads();

    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        CHECK_REFUSED(open_group(runtime, calls[i]), ETIMEDOUT, calls[i]);
        check_nothing_stays(threads);
    }
    OK(open_group(runtime, "PMIx_Finalize()"));
    check_nothing_stays(threads);
    peal_close(runtime);
}

static atomic_int handlers_result;

static void open_in_handler(UNUSED struct peal_queue *local, UNUSED const struct peal_completion *event,
                            void *runtime)
{
    handlers_result = open_group(runtime, "PMIx_Init()");
}

Test(pmix, a_handler_is_refused_before_the_launcher_is_asked)
{
    struct peal_runtime *runtime = RUNTIME();
    struct peal_channel channel;

    OK(peal_prepare(runtime, PEAL_CHANNEL_OPTIONS(.handler = open_in_handler, .context = runtime), &channel));
    OK(peal_disconnect(runtime, channel, 0));
    UNTIL(handlers_result != 0, (void)0);
    CHECK_EQ(handlers_result, -EDEADLK);
    CHECK_EQ(starts, 0);
    peal_close(runtime);
}
