/* Sets up a test's memory on the main thread, and starts the threads that accept and poll its channels. */
#include "perf/tool/server/target.h"

#include "perf/tool/setup/control.h"

#include <errno.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

static _Atomic uint64_t *word_of(const struct target *target, uint64_t flow)
{
    return (_Atomic uint64_t *)(target->landing + flow * target->workload.stride);
}

static enum status expose_memory(struct target *target, json_object *reply)
{
    const struct workload *workload = &target->workload;
    const uint32_t sharing = workload->served ? 0 : PEAL_SHARED;
    const uint32_t right = op_is_atomic(workload->op) ? PEAL_REMOTE_ATOMIC : PEAL_REMOTE_WRITE;
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    char hex[2 * PEAL_DESCRIPTOR_MAX + 1];
    void *landing = NULL;
    int length;

    if (pattern_make(target->runtime, workload, workload->op == OP_READ ? PEAL_REMOTE_READ | sharing : 0,
                     &target->pattern))
        return STATUS_FAILED;
    if (!op_is_one_sided(workload->op))
        return STATUS_OK;
    struct peal_region exposed = target->pattern.region;

    if ((workload->remote_slots &&
         peal_alloc(target->runtime, workload->flows * workload->remote_slots * workload->stride,
                    right | sharing, &landing, &exposed) < 0) ||
        (length = peal_export(target->runtime, exposed, descriptor, sizeof descriptor)) < 0)
        return fail_as_peal_did();
    target->landing = landing;
    for (uint64_t flow = 0; landing && op_is_atomic(workload->op) && flow < workload->flows; flow++)
        *word_of(target, flow) = WORKLOAD_FIRST_VALUE;
    json_add_text(reply, "descriptor", sodium_bin2hex(hex, sizeof hex, descriptor, (size_t)length));
    return STATUS_OK;
}

/* The main thread waits for `poller_ready`, so `thread_count` is this thread's index until then. */
static void *step_poller(void *argument)
{
    struct target *target = argument;
    const uint32_t index = target->thread_count;
    struct peal_queue *queue = NULL;
    struct peal_completion unused;
    enum status status = target->placement.fits ? cores_pin(&target->placement.cores, index) : STATUS_OK;

    if (!status && peal_queue_open(target->runtime, PEAL_QUEUE_OPTIONS(.poller = index + 1), &queue) < 0)
        status = fail_as_peal_did();
    if (status)
        error_log_add(&target->error_log, 1);
    sem_post(&target->poller_ready);
    if (status)
        return NULL;
    while (!atomic_load_explicit(&target->stopping, memory_order_relaxed))
        peal_reap(queue, &unused, 1, WORKLOAD_WAIT_NS);
    peal_queue_close(queue);
    return NULL;
}

static enum status subscribe_all(struct target *target)
{
    const struct text address = workload_feed_address(target->runtime, target->test_id, false);

    if (workload_open_feed(&target->workload, target->runtime, target->test_id, true, &target->replies))
        return STATUS_FAILED;
    for (uint64_t i = 0; i < target->workload.subscribers; i++) {
        const struct peal_subscription_options *options =
            PEAL_SUBSCRIPTION_OPTIONS(.handler = target_follow_feed, .context = &target->subscribers[i],
                                      .poller = (uint32_t)(1 + i % cores_count(&target->placement.cores)),
                                      .receive_depth = 1);

        target->subscribers[i].target = target;
        target->subscribers[i].index = i;
        if (peal_subscribe(target->runtime, address.text, options, &(struct peal_channel){0}) < 0)
            return fail_as_peal_did();
    }
    return STATUS_OK;
}

static enum status accept_channel(struct target *target, const struct peal_request *request, uint64_t index)
{
    struct peal_channel handle;

    if (index >= target->workload.channels || target->channels[index].target)
        return fail("channel %" PRIu64 " is taken, or is not one of the test's", index);
    if (target->workload.op == OP_PUBLISH && subscribe_all(target))
        return STATUS_FAILED;
    const struct peal_channel_options *options =
        PEAL_CHANNEL_OPTIONS(.handler = target_handler_for(&target->workload),
                             .context = &target->channels[index],
                             .poller = (uint32_t)(1 + index % cores_count(&target->placement.cores)));

