/* Short texts, and numbers with units as people type and read them. Any thread may use these. */
#pragma once

#include "perf/common/status.h"

#include <stdbool.h>

/* Returned by value, so that it needs no freeing and several can be the arguments of one printf(). */
struct text {
    char text[4096];
};

/* These cut off what does not fit. text_add_item() first adds ", " unless the list is empty. */
PRINTF_LIKE(1) struct text text_of(const char *format, ...);
#define text_add(to, ...) (*(to) = text_of("%s%s", (to)->text, text_of(__VA_ARGS__).text))
#define text_add_item(to, ...) text_add(to, "%s%s", (to)->text[0] ? ", " : "", text_of(__VA_ARGS__).text)

/* For untrusted text: `blank` replaces each control character, which a terminal would obey. */
struct text text_plain(const char *text, char blank);

/* About three significant digits: "312 ns", "1.25 us"; "31.4 M"; "64 KiB". */
struct text format_duration(double ns);
struct text format_count(double count);
struct text format_bytes(double bytes);

enum unit {
    UNIT_COUNT,   /* k, M and G are powers of 1,000 */
    UNIT_BYTES,   /* K, M and G are powers of 1,024, with or without B or iB */
    UNIT_SECONDS, /* from ns to h; a bare number is in seconds */
};

/* Parses a whole string as the library's configuration does: a number that is not negative, and any unit. */
bool unit_parse(const char *text, enum unit unit, double *value);
/* Why unit_parse() refuses the text, to end a message with; "" if it is only out of range. */
const char *unit_advice(const char *text, enum unit unit);
