/* Whose process is at the far end of a local socket, and who may be. Calls that fail set the error text. */
#pragma once

#include <stdint.h>
#include <sys/socket.h>

enum {
    ADMITTED_MAX = 64,
};

struct id_list {
    uint32_t count;
    uint32_t ids[ADMITTED_MAX];
};

/* Whom a shm:// listener admits besides its own user. Constant once read. */
struct admission {
    struct id_list users;
    struct id_list groups;
};

/* Learns which IDs stand for "unmapped" in this process's user namespace. Call it before any check. */
int users_survey_namespace(void);
/* A user's ID one user namespace further out, which tells apart the root users of two containers. */
int user_outer_id(uid_t user, uid_t *outer);

/* These take names or numbers, and may wait for the name service. */
int user_look_up(const char *name, uid_t *user);
int admission_read(struct admission *admission, const char *users, const char *groups);

/* Gives the peer's IDs, as they were when it connected or listened. Refuses a user ID that proves nothing. */
int peer_identify(int fd, struct ucred *peer);
/* Each refuses with -EACCES. */
int peer_check_user(int fd, uid_t expected);
int peer_check_admitted(int fd, const struct admission *admission);
