/* Work that is too slow for the control thread, which must keep up heartbeats. Each job gets a thread. */
#pragma once

#include "runtime/control/state.h"

enum {
    /* From this size, mapping and registering memory takes milliseconds, and so does undoing that. */
    JOB_MIN_BYTES = 4 << 20,
};

struct job {
    void (*work)(struct job *job);   /* on the job's thread */
    void (*finish)(struct job *job); /* afterwards, on the control thread; it may free the job */

    struct peal_runtime *runtime;
    pthread_t thread;
    bool has_thread;
    struct mailbox_message done;
    struct list node;
};

/*
 * On the control thread, which does the work itself if no thread can be had. Even then `finish` runs only
 * after this has returned. peal_close() waits for the job.
 */
void job_start(struct peal_runtime *runtime, struct job *job);
/* Once the control thread has stopped. */
void jobs_finish_all(struct peal_runtime *runtime);
