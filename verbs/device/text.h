/* Builds sentences in fixed buffers. */
#pragma once

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* What does not fit is cut off, and dots say so. */
__attribute__((format(printf, 3, 4))) static inline void text_append(char *text, size_t capacity,
                                                                     const char *format, ...)
{
    const size_t length = strlen(text);
    va_list arguments;

    va_start(arguments, format);
    const int wanted = vsnprintf(text + length, capacity - length, format, arguments);
    va_end(arguments);
    if (length + (size_t)wanted >= capacity)
        memcpy(text + capacity - sizeof "...", "...", sizeof "...");
}
