/* Trims, searches and matches spans, and appends to bounded buffers. */
#include "runtime/text/text.h"

#include <errno.h>
#include <iconv.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const spaces[] = {" ",        "\t",       "\r",       "\n",       "\f",      "\v",
                                     u8"\u00a0", u8"\u202f", u8"\u200b", u8"\u3000", u8"\ufeff"};

struct span span_of(const char *text)
{
    return (struct span){text, text + strlen(text)};
}

bool span_skip(struct span *span, const char *prefix)
{
    const size_t length = strlen(prefix);

    if (span_length(*span) < length || memcmp(span->begin, prefix, length) != 0)
        return false;
    span->begin += length;
    return true;
}

static bool drop_suffix(struct span *span, const char *suffix)
{
    const size_t length = strlen(suffix);

    if (span_length(*span) < length || memcmp(span->end - length, suffix, length) != 0)
        return false;
    span->end -= length;
    return true;
}

static bool drop_space(struct span *span)
{
    for (size_t i = 0; i < ARRAY_LENGTH(spaces); i++)
        if (span_skip(span, spaces[i]) || drop_suffix(span, spaces[i]))
            return true;
    return false;
}

struct span span_trim(struct span span)
{
    while (drop_space(&span))
        continue;
    return span;
}

const char *span_find(struct span span, const char *characters)
{
    while (span.begin < span.end && !strchr(characters, *span.begin))
        span.begin++;
    return span.begin;
}

char name_fold(char character)
{
    if (character == '-' || character == ' ')
        return '_';
    if (character >= 'A' && character <= 'Z')
        return (char)(character - 'A' + 'a');
    return character;
}

bool span_is(struct span span, const char *name)
{
    for (; span.begin < span.end && *name; span.begin++, name++)
        if (name_fold(*span.begin) != *name)
            return false;
    return span.begin == span.end && !*name;
}

const struct word *span_word(struct span span, const struct word *words)
{
    for (; words->text; words++)
        if (span_is(span, words->text))
            return words;
    return NULL;
}

void text_make_utf8(char *text)
{
    iconv_t decoder = iconv_open("WCHAR_T", "UTF-8");

    for (size_t left = strlen(text); left > 0;) {
        wchar_t decoded[64];
        char *out = (char *)decoded;
        size_t room = sizeof decoded;

        if (iconv(decoder, &text, &left, &out, &room) == (size_t)-1 && errno != E2BIG) {
            if (*text & 0x80)
                *text = '?';
            text++;
            left--;
        }
    }
    iconv_close(decoder);
}

struct writer writer_of(char *buffer, size_t capacity)
{
    if (capacity > 0)
        buffer[0] = '\0';
    return (struct writer){buffer, capacity, 0};
}

void writer_add(struct writer *writer, const char *format, ...)
{
    const size_t room = writer->capacity - MIN(writer->length, writer->capacity);
    va_list arguments;

    va_start(arguments, format);
    const int length = vsnprintf(room ? writer->buffer + writer->length : NULL, room, format, arguments);
    va_end(arguments);
    writer->length += (size_t)MAX(length, 0);
}
