/* Answers a listener's callers, at once or when the application decides. The control thread replies. */
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "ring/base/cancel.h"
#include "ring/base/clock.h"
#include "runtime/connect/handshake/listener.h"
#include "verbs/base/error.h"

enum {
    MEETINGS_MAX = 256,
    CALLERS_MAX = 1024,
};

static struct caller *caller_in(struct list *node)
{
    return container_of(node, struct caller, node);
}

static struct connection *oldest_meeting(const struct peal_listener *listener)
{
    return container_of(listener->meetings.next, struct meeting, node)->connection;
}

static int open_for_caller(const struct plan *plan, struct poller *preferred, struct connection **connection)
{
    const struct connection_request request = {&plan->options, plan->domain, preferred, .tentative = true,
                                               .opening = PEAL_ACCEPTED};

    return connection_open(plan->runtime, &request, connection);
}

/* `caller` is NULL if it has gone. Afterwards the connection has a meeting, or is ending. */
static int hand_over(struct caller *caller, struct connection *connection, const struct plan *plan)
{
    if (caller)
        private_data_keep(connection, &caller->private_data);

    const int result = caller ? caller->accept(caller, connection, plan) : -ECONNABORTED;
    if (result < 0) {
        runtime_lock(plan->runtime);
        connection_end(connection, 0);
        runtime_unlock(plan->runtime);
    }
    return result;
}

/* For a listener that accepts all. The connection is pinned, and `caller` is NULL if it has gone. */
static void meet(struct peal_listener *listener, struct caller *caller, struct connection *connection,
                 const struct plan *plan)
{
    /* An honest client is done in moments, so the oldest is the least likely to be one. */
    if (caller && listener->meeting_count == MEETINGS_MAX)
        meeting_cut_short(oldest_meeting(listener));
    if (hand_over(caller, connection, plan) == 0 && caller) {
        list_append(&listener->meetings, &connection->meeting->node);
        connection->meeting->listed = &listener->meeting_count;
        listener->meeting_count++;
    }
    connection_unpin(connection);
}

static void accept_at_once(struct peal_listener *listener, struct caller *caller)
{
    struct connection *connection = NULL;
    const int result = open_for_caller(&listener->plan, listener->preferred, &connection);

    if (result < 0)
        caller->turn_away(caller, result, NULL);
    else
        meet(listener, caller, connection, &listener->plan);
}

/* A large channel, which a job opens while its caller is held. The listener may close meanwhile. */
struct slow_accept {
    struct job job;
    struct caller *caller; /* NULL once it has gone */
    struct plan plan;
    struct poller *preferred;
    struct connection *connection;
    struct verdict verdict;
};

/* Under the lock. */
static void unlist(struct caller *caller)
{
    eventfd_t count;

    list_remove(&caller->node);
    if (caller->listener->ready_fd >= 0 && list_is_empty(&caller->listener->fresh))
        (void)eventfd_read(caller->listener->ready_fd, &count);
}

static void let_go(struct caller *caller)
{
    struct peal_listener *listener = caller->listener;

    timer_cancel(&caller->lapse);
    if (caller->slow_accept)
        caller->slow_accept->caller = NULL;
    listener->caller_count--;
    runtime_lock(listener->plan.runtime);
    unlist(caller);
    runtime_unlock(listener->plan.runtime);
}

void caller_dismiss(struct caller *caller, int cause)
{
    let_go(caller);
    caller->turn_away(caller, cause, NULL);
}

static void lapse(struct timer *timer)
{
    caller_dismiss(container_of(timer, struct caller, lapse),
                   refuse(ETIMEDOUT, "its application did not answer in time"));
}

static void open_slowly(struct job *job)
{
    struct slow_accept *slow = container_of(job, struct slow_accept, job);

    verdict_give(&slow->verdict, open_for_caller(&slow->plan, slow->preferred, &slow->connection));
}

static void finish_slow_accept(struct job *job)
{
    struct slow_accept *slow = container_of(job, struct slow_accept, job);
    struct caller *caller = slow->caller;
    const int result = verdict_await(&slow->verdict, job->runtime);

    if (caller)
        let_go(caller);
    if (result == 0)
        meet(caller ? caller->listener : NULL, caller, slow->connection, &slow->plan);
    else if (caller)
        caller->turn_away(caller, result, NULL);
    runtime_lock(job->runtime);
    if (slow->plan.options.queue)
        queue_unrefer(job->runtime, slow->plan.options.queue);
    runtime_unlock(job->runtime);
    free(slow);
}

