/* peal's driver with feeds on shm, in a trial's processes. Each has a direct poller, and reaps its queue. */
#include "perf/bench/trial/drivers.h"
#include "perf/bench/trial/loops.h"

#include <unistd.h>

struct ends {
    struct buffers buffers;
    struct peal_queue *queue;
    struct peal_feed *feed;
    struct peal_completion event;
};

static void ends_open(struct ends *ends)
{
    const pid_t ours = getpid();
    pid_t theirs = 0;
    struct peal_runtime *runtime;

    must(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .direct_pollers = 1, .idle = PEAL_IDLE_SPIN),
                   &runtime));
    must(peal_queue_open(runtime, NULL, &ends->queue));
    must(peal_feed_open(runtime, text_of("shm://peal-bench-%d", ours).text, NULL, &ends->feed));
    trial_exchange(&ours, sizeof ours, &theirs, sizeof theirs);
    must(peal_subscribe(runtime, text_of("shm://peal-bench-%d", theirs).text,
                        PEAL_SUBSCRIPTION_OPTIONS(.queue = ends->queue), &(struct peal_channel){0}));
}

static ALWAYS_INLINE void ends_publish(const struct ends *ends, const void *message)
{
    must(peal_publish(ends->feed, message, ends->buffers.bytes));
}

static ALWAYS_INLINE bool ends_take(struct ends *ends)
{
    struct peal_completion *event = &ends->event;

    if (event->kind == PEAL_MESSAGE)
        peal_release(ends->queue, event);
    event->kind = PEAL_MISSED;
    if (must(peal_reap(ends->queue, event, 1, PEAL_MILLISECOND)) == 0 || event->kind == PEAL_MISSED)
        return false;
    if (event->kind != PEAL_MESSAGE)
        die("no message came: %s", peal_status_text(event->status));
    buffers_copy_out(&ends->buffers, event->data, event->length);
    return true;
}

#include "perf/bench/trial/feed.h"

const struct driver feed_messages = {feed_initiate, feed_respond};
