/*
 * Carries requests and replies between client and server, over peal itself. It has a runtime of its own,
 * which sleeps while a test runs and whose counters stay out of the results.
 */
#ifndef PERF_TOOL_SETUP_CONTROL_H
#define PERF_TOOL_SETUP_CONTROL_H

#include "perf/tool/setup/settings.h"

enum {
    CONTROL_MESSAGE_BYTES = 8192,
};

/* What a link's runtime settled on. The measured runtimes get the same. */
struct transport {
    enum peal_provider provider;
    char device[sizeof((struct peal_runtime_info){0}.device)]; /* empty on shm */
    bool hardware;
};

struct control {
    struct peal_runtime *runtime;
    struct transport transport;
    struct peal_queue *queue;
    int descriptor;
    char *outbox; /* a message for each peer, which has only one under way */
    struct peal_region outbox_region;
};

/* If `address` is NULL, `settings` alone choose the provider. Close the link even if this fails. */
enum status control_open(struct control *control, const struct settings *settings, const char *address,
                         size_t peers);
void control_close(struct control *control);

/* The options for its channels. */
struct peal_channel_options control_channel_options(const struct control *control);
enum status control_send(struct control *control, struct peal_channel channel, size_t peer,
                         json_object *message);
/* Parses a PEAL_MESSAGE and releases it. Returns NULL if it is not JSON. */
json_object *control_take(struct control *control, const struct peal_completion *message);
/* As wake_sleep(), but ends when the queue has something too. */
void control_sleep(struct control *control, int timeout_ms);

#endif
