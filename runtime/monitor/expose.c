/* Gives each watcher that connects one snapshot of the counters, and hangs up. On the control thread. */
#include <peal/expose.h>

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "ring/base/cancel.h"
#include "ring/base/clock.h"
#include "runtime/control/attachment.h"
#include "runtime/control/channel_control.h"
#include "runtime/text/text.h"
#include "verbs/base/error.h"
#include "verbs/net/acceptor.h"
#include "verbs/net/socket.h"

enum {
    CHANNELS_SHOWN = 32,
};

struct shown_channel {
    uint64_t id;
    uint64_t tag;
    uint32_t poller;
    struct peal_flow flow;
};

struct exposure {
    struct acceptor acceptor;
    struct attachment attachment;
    struct peal_runtime *runtime;
    int64_t since_ns;
    char name[PEAL_EXPOSE_NAME_MAX + 1];
};

static bool is_visible(char letter)
{
    return letter > ' ' && letter <= '~';
}

static void put_text(FILE *out, const char *key, const char *text)
{
    char utf8[NAME_MAX + 1];

    snprintf(utf8, sizeof utf8, "%s", text);
    text_make_utf8(utf8);
    fprintf(out, ",\"%s\":\"", key);
    for (text = utf8; *text; text++) {
        if ((unsigned char)*text >= ' ' && *text != '"' && *text != '\\')
            fputc(*text, out);
        else
            fprintf(out, "\\u%04x", (unsigned char)*text);
    }
    fputc('"', out);
}

static void put_poller(FILE *out, struct peal_runtime *runtime, uint32_t number)
{
    struct peal_poller_info info = {.size = sizeof info};

    (void)peal_poller_info(runtime, number, &info);
    runtime_lock(runtime);
    const uint32_t channels = runtime->load[number - 1];
    runtime_unlock(runtime);

    fprintf(out, "{\"poller\":%u,\"cpu\":%d,\"channels\":%u", number, info.cpu, channels);
#define PUT(counter) fprintf(out, ",\"" #counter "\":%" PRIu64, info.counter)
    PUT(operations);
    PUT(bytes);
    PUT(messages);
    PUT(message_bytes);
    PUT(work_requests);
    PUT(doorbells);
    PUT(cqes);
    PUT(errors);
    PUT(full_queues);
    PUT(stale_events);
    PUT(busy_passes);
    PUT(idle_passes);
    PUT(longest_pass_ns);
    PUT(sleeps);
#undef PUT
    for (size_t i = 0; i < PEAL_BATCH_BUCKETS; i++)
        fprintf(out, "%s%" PRIu64, i ? "," : ",\"batches\":[", info.batches[i]);
    fputs("]}", out);
}

static uint64_t how_far_behind(const struct shown_channel *channel)
{
    return (uint64_t)channel->flow.lag + channel->flow.backlog;
}

/* Fills `shown` with the channels that are furthest behind, worst first, and returns how many it has. */
static size_t find_slowest(struct peal_runtime *runtime, struct shown_channel shown[CHANNELS_SHOWN + 1])
{
    size_t count = 0;

    runtime_lock(runtime);
    list_for_each_of (const struct channel_control, control, &runtime->channels, node) {
        struct channel *channel = control->channel;
        struct shown_channel next = {.id = control->handle.id};
        size_t place = count;

        if (!control->connected || channel->rail || !channel_read_flow(channel, next.id, &next.flow))
            continue;
        next.tag = channel->requests[load_relaxed(&channel->buffer_count) + EVENT_CLOSED_SLOT].record.tag;
        next.poller = channel->poller->index + 1;
        for (; place > 0 && how_far_behind(&shown[place - 1]) < how_far_behind(&next); place--)
            shown[place] = shown[place - 1];
        shown[place] = next;
        count += count < CHANNELS_SHOWN;
    }
    runtime_unlock(runtime);
    return count;
}

static void put_channels(FILE *out, struct peal_runtime *runtime)
{
    struct shown_channel shown[CHANNELS_SHOWN + 1];
    const size_t count = find_slowest(runtime, shown);

    for (size_t i = 0; i < count; i++)
        fprintf(out,
                "%s{\"channel\":\"%#" PRIx64 "\",\"tag\":\"%" PRIu64
                "\",\"poller\":%u,\"lag\":%u,\"backlog\":%u,\"credits\":%u}",
                i ? "," : ",\"channels\":[", shown[i].id, shown[i].tag, shown[i].poller, shown[i].flow.lag,
                shown[i].flow.backlog, shown[i].flow.credits);
    fputs(count ? "]" : "", out);
}

