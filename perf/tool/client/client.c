/* Makes requests of a server, which may be in another process or in this one. On the main thread. */
#include "perf/tool/client/client.h"

#include "perf/common/wake.h"

enum status client_open(struct client *client, const struct settings *settings, const char *address)
{
    *client = (struct client){.address = address, .timeout_s = settings->timeout_s};
    const enum status status = control_open(&client->control, settings, address, 1);

    return status ? status
                  : status_of_setup(peal_connect(client->control.runtime, address,
                                                 &client->control.channel_options, &client->channel));
}

void client_embed_server(struct client *client, const struct settings *settings, struct peal_runtime *runtime)
{
    control_close(&client->control);
    client->service = (struct service){settings, client->address, &client->control, cores_allowed(),
                                       .client_runtime = runtime};
    client->session.service = &client->service;
}

static enum status lose_server(struct client *client, const struct peal_completion *event)
{
    client->server_lost = true;
    return fail("lost the server at %s: %s", client->address, peal_status_text(event->status));
}

static bool take_event(struct client *client, struct peal_completion *event, int64_t timeout_ns)
{
    while (peal_reap(client->control.queue, event, 1, timeout_ns) == 1)
        if (control_drop_outages("the control link", event, 1) == 1)
            return true;
    return false;
}

static enum status exchange(struct client *client, json_object *request, json_object **reply)
{
    struct peal_completion event;

    if (client->server_lost || control_send(&client->control, client->channel, 0, request))
        return fail("lost the server at %s", client->address);
    if (!take_event(client, &event, (int64_t)(client->timeout_s * 1e9))) {
        client->server_lost = true;
        return fail("%s did not answer in %g s", client->address, client->timeout_s);
    }
    if (event.kind != PEAL_MESSAGE)
        return lose_server(client, &event);
    *reply = control_take(&client->control, &event);
    return STATUS_OK;
}

enum status client_call(struct client *client, json_object *request, json_object **reply)
{
    enum status status = STATUS_OK;

    *reply = NULL;
    if (client->session.service)
        *reply = session_answer(&client->session, request);
    else
        status = exchange(client, request, reply);
    json_object_put(request);
    if (!status && !json_count(*reply, "session"))
        status = fail("what listens at %s is not a peal-perf server", client->address);
    if (!status && json_at(*reply, "refusal"))
        status = fail("the server refused: %s", json_text(*reply, "refusal"));
    return status;
}

enum status client_sleep(struct client *client, int timeout_ms)
{
    struct peal_completion event;

    if (client->session.service || client->server_lost) {
        wake_sleep(-1, timeout_ms);
        return STATUS_OK;
    }
    control_sleep(&client->control, timeout_ms);
    return take_event(client, &event, 0) ? lose_server(client, &event) : STATUS_OK;
}

void client_close(struct client *client, struct peal_runtime *runtime)
{
    if (client->session.service)
        session_close(&client->session);
    else if (runtime)
        peal_close(runtime);
    control_close(&client->control);
}
