/* Size-prefixed structs, on their way in and out. Calls that fail set the message. */
#ifndef PEAL_RUNTIME_OPTIONS_H
#define PEAL_RUNTIME_OPTIONS_H

#include <peal.h>

enum {
    POLLERS_MAX = 256,
};

/* Each copies what the caller gave, which may be NULL, checks it, and fills in the defaults that are fixed.
 */
int config_read(struct peal_config *config, const struct peal_config *given);
int queue_options_read(struct peal_queue_options *options, const struct peal_queue_options *given);
int channel_options_read(struct peal_channel_options *options, const struct peal_channel_options *given);

/* A caller from an older release gives fewer bytes, and one from a newer release more, which must be zero. */
int sized_read(void *ours, size_t size, const void *theirs, const char *type);
/* Fills in as much as the caller's struct has room for, and zeroes what this release does not know. */
int sized_write(void *theirs, const void *ours, size_t size, const char *type);

#endif
