/* Reads a number with a unit in integers, so that neither rounding nor the locale can change it. */
#include "runtime/config/quantity.h"

#include <inttypes.h>
#include <peal/base.h>

enum {
    DIGITS_MAX = 21, /* so many hexadecimal digits times the largest unit fit in 128 bits */
};

__extension__ typedef unsigned __int128 uint128;

/* clang-format off */
static const struct word multiples[] = {
    {"b", 1},       {"bytes", 1},
    {"k", 1 << 10}, {"kb", 1 << 10}, {"kib", 1 << 10},
    {"m", 1 << 20}, {"mb", 1 << 20}, {"mib", 1 << 20},
    {"g", 1 << 30}, {"gb", 1 << 30}, {"gib", 1 << 30},
    {0},
};

/* In rising order. */
static const struct word times[] = {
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

/* A leading zero does not make it octal. */
static struct numeral take_numeral(struct span text)
{
    struct numeral numeral = {.scale = 1, .negative = !span_skip(&text, "+") && span_skip(&text, "-")};
    const bool hexadecimal = span_skip(&text, "0x") || span_skip(&text, "0X");

    take_digits(&numeral, &text, hexadecimal ? 16 : 10, 1);
    if (!hexadecimal && span_skip(&text, "."))
        take_digits(&numeral, &text, 10, 10);
    numeral.unit = span_trim(text);
    return numeral;
}

static enum reading evaluate(const struct numeral *numeral, const struct word *units, int64_t *number)
{
    static const struct word none = {"", 1};
    const struct word *unit = span_length(numeral->unit) ? span_word(numeral->unit, units) : &none;

    if (numeral->digit_count == 0 || !unit)
        return READING_MALFORMED;

    const uint128 product = numeral->digits * (uint64_t)unit->value;
    if (numeral->digit_count > DIGITS_MAX || (numeral->negative && product) ||
        product / numeral->scale > INT64_MAX)
        return READING_OUT_OF_RANGE;
    if (units == times && unit == &none && product)
        return READING_NEEDS_UNIT;
    /* In much of the world 1.000 is a thousand, so a count has a point only before a multiple. */
    if (product % numeral->scale || (units == multiples && unit->value == 1 && numeral->scale > 1))
        return READING_FRACTIONAL;
    *number = (int64_t)(product / numeral->scale);
    return READING_GOOD;
}

enum reading count_read(struct span text, int64_t *count)
{
    const struct numeral numeral = take_numeral(text);

    return evaluate(&numeral, multiples, count);
}

enum reading duration_read(struct span text, int64_t *duration_ns)
{
    const struct numeral numeral = take_numeral(text);

    return evaluate(&numeral, times, duration_ns);
}

bool is_unit(struct span text)
{
    return span_word(text, multiples) || span_word(text, times);
}

void duration_write(struct writer *writer, int64_t duration_ns)
{
    const struct word *unit = times;

    /* Only the decimal units, in which every fraction ends. */
    for (const struct word *next = times; next->value <= MIN(duration_ns, PEAL_SECOND); next++)
        if (next->value > unit->value)
            unit = next;

    int64_t rest = duration_ns % unit->value;
    writer_add(writer, "%" PRId64 "%s", duration_ns / unit->value, rest ? "." : "");
    for (int64_t place = unit->value / 10; rest > 0 && place > 0; rest %= place, place /= 10)
        writer_add(writer, "%" PRId64, rest / place);
    writer_add(writer, "%s", duration_ns ? unit->text : "");
}
