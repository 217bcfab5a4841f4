/*
 * The control connection between a client and a server, over peal itself. It has a runtime of its own, which
 * sleeps while a test runs and whose counters stay out of the results. Only the main thread uses it.
 *
 * Each request is a JSON object whose "call" is one of these. Its reply has "refusal" if it failed.
 *
 *   hello     -> the server's host, provider, free cores and idle policy
 *   start     the settings and the target's cores -> the target's configuration, the descriptor of its
 *             region, and the "test_id" and "port" with which the measured channels connect
 *   finish    -> the target's count of operations and errors; the test is then over
 */
#pragma once

#include "perf/tool/setup/settings.h"

enum {
    CONTROL_VERSION = 1,
    CONTROL_MESSAGE_BYTES = 8192,
    CONTROL_MAX_CLIENTS = 32,
};

struct control {
    struct peal_runtime *runtime;
    struct peal_runtime_info info; /* the measured runtimes get the same provider and device */
    bool hardware;
    struct peal_queue *queue;
    struct peal_channel_options channel_options;
    int descriptor;
    char *outbox; /* room for one message to each peer */
    struct peal_region outbox_region;
};

/* If `address` is NULL, `settings` alone choose the provider. Call control_close() even if this fails. */
enum status control_open(struct control *control, const struct settings *settings, const char *address,
                         size_t peers);
void control_close(struct control *control);

/* Starts a request, which the caller owns. */
json_object *control_request(const char *call);
enum status control_send(struct control *control, struct peal_channel channel, size_t peer,
                         json_object *message);
/* Parses a PEAL_MESSAGE and releases it. Returns NULL if it is not JSON. */
json_object *control_take(struct control *control, const struct peal_completion *message);
/* Any thread. Reports PEAL_INTERRUPTED and PEAL_RESUMED among what was reaped, and returns what is left. */
int control_drop_outages(const char *link, struct peal_completion *events, int count);
/* As wake_sleep(), but an event on the control queue ends the sleep too. */
void control_sleep(struct control *control, int timeout_ms);

/*
 * Where a test's measured channels connect: the server's kind of address and host, with another port or name.
 * A client takes the host from the address that it was given, since a server cannot know how it is reached.
 */
struct text test_address(const char *server_address, uint64_t test_id, uint64_t port);
/* Reads the test's number and address from the reply to "start". */
enum status test_find(json_object *reply, const char *server_address, uint64_t *test_id,
                      struct text *address);
/* The private data with which a client connects one of a test's channels. */
struct text test_token(uint64_t test_id, uint64_t channel_index);
