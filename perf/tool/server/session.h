/* What a server does for one client: it answers the requests that setup/control.h describes. */
#pragma once

#include "perf/tool/server/target.h"
#include "perf/tool/setup/control.h"

/* What the sessions of one server have in common. */
struct service {
    const struct settings *settings;
    const char *address; /* of the server */
    const struct control *control;
    cpu_set_t cores;
    cpu_set_t busy_cores;
    FILE *log; /* may be NULL */
    struct peal_runtime
        *client_runtime; /* if the server is embedded in the client, whose pollers serve both ends */
};

/* Begins with only `service` set. */
struct session {
    struct service *service;
    struct target target; /* its runtime is NULL between tests */
    cpu_set_t claimed_cores;
};

/* `request` may be anything, or NULL. The caller owns the reply. */
json_object *session_answer(struct session *session, json_object *request);
/* Ends any test. In an embedded server this closes the client's runtime too. */
void session_close(struct session *session);
