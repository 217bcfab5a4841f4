/* Finds the row of a key, or of the key that was probably meant. */
#ifndef PEAL_RUNTIME_CONFIG_KEY_H
#define PEAL_RUNTIME_CONFIG_KEY_H

#include "runtime/config/text.h"

/* NULL if there is none. */
const struct setting *key_find(struct span name);
const struct setting *key_nearest(struct span name);
/* As key_find(), but refuses an unknown name, with the nearest. */
int key_require(struct span name, const struct setting **setting);

#endif
