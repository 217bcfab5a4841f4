/* Parses and prints numbers with units. */
#include "perf/common/units.h"

#include "runtime/text/quantity.h"

#include <math.h>
#include <stdio.h>

static const struct {
    const struct word *units;
    const char *advice;
} kinds[] = {
    [UNIT_COUNT] = {count_units, ": write it as in 1000, 1k or 1.5M"},
    [UNIT_BYTES] = {size_units, ": write it as in 4096, 4K or 1.5 MiB"},
    [UNIT_SECONDS] = {time_units, ": write it as in 20us, 250ms or 1.5s"},
};

bool unit_parse(const char *text, enum unit unit, double *value)
{
    struct quantity quantity;

    if (quantity_read(span_trim(span_of(text)), kinds[unit].units, &quantity) != READING_GOOD)
        return false;
    *value =
        ((double)quantity.whole + quantity.fraction) / (unit == UNIT_SECONDS && quantity.has_unit ? 1e9 : 1);
    return true;
}

const char *unit_advice(const char *text, enum unit unit)
{
    struct quantity quantity;
    const enum reading reading = quantity_read(span_trim(span_of(text)), kinds[unit].units, &quantity);

    if (reading == READING_AMBIGUOUS)
        return ": a point before three digits may mark thousands, so leave it out, or add a fourth decimal";
    return reading == READING_MALFORMED ? kinds[unit].advice : "";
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

struct words format_duration(double ns)
{
    return say(ns, 1000, (const char *const[]){" ns", " us", " ms", " s"});
}

struct words format_count(double count)
{
    return say(count, 1000, (const char *const[]){"", " k", " M", " G"});
}

struct words format_bytes(double bytes)
{
    return say(bytes, 1024, (const char *const[]){" B", " KiB", " MiB", " GiB"});
}
