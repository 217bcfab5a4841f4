/* Starts and joins the threads of jobs, on the control thread. */
#include "runtime/control/job.h"

#include "verbs/os/thread.h"

static void *run(void *argument)
{
    struct job *job = argument;

    job->work(job);
    mailbox_post(&job->runtime->loop.mailbox, &job->done);
    return NULL;
}

static void join(struct mailbox_message *message)
{
    struct job *job = container_of(message, struct job, done);
    struct peal_runtime *runtime = job->runtime;

    if (job->has_thread)
        pthread_join(job->thread, NULL);
    list_remove(&job->node);
    job->finish(job);
    runtime_lock(runtime);
    runtime->standing--;
    runtime_unlock(runtime);
    event_count_announce(&runtime->set.progress);
}

void job_start(struct peal_runtime *runtime, struct job *job)
{
    job->runtime = runtime;
    job->done.run = join;
    job->has_thread = thread_start(&job->thread, "peal-job", NULL, run, job) == 0;
    if (!job->has_thread)
        run(job);
    list_append(&runtime->jobs, &job->node);
    runtime_lock(runtime);
    runtime->standing++;
    runtime_unlock(runtime);
}

void jobs_finish_all(struct peal_runtime *runtime)
{
    list_for_each_of (struct job, job, &runtime->jobs, node)
        join(&job->done);
}
