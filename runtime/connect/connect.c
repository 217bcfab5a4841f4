/* A client makes its channel on the calling thread, and leaves the handshake to the control thread. */
#include "ring/base/cancel.h"
#include "runtime/connect/cm/cm.h"
#include "verbs/base/error.h"

struct launch {
    const struct plan *plan;
    struct connection *connection;
    struct verdict *verdict;
};

static void begin(void *argument)
{
    const struct launch *launch = argument;
    struct connection *connection = launch->connection;
    dialer *dial = launch->plan->address.scheme == SCHEME_CM ? dial_cm : dial_socket;
    const int result = dial(launch->plan, connection, launch->verdict);

    if (result < 0) {
        runtime_lock(connection->runtime);
        connection_fail(connection, result);
        runtime_unlock(connection->runtime);
        if (launch->verdict)
            verdict_give(launch->verdict, result);
    }
    connection_unpin(connection);
}

/* With no `verdict`, the channel's first event tells how it went. */
static int launch(struct peal_runtime *runtime, const char *text, const struct peal_channel_options *given,
                  struct verdict *verdict, struct peal_channel *handle)
{
    struct plan plan;
    struct connection *connection = NULL;
    int result = handle ? plan_read(&plan, runtime, ROLE_CLIENT, text, given)
                        : refuse(EINVAL, "the place for the channel is NULL");

    if (result < 0)
        return result;
    if (plan.address.scheme == SCHEME_CM && (result = cm_choose_domain(&plan)) < 0)
        return refuse(-result, "cannot connect to %s: %s", text, peal_error());

    const struct connection_request request = {&plan.options, plan.domain, runtime_my_poller(runtime),
                                               .tentative = verdict != NULL,
                                               .opening = verdict ? 0 : PEAL_CONNECTED};
    if ((result = connection_open(runtime, &request, &connection)) < 0)
        return refuse(-result, "cannot connect to %s: %s", text, peal_error());
    *handle = connection->handle;
    if (verdict)
        verdict_init(verdict);
    control_call(&runtime->control, begin, &(struct launch){&plan, connection, verdict});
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
    struct verdict verdict;
    int result = launch(runtime, text, given, &verdict, handle);

    if (result < 0 || (result = verdict_await(&verdict, runtime)) == 0)
        return result;
    if (result != -ECONNREFUSED)
        *handle = (struct peal_channel){0};
    return refuse(-result, "cannot connect to %s: %s", text, peal_error());
}
