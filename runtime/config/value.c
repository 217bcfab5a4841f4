/* Turns each kind of option into text and back. */
#include "runtime/config/value.h"

#include <inttypes.h>
#include <peal/config.h>
#include <string.h>

#include "runtime/config/intern.h"
#include "runtime/text/quantity.h"
#include "verbs/base/error.h"

enum {
    PHRASE_BYTES = 128,
};

_Static_assert(2 * VALUE_TEXT_MAX + sizeof "''" <= PEAL_CONFIG_VALUE_MAX, "quoting may double every byte");

/* Inside quotes, a doubled closing mark stands for itself. Word processors make the curly ones. */
static const struct quotes {
    const char *open;
    const char *close;
} quotes[] = {{"\"", "\""}, {"'", "'"}, {u8"\u201c", u8"\u201d"}, {u8"\u2018", u8"\u2019"}};

static const struct quotes *take_opening(struct span *text)
{
    for (size_t i = 0; i < ARRAY_LENGTH(quotes); i++)
        if (span_skip(text, quotes[i].open))
            return &quotes[i];
    return NULL;
}

const char *value_quoted_end(struct span text)
{
    const struct quotes *marks = take_opening(&text);

    while (marks && text.begin < text.end) {
        if (!span_skip(&text, marks->close))
            text.begin++;
        else if (!span_skip(&text, marks->close))
            return text.begin;
    }
    return NULL;
}

static const struct word *word_for(const struct word *words, int64_t value)
{
    while (words->text && words->value != value)
        words++;
    return words->text ? words : NULL;
}

static void write_number(struct writer *writer, const struct setting *setting, int64_t number)
{
    const struct word *word = setting->words ? word_for(setting->words, number) : NULL;

    if (setting->kind == SETTING_DURATION) {
        duration_write(writer, number);
    } else if (word) {
        writer_add(writer, "%s", word->text);
    } else if (setting->kind == SETTING_SET && setting_allows(setting, number)) {
        for (int64_t rest = number; rest; rest &= rest - 1)
            writer_add(writer, "%s%s", rest == number ? "" : ",",
                       word_for(setting->words, rest & -rest)->text);
    } else {
        writer_add(writer, "%" PRId64, number);
    }
}

static void write_text(struct writer *writer, const char *text)
{
    struct span span = span_of(text);

    if (*text && !strpbrk(text, "#;") && span_length(span_trim(span)) == span_length(span) &&
        !take_opening(&span)) {
        writer_add(writer, "%s", text);
        return;
    }
    writer_add(writer, "\"");
    for (; *text; text++)
        writer_add(writer, "%c%s", *text, *text == '"' ? "\"" : "");
    writer_add(writer, "\"");
}

void value_write(struct writer *writer, const struct setting *setting, const void *field)
{
    if (setting_is_automatic(setting, field))
        writer_add(writer, VALUE_AUTO);
    else if (setting->kind == SETTING_TEXT)
        write_text(writer, setting_text(field));
    else
        write_number(writer, setting, setting_number(setting, field));
}

/* Leaves the synonyms out. */
static void write_words(struct writer *writer, const struct word *words)
{
    const struct word *last = words;

    for (const struct word *word = words; word->text; word++)
        last = word_for(words, word->value) == word ? word : last;
    for (const struct word *word = words; word <= last; word++)
        if (word_for(words, word->value) == word)
            writer_add(writer, "%s%s", word == words ? "" : word == last ? " or " : ", ", word->text);
}

void value_write_range(struct writer *writer, const struct setting *setting)
{
    if (setting->kind == SETTING_TEXT) {
        writer_add(writer, "one line of at most %d bytes", VALUE_TEXT_MAX);
    } else if (setting->words) {
        writer_add(writer, "%s", setting->kind == SETTING_SET ? "a list of " : "");
        write_words(writer, setting->words);
    } else if (setting->maximum == INT64_MAX) {
        writer_add(writer, "a duration of ");
        write_number(writer, setting, setting->minimum);
        writer_add(writer, " or more");
    } else {
        writer_add(writer, "%sfrom ", setting->kind == SETTING_POWER_OF_TWO ? "a power of two " : "");
        write_number(writer, setting, setting->minimum);
        writer_add(writer, " to ");
        write_number(writer, setting, setting->maximum);
    }
}

static int refuse_value(const struct setting *setting, const char *name, struct span value,
                        const char *advice)
{
    char range[PHRASE_BYTES];
    struct writer writer = writer_of(range, sizeof range);

    value_write_range(&writer, setting);
    return refuse(EINVAL, "%s is %.*s, and must be %s%s", name, SPAN_SHOWN(value), range, advice);
}

static int check_text(const struct setting *setting, const char *text)
{
    if (strlen(text) > VALUE_TEXT_MAX)
        return refuse_value(setting, setting->key, span_of("too long"), "");
    for (const char *at = text; *at; at++)
        if ((uint8_t)*at < ' ' && *at != '\t')
            return refuse(EINVAL, "%s has the control character 0x%02x in it", setting->key, (unsigned)*at);
    return setting->check ? setting->check(text) : 0;
}

