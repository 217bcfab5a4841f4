/* A server trusts nothing that a client says: each bad request gets a refusal, and leaves it working. */
#include "perf/tool/server/session.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

static struct settings settings;
static struct service service;
static struct control control;
static struct session session = {.service = &service};
static uint64_t test_id; /* of the last test that started */

static void open_session(void)
{
    settings = settings_default();
    settings.provider = PEAL_PROVIDER_SHM;
    service = (struct service){
        .settings = &settings, .address = "shm://any", .control = &control, .cores = cores_allowed()};
}

static void close_session(void)
{
    session_close(&session);
}

TestSuite(session, .init = open_session, .fini = close_session);

/* `refusal` is part of the reason, or NULL if the request is good. */
static void expect_answer(const char *refusal, const char *text)
{
    json_object *request = json_parse(text, strlen(text)), *reply = session_answer(&session, request);

    if (refusal)
        cr_assert_not_null(strstr(json_text(reply, "refusal"), refusal), "%s got %s", text, json_line(reply));
    else
        cr_assert_null(json_at(reply, "refusal"), "%s got %s", text, json_line(reply));
    if (json_at(reply, "test_id"))
        test_id = json_count(reply, "test_id");
    json_object_put(request);
    json_object_put(reply);
}

static void expect_start(const char *refusal, const char *described)
{
    const cpu_set_t core = cores_lowest(&service.cores, 1);
    char text[sizeof(struct text) + 256];

    snprintf(text, sizeof text, "{\"peal_perf\":1,\"call\":\"start\",\"cores\":\"%s\",\"settings\":%s}",
             cores_list(&core).text, described);
    expect_answer(refusal, text);
}

Test(session, refuses_what_is_not_its_protocol)
{
    expect_answer("version 1", "GET / HTTP/1.1");
    expect_answer("version 1", "[1]");
    expect_answer("version 1", "{\"peal_perf\":2,\"call\":\"hello\"}");
    expect_answer("no such call", "{\"peal_perf\":1,\"call\":7}");
    expect_answer(NULL, "{\"peal_perf\":1,\"call\":\"hello\"}");
}

Test(session, refuses_a_test_that_makes_no_sense)
{
    expect_start("describes no test", "null");
    expect_start("--op", "{\"op\":\"erase\"}");
    expect_start("--size", "{\"size\":-1}");
    expect_start("--threads", "{\"threads\":0}");
    expect_start("--batch", "{\"batch\":[1]}");
    expect_start("8 bytes", "{\"op\":\"cas\",\"size\":9}");
    expect_start("memory", "{\"size\":\"1G\",\"channels\":4096}");
    expect_start("no such setting", "{\"hgrm\":\"file\"}");
    expect_start("no such setting", "{\"size\":null}");
    expect_answer("may not use core",
                  "{\"peal_perf\":1,\"call\":\"start\",\"cores\":\"0-1023\",\"settings\":{}}");
    expect_start(NULL, "{}");
}

Test(session, refuses_calls_out_of_order)
{
    const char *finish = "{\"peal_perf\":1,\"call\":\"finish\"}";

    expect_answer("no test", finish);
    expect_start(NULL, "{\"mode\":\"direct\"}");
    cr_assert_eq(cores_count(&service.busy_cores), 1);
    expect_start("already", "{}");
    expect_answer(NULL, finish);
    cr_assert_eq(cores_count(&service.busy_cores), 0);
    expect_start(NULL, "{}");
}

static int present_token(struct peal_runtime *runtime, struct text token)
{
    struct peal_channel channel;

    return peal_connect(runtime, test_address(service.address, test_id, 0).text,
                        PEAL_CHANNEL_OPTIONS(.private_data = token.text, .private_length = strlen(token.text),
                                             .timeout_ns = 60 * PEAL_SECOND),
                        &channel);
}

Test(session, gives_each_channel_once_and_only_for_a_token)
{
    struct peal_runtime *runtime;

    cr_assert_eq(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM), &runtime), 0);
    expect_start(NULL, "{\"channels\":2}");
    cr_assert_eq(present_token(runtime, (struct text){""}), -ECONNREFUSED);
    cr_assert_eq(present_token(runtime, (struct text){"1 0"}), -ECONNREFUSED);
    cr_assert_eq(present_token(runtime, test_token(test_id, 1)), 0, "%s", peal_error());
    cr_assert_eq(present_token(runtime, test_token(test_id, 1)), -ECONNREFUSED);
    cr_assert_eq(present_token(runtime, test_token(test_id, 2)), -ECONNREFUSED);
    cr_assert_eq(present_token(runtime, test_token(test_id, 0)), 0, "%s", peal_error());
    json_object *request = control_request("finish"), *reply = session_answer(&session, request);

    cr_assert_eq(json_count(reply, "errors"), 2, "a stranger must not fail the test: %s", json_line(reply));
    json_object_put(request);
    json_object_put(reply);
    peal_close(runtime);
}

Test(session, a_client_keeps_the_kind_and_host_that_it_was_given)
{
    const char *text = "{\"test_id\":7,\"port\":99}";
    json_object *reply = json_parse(text, strlen(text));
    struct text address;

    cr_assert_eq(test_find(reply, "cm://[2001:db8::1]:18515", &test_id, &address), STATUS_OK);
    cr_assert_str_eq(address.text, "cm://[2001:db8::1]:99");
    cr_assert_eq(test_find(NULL, "rdma://host:1", &test_id, &address), STATUS_FAILED);
    json_object_put(reply);
}
