/* An exposed runtime sends its counters as in the sample. tests/unit/perf/expose.c has peal-info read that.
 */
#include "tests/unit/formats/sample.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void fetch(const char *name, char *text, size_t capacity)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int length =
        snprintf(address.sun_path + 1, sizeof address.sun_path - 1, PEAL_EXPOSE_SOCKET, geteuid(), name);
    const int fd = OK(socket(AF_UNIX, SOCK_STREAM, 0));

    OK(connect(fd, (const struct sockaddr *)&address,
               (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length)));
    text[OK(recv(fd, text, capacity - 1, MSG_WAITALL))] = '\0';
    close(fd);
}

/*
 * Shortens a value that differs from run to run to "1", which keeps its type. `before` is all that leads up
 * to it.
 */
static void mask(char *text, const char *before)
{
    char *value = strstr(text, before);

    if (!value)
        FAIL("the snapshot lacks %s", before);
    value += strlen(before);

    const char *rest = value + strcspn(value, "\",");
    CHECK(rest > value);
    *value = '1';
    memmove(value + 1, rest, strlen(rest) + 1);
}

Test(snapshot, counters, .timeout = 120)
{
    static const char *const varying[] = {"\"name\":\"", "\"program\":\"", "\"peal_version\":\"",
                                          "\"pid\":",    "\"since_ns\":",  "\"now_ns\":"};
    struct peal_runtime *runtime;
    char name[PEAL_EXPOSE_NAME_MAX + 1];
    char text[WIRE_MAX_BYTES];

    snprintf(name, sizeof name, "sample-%d", (int)getpid());
    OK(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .direct_pollers = 2), &runtime));
    OK(peal_expose(runtime, name));
    fetch(name, text, sizeof text);
    peal_close(runtime);
    for (size_t i = 0; i < COUNT_OF(varying); i++)
        mask(text, varying[i]);
    check_text_sample(SAMPLES "snapshot.json", text);
}
