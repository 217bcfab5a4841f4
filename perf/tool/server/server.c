/* Accepts clients and gives each a session. The main thread does it all, and sleeps while the tests run. */
#include "perf/tool/server/server.h"

#include "perf/common/harness/clock.h"
#include "perf/common/wake.h"
#include "perf/tool/server/session.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    STOP_SIGNAL = SIGUSR1, /* from a parent to its child server */
};

struct server {
    struct settings settings;
    struct control control;
    struct service service;
    struct peal_channel channels[CONTROL_MAX_CLIENTS]; /* 0 where there is no client */
    struct session sessions[CONTROL_MAX_CLIENTS];
};

static void handle(struct server *server, const struct peal_completion *event)
{
    const uint64_t wanted_id = event->kind == PEAL_ACCEPTED ? 0 : event->channel.id;
    JSON_OWNED json_object *request =
        event->kind == PEAL_MESSAGE ? control_take(&server->control, event) : NULL;
    size_t slot = 0;

    while (slot < CONTROL_MAX_CLIENTS && server->channels[slot].id != wanted_id)
        slot++;
    if (slot == CONTROL_MAX_CLIENTS) {
        if (event->kind == PEAL_ACCEPTED && server->service.log)
            fprintf(server->service.log, "turned a client away: %d are connected\n", CONTROL_MAX_CLIENTS);
        if (event->kind == PEAL_ACCEPTED)
            peal_disconnect(server->control.runtime, event->channel, 0);
    } else if (event->kind == PEAL_ACCEPTED) {
        server->channels[slot] = event->channel;
    } else if (event->kind == PEAL_MESSAGE) {
        JSON_OWNED json_object *reply = session_answer(&server->sessions[slot], request);

        if (control_send(&server->control, event->channel, slot, reply))
            peal_disconnect(server->control.runtime, event->channel, 0);
    } else if (event->kind == PEAL_CLOSED) {
        session_close(&server->sessions[slot]);
        server->channels[slot].id = 0;
    }
}

static void serve(struct server *server)
{
    for (struct peal_completion event; !wake_stop_requested();) {
        if (peal_reap(server->control.queue, &event, 1, 0) > 0)
            handle(server, &event);
        else
            control_sleep(&server->control, -1);
    }
}

/* Without an address it listens where only this host can reach it, on whichever provider it got. */
static enum status open_server(struct server *server, const struct settings *settings, FILE *log)
{
    enum status status = control_open(&server->control, settings, settings->address, CONTROL_MAX_CLIENTS);
    struct peal_listener *listener;

    server->settings = *settings;
    server->settings.provider = server->control.info.provider;
    server->service =
        (struct service){&server->settings, NULL, &server->control, cores_allowed(), .log = log};
    for (size_t i = 0; i < CONTROL_MAX_CLIENTS; i++)
        server->sessions[i].service = &server->service;
    const struct text local =
        server->settings.provider == PEAL_PROVIDER_SHM
            ? text_of("shm://peal-perf-%d-%" PRIx64, (int)getpid(), clock_monotonic_ns())
            : text_of("%s://127.0.0.1:0", server->settings.provider == PEAL_PROVIDER_TCP ? "tcp" : "rdma");

    if (status || (status = status_of_setup(peal_listen(server->control.runtime,
                                                        settings->address ? settings->address : local.text,
                                                        &server->control.channel_options, &listener))))
        return status;
    server->service.address = peal_listener_address(listener);
    return STATUS_OK;
}

static void close_server(struct server *server)
{
    /* First, so that clients learn the cause before their measured channels fail. */
    control_close(&server->control);
    server->service.log = NULL;
    for (size_t i = 0; i < CONTROL_MAX_CLIENTS; i++)
        session_close(&server->sessions[i]);
}

enum status server_run(const struct settings *settings)
{
    struct server server = {0};
    const enum status status = open_server(&server, settings, stderr);

    if (!status) {
        /* A server outlives whoever read its first line. */
        signal(SIGPIPE, SIG_IGN);
        printf("listening on %s with %s\n", server.service.address,
               peal_provider_name(server.settings.provider));
        fflush(stdout);
        serve(&server);
    }
    close_server(&server);
    return status;
}

struct startup_report {
    enum status status;
    char text[REASON_BYTES]; /* the child's address, or the reason for having none */
};

_Static_assert(sizeof(struct startup_report) <= PIPE_BUF, "it must cross the pipe whole");

static _Noreturn void run_child(struct settings settings, pid_t parent, int to_parent)
{
    struct server server = {0};

    if (wake_open())
        exit_failed();
    /* A signal to the group reaches both processes, and the parent still needs this one to finish its run. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    wake_stop_on(STOP_SIGNAL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    settings.expose = NULL; /* the name is for the client's runtime */
    struct startup_report report = {.status = open_server(&server, &settings, NULL)};

    snprintf(report.text, sizeof report.text, "%s", report.status ? reason() : server.service.address);
    if (getppid() == parent && write(to_parent, &report, sizeof report) > 0 && !report.status)
        serve(&server);
    close_server(&server);
    exit(STATUS_OK);
}

enum status child_server_start(const struct settings *settings, pid_t *process,
                               char address[static REASON_BYTES])
{
    const pid_t parent = getpid();
    struct startup_report report;
    int ends[2];

    fflush(NULL);
    if (pipe2(ends, O_CLOEXEC) != 0 || (*process = fork()) < 0)
        return fail("cannot start the server: %s", strerror(errno));
    if (*process == 0)
        run_child(*settings, parent, ends[1]);
    close(ends[1]);
    if (read(ends[0], &report, sizeof report) != sizeof report)
        report = (struct startup_report){STATUS_FAILED, "the server died while starting"};
    close(ends[0]);
    if (report.status)
        set_reason("%s", report.text);
    memcpy(address, report.text, sizeof report.text);
    return report.status;
}

void child_server_stop(pid_t process)
{
    if (process <= 0)
        return;
    /* The child may be stopped. Sent second, SIGCONT could cancel a leak checker's stop at exit. */
    kill(process, SIGCONT);
    kill(process, STOP_SIGNAL);
    waitpid(process, NULL, 0);
}