    target->channels[index].target = target;
    target->channels[index].index = index;
    return peal_accept(target->listener, request, options, &handle) < 0 ? fail_as_peal_did() : STATUS_OK;
}

/* Returns whether it accepted the channel. A request without the test's token does not count as an error. */
static bool answer_request(struct target *target, const struct peal_request *request)
{
    char token[PEAL_PRIVATE_MAX + 1] = "", *rest;

    memcpy(token, request->private_data, request->private_length);
    if (strtoull(token, &rest, 16) == target->test_id) {
        if (accept_channel(target, request, strtoull(rest, NULL, 10)) == STATUS_OK)
            return true;
        error_log_add(&target->error_log, 1);
    }
    peal_reject(target->listener, request, NULL, 0);
    return false;
}

/* Channels come in any order, since each client thread connects its own. This ends before the warm-up. */
static void *accept_all(void *argument)
{
    struct target *target = argument;

    for (uint64_t left = target->workload.channels; left > 0 && !target->stopping;) {
        struct peal_request request = {.size = sizeof request};

        if (peal_next_request(target->listener, &request, WORKLOAD_WAIT_NS) == 0)
            left -= answer_request(target, &request);
    }
    return NULL;
}

static enum status listen_for_channels(struct target *target, const char *server_address, uint64_t first_port,
                                       json_object *reply)
{
    int error = -EADDRINUSE;

    if (getrandom(&target->test_id, sizeof target->test_id, 0) != sizeof target->test_id)
        return fail("cannot draw a number for the test: %s", strerror(errno));
    for (uint64_t i = 0; error == -EADDRINUSE && i < (first_port ? CONTROL_MAX_CLIENTS : 1); i++)
        error =
            peal_listen(target->runtime, test_address(server_address, target->test_id, first_port + i).text,
                        NULL, &target->listener);
    if (error < 0)
        return fail_as_peal_did();
    json_add_count(reply, "test_id", target->test_id);
    json_add_count(reply, "port",
                   strtoull(strrchr(peal_listener_address(target->listener), ':') + 1, NULL, 10));
    return STATUS_OK;
}

enum status target_start(struct target *target, const char *server_address, uint64_t first_port,
                         json_object *reply)
{
    const size_t direct_pollers = target->direct ? cores_count(&target->placement.cores) : 0;

    target->channels = allocate(target->workload.channels, sizeof *target->channels);
    target->subscribers = allocate(target->workload.subscribers + 1, sizeof *target->subscribers);
    target->sequences = allocate(target->workload.flows, sizeof *target->sequences);
    target->threads = allocate(direct_pollers + 1, sizeof *target->threads);
    sem_init(&target->poller_ready, 0, 0);
    if (expose_memory(target, reply))
        return STATUS_FAILED;
    for (; target->thread_count < direct_pollers; target->thread_count++) {
        if (spawn_thread(&target->threads[target->thread_count], step_poller, target))
            return STATUS_FAILED;
        TEMP_FAILURE_RETRY(sem_wait(&target->poller_ready));
    }
    if (target->error_log.errors)
        return fail("%s", error_log_first(&target->error_log));
    if (listen_for_channels(target, server_address, first_port, reply) ||
        spawn_thread(&target->threads[direct_pollers], accept_all, target))
        return STATUS_FAILED;
    target->thread_count++;
    return STATUS_OK;
}

void target_stop(struct target *target)
{
    target->stopping = true;
    while (target->thread_count > 0)
        pthread_join(target->threads[--target->thread_count], NULL);
}

void target_free(struct target *target)
{
    sem_destroy(&target->poller_ready);
    free(target->threads);
    free(target->channels);
    free(target->subscribers);
    free(target->sequences);
}

uint64_t target_count_operations(const struct target *target)
{
    uint64_t count = 0;

    for (uint64_t i = 0; i < target->workload.channels; i++)
        count += target->channels[i].consumed;
    /* All subscribers should agree. One that does not is the one to report. */
    for (uint64_t i = 0; i < target->workload.subscribers; i++) {
        if (i == 0 || target->subscribers[i].consumed != target->subscribers[0].consumed)
            count = target->subscribers[i].consumed;
    }
    for (uint64_t flow = 0; op_is_atomic(target->workload.op) && flow < target->workload.flows; flow++)
        count += *word_of(target, flow) - WORKLOAD_FIRST_VALUE;
    return count;
}
