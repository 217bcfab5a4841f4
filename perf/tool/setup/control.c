/* Opens the control runtime, and sends and takes its JSON messages. On the main thread. */
#include "perf/tool/setup/control.h"

#include "perf/common/wake.h"
#include "perf/tool/setup/configuration.h"

#include <inttypes.h>
#include <string.h>

enum status control_open(struct control *control, const struct settings *settings, const char *address,
                         size_t peers)
{
    const struct peal_config config = configuration_for_control(settings, address);
    struct peal_capabilities capabilities = {.size = sizeof capabilities};
    struct peal_runtime_info *info = &control->info;
    void *outbox;

    *control = (struct control){.info.size = sizeof *info};
    const enum status status = status_of_setup(peal_open(&config, &control->runtime));

    if (status)
        return status;
    if (peal_runtime_info(control->runtime, info) < 0 ||
        (!provider_is_nicless(info->provider) &&
         peal_capabilities(info->device, info->provider, &capabilities) < 0) ||
        peal_queue_open(control->runtime, NULL, &control->queue) < 0 ||
        (control->descriptor = peal_queue_fd(control->queue)) < 0 ||
        peal_alloc(control->runtime, peers * CONTROL_MESSAGE_BYTES, 0, &outbox, &control->outbox_region) < 0)
        return fail_as_peal_did();
    control->hardware = capabilities.flags & PEAL_IS_HARDWARE;
    control->outbox = outbox;
    control->channel_options =
        *PEAL_CHANNEL_OPTIONS(.queue = control->queue, .receive_size = CONTROL_MESSAGE_BYTES,
                              .receive_depth = 8);
    return STATUS_OK;
}

void control_close(struct control *control)
{
    if (control->runtime)
        peal_close(control->runtime);
    control->runtime = NULL;
}

json_object *control_request(const char *call)
{
    json_object *request = json_object_new_object();

    json_add_count(request, "peal_perf", CONTROL_VERSION);
    json_add_text(request, "call", call);
    return request;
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
        return fail_as_peal_did();
    peal_flush(control->queue);
    return STATUS_OK;
}

json_object *control_take(struct control *control, const struct peal_completion *message)
{
    json_object *parsed = json_parse(message->data, message->length);

    peal_release(control->queue, message);
    return parsed;
}

int control_drop_outages(const char *link, struct peal_completion *events, int count)
{
    int kept = count < 0 ? count : 0;

    for (int i = 0; i < count; i++) {
        if (events[i].kind == PEAL_INTERRUPTED)
            fprintf(stderr, "peal-perf: %s was interrupted: %s\n", link, peal_status_text(events[i].status));
        else if (events[i].kind == PEAL_RESUMED)
            fprintf(stderr, "peal-perf: %s has resumed\n", link);
        else
            events[kept++] = events[i];
    }
    return kept;
}

void control_sleep(struct control *control, int timeout_ms)
{
    if (peal_queue_arm(control->queue) == 0)
        wake_sleep(control->descriptor, timeout_ms);
}

struct text test_address(const char *server_address, uint64_t test_id, uint64_t port)
{
    if (address_is_shm(server_address))
        return text_of("shm://peal-perf-test-%016" PRIx64, test_id);
    return text_of("%.*s:%" PRIu64, (int)(strrchr(server_address, ':') - server_address), server_address,
                   port);
}

enum status test_find(json_object *reply, const char *server_address, uint64_t *test_id, struct text *address)
{
    *test_id = json_count(reply, "test_id");
    *address = test_address(server_address, *test_id, json_count(reply, "port"));
    return json_at(reply, "test_id") ? STATUS_OK : fail("the server did not say where its test listens");
}

struct text test_token(uint64_t test_id, uint64_t channel_index)
{
    return text_of("%" PRIx64 " %" PRIu64, test_id, channel_index);
}
