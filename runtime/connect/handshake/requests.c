/* Answers connect requests, at once or when the application decides. The control thread sends the reply. */
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "ring/base/cancel.h"
#include "ring/base/clock.h"
#include "runtime/connect/handshake/listener.h"
#include "runtime/control/queues.h"
#include "verbs/base/error.h"

enum {
    HANDSHAKES_MAX = 256,
    REQUESTS_MAX = 1024,
};

static struct channel_control *oldest_handshake(const struct peal_listener *listener)
{
    return container_of(listener->handshakes.next, struct handshake, node)->control;
}

static int open_for_request(const struct connect_params *params, struct poller *preferred,
                            struct channel_control **control)
{
    const struct channel_request request = {&params->options, params->domain, preferred, .tentative = true,
                                            .opening = PEAL_ACCEPTED};

    return channel_control_open(params->runtime, &request, control);
}

/* `request` is NULL if its client has gone. Afterwards the channel has a handshake, or is ending. */
static int hand_over(struct connect_request *request, struct channel_control *control,
                     const struct connect_params *params)
{
    if (request)
        private_data_keep(control, &request->private_data);

    const int result = request ? request->accept(request, control, params) : -ECONNABORTED;
    if (result < 0) {
        runtime_lock(params->runtime);
        channel_control_end(control, 0);
        runtime_unlock(params->runtime);
    }
    return result;
}

/* For a listener that accepts all. The channel is pinned, and `request` is NULL if its client has gone. */
static void begin_handshake(struct peal_listener *listener, struct connect_request *request,
                            struct channel_control *control, const struct connect_params *params)
{
    /* The listener's queue may have closed before the channel was listed, and so have missed the channel. */
    if (request && atomic_load(&listener->status) != 0) {
        request->reject(request, refuse(ESHUTDOWN, "it has closed"), NULL);
        request = NULL;
    }
    /* A real client is done in moments, so the oldest handshake is the least likely to be one. */
    if (request && listener->handshake_count == HANDSHAKES_MAX)
        handshake_cut_short(oldest_handshake(listener));
    if (hand_over(request, control, params) == 0 && request) {
        list_append(&listener->handshakes, &control->handshake->node);
        control->handshake->listed = &listener->handshake_count;
        listener->handshake_count++;
    }
    channel_control_unpin(control);
}

static void accept_at_once(struct peal_listener *listener, struct connect_request *request)
{
    struct channel_control *control = NULL;
    const int result = open_for_request(&listener->params, listener->preferred, &control);

    if (result < 0)
        request->reject(request, result, NULL);
    else
        begin_handshake(listener, request, control, &listener->params);
}

/* A large channel, which a job opens while its request is held. The listener may close meanwhile. */
struct slow_accept {
    struct job job;
    struct connect_request *request; /* NULL once dismissed */
    struct connect_params params;
    struct poller *preferred;
    struct channel_control *control;
    struct async_result outcome;
};

/* Under the lock. */
static void unlist(struct connect_request *request)
{
    eventfd_t count;

    list_remove(&request->node);
    if (request->listener->ready_fd >= 0 && list_is_empty(&request->listener->pending))
        (void)eventfd_read(request->listener->ready_fd, &count);
}

static void release(struct connect_request *request)
{
    struct peal_listener *listener = request->listener;

    timer_cancel(&request->deadline);
    if (request->slow_accept)
        request->slow_accept->request = NULL;
    listener->request_count--;
    runtime_lock(listener->params.runtime);
    unlist(request);
    runtime_unlock(listener->params.runtime);
}

void connect_request_dismiss(struct connect_request *request, int cause)
{
    release(request);
    request->reject(request, cause, NULL);
}

static void time_out(struct timer *timer)
{
    connect_request_dismiss(container_of(timer, struct connect_request, deadline),
                            refuse(ETIMEDOUT, "its application did not answer in time"));
}

static void open_slowly(struct job *job)
{
    struct slow_accept *slow = container_of(job, struct slow_accept, job);

    async_result_set(&slow->outcome, open_for_request(&slow->params, slow->preferred, &slow->control));
}

static void finish_slow_accept(struct job *job)
{
    struct slow_accept *slow = container_of(job, struct slow_accept, job);
    struct connect_request *request = slow->request;
    const int result = async_result_await(&slow->outcome, job->runtime);

    if (request)
        release(request);
    if (result == 0)
        begin_handshake(request ? request->listener : NULL, request, slow->control, &slow->params);
    else if (request)
        request->reject(request, result, NULL);
    runtime_lock(job->runtime);
    if (slow->params.options.queue)
        queue_unrefer(job->runtime, slow->params.options.queue);
    runtime_unlock(job->runtime);
    free(slow);
}

