/* Answers one client's requests. Each test gets a runtime of its own, so that it leaves nothing behind. */
#include "perf/tool/server/session.h"

#include "perf/common/host.h"
#include "perf/tool/server/acceptor.h"
#include "perf/tool/setup/configuration.h"

#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

/* A thread that steps one of the target's direct pollers. */
struct stepper {
    struct session *session;
    pthread_t thread;
    uint32_t index;
};

struct session {
    struct service *service;
    struct peal_runtime *runtime; /* NULL between tests */
    struct placement placement;
    cpu_set_t claimed_cores;
    struct target target;
    struct acceptor acceptor;
    struct stepper *steppers;
    uint32_t stepper_count;
    sem_t stepper_ready;
    atomic_bool stopping;
};

static void *step_poller(void *argument)
{
    const struct stepper *stepper = argument;
    struct session *session = stepper->session;
    struct peal_queue *queue = NULL;
    struct peal_completion unused;
    enum status status =
        session->placement.fits ? cores_pin(&session->placement.cores, stepper->index) : STATUS_OK;

    if (!status &&
        peal_queue_open(session->runtime, PEAL_QUEUE_OPTIONS(.poller = stepper->index + 1), &queue) < 0)
        status = fail("%s", peal_error());
    if (status)
        error_log_add(&session->target.error_log, 1);
    sem_post(&session->stepper_ready);
    if (status)
        return NULL;
    while (!atomic_load_explicit(&session->stopping, memory_order_relaxed))
        peal_reap(queue, &unused, 1, WORKLOAD_WAIT_NS);
    peal_queue_close(queue);
    return NULL;
}

static enum status start_steppers(struct session *session, size_t count)
{
    session->steppers = allocate(count, sizeof *session->steppers);
    for (uint32_t i = 0; i < count; i++) {
        struct stepper *stepper = &session->steppers[i];

        *stepper = (struct stepper){.session = session, .index = i};
        const int error = pthread_create(&stepper->thread, NULL, step_poller, stepper);

        if (error)
            return fail("cannot start a thread: %s", strerror(error));
        session->stepper_count++;
        while (sem_wait(&session->stepper_ready) != 0)
            continue;
    }
    return session->target.error_log.errors ? fail("%s", error_log_first(&session->target.error_log))
                                            : STATUS_OK;
}

static void end_test(struct session *session)
{
    struct service *service = session->service;

    if (!session->runtime)
        return;
    acceptor_stop(&session->acceptor);
    session->stopping = true;
    while (session->stepper_count > 0)
        pthread_join(session->steppers[--session->stepper_count].thread, NULL);
    session->stopping = false;
    free(session->steppers);
    session->steppers = NULL;
    if (!service->borrowed)
        peal_close(session->runtime);
    session->runtime = NULL;
    target_close(&session->target);
    service->busy_cores = cores_without(&service->busy_cores, &session->claimed_cores);
}

static enum status answer_hello(struct session *session, json_object *request, json_object *reply)
{
    const struct service *service = session->service;
    const cpu_set_t free_cores = cores_without(&service->cores, &service->busy_cores);
    const bool taken = cores_count(&free_cores) == 0;

    (void)request;
    host_describe(json_add_object(reply, "host"));
    json_add_text(reply, "boot_id", host_boot_id());
    json_add_text(reply, "provider", peal_provider_name(service->transport.provider));
    json_add_text(reply, "device", service->transport.device);
    json_add_flag(reply, "hardware", service->transport.hardware);
    json_add_text(reply, "cores", cores_list(taken ? &service->cores : &free_cores).text);
    json_add_flag(reply, "taken", taken);
    json_add_text(reply, "idle", settings_choice(service->settings, "idle").text);
    return STATUS_OK;
}

static enum status read_placement(const struct service *service, json_object *request,
                                  struct placement *placement)
{
    if (!cores_parse(json_text(request, "cores"), &placement->cores))
        return fail("the request names no cores");
    const cpu_set_t foreign = cores_without(&placement->cores, &service->cores);

    if (cores_count(&foreign) > 0)
        return fail("the server may not use core %s", cores_list(&foreign).text);
    placement->fits = json_flag(request, "fits");
    placement->spins = json_flag(request, "spins");
    return STATUS_OK;
}

