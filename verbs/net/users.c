/* Checks the credentials that the kernel gives for a local socket's peer. Any thread but a poller. */
#include "verbs/net/users.h"

#include <grp.h>
#include <pwd.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "verbs/base/error.h"
#include "verbs/os/stack.h"

#define NO_ID UINT32_MAX
#define SEPARATORS ", \t"

enum {
    USUAL_OVERFLOW_ID = 65534,
    FIRST_ENTRY_BYTES = 4096,
};

/*
 * The kernel reports every ID that this user namespace does not map as one overflow ID. Each variable below
 * is that ID, or NO_ID if all are mapped. A process cannot change its namespace while it has a runtime's
 * threads.
 */
static _Atomic uint32_t unmapped_user = USUAL_OVERFLOW_ID;
static _Atomic uint32_t unmapped_group = USUAL_OVERFLOW_ID;

/* Leaves NULL where there is no such file, as without /proc. */
static int open_if_present(const char *path, FILE **file)
{
    *file = fopen(path, "re");
    return !*file && error_is_shortage(errno) ? refuse_errno("cannot read %s", path) : 0;
}

/* Reads a line of numbers. */
static bool read_row(FILE *file, uint32_t *numbers, size_t count)
{
    char line[64];
    char *rest = line;

    if (!file || !fgets(line, sizeof line, file))
        return false;
    for (size_t i = 0; i < count; i++)
        numbers[i] = (uint32_t)strtoul(rest, &rest, 10);
    return true;
}

static int read_first_row(const char *path, uint32_t *numbers, size_t count)
{
    FILE *file;
    const int result = open_if_present(path, &file);

    (void)read_row(file, numbers, count);
    if (file)
        fclose(file);
    return result;
}

/* The columns of a row of uid_map or gid_map. */
enum {
    INSIDE,
    OUTSIDE,
    LENGTH,
    COLUMNS
};

static int survey(const char *map_path, const char *overflow_path, _Atomic uint32_t *unmapped)
{
    uint32_t range[COLUMNS] = {0};
    uint32_t overflow = USUAL_OVERFLOW_ID;
    int result = read_first_row(map_path, range, COLUMNS);

    /* A kernel without user namespaces has no maps. */
    if (range[LENGTH] == UINT32_MAX || (access(map_path, F_OK) != 0 && access("/proc/self/stat", F_OK) == 0))
        overflow = NO_ID;
    else if (result == 0)
        result = read_first_row(overflow_path, &overflow, 1);
    if (result == 0)
        atomic_store(unmapped, overflow);
    return result;
}

int users_survey_namespace(void)
{
    const int result = survey("/proc/self/uid_map", "/proc/sys/kernel/overflowuid", &unmapped_user);

    return result < 0 ? result
                      : survey("/proc/self/gid_map", "/proc/sys/kernel/overflowgid", &unmapped_group);
}

int user_outer_id(uid_t user, uid_t *outer)
{
    uint32_t range[COLUMNS];
    FILE *file = NULL;
    const int result =
        atomic_load(&unmapped_user) == NO_ID ? 0 : open_if_present("/proc/self/uid_map", &file);

    *outer = user;
    while (read_row(file, range, COLUMNS))
        if (user - range[INSIDE] < range[LENGTH])
            *outer = user - range[INSIDE] + range[OUTSIDE];
    if (file)
        fclose(file);
    return result;
}

enum id_kind {
    OF_USER,
    OF_GROUP,
};

struct query {
    enum id_kind kind;
    const char *name;
    size_t capacity;
    uint32_t *id;
};

/* Sets the query's `id` only if there is such a name. */
static int ask_name_service(void *argument)
{
    const struct query *query = argument;
    char *entry = malloc(query->capacity);
    struct passwd *user = NULL;
    struct group *group = NULL;
    struct passwd user_entry;
    struct group group_entry;
    const int cause = !entry ? ENOMEM
                      : query->kind == OF_USER
                          ? getpwnam_r(query->name, &user_entry, entry, query->capacity, &user)
                          : getgrnam_r(query->name, &group_entry, entry, query->capacity, &group);

    if (user || group)
        *query->id = user ? user->pw_uid : group->gr_gid;
    free(entry);
    return -cause;
}

