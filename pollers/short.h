/* Where the two calls of short.c leave whatever they do not recognise. These check, and say why. */
#ifndef PEAL_POLLERS_SHORT_H
#define PEAL_POLLERS_SHORT_H

#include <peal/submit.h>

int64_t submit_send_copy(struct peal_queue *queue, struct peal_channel channel, const void *data,
                         size_t length, uint64_t tag, uint32_t flags);
int64_t submit_write_copy(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                          const void *data, size_t length, uint64_t tag, uint32_t flags);

#endif
