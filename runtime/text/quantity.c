/* Reads a number with a unit in integers, so that neither rounding nor the locale can change it. */
#include "runtime/text/quantity.h"

#include <inttypes.h>
#include <peal/base.h>

enum {
    DIGITS_MAX = 21, /* so many hexadecimal digits times the largest unit fit in 128 bits */
};

__extension__ typedef unsigned __int128 uint128;

/* clang-format off */
const struct word size_units[] = {
    {"b", 1},       {"bytes", 1},
    {"k", 1 << 10}, {"kb", 1 << 10}, {"kib", 1 << 10},
    {"m", 1 << 20}, {"mb", 1 << 20}, {"mib", 1 << 20},
    {"g", 1 << 30}, {"gb", 1 << 30}, {"gib", 1 << 30},
    {0},
};

const struct word count_units[] = {{"k", 1000}, {"m", 1000000}, {"g", 1000000000}, {0}};

/* In rising order. */
const struct word time_units[] = {
    {"ns", 1},                 {"nsec", 1},
    {"us", PEAL_MICROSECOND},  {"usec", PEAL_MICROSECOND},
    {u8"\u00b5s", PEAL_MICROSECOND}, {u8"\u03bcs", PEAL_MICROSECOND},
    {"ms", PEAL_MILLISECOND},  {"msec", PEAL_MILLISECOND},
    {"s", PEAL_SECOND},        {"sec", PEAL_SECOND}, {"second", PEAL_SECOND}, {"seconds", PEAL_SECOND},
    {"min", 60 * PEAL_SECOND}, {"h", 3600 * PEAL_SECOND},
    {0},
};
/* clang-format on */

/* The number is digits / scale. */
struct numeral {
    uint128 digits;
    uint128 scale;
    unsigned digit_count;
    bool negative;
    bool like_thousands; /* from 1.000 to 999.999 */
    struct span unit;
};

static unsigned digit_value(char character)
{
    const char lower = name_fold(character);

    if (lower >= '0' && lower <= '9')
        return (unsigned)(lower - '0');
    return lower >= 'a' && lower <= 'f' ? (unsigned)(lower - 'a') + 10 : UINT8_MAX;
}

static void take_digits(struct numeral *numeral, struct span *text, unsigned base, unsigned scale)
{
    for (; text->begin < text->end && digit_value(*text->begin) < base; text->begin++) {
        numeral->digits = numeral->digits * base + digit_value(*text->begin);
        numeral->scale *= scale;
        numeral->digit_count++;
    }
}

/* As in 1e6. Each power of ten counts as a digit. */
static void take_exponent(struct numeral *numeral, struct span *text)
{
    struct numeral exponent = {0};
    struct span rest = *text;

    if (!span_skip(&rest, "e") && !span_skip(&rest, "E"))
        return;
    exponent.negative = !span_skip(&rest, "+") && span_skip(&rest, "-");
    take_digits(&exponent, &rest, 10, 1);
    if (exponent.digit_count == 0 || exponent.digit_count > 3)
        return;
    for (; exponent.digits > 0; exponent.digits--, numeral->digit_count += numeral->digit_count > 0)
        *(exponent.negative ? &numeral->scale : &numeral->digits) *= 10;
    numeral->like_thousands = false;
    *text = rest;
}

/* A leading zero does not make it octal. */
static struct numeral take_numeral(struct span text)
{
    struct numeral numeral = {.scale = 1, .negative = !span_skip(&text, "+") && span_skip(&text, "-")};
    const bool hexadecimal = span_skip(&text, "0x") || span_skip(&text, "0X");

    take_digits(&numeral, &text, hexadecimal ? 16 : 10, 1);
    if (!hexadecimal && span_skip(&text, "."))
        take_digits(&numeral, &text, 10, 10);
    numeral.like_thousands = numeral.scale == 1000 && numeral.digits >= 1000 && numeral.digit_count <= 6;
    take_exponent(&numeral, &text);
    numeral.unit = span_trim(text);
    return numeral;
}

enum reading quantity_read(struct span text, const struct word *units, struct quantity *quantity)
{
    static const struct word none = {"", 1};
    const struct numeral numeral = take_numeral(text);
    const struct word *unit = span_length(numeral.unit) ? span_word(numeral.unit, units) : &none;

    if (numeral.digit_count == 0 || !unit)
        return READING_MALFORMED;

    const uint128 product = numeral.digits * (uint64_t)unit->value;
    if (numeral.digit_count > DIGITS_MAX || (numeral.negative && product) ||
        product / numeral.scale > INT64_MAX)
        return READING_OUT_OF_RANGE;
    if (numeral.like_thousands && units != time_units && unit->value == 1)
        return READING_AMBIGUOUS;
    *quantity = (struct quantity){.whole = (int64_t)(product / numeral.scale),
                                  .fraction = (double)(product % numeral.scale) / (double)numeral.scale,
                                  .has_unit = unit != &none};
    return READING_GOOD;
}

enum reading quantity_read_whole(struct span text, const struct word *units, int64_t *number)
{
    struct quantity quantity;
    const enum reading reading = quantity_read(text, units, &quantity);

    if (reading != READING_GOOD)
        return reading;
    if (units == time_units && !quantity.has_unit && (quantity.whole > 0 || quantity.fraction > 0))
        return READING_NEEDS_UNIT;
    *number = quantity.whole;
    return quantity.fraction > 0 ? READING_FRACTIONAL : READING_GOOD;
}

bool is_unit(struct span text)
{
    return span_word(text, size_units) || span_word(text, time_units);
}

void duration_write(struct writer *writer, int64_t duration_ns)
{
    const struct word *unit = time_units;

    /* Only the decimal units, in which every fraction ends. */
    for (const struct word *next = time_units; next->value <= MIN(duration_ns, PEAL_SECOND); next++)
        if (next->value > unit->value)
            unit = next;

    int64_t rest = duration_ns % unit->value;
    writer_add(writer, "%" PRId64 "%s", duration_ns / unit->value, rest ? "." : "");
    for (int64_t place = unit->value / 10; rest > 0 && place > 0; rest %= place, place /= 10)
        writer_add(writer, "%" PRId64, rest / place);
    writer_add(writer, "%s", duration_ns ? unit->text : "");
}
