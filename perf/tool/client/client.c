/* Makes requests of a server, which may be in another process or in this one. */
#include "perf/tool/client/client.h"

#include "perf/common/wake.h"
#include "perf/tool/setup/configuration.h"

enum status client_open(struct client *client, const struct settings *settings, const char *address)
{
    *client = (struct client){.address = address, .timeout_s = settings->timeout_s};
    const enum status status = link_open(&client->link, settings, address, 1);

    if (status)
        return status;
    const struct peal_channel_options options = link_channel_options(&client->link);
    const int error = peal_connect(client->link.runtime, address, &options, &client->channel);

    return error < 0 ? configuration_blame(error) : STATUS_OK;
}

void client_fold_server(struct client *client, const struct settings *settings, struct peal_runtime *runtime)
{
    link_close(&client->link);
    client->service = (struct service){settings, client->address, client->link.carrier, cores_allowed(),
                                       .borrowed = runtime};
    client->session = session_open(&client->service);
}

static enum status lose_server(struct client *client, const struct peal_completion *event)
{
    client->gone = true;
    return fail("lost the server at %s: %s", client->address, peal_status_text(event->status));
}

static enum status exchange(struct client *client, json_object *request, json_object **reply)
{
    struct peal_completion event;

    if (client->gone || link_send(&client->link, client->channel, 0, request))
        return fail("lost the server at %s", client->address);
    if (peal_reap(client->link.queue, &event, 1, (int64_t)(client->timeout_s * 1e9)) != 1) {
        client->gone = true;
        return fail("%s did not answer in %g s", client->address, client->timeout_s);
    }
    if (event.kind != PEAL_MESSAGE)
        return lose_server(client, &event);
    *reply = link_take(&client->link, &event);
    return STATUS_OK;
}

enum status client_call(struct client *client, json_object *request, json_object **reply)
{
    enum status status = STATUS_OK;

    *reply = NULL;
    if (client->session)
        *reply = session_answer(client->session, request);
    else
        status = exchange(client, request, reply);
    json_object_put(request);
    if (!status && !json_count(*reply, "session"))
        status = fail("what listens at %s is not a peal-perf server", client->address);
    if (!status && json_at(*reply, "refusal"))
        status = fail("the server refused: %s", json_text(*reply, "refusal"));
    if (status) {
        json_object_put(*reply);
        *reply = NULL;
    }
    return status;
}

enum status client_sleep(struct client *client, int timeout_ms)
{
    struct peal_completion event;

    if (client->session || client->gone) {
        wake_sleep(-1, timeout_ms);
        return STATUS_OK;
    }
    link_sleep(&client->link, timeout_ms);
    return peal_reap(client->link.queue, &event, 1, 0) == 1 ? lose_server(client, &event) : STATUS_OK;
}

void client_close(struct client *client, struct peal_runtime *runtime)
{
    if (client->session)
        session_stop_accepting(client->session);
    if (runtime)
        peal_close(runtime);
    link_close(&client->link);
    if (client->session)
        session_close(client->session);
}
