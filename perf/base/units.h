/* Numbers with units, as people type them and like to read them. */
#ifndef PERF_BASE_UNITS_H
#define PERF_BASE_UNITS_H

#include <stdbool.h>

enum unit {
    UNIT_COUNT,   /* k, M and G are powers of 1,000 */
    UNIT_BYTES,   /* K, M and G, or KiB, MiB and GiB, are powers of 1,024 */
    UNIT_SECONDS, /* ns, us, ms, s */
};

/* Parses a whole string: a decimal number that is not negative, and perhaps a suffix. */
bool unit_parse(const char *text, enum unit unit, double *value);

/* Returned by value, so that several can be the arguments of one printf. */
struct words {
    char text[32];
};

/* Three significant digits or so: "312 ns", "1.25 us"; "31.4 M"; "64 KiB". */
struct words say_duration(double ns);
struct words say_count(double count);
struct words say_bytes(double bytes);

#endif