static void accept_slowly(struct peal_listener *listener, struct connect_request *request)
{
    struct peal_runtime *runtime = listener->params.runtime;
    struct slow_accept *slow = listener->request_count < HANDSHAKES_MAX ? malloc(sizeof *slow) : NULL;

    if (!slow) {
        request->reject(request, refuse(EBUSY, "it has no room for another request just now"), NULL);
        return;
    }
    *slow = (struct slow_accept){.job = {.work = open_slowly, .finish = finish_slow_accept},
                                 .request = request,
                                 .params = listener->params,
                                 .preferred = listener->preferred};
    async_result_init(&slow->outcome);
    listener->request_count++;
    request->id = ++listener->last_id;
    request->slow_accept = slow;
    runtime_lock(runtime);
    list_append(&listener->taken, &request->node);
    if (slow->params.options.queue)
        (void)queue_refer(runtime, slow->params.options.queue);
    runtime_unlock(runtime);
    job_start(runtime, &slow->job);
}

void connect_request_arrive(struct connect_request *request)
{
    struct peal_listener *listener = request->listener;
    struct peal_runtime *runtime = listener->params.runtime;

    if (listener->ready_fd < 0) {
        const struct channel_request channel = {&listener->params.options, listener->params.domain,
                                                .preferred = listener->preferred};
        (channel_control_is_slow_to_open(runtime, &channel) ? accept_slowly : accept_at_once)(listener,
                                                                                              request);
    } else if (listener->request_count == REQUESTS_MAX) {
        request->reject(request, refuse(EBUSY, "%d requests are waiting there already", REQUESTS_MAX), NULL);
    } else {
        listener->request_count++;
        request->id = ++listener->last_id;
        timer_start(&runtime->loop, &request->deadline, listener->params.options.timeout_ns, time_out);
        runtime_lock(runtime);
        list_append(&listener->pending, &request->node);
        (void)eventfd_write(listener->ready_fd, 1);
        runtime_unlock(runtime);
    }
}

void listener_stop(struct peal_listener *listener, int cause)
{
    while (listener->handshake_count > 0)
        handshake_cut_short(oldest_handshake(listener));
    list_for_each_of (struct connect_request, request, &listener->pending, node)
        connect_request_dismiss(request, refuse(ESHUTDOWN, "it has closed"));
    list_for_each_of (struct connect_request, request, &listener->taken, node)
        connect_request_dismiss(request, refuse(ESHUTDOWN, "it has closed"));
    if (listener->backend)
        listener->backend->close(listener->backend);
    listener->backend = NULL;
    atomic_store(&listener->status, cause);
    if (listener->ready_fd >= 0)
        (void)eventfd_write(listener->ready_fd, 1);
}

static int check_holds_requests(const struct peal_listener *listener)
{
    if (!listener)
        return refuse(EINVAL, "the listener is NULL");
    if (listener->ready_fd < 0)
        return refuse(EINVAL, "this listener accepts all: to get requests, name no queue and no handler");
    return runtime_check(listener->params.runtime);
}

int peal_listener_fd(const struct peal_listener *listener)
{
    const int result = check_holds_requests(listener);

    return result < 0 ? result : listener->ready_fd;
}

static bool take_pending(struct peal_listener *listener, struct peal_request *info)
{
    PUT_OFF_CANCELLATION();
    runtime_lock(listener->params.runtime);
    const bool any = !list_is_empty(&listener->pending);
    if (any) {
        struct connect_request *request = container_of(listener->pending.next, struct connect_request, node);
        unlist(request);
        list_append(&listener->taken, &request->node);
        info->id = request->id;
        info->private_length = MIN(request->private_data.length, (uint32_t)PEAL_PRIVATE_MAX);
        if (listener->params.options.flags & PEAL_PLAIN_PEER)
            info->plain_length = MIN(request->private_data.length, (uint32_t)sizeof info->plain_data);
        memcpy(info->plain_data, request->private_data.bytes, info->plain_length);
        info->uid = request->process ? request->process->uid : PEAL_NO_ID;
        info->gid = request->process ? request->process->gid : PEAL_NO_ID;
        info->pid = request->process ? request->process->pid : 0;
        memcpy(info->peer, request->peer, sizeof info->peer);
        memcpy(info->private_data, request->private_data.bytes, sizeof info->private_data);
    }
    runtime_unlock(listener->params.runtime);
    return any;
}

int peal_next_request(struct peal_listener *listener, struct peal_request *given, int64_t timeout_ns)
{
    const int64_t deadline_ns = deadline_after(timeout_ns);
    struct peal_request request = {0};
    int result = check_holds_requests(listener);

    if (result == 0 && timeout_ns != 0)
        result = runtime_check_may_block(listener->params.runtime);
    /* A struct that cannot be filled in must not cost a request. */
    if (result < 0 || (result = sized_write(given, &request, sizeof request, "peal_request")) < 0)
        return result;
    while (!take_pending(listener, &request)) {
        if ((result = peal_listener_status(listener)) < 0)
            return result;
        if (runtime_await(listener->params.runtime, listener->ready_fd, POLLIN, deadline_ns) < 0)
            return refuse(ETIME, "no request came in time");
    }
    return sized_write(given, &request, sizeof request, "peal_request");
}

