/* Parses and prints numbers with units. */
#include "perf/base/units.h"

#include "perf/base/status.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct suffix {
    const char *text;
    enum unit unit;
    double factor;
} suffixes[] = {
    {"k", UNIT_COUNT, 1e3},      {"K", UNIT_COUNT, 1e3},      {"M", UNIT_COUNT, 1e6},
    {"G", UNIT_COUNT, 1e9},      {"B", UNIT_BYTES, 1},        {"k", UNIT_BYTES, 0x1p10},
    {"K", UNIT_BYTES, 0x1p10},   {"KiB", UNIT_BYTES, 0x1p10}, {"M", UNIT_BYTES, 0x1p20},
    {"MiB", UNIT_BYTES, 0x1p20}, {"G", UNIT_BYTES, 0x1p30},   {"GiB", UNIT_BYTES, 0x1p30},
    {"ns", UNIT_SECONDS, 1e-9},  {"us", UNIT_SECONDS, 1e-6},  {"ms", UNIT_SECONDS, 1e-3},
    {"s", UNIT_SECONDS, 1},
};

bool unit_parse(const char *text, enum unit unit, double *value)
{
    char *end;

    /* strtod alone would take signs, spaces, "nan" and hexadecimal. */
    if ((!isdigit((unsigned char)text[0]) && text[0] != '.') || strpbrk(text, "xX"))
        return false;
    *value = strtod(text, &end);
    if (end == text || !isfinite(*value))
        return false;
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        if (suffixes[i].unit == unit && strcmp(end, suffixes[i].text) == 0) {
            *value *= suffixes[i].factor;
            return true;
        }
    }
    return *end == '\0';
}

static struct words say(double value, double step, const char *const names[static 4])
{
    struct words words;
    size_t scale = 0;

    for (; scale < 3 && round(value) >= step; scale++)
        value /= step;
    const int decimals = value == floor(value) || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;

    snprintf(words.text, sizeof words.text, "%.*f%s", decimals, value, names[scale]);
    return words;
}

struct words say_duration(double ns)
{
    return say(ns, 1000, (const char *const[]){" ns", " us", " ms", " s"});
}

struct words say_count(double count)
{
    return say(count, 1000, (const char *const[]){"", " k", " M", " G"});
}

struct words say_bytes(double bytes)
{
    return say(bytes, 1024, (const char *const[]){" B", " KiB", " MiB", " GiB"});
}