static int look_up(const char *key, enum id_kind kind, const char *name, uint32_t *id)
{
    int cause = ERANGE;

    *id = NO_ID;
    if (*name && !name[strspn(name, "0123456789")]) {
        *id = (uint32_t)MIN(strtoull(name, NULL, 10), NO_ID);
        cause = 0;
    }
    for (size_t capacity = FIRST_ENTRY_BYTES; cause == ERANGE; capacity *= 4)
        cause = -on_large_stack(ask_name_service, &(struct query){kind, name, capacity, id});
    errno = cause;
    if (cause != 0 && cause != ENOENT)
        return refuse_errno("cannot look up \"%.200s\" for %s", name, key);
    return *id == NO_ID ? refuse(EINVAL, "%s names \"%.200s\", which this host does not know", key, name) : 0;
}

int user_look_up(const char *name, uid_t *user)
{
    return look_up("peer_user", OF_USER, name, user);
}

static int read_list(struct id_list *list, const char *key, enum id_kind kind, const char *text)
{
    int result = 0;

    list->count = 0;
    while (result == 0 && text && *(text += strspn(text, SEPARATORS))) {
        const size_t length = strcspn(text, SEPARATORS);
        char name[256];

        if (list->count == ADMITTED_MAX || length >= sizeof name)
            return refuse(EINVAL, "%s may have %d names, of up to %zu bytes", key, ADMITTED_MAX,
                          sizeof name - 1);
        snprintf(name, sizeof name, "%.*s", (int)length, text);
        result = look_up(key, kind, name, &list->ids[list->count++]);
        text += length;
    }
    return result;
}

int admission_read(struct admission *admission, const char *users, const char *groups)
{
    const int result = read_list(&admission->users, "admit_users", OF_USER, users);

    return result < 0 ? result : read_list(&admission->groups, "admit_groups", OF_GROUP, groups);
}

int peer_identify(int fd, struct ucred *peer)
{
    socklen_t length = sizeof *peer;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &length) != 0)
        return refuse_errno("cannot tell whose process the peer is");
    /* A listener sends this text to its client, so it must read true at both ends. */
    if (peer->uid == atomic_load(&unmapped_user) && peer->pid != getpid())
        return refuse(
            EACCES,
            "one end sees the other as user %u, which stands for every user that its user namespace "
            "does not map, and so proves nothing",
            peer->uid);
    return 0;
}

int peer_check_user(int fd, uid_t expected)
{
    struct ucred peer;
    const int result = peer_identify(fd, &peer);

    if (result == 0 && peer.uid != expected)
        return refuse(EACCES, "the peer runs as user %u, and user %u was expected", peer.uid, expected);
    return result;
}

static bool is_listed(const struct id_list *list, uint32_t id)
{
    for (uint32_t i = 0; i < list->count; i++)
        if (list->ids[i] == id)
            return true;
    return false;
}

static bool is_admitted_group(const struct admission *admission, gid_t group)
{
    return group != atomic_load(&unmapped_group) && is_listed(&admission->groups, group);
}

/* Returns 1 or 0, or a negative errno. */
static int has_admitted_supplementary_group(int fd, const struct admission *admission)
{
    socklen_t length = 0;
    bool found = false;

    /* Given no room, the kernel tells the length that it needs. */
    if (admission->groups.count == 0 || getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &length) == 0 ||
        errno != ERANGE)
        return 0;

    gid_t *groups = malloc(length);
    if (!groups)
        return refuse(ENOMEM, "no memory for the client's groups");
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &length) == 0)
        for (size_t i = 0; i < length / sizeof *groups; i++)
            found |= is_admitted_group(admission, groups[i]);
    free(groups);
    return found;
}

int peer_check_admitted(int fd, const struct admission *admission)
{
    struct ucred peer;
    int result = peer_identify(fd, &peer);

    if (result < 0 || peer.uid == geteuid() || is_listed(&admission->users, peer.uid) ||
        is_admitted_group(admission, peer.gid))
        return result;
    if ((result = has_admitted_supplementary_group(fd, admission)) != 0)
        return MIN(result, 0);
    return refuse(EACCES, "user %u is not its own, nor in its admit_users or admit_groups", peer.uid);
}
