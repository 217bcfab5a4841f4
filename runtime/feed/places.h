/* Shares the places for a runtime's shm subscribers among users, and then among a user's processes. */
#pragma once

#include <sys/types.h>

#include "ring/base/list.h"

/* A list of places belongs to the control thread, and is sorted by user and then by process. */
struct place {
    struct list node;
    uid_t user;
    pid_t process;
};

/*
 * Whether there is a place for a newcomer, out of `most`. If all are taken, `*given_up` is set to one whose
 * holder has at least two more than the newcomer, and the caller must end that one.
 */
bool places_make_room(struct list *places, uint32_t most, const struct place *newcomer,
                      struct place **given_up);
/* Give it back with list_remove(). */
void places_take(struct list *places, struct place *place);
