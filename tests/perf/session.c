/* A server trusts nothing that a client says: each bad request gets a refusal, and leaves it working. */
#include "perf/run/session.h"

#include <criterion/criterion.h>
#include <string.h>

static struct settings settings;
static struct service service;
static struct session *session;

static void open_session(void)
{
    settings = settings_default();
    settings.provider = PEAL_PROVIDER_SHM;
    service = (struct service){.settings = &settings, .cores = cores_allowed()};
    session = session_open(&service);
}

static void close_session(void)
{
    session_close(session);
}

TestSuite(session, .init = open_session, .fini = close_session);

/* `refusal` is part of the reason, or NULL if the request is good. */
static void expect_answer(const char *refusal, const char *text)
{
    json_object *request = json_parse(text, strlen(text)), *reply = session_answer(session, request);

    if (refusal)
        cr_assert_not_null(strstr(json_text(reply, "refusal"), refusal), "%s got %s", text, json_line(reply));
    else
        cr_assert_null(json_at(reply, "refusal"), "%s got %s", text, json_line(reply));
    json_object_put(request);
    json_object_put(reply);
}

static void expect_start(const char *refusal, const char *described)
{
    const cpu_set_t core = cores_lowest(&service.cores, 1);
    char text[sizeof(struct core_list) + 256];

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
    const char *channel = "{\"peal_perf\":1,\"call\":\"channel\",\"endpoint\":\"00ff\"}";
    const char *finish = "{\"peal_perf\":1,\"call\":\"finish\"}";

    expect_answer("no test", channel);
    expect_answer("no test", finish);
    expect_start(NULL, "{\"mode\":\"direct\"}");
    cr_assert_eq(cores_count(&service.busy_cores), 1);
    expect_start("already", "{}");
    expect_answer("endpoint", channel);
    expect_answer("is taken", channel);
    expect_answer("not one of", "{\"peal_perf\":1,\"call\":\"channel\",\"index\":1}");
    expect_answer(NULL, finish);
    cr_assert_eq(cores_count(&service.busy_cores), 0);
    expect_start(NULL, "{}");
}
