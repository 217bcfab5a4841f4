/* An option's value as text, and the refusal of one that is out of range. Calls that fail set the message. */
#pragma once

#include "runtime/config/setting.h"

enum {
    VALUE_TEXT_MAX = 1000, /* bytes in an option that is text */
};

#define VALUE_AUTO "auto"

/* Checks a field that a program filled in. */
int value_check(const struct setting *setting, const void *field);
/* Sets a field from text, and leaves it alone on failure. `origin` is as for intern(). */
int value_read(const struct setting *setting, struct span text, const char *origin, void *field);
/* Writes a checked field in a form that value_read() takes. */
void value_write(struct writer *writer, const struct setting *setting, const void *field);
/* Says which values a setting takes, to follow "must be". */
void value_write_range(struct writer *writer, const struct setting *setting);

/* Where the quoted string that `text` begins with ends. NULL if there is none, or if it is not closed. */
const char *value_quoted_end(struct span text);
