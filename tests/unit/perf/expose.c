/* peal_expose() and peal-info's reader, against each other and against ends that misbehave. */
#include "perf/info/exposed.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    NOBODY = 65534,
};

static char name[PEAL_EXPOSE_NAME_MAX + 1];
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static socklen_t address_length;

static void choose_name(void)
{
    snprintf(name, sizeof name, "test\"\\%d", (int)getpid());
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, PEAL_EXPOSE_SOCKET, geteuid(), name);
    address_length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1));
}

TestSuite(expose, .init = choose_name, .timeout = 120);

static struct peal_runtime *open_runtime(uint32_t pollers)
{
    struct peal_runtime *runtime;

    cr_assert_eq(
        peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .direct_pollers = pollers, .queue_depth = 16),
                  &runtime),
        0, "%s", peal_error());
    return runtime;
}

static int dial(void)
{
    const int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    return connect(fd, (const struct sockaddr *)&address, address_length) == 0 ? fd : -1;
}

static size_t count_listed(const char *wanted)
{
    json_object *names = json_object_new_array();
    size_t count = 0;

    cr_assert_eq(exposed_find(names), STATUS_OK);
    for (size_t i = 0; i < json_length(names); i++)
        count += strcmp(json_text(json_item(names, i), ""), wanted) == 0;
    json_object_put(names);
    return count;
}

static void expect_pollers(size_t count)
{
    json_object *snapshot = exposed_read(name);

    cr_assert_eq(json_length(json_at(snapshot, "pollers")), count, "%s", json_line(snapshot));
    cr_assert_eq(json_count(snapshot, "pid"), (uint64_t)getpid());
    json_object_put(snapshot);
}

Test(expose, a_name_is_held_from_the_call_until_close)
{
    struct peal_runtime *first = open_runtime(1), *second = open_runtime(2);

    cr_assert_null(exposed_read(name));
    cr_assert_eq(peal_expose(first, name), 0);
    cr_assert_eq(peal_expose(second, name), -EADDRINUSE);
    cr_assert_not_null(strstr(peal_error(), name));
    cr_assert_eq(count_listed(name), 1);
    expect_pollers(1);
    peal_close(first);
    cr_assert_null(exposed_read(name));
    cr_assert_eq(count_listed(name), 0);
    cr_assert_eq(peal_expose(second, name), 0);
    expect_pollers(2);
    peal_close(second);
}

Test(expose, names_are_checked_and_have_a_default)
{
    struct peal_runtime *runtime = open_runtime(1);
    char text[PEAL_EXPOSE_NAME_MAX + 2] = "";

    cr_assert_eq(peal_expose(NULL, name), -EINVAL);
    cr_assert_eq(peal_expose(runtime, ""), -EINVAL);
    cr_assert_eq(peal_expose(runtime, "two words"), -EINVAL);
    cr_assert_eq(peal_expose(runtime, "line\n"), -EINVAL);
    snprintf(text, sizeof text, "%0*d", PEAL_EXPOSE_NAME_MAX + 1, (int)getpid());
    cr_assert_eq(peal_expose(runtime, text), -EINVAL);
    cr_assert_eq(peal_expose(runtime, text + 1), 0);
    cr_assert_eq(count_listed(text + 1), 1);
    cr_assert_eq(peal_expose(runtime, NULL), 0);
    snprintf(text, sizeof text, "%s-%d", program_invocation_short_name, (int)getpid());
    cr_assert_eq(count_listed(text), 1);
    peal_close(runtime);
}

/* Returns a channel to another of the same runtime, which posts no receive. */
static struct peal_channel stalled_channel(struct peal_runtime *runtime, uint64_t tag)
{
    struct peal_channel ends[2];
    char endpoint[PEAL_ENDPOINT_MAX];

    for (int i = 0; i < 2; i++)
        cr_assert_eq(peal_prepare(runtime, PEAL_CHANNEL_OPTIONS(.tag = tag), &ends[i]), 0);
    for (int i = 0; i < 2; i++) {
        const int length = peal_endpoint(runtime, ends[!i], endpoint, sizeof endpoint);
        cr_assert_eq(peal_handshake(runtime, ends[i], endpoint, (size_t)length), 0, "%s", peal_error());
    }
    return ends[0];
}

