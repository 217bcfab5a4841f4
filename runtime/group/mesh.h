/* Connects a new group's ranks. */
#pragma once

#include "runtime/group/address_book.h"
#include "runtime/group/state.h"

/* Returns 0 when every rank has all its channels. Failure sets the message, and leaves the channels for the
 * caller to end. */
int mesh_connect(struct peal_group *group, struct address_book *book,
                 const struct peal_channel_options *options, int64_t deadline_ns);
