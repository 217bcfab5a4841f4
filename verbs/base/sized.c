/* Copies structs whose size differs between releases. Any thread. */
#include "verbs/base/sized.h"

#include <peal/base.h>
#include <string.h>

#include "verbs/base/error.h"

enum {
    STRUCT_BYTES_MAX = 4096,
};

static int size_of(const void *theirs, const char *type)
{
    uint32_t size = 0;

    if (theirs)
        memcpy(&size, theirs, sizeof size);
    if (size < sizeof size || size > STRUCT_BYTES_MAX)
        return refuse(EINVAL, "the size field of a struct %s is %u: set it to sizeof the struct", type, size);
    return (int)size;
}

int sized_read(void *ours, size_t size, const void *theirs, const char *type)
{
    const int given = size_of(theirs, type);

    if (given < 0)
        return given;
    for (size_t i = size; i < (size_t)given; i++)
        if (((const uint8_t *)theirs)[i] != 0)
            return refuse(E2BIG, "a struct %s sets fields that peal " PEAL_VERSION " does not have", type);
    memset(ours, 0, size);
    memcpy(ours, theirs, MIN(size, (size_t)given));
    return 0;
}

int sized_write(void *theirs, const void *ours, size_t size, const char *type)
{
    const int given = size_of(theirs, type);
    const size_t prefix = sizeof(uint32_t);

    if (given < 0)
        return given;
    memset((uint8_t *)theirs + prefix, 0, (size_t)given - prefix);
    memcpy((uint8_t *)theirs + prefix, (const uint8_t *)ours + prefix, MIN(size, (size_t)given) - prefix);
    return 0;
}