static void accept_slowly(struct peal_listener *listener, struct caller *caller)
{
    struct peal_runtime *runtime = listener->plan.runtime;
    struct slow_accept *slow = listener->caller_count < MEETINGS_MAX ? malloc(sizeof *slow) : NULL;

    if (!slow) {
        caller->turn_away(caller, refuse(EBUSY, "it has no room for another request just now"), NULL);
        return;
    }
    *slow = (struct slow_accept){.job = {.work = open_slowly, .finish = finish_slow_accept},
                                 .caller = caller,
                                 .plan = listener->plan,
                                 .preferred = listener->preferred};
    verdict_init(&slow->verdict);
    listener->caller_count++;
    caller->id = ++listener->last_id;
    caller->slow_accept = slow;
    runtime_lock(runtime);
    list_append(&listener->taken, &caller->node);
    if (slow->plan.options.queue)
        (void)queue_refer(runtime, slow->plan.options.queue);
    runtime_unlock(runtime);
    job_start(runtime, &slow->job);
}

void caller_arrive(struct caller *caller)
{
    struct peal_listener *listener = caller->listener;
    struct peal_runtime *runtime = listener->plan.runtime;

    if (listener->ready_fd < 0) {
        const struct connection_request request = {&listener->plan.options, listener->plan.domain,
                                                   .preferred = listener->preferred};
        (connection_is_slow_to_open(runtime, &request) ? accept_slowly : accept_at_once)(listener, caller);
    } else if (listener->caller_count == CALLERS_MAX) {
        caller->turn_away(caller, refuse(EBUSY, "%d requests are waiting there already", CALLERS_MAX), NULL);
    } else {
        listener->caller_count++;
        caller->id = ++listener->last_id;
        timer_start(&runtime->control, &caller->lapse, listener->plan.options.timeout_ns, lapse);
        runtime_lock(runtime);
        list_append(&listener->fresh, &caller->node);
        (void)eventfd_write(listener->ready_fd, 1);
        runtime_unlock(runtime);
    }
}

void callers_dismiss_all(struct peal_listener *listener)
{
    while (listener->meeting_count > 0)
        meeting_cut_short(oldest_meeting(listener));
    list_for_each (node, &listener->fresh)
        caller_dismiss(caller_in(node), refuse(ESHUTDOWN, "it has closed"));
    list_for_each (node, &listener->taken)
        caller_dismiss(caller_in(node), refuse(ESHUTDOWN, "it has closed"));
}

static int check_holds_requests(const struct peal_listener *listener)
{
    if (!listener)
        return refuse(EINVAL, "the listener is NULL");
    if (listener->ready_fd < 0)
        return refuse(EINVAL, "this listener accepts all: to get requests, name no queue and no handler");
    return runtime_check(listener->plan.runtime);
}

int peal_listener_fd(const struct peal_listener *listener)
{
    const int result = check_holds_requests(listener);

    return result < 0 ? result : listener->ready_fd;
}

static bool take_fresh(struct peal_listener *listener, struct peal_request *request)
{
    PUT_OFF_CANCELLATION();
    runtime_lock(listener->plan.runtime);
    const bool any = !list_is_empty(&listener->fresh);
    if (any) {
        struct caller *caller = caller_in(listener->fresh.next);
        unlist(caller);
        list_append(&listener->taken, &caller->node);
        request->id = caller->id;
        request->private_length = MIN(caller->private_data.length, (uint32_t)PEAL_PRIVATE_MAX);
        if (listener->plan.options.flags & PEAL_PLAIN_PEER)
            request->plain_length = MIN(caller->private_data.length, (uint32_t)sizeof request->plain_data);
        memcpy(request->plain_data, caller->private_data.bytes, request->plain_length);
        request->uid = caller->process ? caller->process->uid : PEAL_NO_ID;
        request->gid = caller->process ? caller->process->gid : PEAL_NO_ID;
        request->pid = caller->process ? caller->process->pid : 0;
        memcpy(request->peer, caller->peer, sizeof request->peer);
        memcpy(request->private_data, caller->private_data.bytes, sizeof request->private_data);
    }
    runtime_unlock(listener->plan.runtime);
    return any;
}

int peal_next_request(struct peal_listener *listener, struct peal_request *given, int64_t timeout_ns)
{
    const int64_t deadline_ns = deadline_after(timeout_ns);
    struct peal_request request = {0};
    int result = check_holds_requests(listener);

    if (result == 0 && timeout_ns != 0)
        result = runtime_check_may_block(listener->plan.runtime);
    /* A struct that cannot be filled in must not cost a request. */
    if (result < 0 || (result = sized_write(given, &request, sizeof request, "peal_request")) < 0)
        return result;
    while (!take_fresh(listener, &request)) {
        if ((result = peal_listener_status(listener)) < 0)
            return result;
        if (runtime_await(listener->plan.runtime, listener->ready_fd, POLLIN, deadline_ns) < 0)
            return refuse(ETIME, "no request came in time");
    }
    return sized_write(given, &request, sizeof request, "peal_request");
}