int value_check(const struct setting *setting, const void *field)
{
    if (!setting_is_given(setting, field))
        return 0;
    if (setting->kind == SETTING_TEXT)
        return check_text(setting, setting_text(field));
    if (setting_allows(setting, setting_number(setting, field)))
        return 0;

    char value[PHRASE_BYTES];
    struct writer writer = writer_of(value, sizeof value);
    value_write(&writer, setting, field);
    return refuse_value(setting, setting->field_name, span_of(value), "");
}

static enum reading read_choice(const struct word *words, struct span text, int64_t *number)
{
    const struct word *word = span_word(text, words);

    if (!word)
        return READING_OUT_OF_RANGE;
    *number = word->value;
    return READING_GOOD;
}

static enum reading read_set(const struct word *words, struct span text, int64_t *bits)
{
    bool none = false;

    for (*bits = 0; text.begin < text.end; text.begin += text.begin < text.end) {
        const struct span item = span_trim((struct span){text.begin, span_find(text, ",|+ \t")});
        int64_t item_bits = 0;

        text.begin = span_find(text, ",|+ \t");
        if (span_length(item) == 0)
            continue;
        if (read_choice(words, item, &item_bits) != READING_GOOD)
            return READING_OUT_OF_RANGE;
        none |= item_bits == 0;
        *bits |= item_bits;
    }
    return none == (*bits == 0) ? READING_GOOD : READING_OUT_OF_RANGE;
}

static enum reading read_number(const struct setting *setting, struct span text, int64_t *number)
{
    if (setting->kind == SETTING_SET)
        return read_set(setting->words, text, number);
    if (setting->words)
        return read_choice(setting->words, text, number);
    if (setting->kind != SETTING_DURATION)
        return quantity_read_whole(text, size_units, number);
    if (!span_is(text, "none") && !span_is(text, "off"))
        return quantity_read_whole(text, time_units, number);
    *number = 0;
    return READING_GOOD;
}

static const char *advice_for(const struct setting *setting, enum reading reading)
{
    if (reading == READING_GOOD || reading == READING_OUT_OF_RANGE)
        return "";
    if (setting->kind != SETTING_DURATION)
        return ": write a whole number such as 4096, 4K or 0x1000";
    if (reading == READING_FRACTIONAL)
        return ", in whole nanoseconds";
    return reading == READING_NEEDS_UNIT ? ": a bare number is ambiguous, so add a unit (ns, us, ms or s)"
                                         : ": write a number and a unit, such as 640us, 10ms or 1.5s";
}

static int put_number(const struct setting *setting, struct span text, void *field)
{
    int64_t number = 0;

    if (span_length(text) == 0)
        return refuse_value(setting, setting->key, span_of("empty"), ", or auto");

    const enum reading reading = read_number(setting, text, &number);
    if (reading != READING_GOOD || !setting_allows(setting, number))
        return refuse_value(setting, setting->key, text, advice_for(setting, reading));
    setting_put_number(setting, field, number);
    return 0;
}

/* `marks` are the quotes that stood around the text, or NULL. */
static int put_text(const struct setting *setting, struct span text, const struct quotes *marks,
                    const char *origin, void *field)
{
    char plain[VALUE_TEXT_MAX + 2]; /* one too many, for the check to find */
    size_t length = 0;

    if (!marks && span_length(text) == 0)
        return refuse(EINVAL, "%s is empty: write auto for its default", setting->key);
    while (text.begin < text.end && length <= VALUE_TEXT_MAX) {
        const size_t step = marks && span_skip(&text, marks->close) ? strlen(marks->close) : 1;

        for (size_t i = 0; i < step && length <= VALUE_TEXT_MAX; i++)
            plain[length++] = *text.begin++;
    }
    plain[length] = '\0';

    const int result = check_text(setting, plain);
    if (result < 0)
        return result;

    const char *kept = intern(plain, setting->check ? origin : "");
    if (!kept)
        return refuse(ENOMEM, "there is no memory to keep the value of %s", setting->key);
    setting_put_text(field, kept);
    return 0;
}

int value_read(const struct setting *setting, struct span text, const char *origin, void *field)
{
    const struct span whole = text = span_trim(text);
    const struct quotes *marks = take_opening(&text);

    if (marks && value_quoted_end(whole) != whole.end)
        return refuse(EINVAL, "%s is %.*s, which opens a quote and does not end by closing it", setting->key,
                      SPAN_SHOWN(whole));
    if (marks)
        text.end -= strlen(marks->close);
    if (span_is(text, VALUE_AUTO)) {
        setting_clear(setting, field);
        return 0;
    }
    return setting->kind == SETTING_TEXT ? put_text(setting, text, marks, origin, field)
                                         : put_number(setting, span_trim(text), field);
}