/* What the application has decided. Its thread waits while the control thread has this. */
struct answer {
    struct mailbox_message message;
    struct peal_listener *listener;
    uint64_t id;
    struct cm_route route;
    struct connect_params params;
    struct channel_control *control; /* pinned; NULL for a rejection */
    struct async_result outcome;
};

/* Under the lock. */
static struct connect_request *find_taken(const struct answer *answer)
{
    list_for_each_of (struct connect_request, request, &answer->listener->taken, node)
        if (request->id == answer->id)
            return request;
    (void)refuse(ECONNABORTED, "request %" PRIu64 " has lapsed, or has had its answer", answer->id);
    return NULL;
}

static void deliver(struct mailbox_message *message)
{
    struct answer *answer = container_of(message, struct answer, message);
    struct channel_control *control = answer->control;

    runtime_lock(answer->params.runtime);
    struct connect_request *request = find_taken(answer);
    runtime_unlock(answer->params.runtime);

    int result = request ? 0 : -ECONNABORTED;
    if (request)
        release(request);
    if (control) {
        result = hand_over(request, control, &answer->params);
        /* The poller reads `is_tentative` only as it finishes the channel, which the pin puts off. */
        control->channel->is_tentative = result < 0;
        channel_control_unpin(control);
    } else if (request) {
        request->reject(request, refuse(ECONNREFUSED, "its application rejected the request"),
                        &answer->params.private_data);
    }
    async_result_set(&answer->outcome, result);
}

static int answer_prepare(struct answer *answer, struct peal_listener *listener,
                          const struct peal_request *given)
{
    struct peal_request info;
    int result = check_holds_requests(listener);

    if (result < 0 || (result = runtime_check_may_block(listener->params.runtime)) < 0 ||
        (result = sized_read(&info, sizeof info, given, "peal_request")) < 0)
        return result;
    *answer = (struct answer){
        .message.run = deliver, .listener = listener, .id = info.id, .params = listener->params};
    runtime_lock(listener->params.runtime);
    const struct connect_request *request = find_taken(answer);
    if (request)
        answer->route = request->route;
    runtime_unlock(listener->params.runtime);
    return request ? 0 : -ECONNABORTED;
}

static int answer_send(struct answer *answer)
{
    async_result_init(&answer->outcome);
    mailbox_post(&answer->params.runtime->loop.mailbox, &answer->message);
    return async_result_await(&answer->outcome, answer->params.runtime);
}

static int read_accept_options(struct answer *answer, const struct peal_channel_options *given)
{
    const struct peal_channel_options *listened = &answer->listener->params.options;
    struct peal_channel_options options;
    const int result = sized_read(&options, sizeof options, given, "peal_channel_options");

    if (result < 0)
        return result;
    options.size = sizeof options;
    options.domain = options.domain ? options.domain : listened->domain;
    if (options.flags & ~listened->flags & PEAL_PLAIN_PEER)
        return refuse(EINVAL, "PEAL_PLAIN_PEER must be among the listener's flags");
    options.flags |= listened->flags & PEAL_PLAIN_PEER;
    return connect_params_read_options(&answer->params, ROLE_LISTENER, &options);
}

int peal_accept(struct peal_listener *listener, const struct peal_request *request,
                const struct peal_channel_options *given, struct peal_channel *handle)
{
    PUT_OFF_CANCELLATION();
    KEEP_DOMAINS(listener ? listener->params.runtime : NULL);
    struct answer answer;
    int result = handle ? answer_prepare(&answer, listener, request)
                        : refuse(EINVAL, "the place for the channel is NULL");

    if (result < 0 || (given && (result = read_accept_options(&answer, given)) < 0) ||
        (result = connect_params_follow_route(&answer.params, answer.route)) < 0 ||
        (result =
             open_for_request(&answer.params, runtime_my_poller(answer.params.runtime), &answer.control)) < 0)
        return result;
    /* A handler may hear of the channel before this call returns. */
    *handle = answer.control->handle;
    if ((result = answer_send(&answer)) < 0)
        *handle = (struct peal_channel){0};
    return result;
}

int peal_reject(struct peal_listener *listener, const struct peal_request *request, const void *data,
                size_t length)
{
    PUT_OFF_CANCELLATION();
    struct answer answer;
    int result = answer_prepare(&answer, listener, request);

    if (result == 0)
        result = private_data_read(&answer.params.private_data, data, length,
                                   listener->params.options.flags & PEAL_PLAIN_PEER ? PEAL_PLAIN_REJECT_MAX
                                                                                    : PEAL_PRIVATE_MAX);
    return result < 0 ? result : answer_send(&answer);
}
