/* Opens the control runtime, and sends and takes its JSON messages. */
#include "perf/tool/setup/control.h"

#include "perf/common/wake.h"
#include "perf/tool/setup/configuration.h"

#include <string.h>

static int find_transport(struct peal_runtime *runtime, struct transport *transport)
{
    struct peal_runtime_info info = {.size = sizeof info};
    struct peal_capabilities capabilities = {.size = sizeof capabilities};
    int error = peal_runtime_info(runtime, &info);

    if (!error && info.provider != PEAL_PROVIDER_SHM)
        error = peal_capabilities(info.device, info.provider, &capabilities);
    transport->provider = info.provider;
    memcpy(transport->device, info.device, sizeof transport->device);
    transport->hardware = capabilities.flags & PEAL_IS_HARDWARE;
    return error;
}

enum status control_open(struct control *control, const struct settings *settings, const char *address,
                         size_t peers)
{
    const struct peal_config config = configuration_for_control(settings, address);
    void *outbox;

    *control = (struct control){0};
    const int error = peal_open(&config, &control->runtime);

    if (error < 0)
        return configuration_error(error);
    if (find_transport(control->runtime, &control->transport) < 0 ||
        peal_queue_open(control->runtime, NULL, &control->queue) < 0 ||
        peal_alloc(control->runtime, peers * CONTROL_MESSAGE_BYTES, 0, &outbox, &control->outbox_region) < 0)
        return fail("%s", peal_error());
    control->outbox = outbox;
    control->descriptor = peal_queue_fd(control->queue);
    return control->descriptor < 0 ? fail("%s", peal_error()) : STATUS_OK;
}

void control_close(struct control *control)
{
    if (control->runtime)
        peal_close(control->runtime);
    control->runtime = NULL;
}

struct peal_channel_options control_channel_options(const struct control *control)
{
    return *PEAL_CHANNEL_OPTIONS(.queue = control->queue, .receive_size = CONTROL_MESSAGE_BYTES,
                                 .receive_depth = 8);
}

enum status control_send(struct control *control, struct peal_channel channel, size_t peer,
                         json_object *message)
{
    const char *text = json_line(message);
    const struct peal_slice slice =
        peal_slice_of(control->outbox_region, peer * CONTROL_MESSAGE_BYTES, strlen(text));

    if (slice.length > CONTROL_MESSAGE_BYTES)
        return fail("a control message of %zu bytes is too long", strlen(text));
    memcpy(control->outbox + slice.offset, text, slice.length);
    if (peal_send(control->queue, channel, slice, 0, PEAL_QUIET) < 0)
        return fail("%s", peal_error());
    peal_flush(control->queue);
    return STATUS_OK;
}

json_object *control_take(struct control *control, const struct peal_completion *message)
{
    json_object *parsed = json_parse(message->data, message->length);

    peal_release(control->queue, message);
    return parsed;
}

void control_sleep(struct control *control, int timeout_ms)
{
    if (peal_queue_arm(control->queue) == 0)
        wake_sleep(control->descriptor, timeout_ms);
}
