/*
 * What a client and a listener say to each other, over a local socket or TCP:
 *
 *     client    HELLO      its endpoint
 *     listener  WELCOME    its endpoint, once it can receive; or a refusal and the reason
 *     client    READY      once it can receive too
 */
#ifndef PEAL_RUNTIME_GREETING_H
#define PEAL_RUNTIME_GREETING_H

#include "runtime/address.h"
#include "runtime/runtime.h"

/* Each sends one frame. Only HELLO and WELCOME have an endpoint. */
int greeting_send(int fd, enum wire_type type, const struct endpoint *endpoint);
/* A WELCOME that passes on this thread's message. */
void greeting_refuse(int fd, int cause);

/* Returns 0, -EAGAIN until the frame is whole, or another negative errno: a refusal gives -ECONNREFUSED. */
int greeting_read(int fd, struct frame_reader *reader, enum wire_type type, struct endpoint *endpoint);

/* Reads an address and the channel options, for either side, and says which domain they call for. */
int greeting_prepare(struct peal_runtime *runtime, const char *text, const struct peal_channel_options *given,
                     struct address *address, struct peal_channel_options *options,
                     const struct domain **domain);

#endif
