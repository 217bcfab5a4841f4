/* Numbers with units, as people type them and like to read them. */
#ifndef PERF_COMMON_UNITS_H
#define PERF_COMMON_UNITS_H

#include <stdbool.h>

enum unit {
    UNIT_COUNT,   /* k, M and G are powers of 1,000 */
    UNIT_BYTES,   /* K, M and G are powers of 1,024, with or without B or iB */
    UNIT_SECONDS, /* from ns to h; a bare number is in seconds */
};

/* Parses a whole string as the library's configuration does: a number that is not negative, and any unit. */
bool unit_parse(const char *text, enum unit unit, double *value);
/* Why unit_parse() refuses the text, to end a message with. "" if a range says it all. */
const char *unit_advice(const char *text, enum unit unit);

/* Returned by value, so that several can be the arguments of one printf. */
struct words {
    char text[32];
};

/* Three significant digits or so: "312 ns", "1.25 us"; "31.4 M"; "64 KiB". */
struct words format_duration(double ns);
struct words format_count(double count);
struct words format_bytes(double bytes);

#endif
