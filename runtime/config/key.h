/* Finds the row of a key, or of the key that was probably meant. */
#pragma once

#include "runtime/config/setting.h"

/* NULL if there is none. */
const struct setting *key_find(struct span name);
/* For a name that is no key: the key that it misspells, adds a unit to or calls as verbs does. Else NULL. */
const struct setting *key_near_miss(struct span name);
/* As key_find(), but refuses an unknown name, with the nearest. */
int key_require(struct span name, const struct setting **setting);
