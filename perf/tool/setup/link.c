/* Opens the control runtime, and sends and takes its JSON messages. */
#include "perf/tool/setup/link.h"

#include "perf/common/wake.h"
#include "perf/tool/setup/configuration.h"

#include <string.h>

static int find_carrier(struct peal_runtime *runtime, struct carrier *carrier)
{
    struct peal_runtime_info info = {.size = sizeof info};
    struct peal_capabilities capabilities = {.size = sizeof capabilities};
    int error = peal_runtime_info(runtime, &info);

    if (!error && info.provider != PEAL_PROVIDER_SHM)
        error = peal_capabilities(info.device, info.provider, &capabilities);
    carrier->provider = info.provider;
    memcpy(carrier->device, info.device, sizeof carrier->device);
    carrier->hardware = capabilities.flags & PEAL_IS_HARDWARE;
    return error;
}

enum status link_open(struct link *link, const struct settings *settings, const char *address, size_t peers)
{
    const struct peal_config config = configuration_for_link(settings, address);
    void *outbox;

    *link = (struct link){0};
    const int error = peal_open(&config, &link->runtime);

    if (error < 0)
        return configuration_blame(error);
    if (find_carrier(link->runtime, &link->carrier) < 0 ||
        peal_queue_open(link->runtime, NULL, &link->queue) < 0 ||
        peal_alloc(link->runtime, peers * LINK_MESSAGE_BYTES, 0, &outbox, &link->outbox_region) < 0)
        return fail("%s", peal_error());
    link->outbox = outbox;
    link->descriptor = peal_queue_fd(link->queue);
    return link->descriptor < 0 ? fail("%s", peal_error()) : STATUS_OK;
}

void link_close(struct link *link)
{
    if (link->runtime)
        peal_close(link->runtime);
    link->runtime = NULL;
}

struct peal_channel_options link_channel_options(const struct link *link)
{
    return *PEAL_CHANNEL_OPTIONS(.queue = link->queue, .receive_size = LINK_MESSAGE_BYTES,
                                 .receive_depth = 8);
}

enum status link_send(struct link *link, struct peal_channel channel, size_t peer, json_object *message)
{
    const char *text = json_line(message);
    const struct peal_slice slice =
        peal_slice_of(link->outbox_region, peer * LINK_MESSAGE_BYTES, strlen(text));

    if (slice.length > LINK_MESSAGE_BYTES)
        return fail("a control message of %zu bytes is too long", strlen(text));
    memcpy(link->outbox + slice.offset, text, slice.length);
    if (peal_send(link->queue, channel, slice, 0, PEAL_QUIET) < 0)
        return fail("%s", peal_error());
    peal_flush(link->queue);
    return STATUS_OK;
}

json_object *link_take(struct link *link, const struct peal_completion *message)
{
    json_object *parsed = json_parse(message->data, message->length);

    peal_release(link->queue, message);
    return parsed;
}

void link_sleep(struct link *link, int timeout_ms)
{
    if (peal_queue_arm(link->queue) == 0)
        wake_sleep(link->descriptor, timeout_ms);
}
