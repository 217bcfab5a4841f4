/* Counts such as 4K and durations such as 1.5 s, read and written exactly. */
#ifndef PEAL_RUNTIME_CONFIG_QUANTITY_H
#define PEAL_RUNTIME_CONFIG_QUANTITY_H

#include "runtime/config/text.h"

enum reading {
    READING_GOOD,
    READING_MALFORMED,
    READING_OUT_OF_RANGE, /* negative, or beyond 63 bits */
    READING_FRACTIONAL,
    READING_NEEDS_UNIT,
};

enum reading count_read(struct span text, int64_t *count);
enum reading duration_read(struct span text, int64_t *duration_ns);
bool is_unit(struct span text);
void duration_write(struct writer *writer, int64_t duration_ns);

#endif
