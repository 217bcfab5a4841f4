/* The client's end of the control connection. Only the main thread uses it. */
#pragma once

#include "perf/tool/server/session.h"

struct client {
    struct control control;
    struct peal_channel channel;
    const char *address;
    double timeout_s;
    bool server_lost;

    /* Once the server is embedded in this process. */
    struct service service;
    struct session session;
};

/* Call client_close() even if this fails. */
enum status client_open(struct client *client, const struct settings *settings, const char *address);
/* Closes the measured runtime too, unless it is NULL, since an embedded server lives in it. */
void client_close(struct client *client, struct peal_runtime *runtime);

/* Disconnects from the server. From then on `runtime` serves both ends of the test. */
void client_embed_server(struct client *client, const struct settings *settings,
                         struct peal_runtime *runtime);

/* Frees the request. The caller owns the reply, which may be NULL after a failure. */
enum status client_call(struct client *client, json_object *request, json_object **reply);

/* As wake_sleep(), but fails as soon as the server goes away. */
enum status client_sleep(struct client *client, int timeout_ms);