Test(expose, the_slowest_channels_are_shown_worst_first)
{
    struct peal_runtime *runtime = open_runtime(1);
    struct peal_queue *queue;

    cr_assert_eq(peal_expose(runtime, name), 0);
    cr_assert_eq(peal_queue_open(runtime, NULL, &queue), 0);
    for (uint64_t tag = 0; tag < 20; tag++) {
        const struct peal_channel channel = stalled_channel(runtime, tag);

        for (int sends = tag == 19 ? 3 : tag == 5; sends > 0; sends--)
            cr_assert_gt(peal_send_copy(queue, channel, "x", 1, 0, 0), 0);
    }
    json_object *snapshot = exposed_read(name), *channels = json_at(snapshot, "channels");

    cr_assert_eq(json_length(channels), 32, "%s", json_line(snapshot));
    cr_assert_str_eq(json_text(json_item(channels, 0), "tag"), "19");
    cr_assert_eq(json_count(json_item(channels, 0), "backlog"), 3);
    cr_assert_str_eq(json_text(json_item(channels, 1), "tag"), "5");
    cr_assert_eq(json_count(json_item(channels, 2), "backlog"), 0);
    json_object_put(snapshot);
    cr_assert_eq(peal_shutdown(runtime, 0), -ECANCELED);
}

Test(expose, the_largest_snapshot_arrives_whole)
{
    struct peal_runtime *runtime = open_runtime(256);

    cr_assert_eq(peal_expose(runtime, name), 0);
    expect_pollers(256);
    peal_close(runtime);
}

Test(expose, watchers_that_never_read_or_leave_early_delay_nobody)
{
    struct peal_runtime *runtime = open_runtime(1);
    int stuck[300];

    cr_assert_eq(peal_expose(runtime, name), 0);
    for (size_t i = 0; i < COUNT_OF(stuck); i++) {
        cr_assert_geq(stuck[i] = dial(), 0);
        (void)send(stuck[i], "GET /", 5, MSG_NOSIGNAL);
        close(dial());
    }
    expect_pollers(1);
    cr_assert_eq(count_listed(name), 1);
    peal_close(runtime);
    for (size_t i = 0; i < COUNT_OF(stuck); i++)
        close(stuck[i]);
}

Test(expose, another_user_is_told_nothing)
{
    if (geteuid() != 0)
        cr_skip_test("only root can become another user");
    struct peal_runtime *runtime = open_runtime(1);
    int status;

    cr_assert_eq(peal_expose(runtime, name), 0);
    const pid_t child = fork();

    if (child == 0) {
        const int fd = seteuid(NOBODY) == 0 ? dial() : -1;

        _exit(fd < 0 || read(fd, &status, 1) != 0);
    }
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
    expect_pollers(1);
    peal_close(runtime);
}

struct mock {
    int fd;
    const char *answer;
};

static void *answer_once(void *argument)
{
    const struct mock *mock = argument;
    const int fd = accept(mock->fd, NULL, NULL);

    (void)send(fd, mock->answer, strlen(mock->answer), MSG_NOSIGNAL);
    close(fd);
    return NULL;
}

/* `error` is part of the reason, or NULL for a good answer. A socket is held by whoever called listen(). */
static void expect_reading(uid_t holder, const char *answer, const char *error)
{
    struct mock mock = {socket(AF_UNIX, SOCK_STREAM, 0), answer};
    const uid_t self = geteuid();
    pthread_t thread;

    cr_assert_eq(bind(mock.fd, (const struct sockaddr *)&address, address_length), 0);
    cr_assert(seteuid(holder) == 0 && listen(mock.fd, 1) == 0 && seteuid(self) == 0);
    cr_assert_eq(pthread_create(&thread, NULL, answer_once, &mock), 0);
    json_object *snapshot = exposed_read(name);

    cr_assert_not_null(snapshot);
    cr_assert(error ? strstr(json_text(snapshot, "error"), error) != NULL : !json_at(snapshot, "error"), "%s",
              json_line(snapshot));
    json_object_put(snapshot);
    pthread_join(thread, NULL);
    close(mock.fd);
}

Test(expose, a_reader_takes_the_recorded_sample)
{
    json_object *sample = json_object_from_file("tests/release/package/samples/snapshot.json");

    cr_assert_not_null(sample, "%s", json_util_get_last_err());
    expect_reading(geteuid(), json_line(sample), NULL);
    json_object_put(sample);
}

Test(expose, a_reader_takes_new_keys_and_names_what_is_foreign)
{
    const char *grown = "{\"format\":\"peal-counters\",\"version\":1,\"new\":[],\"pollers\":[{\"new\":1}]}";

    expect_reading(geteuid(), grown, NULL);
    expect_reading(geteuid(), "", "hung up");
    expect_reading(geteuid(), "{\"format\":\"peal-cou", "ends too soon");
    expect_reading(geteuid(), "[1]", "not a peal runtime");
    expect_reading(geteuid(), "{\"format\":\"peal-counters\",\"version\":2}", "version 2");
    expect_reading(geteuid(), "{\"format\":\"peal-counters\",\"version\":1,\"pollers\":7}", "no pollers");
    if (geteuid() == 0)
        expect_reading(NOBODY, grown, "user 65534");
}
