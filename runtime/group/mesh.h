/* Connects a new group's ranks. */
#ifndef PEAL_RUNTIME_GROUP_MESH_H
#define PEAL_RUNTIME_GROUP_MESH_H

#include "runtime/group/address_book.h"
#include "runtime/group/state.h"

/* Returns 0 when every rank has all its channels. Failure sets the message, and leaves the channels for the
 * caller to end. */
int mesh_connect(struct peal_group *group, struct address_book *book,
                 const struct peal_channel_options *options, int64_t deadline_ns);

#endif
