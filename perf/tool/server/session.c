/* Answers one client's requests, on the main thread. Each test gets a new runtime. */
#include "perf/tool/server/session.h"

#include "perf/tool/setup/configuration.h"

static void end_test(struct session *session)
{
    struct service *service = session->service;

    if (!session->target.runtime)
        return;
    target_stop(&session->target);
    if (!service->client_runtime)
        peal_close(session->target.runtime);
    session->target.runtime = NULL;
    target_free(&session->target);
    service->busy_cores = cores_without(&service->busy_cores, &session->claimed_cores);
}

static enum status answer_hello(const struct service *service, json_object *reply)
{
    const cpu_set_t free_cores = cores_without(&service->cores, &service->busy_cores);
    const bool taken = cores_count(&free_cores) == 0;

    host_describe(json_add_object(reply, "host"));
    json_add_text(reply, "boot_id", host_boot_id().text);
    json_add_text(reply, "provider", peal_provider_name(service->control->info.provider));
    json_add_text(reply, "device", service->control->info.device);
    json_add_flag(reply, "hardware", service->control->hardware);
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

static enum status answer_start(struct session *session, json_object *request, json_object *reply)
{
    struct service *service = session->service;
    struct target *target = &session->target;
    struct settings settings;

    if (target->runtime)
        return fail("a test is running already");
    if (settings_from_json(json_at(request, "settings"), &settings))
        return STATUS_FAILED;
    settings.file = service->settings->file;
    if (settings_given(service->settings, "mode"))
        settings.mode = service->settings->mode;
    *target = (struct target){.direct = settings.mode == MODE_DIRECT};
    if (workload_make(&settings, &target->workload) || read_placement(service, request, &target->placement))
        return STATUS_FAILED;
    target->runtime = service->client_runtime;
    if (!target->runtime && configuration_open(service->settings, &target->workload, &target->placement,
                                               target->direct ? cores_count(&target->placement.cores) : 0,
                                               json_add_object(reply, "config"), &target->runtime))
        return STATUS_FAILED;
    session->claimed_cores = cores_without(&target->placement.cores, &service->busy_cores);
    CPU_OR(&service->busy_cores, &service->busy_cores, &session->claimed_cores);
    if (target_start(target, service->address, service->settings->data_port, reply)) {
        end_test(session);
        return STATUS_FAILED;
    }
    json_add_text(reply, "mode", settings_choice(&settings, "mode").text);
    if (service->log)
        fprintf(service->log, "serving %s: %s of %s, %s mode\n", settings_choice(&settings, "test").text,
                settings_choice(&settings, "op").text, format_bytes((double)target->workload.size).text,
                json_text(reply, "mode"));
    return STATUS_OK;
}

static enum status answer_finish(struct session *session, json_object *reply)
{
    struct target *target = &session->target;

    if (!target->runtime)
        return fail("no test is running");
    target_stop(target);
    json_add_count(reply, "tally", target_count_operations(target));
    json_add_count(reply, "errors", target->error_log.errors);
    json_add_text(reply, "first_error", error_log_first(&target->error_log));
    /* The client's pollers may run the target's handlers until its runtime closes. */
    if (!session->service->client_runtime)
        end_test(session);
    return STATUS_OK;
}

static enum status dispatch(struct session *session, json_object *request, json_object *reply)
{
    const char *call = json_text(request, "call");

    if (json_count(request, "peal_perf") != CONTROL_VERSION)
        return fail("this server speaks version %d of peal-perf's protocol", CONTROL_VERSION);
    if (strcmp(call, "hello") == 0)
        return answer_hello(session->service, reply);
    if (strcmp(call, "start") == 0)
        return answer_start(session, request, reply);
    if (strcmp(call, "finish") == 0)
        return answer_finish(session, reply);
    return fail("there is no such call");
}

json_object *session_answer(struct session *session, json_object *request)
{
    json_object *reply = json_object_new_object();

    json_add_count(reply, "session", CONTROL_VERSION);
    if (dispatch(session, request, reply))
        json_add_text(reply, "refusal", reason());
    return reply;
}

void session_close(struct session *session)
{
    if (session->target.runtime && session->service->log)
        fputs("a client left in the middle of its test\n", session->service->log);
    target_stop(&session->target);
    if (session->service->client_runtime)
        peal_close(session->service->client_runtime);
    end_test(session);
}