static enum status put_descriptor(const struct target *target, json_object *reply)
{
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];

    if (target->workload.op == OP_SEND)
        return STATUS_OK;
    const int length = peal_export(target->runtime, target->exposed, descriptor, sizeof descriptor);

    if (length < 0)
        return fail("%s", peal_error());
    json_add_bytes(reply, "descriptor", descriptor, (size_t)length);
    return STATUS_OK;
}

static enum status answer_start(struct session *session, json_object *request, json_object *reply)
{
    struct service *service = session->service;
    struct settings settings;
    struct workload workload;

    if (session->runtime)
        return fail("a test is running already");
    if (settings_from_json(json_at(request, "settings"), &settings))
        return STATUS_FAILED;
    settings.file = service->settings->file;
    if (workload_make(&settings, &workload) || read_placement(service, request, &session->placement))
        return STATUS_FAILED;
    if (settings_given(service->settings, "mode"))
        settings.mode = service->settings->mode;
    const size_t direct_pollers = settings.mode == MODE_DIRECT ? cores_count(&session->placement.cores) : 0;

    session->runtime = service->borrowed;
    if (!session->runtime &&
        configuration_open(service->settings, &workload, &session->placement, direct_pollers,
                           json_add_object(reply, "config"), &session->runtime))
        return STATUS_FAILED;
    session->claimed_cores = cores_without(&session->placement.cores, &service->busy_cores);
    CPU_OR(&service->busy_cores, &service->busy_cores, &session->claimed_cores);
    if (target_open(&session->target, session->runtime, &workload) ||
        start_steppers(session, direct_pollers) || put_descriptor(&session->target, reply) ||
        acceptor_start(&session->acceptor, &session->target, cores_count(&session->placement.cores),
                       service->address, service->settings->data_port, reply)) {
        end_test(session);
        return STATUS_FAILED;
    }
    json_add_text(reply, "mode", settings_choice(&settings, "mode").text);
    if (service->log)
        fprintf(service->log, "serving %s: %s of %s, %s mode\n", settings_choice(&settings, "test").text,
                settings_choice(&settings, "op").text, format_bytes((double)settings.size).text,
                json_text(reply, "mode"));
    return STATUS_OK;
}

static enum status answer_finish(struct session *session, json_object *request, json_object *reply)
{
    (void)request;
    if (!session->runtime)
        return fail("no test is running");
    acceptor_stop(&session->acceptor);
    json_add_count(reply, "tally", target_tally(&session->target));
    json_add_count(reply, "errors", session->target.error_log.errors);
    json_add_text(reply, "first_error", error_log_first(&session->target.error_log));
    if (!session->service->borrowed)
        end_test(session);
    return STATUS_OK;
}

static enum status dispatch(struct session *session, json_object *request, json_object *reply)
{
    static const struct {
        const char *name;
        enum status (*answer)(struct session *session, json_object *request, json_object *reply);
    } calls[] = {
        {"hello", answer_hello},
        {"start", answer_start},
        {"finish", answer_finish},
    };

    if (json_count(request, "peal_perf") != SESSION_PROTOCOL)
        return fail("this server speaks version %d of peal-perf's protocol", SESSION_PROTOCOL);
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        if (strcmp(json_text(request, "call"), calls[i].name) == 0)
            return calls[i].answer(session, request, reply);
    }
    return fail("there is no such call");
}

json_object *session_answer(struct session *session, json_object *request)
{
    json_object *reply = json_object_new_object();

    json_add_count(reply, "session", SESSION_PROTOCOL);
    if (dispatch(session, request, reply))
        json_add_text(reply, "refusal", reason());
    return reply;
}

struct session *session_open(struct service *service)
{
    struct session *session = allocate(1, sizeof *session);

    session->service = service;
    sem_init(&session->stepper_ready, 0, 0);
    return session;
}

void session_stop_accepting(struct session *session)
{
    acceptor_stop(&session->acceptor);
}

void session_close(struct session *session)
{
    if (session->runtime && session->service->log)
        fputs("a client left in the middle of its test\n", session->service->log);
    end_test(session);
    sem_destroy(&session->stepper_ready);
    free(session);
}

json_object *session_request(const char *call)
{
    json_object *request = json_object_new_object();

    json_add_count(request, "peal_perf", SESSION_PROTOCOL);
    json_add_text(request, "call", call);
    return request;
}
