/* Opens and closes listeners. The calling thread waits while the control thread handles the address. */
#include "runtime/connect/listen.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "ring/base/cancel.h"
#include "runtime/connect/cm/cm.h"
#include "runtime/connect/socket/socket.h"
#include "runtime/control/queues.h"
#include "verbs/base/error.h"

/* On the control thread. The listener stays allocated until its owner closes it. */
static void stop_and_leave_queue(void *argument)
{
    struct peal_listener *listener = argument;
    struct peal_runtime *runtime = listener->params.runtime;

    listener_stop(listener, -ESHUTDOWN);
    runtime_lock(runtime);
    if (listener->params.options.queue)
        queue_unrefer(runtime, listener->params.options.queue);
    listener->params.options.queue = NULL;
    runtime_unlock(runtime);
}

static void listener_free(struct peal_listener *listener)
{
    struct peal_runtime *runtime = listener->params.runtime;

    /* A queue that closes from now on posts no message, so the call below is the listener's last use. */
    runtime_lock(runtime);
    list_remove(&listener->node);
    atomic_store(&listener->status, -ESHUTDOWN);
    runtime_unlock(runtime);
    loop_call(&runtime->loop, stop_and_leave_queue, listener);
    if (listener->ready_fd >= 0)
        close(listener->ready_fd);
    free(listener);
}

struct opening {
    struct mailbox_message message;
    struct peal_listener *listener;
    struct async_result outcome;
};

static void open_backend(struct mailbox_message *message)
{
    struct opening *opening = container_of(message, struct opening, message);
    backend_opener *opener =
        opening->listener->params.address.scheme == SCHEME_CM ? listen_on_cm : listen_on_socket;

    const int result = opener(opening->listener);
    atomic_store(&opening->listener->has_address, result == 0);
    async_result_set(&opening->outcome, result);
}

static int start(struct peal_listener *listener, bool holds_requests)
{
    struct peal_runtime *runtime = listener->params.runtime;
    struct opening opening = {.message.run = open_backend, .listener = listener};
    const int result = admission_read(&listener->admission, listener->params.options.admit_users,
                                      listener->params.options.admit_groups);

    if (result < 0)
        return result;
    if (holds_requests && (listener->ready_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return refuse_errno("cannot make a descriptor");
    async_result_init(&opening.outcome);
    mailbox_post(&runtime->loop.mailbox, &opening.message);
    return async_result_await(&opening.outcome, runtime);
}

static int listener_make(const struct connect_params *params, struct peal_listener **made)
{
    struct peal_runtime *runtime = params->runtime;
    struct peal_listener *listener = malloc(sizeof *listener);

    if (!listener)
        return refuse(ENOMEM, "no memory for a listener");
    *listener =
        (struct peal_listener){.params = *params, .preferred = runtime_my_poller(runtime), .ready_fd = -1};
    list_init(&listener->handshakes);
    list_init(&listener->pending);
    list_init(&listener->taken);

    runtime_lock(runtime);
    const int result = params->options.queue ? queue_refer(runtime, params->options.queue) : 0;
    if (result >= 0)
        list_append(&runtime->listeners, &listener->node);
    runtime_unlock(runtime);
    if (result < 0)
        free(listener);
    else
        *made = listener;
    return result;
}

int peal_listen(struct peal_runtime *runtime, const char *text, const struct peal_channel_options *given,
                struct peal_listener **opened)
{
    PUT_OFF_CANCELLATION();
    KEEP_DOMAINS(runtime);
    struct connect_params params;
    struct peal_listener *listener = NULL;
    int result = connect_params_read(&params, runtime, ROLE_LISTENER, text, given);

    if (result < 0)
        return result;

    const bool holds_requests = !params.options.queue && !params.options.handler;
    if (holds_requests && !opened)
        return refuse(EINVAL,
                      "a listener needs a queue or a handler, to tell of the channels that it accepts, "
                      "or else a place for itself, so that its requests can be answered");
    if ((result = listener_make(&params, &listener)) < 0)
        return result;
    if ((result = start(listener, holds_requests)) < 0) {
        listener_free(listener);
        return refuse(-result, "cannot listen on %s: %s", text, peal_error());
    }
    if (opened)
        *opened = listener;
    return 0;
}

const char *peal_listener_address(const struct peal_listener *listener)
{
    return listener ? listener->address : NULL;
}

int peal_listener_status(const struct peal_listener *listener)
{
    const int result =
        listener ? runtime_check(listener->params.runtime) : refuse(EINVAL, "the listener is NULL");

    if (result < 0)
        return result;

    const int status = atomic_load(&listener->status);
    return status == 0 ? 0
                       : refuse(-status, "the listener at %s has stopped: %s", listener->address,
                                status == -ENODEV ? "its device was removed" : "its queue was closed");
}

void peal_listener_close(struct peal_listener *listener)
{
    PUT_OFF_CANCELLATION();
    if (listener && runtime_check_may_wait(listener->params.runtime) == 0)
        listener_free(listener);
}

static void take_queue_closed(struct mailbox_message *message)
{
    stop_and_leave_queue(container_of(message, struct peal_listener, queue_closed));
}

/* The queue's listeners accept nothing more, and the control thread frees their addresses soon. */
static void stop_listeners_of(struct peal_runtime *runtime, const struct peal_queue *queue)
{
    list_for_each_of (struct peal_listener, listener, &runtime->listeners, node) {
        if (listener->params.options.queue != queue || listener->queue_closed.run)
            continue;
        atomic_store(&listener->status, -ESHUTDOWN);
        listener->queue_closed.run = take_queue_closed;
        mailbox_post(&runtime->loop.mailbox, &listener->queue_closed);
    }
}

void listeners_init(struct peal_runtime *runtime)
{
    list_init(&runtime->listeners);
    runtime->stop_listeners_of = stop_listeners_of;
}

bool listeners_serve(const struct peal_runtime *runtime, const char *address)
{
    list_for_each_of (const struct peal_listener, listener, &runtime->listeners, node)
        if (atomic_load(&listener->has_address) && atomic_load(&listener->status) == 0 &&
            strcmp(listener->address, address) == 0)
            return true;
    return false;
}

void listeners_close_all(struct peal_runtime *runtime)
{
    list_for_each_of (struct peal_listener, listener, &runtime->listeners, node)
        peal_listener_close(listener);
}
