/* The deadline and the end of a handshake, whatever carries it. Runs on the control thread. */
#include "runtime/connect/handshake/handshake.h"

#include <stdio.h>

#include "verbs/base/error.h"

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

static void expire(struct timer *timer)
{
    handshake_end(container_of(timer, struct handshake, deadline),
                  refuse(ETIMEDOUT, "the peer did not answer within timeout_ns, or connect_timeout_ns"));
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
    if (handshake->listed) {
        list_remove(&handshake->node);
        --*handshake->listed;
    }
    control->handshake = NULL;
    if (result == 0) {
        channel_start(control);
    } else {
        runtime_lock(control->runtime);
        channel_control_fail(control, result);
        runtime_unlock(control->runtime);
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
