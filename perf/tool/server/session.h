/*
 * What a server does for one client. Each request is a JSON object whose "call" is one of these, and gets
 * one reply. A reply with "refusal" holds the reason for it.
 *
 *   hello     -> the server's host, provider, free cores and way of idling
 *   start     the settings and the seating -> the target's configuration, the descriptor of its region, and
 *             where its channels connect (see acceptor.h)
 *   finish    -> what the target saw; and the test is over
 */
#ifndef PERF_TOOL_SERVER_SESSION_H
#define PERF_TOOL_SERVER_SESSION_H

#include "perf/tool/setup/control.h"
#include "perf/tool/setup/layout.h"

enum {
    SESSION_PROTOCOL = 1,
};

/* What the sessions of one server have in common. */
struct service {
    const struct settings *settings;
    const char *address; /* of the server */
    struct transport transport;
    cpu_set_t cores;
    cpu_set_t busy_cores;
    FILE *log;                     /* may be NULL */
    struct peal_runtime *borrowed; /* the initiator's, if its pollers are to serve both ends */
};

struct session;

struct session *session_open(struct service *service);
/* `request` may be anything, or NULL. The caller owns the reply. */
json_object *session_answer(struct session *session, json_object *request);
/* A borrowed runtime must be closed between these two. */
void session_stop_accepting(struct session *session);
void session_close(struct session *session);

/* Starts a request, which the caller owns. */
json_object *session_request(const char *call);

#endif
