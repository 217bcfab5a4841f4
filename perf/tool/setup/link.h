/*
 * Carries requests and replies between client and server, over peal itself. It has a runtime of its own,
 * which sleeps while a test runs and whose counters stay out of the results.
 */
#ifndef PERF_TOOL_SETUP_LINK_H
#define PERF_TOOL_SETUP_LINK_H

#include "perf/tool/setup/settings.h"

enum {
    LINK_MESSAGE_BYTES = 8192,
};

/* What a link's runtime settled on. The measured runtimes get the same. */
struct carrier {
    enum peal_provider provider;
    char device[sizeof((struct peal_runtime_info){0}.device)]; /* empty on shm */
    bool hardware;
};

struct link {
    struct peal_runtime *runtime;
    struct carrier carrier;
    struct peal_queue *queue;
    int descriptor;
    char *outbox; /* a message for each peer, which has only one under way */
    struct peal_region outbox_region;
};

/* If `address` is NULL, `settings` alone choose the provider. Close the link even if this fails. */
enum status link_open(struct link *link, const struct settings *settings, const char *address, size_t peers);
void link_close(struct link *link);

/* The options for its channels. */
struct peal_channel_options link_channel_options(const struct link *link);
enum status link_send(struct link *link, struct peal_channel channel, size_t peer, json_object *message);
/* Parses a PEAL_MESSAGE and releases it. Returns NULL if it is not JSON. */
json_object *link_take(struct link *link, const struct peal_completion *message);
/* As wake_sleep(), but ends when the queue has something too. */
void link_sleep(struct link *link, int timeout_ms);

#endif
