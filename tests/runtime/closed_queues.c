/* What the control thread does for a queue that is closed. */
#include <criterion/criterion.h>

#include "runtime/runtime.h"
#include "tests/support/check.h"

/* A thread holds that lock while it opens a queue or a domain, which means registering memory. */
Test(closed_queues, their_channels_are_freed_during_a_slow_registration)
{
    const struct peal_config config = {sizeof config, .provider = PEAL_PROVIDER_SHM, .max_channels = 1};
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_channel channel;

    OK(peal_open(&config, &runtime));
    OK(peal_queue_open(runtime, NULL, &queue));
    OK(peal_prepare(runtime, PEAL_CHANNEL_OPTIONS(.queue = queue), &channel));
    CHECK_REFUSED(peal_prepare(runtime, NULL, &channel), ENOSPC, "max_channels");

    pthread_mutex_lock(&runtime->domain_lock);
    peal_queue_close(queue);
    AWAIT(peal_prepare(runtime, NULL, &channel) == 0, test_sleep(PEAL_MILLISECOND));
    pthread_mutex_unlock(&runtime->domain_lock);
    peal_close(runtime);
}
