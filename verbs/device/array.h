/* Arrays of size-prefixed structs, on their way out. Calls that fail set the message. */
#pragma once

#include <string.h>

#include "verbs/base/error.h"
#include "verbs/base/sized.h"

/* The caller's array, whose first element gives the size of all. */
struct array {
    void *elements;
    size_t capacity;
    const char *type;
};

/* Writes one element, unless it is past the end. The first must be written first, which checks the size. */
static inline int array_write(const struct array *array, size_t index, const void *ours, size_t size)
{
    char *element = array->elements;
    uint32_t stride;

    if (index >= array->capacity)
        return 0;
    if (index > 0) {
        memcpy(&stride, element, sizeof stride);
        element = memcpy(element + index * stride, &stride, sizeof stride);
    }
    return sized_write(element, ours, size, array->type);
}
