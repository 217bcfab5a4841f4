/* iceoryx's publishers and subscribers with their defaults, through its C binding, in a trial's processes. */
#include "perf/bench/trial/loops.h"

#include <iceoryx_binding_c/api.h>
#include <unistd.h>

struct ends {
    struct buffers buffers;
    iox_pub_t publisher;
    iox_sub_t subscriber;
    const void *taken;
};

static void ends_open(struct ends *ends)
{
    static iox_pub_storage_t publisher;
    static iox_sub_storage_t subscriber;
    const pid_t ours = getpid();
    pid_t theirs = 0;

    if (!getenv("BENCH_HAS_ROUDI"))
        trial_absent("it needs a daemon of its own, which make bench starts unless another is running");
    trial_label(text_of("iceoryx %s", ICEORYX_VERSION));
    trial_exchange(&ours, sizeof ours, &theirs, sizeof theirs);
    iox_set_loglevel(Iceoryx_LogLevel_Error);
    iox_runtime_init(text_of("peal-bench-%d", ours).text);
    ends->publisher = iox_pub_init(&publisher, "peal-bench", text_of("%d", ours).text, "feed", NULL);
    ends->subscriber = iox_sub_init(&subscriber, "peal-bench", text_of("%d", theirs).text, "feed", NULL);
    while (!iox_pub_has_subscribers(ends->publisher))
        usleep(1000);
}

static ALWAYS_INLINE void ends_publish(const struct ends *ends, const void *message)
{
    void *chunk = NULL;

    if (iox_pub_loan_chunk(ends->publisher, &chunk, (uint32_t)ends->buffers.bytes) !=
        AllocationResult_SUCCESS)
        die("iceoryx has no chunk to lend");
    memcpy(chunk, message, ends->buffers.bytes);
    iox_pub_publish_chunk(ends->publisher, chunk);
}

static ALWAYS_INLINE bool ends_take(struct ends *ends)
{
    if (ends->taken)
        iox_sub_release_chunk(ends->subscriber, ends->taken);
    ends->taken = NULL;
    if (iox_sub_take_chunk(ends->subscriber, &ends->taken) != ChunkReceiveResult_SUCCESS)
        return false;
    buffers_copy_out(&ends->buffers, ends->taken, ends->buffers.bytes);
    return true;
}

#include "perf/bench/trial/feed.h"

const struct driver iceoryx_messages = {feed_initiate, feed_respond};