static void put_snapshot(FILE *out, const struct exposure *exposure)
{
    struct peal_runtime_info info = {.size = sizeof info};

    (void)peal_runtime_info(exposure->runtime, &info);
    fprintf(out, "{\"format\":\"peal-counters\",\"version\":%d", PEAL_EXPOSE_VERSION);
    put_text(out, "name", exposure->name);
    put_text(out, "program", program_invocation_short_name);
    put_text(out, "peal_version", PEAL_VERSION);
    put_text(out, "provider", peal_provider_name(info.provider));
    put_text(out, "device", info.device);
    fprintf(out, ",\"pid\":%d,\"since_ns\":%" PRId64 ",\"now_ns\":%" PRId64 ",\"pollers\":[", (int)getpid(),
            exposure->since_ns, clock_now_ns());
    for (uint32_t number = 1; number <= info.pollers; number++) {
        fputs(number > 1 ? "," : "", out);
        put_poller(out, exposure->runtime, number);
    }
    fputc(']', out);
    put_channels(out, exposure->runtime);
    fputs("}\n", out);
}

/* The socket's buffer takes the whole snapshot, so a watcher that never reads costs nothing. */
static void answer(struct pending_socket *pending)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);

    if (out)
        put_snapshot(out, container_of(pending->acceptor, struct exposure, acceptor));
    if (out && fclose(out) == 0) {
        const int room = (int)length;

        (void)setsockopt(pending->watch.fd, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
        (void)send(pending->watch.fd, text, length, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    free(text);
    pending_socket_close(pending);
}

static void close_socket(void *acceptor)
{
    acceptor_close(acceptor);
}

static void withdraw(struct attachment *attachment)
{
    struct exposure *exposure = container_of(attachment, struct exposure, attachment);

    loop_call(&exposure->runtime->loop, close_socket, &exposure->acceptor);
    runtime_detach(exposure->runtime, attachment);
    free(exposure);
}

static int take_name(struct exposure *exposure, const char *name)
{
    if (name && (!*name || strlen(name) > PEAL_EXPOSE_NAME_MAX))
        return refuse(EINVAL, "a runtime is exposed under a name of 1 to %d characters",
                      PEAL_EXPOSE_NAME_MAX);
    if (name)
        snprintf(exposure->name, sizeof exposure->name, "%s", name);
    else
        snprintf(exposure->name, sizeof exposure->name, "%.48s-%d", program_invocation_short_name,
                 (int)getpid());
    for (char *letter = exposure->name; *letter; letter++) {
        if (is_visible(*letter))
            continue;
        if (name)
            return refuse(EINVAL, "a runtime is exposed under a name of printable ASCII without spaces");
        *letter = '_';
    }
    return 0;
}

static int open_socket(struct exposure *exposure)
{
    const struct socket_address address =
        socket_abstract_address(PEAL_EXPOSE_SOCKET, geteuid(), exposure->name);
    const int fd = socket_listen(&address, SOCK_STREAM);

    if (fd == -EADDRINUSE)
        return refuse(EADDRINUSE, "a runtime is exposed as %s already; choose another name", exposure->name);
    if (fd < 0)
        return refuse_errno("cannot expose the runtime as %s", exposure->name);
    exposure->acceptor = (struct acceptor){.loop = &exposure->runtime->loop,
                                           .timeout_ns = PEAL_SECOND,
                                           .pending_bytes = sizeof(struct pending_socket),
                                           .hear = answer};
    return acceptor_open(&exposure->acceptor, fd);
}

int peal_expose(struct peal_runtime *runtime, const char *name)
{
    PUT_OFF_CANCELLATION();
    int result = runtime_check_may_block(runtime);

    if (result < 0)
        return result;
    struct exposure *exposure = calloc(1, sizeof *exposure);

    if (!exposure)
        return refuse(ENOMEM, "no memory to expose the runtime");
    exposure->runtime = runtime;
    exposure->since_ns = clock_now_ns();
    exposure->attachment.close = withdraw;
    if ((result = take_name(exposure, name)) < 0 || (result = open_socket(exposure)) < 0) {
        free(exposure);
        return result;
    }
    runtime_attach(runtime, &exposure->attachment);
    return 0;
}