/* What the application has decided. */
struct answer {
    struct note note;
    struct peal_listener *listener;
    uint64_t id;
    struct cm_route route;
    struct plan plan;
    struct connection *connection; /* pinned; NULL for a rejection */
    struct verdict verdict;
};

/* Under the lock. */
static struct caller *find_taken(const struct answer *answer)
{
    list_for_each (node, &answer->listener->taken)
        if (caller_in(node)->id == answer->id)
            return caller_in(node);
    (void)refuse(ECONNABORTED, "request %" PRIu64 " has lapsed, or has had its answer", answer->id);
    return NULL;
}

static void deliver(struct note *note)
{
    struct answer *answer = container_of(note, struct answer, note);
    struct connection *connection = answer->connection;

    runtime_lock(answer->plan.runtime);
    struct caller *caller = find_taken(answer);
    runtime_unlock(answer->plan.runtime);

    int result = caller ? 0 : -ECONNABORTED;
    if (caller)
        let_go(caller);
    if (connection) {
        result = hand_over(caller, connection, &answer->plan);
        /* The poller looks at this only as it finishes the channel, which the pin puts off. */
        connection->channel->is_tentative = result < 0;
        connection_unpin(connection);
    } else if (caller) {
        caller->turn_away(caller, refuse(ECONNREFUSED, "its application rejected the request"),
                          &answer->plan.private_data);
    }
    verdict_give(&answer->verdict, result);
}

static int answer_prepare(struct answer *answer, struct peal_listener *listener,
                          const struct peal_request *given)
{
    struct peal_request request;
    int result = check_holds_requests(listener);

    if (result < 0 || (result = runtime_check_may_block(listener->plan.runtime)) < 0 ||
        (result = sized_read(&request, sizeof request, given, "peal_request")) < 0)
        return result;
    *answer =
        (struct answer){.note.run = deliver, .listener = listener, .id = request.id, .plan = listener->plan};
    runtime_lock(listener->plan.runtime);
    const struct caller *caller = find_taken(answer);
    if (caller)
        answer->route = caller->route;
    runtime_unlock(listener->plan.runtime);
    return caller ? 0 : -ECONNABORTED;
}

static int answer_send(struct answer *answer)
{
    verdict_init(&answer->verdict);
    mailbox_post(&answer->plan.runtime->control.mailbox, &answer->note);
    return verdict_await(&answer->verdict, answer->plan.runtime);
}

static int read_accept_options(struct answer *answer, const struct peal_channel_options *given)
{
    const struct peal_channel_options *listened = &answer->listener->plan.options;
    struct peal_channel_options options;
    const int result = sized_read(&options, sizeof options, given, "peal_channel_options");

    if (result < 0)
        return result;
    options.size = sizeof options;
    options.domain = options.domain ? options.domain : listened->domain;
    if (options.flags & ~listened->flags & PEAL_PLAIN_PEER)
        return refuse(EINVAL, "PEAL_PLAIN_PEER must be among the listener's flags");
    options.flags |= listened->flags & PEAL_PLAIN_PEER;
    return plan_read_options(&answer->plan, ROLE_LISTENER, &options);
}

int peal_accept(struct peal_listener *listener, const struct peal_request *request,
                const struct peal_channel_options *given, struct peal_channel *handle)
{
    PUT_OFF_CANCELLATION();
    struct answer answer;
    int result = handle ? answer_prepare(&answer, listener, request)
                        : refuse(EINVAL, "the place for the channel is NULL");

    if (result < 0 || (given && (result = read_accept_options(&answer, given)) < 0) ||
        (result = plan_follow_route(&answer.plan, answer.route)) < 0 ||
        (result = open_for_caller(&answer.plan, runtime_my_poller(answer.plan.runtime), &answer.connection)) <
            0)
        return result;
    /* A handler may hear of the channel before this call returns. */
    *handle = answer.connection->handle;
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
        result = private_data_read(&answer.plan.private_data, data, length,
                                   listener->plan.options.flags & PEAL_PLAIN_PEER ? PEAL_PLAIN_REJECT_MAX
                                                                                  : PEAL_PRIVATE_MAX);
    return result < 0 ? result : answer_send(&answer);
}
