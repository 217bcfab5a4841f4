/* A handshake's deadline, slow step and end, whatever carries it. Runs on the control thread. */
#include "runtime/connect/handshake/handshake.h"

#include <stdio.h>
#include <stdlib.h>

#include "verbs/base/error.h"

enum {
    RECONNECT_NS = 10000000,
};

/* Connects a QP on RoCE, with a job for each try. The channel is pinned while one runs. */
struct slow_connect {
    struct job job;
    struct timer pause;
    bool is_running;
    struct handshake *handshake; /* NULL once that has ended */
    void (*then)(struct handshake *handshake, int result);
    struct channel_control *control;
    struct endpoint peer;
    bool is_peal;
    struct async_result outcome;
};

void async_result_init(struct async_result *outcome)
{
    sem_init(&outcome->given, 0, 0);
}

void async_result_set(struct async_result *outcome, int result)
{
    outcome->result = result;
    if (result < 0)
        snprintf(outcome->message, sizeof outcome->message, "%s", peal_error());
    sem_post(&outcome->given);
}

int async_result_await(struct async_result *outcome, struct peal_runtime *runtime)
{
    runtime_await_post(runtime, &outcome->given);
    sem_destroy(&outcome->given);
    return outcome->result < 0 ? refuse(-outcome->result, "%s", outcome->message) : 0;
}

static void connect_slowly(struct job *job)
{
    struct slow_connect *slow = container_of(job, struct slow_connect, job);

    async_result_set(&slow->outcome, channel_connect(slow->control, &slow->peer, slow->is_peal));
}

static void try_to_connect(struct timer *timer)
{
    struct slow_connect *slow = container_of(timer, struct slow_connect, pause);
    struct peal_runtime *runtime = slow->control->runtime;

    runtime_lock(runtime);
    slow->control->pins++;
    runtime_unlock(runtime);
    slow->is_running = true;
    async_result_init(&slow->outcome);
    job_start(runtime, &slow->job);
}

static void finish_try(struct job *job)
{
    struct slow_connect *slow = container_of(job, struct slow_connect, job);
    struct channel_control *control = slow->control;
    struct handshake *handshake = slow->handshake;
    const int result = async_result_await(&slow->outcome, job->runtime);

    slow->is_running = false;
    if (handshake && result == -EAGAIN) {
        /* The pause lets a channel that has begun to end go on with that. */
        timer_start(&job->runtime->loop, &slow->pause, RECONNECT_NS, try_to_connect);
    } else {
        if (handshake) {
            handshake->slow_connect = NULL;
            slow->then(handshake, result);
        }
        free(slow);
    }
    channel_control_unpin(control);
}

int handshake_connect(struct handshake *handshake, struct channel_control *control,
                      const struct endpoint *peer, bool is_peal,
                      void (*then)(struct handshake *handshake, int result))
{
    if (control->local.fabric != FABRIC_ROCE)
        return channel_connect(control, peer, is_peal);

    struct slow_connect *slow = malloc(sizeof *slow);
    if (!slow)
        return refuse(ENOMEM, "no memory for a handshake");
    *slow = (struct slow_connect){.job = {.work = connect_slowly, .finish = finish_try},
                                  .handshake = handshake,
                                  .then = then,
                                  .control = control,
                                  .peer = *peer,
                                  .is_peal = is_peal};
    handshake->slow_connect = slow;
    try_to_connect(&slow->pause);
    return -EINPROGRESS;
}

static void provider_is_done(struct taken_socket *taken, int result)
{
    handshake_end(container_of(taken, struct handshake, taken), result);
}

static void catch_up_with_provider(struct handshake *handshake)
{
    handshake->taken.catch_up(&handshake->taken);
}

int handshake_hand_over(struct handshake *handshake, struct channel_control *control,
                        const struct endpoint *peer, int *fd, const struct session *session, bool is_dialer)
{
    struct connection *connection = &control->channel->connection;

    handshake->taken = (struct taken_socket){*fd, is_dialer, session, .is_for_resuming = control->connected,
                                             .done = provider_is_done};

    const int result = connection->provider->take_socket(connection, peer, &handshake->taken);
    if (result == 0) {
        handshake->catch_up = catch_up_with_provider;
        *fd = -1;
    }
    return result;
}

static void abandon(struct slow_connect *slow)
{
    slow->handshake = NULL;
    timer_cancel(&slow->pause);
    if (!slow->is_running)
        free(slow);
}

static void expire(struct timer *timer)
{
    struct handshake *handshake = container_of(timer, struct handshake, deadline);

    handshake_end(
        handshake,
        handshake->slow_connect
            ? refuse_unanswered_neighbour()
            : refuse(ETIMEDOUT, "the peer did not answer within timeout_ns, or connect_timeout_ns"));
}

void handshake_begin(struct handshake *handshake, struct channel_control *control, int64_t timeout_ns)
{
    handshake->control = control;
    control->handshake = handshake;
    control->cut_handshake_short = handshake_cut_short;
    timer_start(&control->runtime->loop, &handshake->deadline, timeout_ns, expire);
}

void handshake_end(struct handshake *handshake, int result)
{
    struct channel_control *control = handshake->control;
    struct async_result *outcome = handshake->outcome;

    timer_cancel(&handshake->deadline);
    if (handshake->slow_connect)
        abandon(handshake->slow_connect);
    handshake->slow_connect = NULL;
    if (handshake->taken.state)
        handshake->taken.abandon(&handshake->taken, result);
    if (handshake->listed) {
        list_remove(&handshake->node);
        --*handshake->listed;
    }
    control->handshake = NULL;
    if (control->connected) {
        control->resumer->end_attempt(control, result);
    } else if (result == 0) {
        if (control->resumer)
            control->resumer->end_attempt(control, 0);
        channel_start(control);
    } else {
        channel_control_lock_and_fail(control, result);
    }
    if (outcome)
        async_result_set(outcome, result);
    handshake->leave(handshake, result);
}

void handshake_cut_short(struct channel_control *control)
{
    /* A client whose peal_connect() has returned must get its channel. */
    if (control->handshake && control->handshake->catch_up)
        control->handshake->catch_up(control->handshake);
    if (!control->handshake)
        return;

    const int cause = load_relaxed(&control->channel->cause);
    const int result = cause < 0 ? cause : -ECANCELED;
    handshake_end(control->handshake, refuse(-result, "%s", peal_status_text(result)));
}
