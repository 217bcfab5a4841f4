/* The initiator's side of the conversation that session.h describes. One thread uses it at a time. */
#ifndef PERF_TOOL_CLIENT_CLIENT_H
#define PERF_TOOL_CLIENT_CLIENT_H

#include "perf/tool/server/session.h"
#include "perf/tool/setup/control.h"

struct client {
    struct control control;
    struct peal_channel channel;
    const char *address;
    double timeout_s;
    bool gone;

    /* Once the server is folded into this process. */
    struct service service;
    struct session *session;
};

/* Close the client even if this fails. */
enum status client_open(struct client *client, const struct settings *settings, const char *address);

/* Leaves the server, and has `runtime` play its part. */
void client_embed_server(struct client *client, const struct settings *settings,
                         struct peal_runtime *runtime);

/* Uses up the request. On success the caller owns the reply. */
enum status client_call(struct client *client, json_object *request, json_object **reply);

/* As wake_sleep(), but fails as soon as the server goes away. */
enum status client_sleep(struct client *client, int timeout_ms);

/* Closes the measured runtime too, if there is one, since a folded server lives in it. */
void client_close(struct client *client, struct peal_runtime *runtime);

#endif
