/* Pieces of text on their way in, and text that is being written. Nothing here depends on the locale. */
#pragma once

#include "ring/base/compiler.h"

enum {
    SPAN_SHOWN_BYTES = 60,
};

struct span {
    const char *begin;
    const char *end;
};

/* A list of these ends with NULL text. Of several with one value, the first is the one that is printed. */
struct word {
    const char *text;
    int64_t value;
};

/* The arguments of "%.*s", cut short so that the rest of a message still fits. */
#define SPAN_SHOWN(span) (int)MIN(span_length(span), SPAN_SHOWN_BYTES), (span).begin

static inline size_t span_length(struct span span)
{
    return (size_t)(span.end - span.begin);
}

struct span span_of(const char *text);
/* Without the spaces at its ends, which include the no-break and zero-width ones that pasting leaves. */
struct span span_trim(struct span span);
/* Moves past `prefix`, if the span begins with it. */
bool span_skip(struct span *span, const char *prefix);
/* The first of `characters`, or the span's end. */
const char *span_find(struct span span, const char *characters);

/* Names match in any letter case, and with - or a space for _. */
char name_fold(char character);
bool span_is(struct span span, const char *name);
/* The word that the span spells, or NULL. */
const struct word *span_word(struct span span, const struct word *words);

/* Puts ? for each byte that is no part of a UTF-8 character, as JSON needs. */
void text_make_utf8(char *text);

/* As with snprintf(), `length` counts what did not fit too. */
struct writer {
    char *buffer;
    size_t capacity;
    size_t length;
};

struct writer writer_of(char *buffer, size_t capacity);
void writer_add(struct writer *writer, const char *format, ...) __attribute__((format(printf, 2, 3)));
