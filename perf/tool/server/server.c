/* Accepts clients and gives each a session. One thread does it all, and sleeps while the tests run. */
#include "perf/tool/server/server.h"

#include "perf/common/harness/clock.h"
#include "perf/common/wake.h"
#include "perf/tool/server/session.h"
#include "perf/tool/setup/configuration.h"
#include "perf/tool/setup/control.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_CLIENTS = 32,
    STOP_SIGNAL = SIGUSR1,
};

struct caller {
    struct peal_channel channel; /* 0 if the place is free */
    struct session *session;
};

struct server {
    struct settings settings;
    struct control control;
    struct service service;
    struct peal_listener *listener;
    struct caller clients[MAX_CLIENTS];
};

static struct caller *find_client(struct server *server, uint64_t channel_id)
{
    for (size_t i = 0; i < MAX_CLIENTS; i++) {
        if (server->clients[i].channel.id == channel_id)
            return &server->clients[i];
    }
    return NULL;
}

static void drop_client(struct caller *client)
{
    if (client && client->session) {
        session_close(client->session);
        *client = (struct caller){0};
    }
}

static void accept_client(struct server *server, struct peal_channel channel)
{
    struct caller *client = find_client(server, 0);

    if (client) {
        *client = (struct caller){channel, session_open(&server->service)};
        return;
    }
    if (server->service.log)
        fprintf(server->service.log, "turned a client away: %d are connected\n", MAX_CLIENTS);
    peal_disconnect(server->control.runtime, channel, 0);
}

static void answer_client(struct server *server, const struct caller *client,
                          const struct peal_completion *event)
{
    json_object *request = control_take(&server->control, event);

    if (client) {
        json_object *reply = session_answer(client->session, request);

        if (control_send(&server->control, client->channel, (size_t)(client - server->clients), reply))
            peal_disconnect(server->control.runtime, client->channel, 0);
        json_object_put(reply);
    }
    json_object_put(request);
}

static void serve(struct server *server)
{
    while (!wake_stop_requested()) {
        struct peal_completion event;

        if (peal_reap(server->control.queue, &event, 1, 0) <= 0)
            control_sleep(&server->control, -1);
        else if (event.kind == PEAL_ACCEPTED)
            accept_client(server, event.channel);
        else if (event.kind == PEAL_MESSAGE)
            answer_client(server, find_client(server, event.channel.id), &event);
        else if (event.kind == PEAL_CLOSED)
            drop_client(find_client(server, event.channel.id));
    }
}

/* Without an address it listens where only this host can reach it, on whatever provider it got. */
static enum status open_server(struct server *server, const struct settings *settings, FILE *log)
{
    const enum status status = control_open(&server->control, settings, settings->address, MAX_CLIENTS);
    char private_address[SERVER_ADDRESS_BYTES] = "rdma://127.0.0.1:0";

    if (status)
        return status;
    server->settings = *settings;
    server->settings.provider = server->control.transport.provider;
    if (server->settings.provider == PEAL_PROVIDER_SHM)
        snprintf(private_address, sizeof private_address, "shm://peal-perf-%d-%" PRIx64, (int)getpid(),
                 clock_monotonic_ns());
    const struct peal_channel_options options = control_channel_options(&server->control);
    const int error =
        peal_listen(server->control.runtime, settings->address ? settings->address : private_address,
                    &options, &server->listener);

    if (error < 0)
        return configuration_error(error);
    server->service = (struct service){&server->settings, peal_listener_address(server->listener),
                                       server->control.transport, cores_allowed(), .log = log};
    return STATUS_OK;
}

static void close_server(struct server *server)
{
    /* First, so that clients learn the cause before their channels fail. */
    control_close(&server->control);
    server->service.log = NULL;
    for (size_t i = 0; i < MAX_CLIENTS; i++)
        drop_client(&server->clients[i]);
}

enum status server_run(const struct settings *settings)
{
    struct server server = {0};
    const enum status status = open_server(&server, settings, stderr);

    if (!status) {
        /* A server outlives whoever read its first line. */
        signal(SIGPIPE, SIG_IGN);
        printf("listening on %s with %s\n", peal_listener_address(server.listener),
               peal_provider_name(server.settings.provider));
        fflush(stdout);
        serve(&server);
    }
    close_server(&server);
    return status;
}

struct startup_report {
    enum status status;
    char text[REASON_BYTES]; /* the address, or the reason for having none */
};

_Static_assert(sizeof(struct startup_report) <= PIPE_BUF, "it must cross the pipe whole");

static _Noreturn void run_child(const struct settings *settings, pid_t parent, int to_parent)
{
    struct server server = {0};
    struct startup_report report = {.status = wake_open()};
    struct settings unexposed = *settings; /* the name is the client's */

    /* A signal to the group reaches both processes, and the parent still needs this one to finish its run. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    wake_stop_on(STOP_SIGNAL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    unexposed.expose = NULL;
    if (!report.status)
        report.status = open_server(&server, &unexposed, NULL);
    snprintf(report.text, sizeof report.text, "%s",
             report.status ? reason() : peal_listener_address(server.listener));
    if (getppid() == parent && write(to_parent, &report, sizeof report) > 0 && !report.status)
        serve(&server);
    close_server(&server);
    exit(STATUS_OK);
}

enum status own_server_start(const struct settings *settings, struct own_server *server)
{
    const pid_t parent = getpid();
    struct startup_report report;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail("cannot make a pipe: %s", strerror(errno));
    fflush(NULL);
    server->process = fork();
    if (server->process == 0)
        run_child(settings, parent, ends[1]);
    close(ends[1]);
    if (server->process < 0)
        report.status = fail("cannot start the server: %s", strerror(errno));
    else if (read(ends[0], &report, sizeof report) != sizeof report)
        report.status = fail("the server died while starting");
    else if (report.status)
        set_reason("%s", report.text);
    else
        snprintf(server->address, sizeof server->address, "%.*s", SERVER_ADDRESS_BYTES - 1, report.text);
    close(ends[0]);
    if (report.status)
        own_server_stop(server);
    return report.status;
}

void own_server_stop(const struct own_server *server)
{
    if (server->process <= 0)
        return;
    /* In case it is stopped. Sent second, it could cancel the stop that a leak checker waits for at exit. */
    kill(server->process, SIGCONT);
    kill(server->process, STOP_SIGNAL);
    waitpid(server->process, NULL, 0);
}
