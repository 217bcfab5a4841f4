/* A client makes its channel on the calling thread, and leaves the handshake to the control thread. */
#include "ring/base/cancel.h"
#include "runtime/connect/cm/cm.h"
#include "runtime/connect/socket/socket.h"
#include "verbs/base/error.h"

struct launch {
    const struct connect_params *params;
    struct channel_control *control;
    struct async_result *outcome;
};

static void begin(void *argument)
{
    const struct launch *launch = argument;
    struct channel_control *control = launch->control;
    dialer *dial = launch->params->address.scheme == SCHEME_CM ? dial_cm : dial_socket;
    const int result = dial(launch->params, control, launch->outcome);

    if (result < 0) {
        channel_control_lock_and_fail(control, result);
        if (launch->outcome)
            async_result_set(launch->outcome, result);
    }
    channel_control_unpin(control);
}

/* With no `outcome`, the channel's first event tells the handshake's result. */
static int launch(struct peal_runtime *runtime, const char *text, const struct peal_channel_options *given,
                  struct async_result *outcome, struct peal_channel *handle)
{
    KEEP_DOMAINS(runtime);
    struct connect_params params;
    struct channel_control *control = NULL;
    int result = handle ? connect_params_read(&params, runtime, ROLE_CLIENT, text, given)
                        : refuse(EINVAL, "the place for the channel is NULL");

    if (result < 0)
        return result;
    if (params.address.scheme == SCHEME_CM && (result = cm_choose_domain(&params)) < 0)
        return refuse(-result, "cannot connect to %s: %s", text, peal_error());

    const struct channel_request request = {&params.options, params.domain, runtime_my_poller(runtime),
                                            .tentative = outcome != NULL,
                                            .opening = outcome ? 0 : PEAL_CONNECTED};
    if ((result = channel_control_open(runtime, &request, &control)) < 0)
        return refuse(-result, "cannot connect to %s: %s", text, peal_error());
    *handle = control->handle;
    if (outcome)
        async_result_init(outcome);
    loop_call(&runtime->loop, begin, &(struct launch){&params, control, outcome});
    return 0;
}

int peal_connect_async(struct peal_runtime *runtime, const char *text,
                       const struct peal_channel_options *given, struct peal_channel *handle)
{
    PUT_OFF_CANCELLATION();
    return launch(runtime, text, given, NULL, handle);
}

int peal_connect(struct peal_runtime *runtime, const char *text, const struct peal_channel_options *given,
                 struct peal_channel *handle)
{
    PUT_OFF_CANCELLATION();
    struct async_result outcome;
    int result = launch(runtime, text, given, &outcome, handle);

    if (result < 0 || (result = async_result_await(&outcome, runtime)) == 0)
        return result;
    if (result != -ECONNREFUSED)
        *handle = (struct peal_channel){0};
    return refuse(-result, "cannot connect to %s: %s", text, peal_error());
}
