/* The client of peal_expose(), on the main thread. It trusts neither a socket's owner nor what that sends. */
#include "perf/info/exposed.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    SNAPSHOT_MAX_BYTES = 1 << 20,
    TIMEOUT_S = 2,
    LISTENING = 1 << 16, /* among a socket's flags in /proc */
};

static int by_text(const void *left, const void *right)
{
    return strcmp(json_text(*(json_object *const *)left, ""), json_text(*(json_object *const *)right, ""));
}

static bool is_name(const char *name)
{
    size_t length = 0;

    while (name[length] > ' ' && name[length] <= '~')
        length++;
    return length > 0 && length <= PEAL_EXPOSE_NAME_MAX && !name[length];
}

enum status exposed_find(json_object *names)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    char prefix[48], line[512], flags[16], path[128];
    const size_t skipped = (size_t)snprintf(prefix, sizeof prefix, "@" PEAL_EXPOSE_SOCKET, geteuid(), "");

    if (!sockets)
        return fail("cannot look for exposed runtimes in /proc/net/unix: %s", strerror(errno));
    while (fgets(line, sizeof line, sockets)) {
        if (sscanf(line, "%*s %*s %*s %15s %*s %*s %*s %127[^\n]", flags, path) == 2 &&
            (strtoul(flags, NULL, 16) & LISTENING) && strncmp(path, prefix, skipped) == 0 &&
            is_name(path + skipped))
            json_add_text(names, NULL, path + skipped);
    }
    fclose(sockets);
    json_object_array_sort(names, by_text);
    return STATUS_OK;
}

static enum status fail_with_errno(int error)
{
    return error == EAGAIN ? fail("it did not answer in %d s; is it stopped?", TIMEOUT_S)
                           : fail("%s", strerror(error));
}

/* Anyone may bind an abstract name, whichever user's number is in it. */
static enum status connect_to(int fd, const char *name, bool *absent)
{
    const struct timeval timeout = {.tv_sec = TIMEOUT_S};
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int length =
        snprintf(address.sun_path + 1, sizeof address.sun_path - 1, PEAL_EXPOSE_SOCKET, geteuid(), name);
    struct ucred holder;
    socklen_t holder_bytes = sizeof holder;

    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) != 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) != 0 ||
        connect(fd, (const struct sockaddr *)&address,
                (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length)) != 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &holder, &holder_bytes) != 0) {
        *absent = errno == ECONNREFUSED;
        return fail_with_errno(errno);
    }
    return holder.uid == geteuid() ? STATUS_OK : fail("a process of user %u holds its name", holder.uid);
}

static enum status check_snapshot(json_object *snapshot)
{
    if (strcmp(json_text(snapshot, "format"), "peal-counters") != 0)
        return fail("what holds its name is not a peal runtime");
    if (json_count(snapshot, "version") != PEAL_EXPOSE_VERSION)
        return fail("its counters are in version %" PRIu64
                    " of the format, and this peal-info reads version %d",
                    json_count(snapshot, "version"), PEAL_EXPOSE_VERSION);
    return json_length(json_at(snapshot, "pollers")) ? STATUS_OK : fail("its snapshot has no pollers");
}

static enum status receive(int fd, json_object **snapshot, bool *absent)
{
    char *text = NULL;
    size_t length = 0;
    const int error = read_to_end(fd, SNAPSHOT_MAX_BYTES - 1, &text, &length);

    *snapshot = error ? NULL : json_parse(text, length);
    *absent = error == ECONNRESET; /* the runtime closed with this connection in its backlog */
    free(text);
    if (error == EFBIG)
        return fail("its answer is too long for a snapshot");
    if (error)
        return fail_with_errno(error);
    if (length == 0)
        return fail("it hung up without an answer");
    if (!*snapshot)
        return fail("its answer is not a snapshot: %s", reason());
    return check_snapshot(*snapshot);
}

json_object *exposed_read(const char *name)
{
    if (!is_name(name))
        return NULL;
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    json_object *snapshot = NULL;
    bool absent = false;
    const bool failed =
        fd < 0 ? fail_with_errno(errno) : connect_to(fd, name, &absent) || receive(fd, &snapshot, &absent);

    if (fd >= 0)
        close(fd);
    if (absent)
        return NULL;
    if (failed) {
        json_object_put(snapshot);
        snapshot = json_object_new_object();
        json_add_text(snapshot, "error", reason());
    }
    json_add_text(snapshot, "name", name);
    return snapshot;
}
