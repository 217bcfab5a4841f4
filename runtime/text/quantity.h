/* Sizes such as 4K and durations such as 1.5 s, read and written exactly. The tools in perf/ link this too.
 */
#pragma once

#include "runtime/text/text.h"

enum reading {
    READING_GOOD,
    READING_MALFORMED,
    READING_OUT_OF_RANGE, /* negative, or beyond 63 bits */
    READING_AMBIGUOUS,    /* as 1.000 is, which much of the world writes for a thousand */
    READING_FRACTIONAL,
    READING_NEEDS_UNIT,
};

/* K, M and G are powers of 1,024 in a size, and of 1,000 in a count. Times are in nanoseconds. */
extern const struct word size_units[];
extern const struct word count_units[];
extern const struct word time_units[];

struct quantity {
    int64_t whole;
    double fraction;
    bool has_unit;
};

enum reading quantity_read(struct span text, const struct word *units, struct quantity *quantity);
/* The same for a whole number, where a time other than 0 needs its unit. */
enum reading quantity_read_whole(struct span text, const struct word *units, int64_t *number);
bool is_unit(struct span text);
void duration_write(struct writer *writer, int64_t duration_ns);
