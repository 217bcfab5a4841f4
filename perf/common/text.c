/* Builds texts, and parses and prints numbers with units. */
#include "perf/common/text.h"

#include "runtime/text/quantity.h"

#include <ctype.h>
#include <math.h>
#include <stdarg.h>

struct text text_of(const char *format, ...)
{
    struct text text;
    va_list arguments;

    va_start(arguments, format);
    if (vsnprintf(text.text, sizeof text.text, format, arguments) >= (int)sizeof text.text)
        text_make_utf8(text.text); /* the cut may have split a character */
    va_end(arguments);
    return text;
}

struct text text_plain(const char *text, char blank)
{
    struct text plain = {""};
    size_t length = 0;

    for (const unsigned char *at = (const unsigned char *)text; *at && length + 1 < sizeof plain.text; at++) {
        const bool is_wide_control = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0; /* U+0080 to U+009F */

        plain.text[length++] = (char)(is_wide_control || iscntrl(*at) ? blank : *at);
        at += is_wide_control;
    }
    return plain;
}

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

static struct text format_scaled(double value, double step, const char *const names[static 4])
{
    size_t scale = 0;

    for (; scale < 3 && round(value) >= step; scale++)
        value /= step;
    const int decimals = value == floor(value) || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;

    return text_of("%.*f%s", decimals, value, names[scale]);
}

struct text format_duration(double ns)
{
    return format_scaled(ns, 1000, (const char *const[]){" ns", " us", " ms", " s"});
}

struct text format_count(double count)
{
    return format_scaled(count, 1000, (const char *const[]){"", " k", " M", " G"});
}

struct text format_bytes(double bytes)
{
    return format_scaled(bytes, 1024, (const char *const[]){" B", " KiB", " MiB", " GiB"});
}
