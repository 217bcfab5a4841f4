/* Makes and checks patterned data. */
#include "tests/support/pattern.h"

#include "tests/support/check.h"

#include <string.h>

/* A word at a time, because emulated guests check megabytes. */
static uint64_t pattern_word(size_t offset, uint64_t seed)
{
    const uint64_t mixed = (offset + (seed << 32) + seed + 1) * UINT64_C(0x9e3779b97f4a7c15);

    return (mixed ^ mixed >> 29) | UINT64_C(0x0101010101010101);
}

void pattern_fill(void *data, size_t length, uint64_t seed)
{
    uint8_t *bytes = data;

    for (size_t i = 0; i < length; i += sizeof(uint64_t)) {
        const uint64_t word = pattern_word(i, seed);

        if (length - i >= sizeof word)
            memcpy(bytes + i, &word, sizeof word);
        else
            memcpy(bytes + i, &word, length - i);
    }
}

void check_pattern(const char *file, int line, const void *data, size_t length, uint64_t seed)
{
    const uint8_t *bytes = data;

    for (size_t i = 0; i < length; i += sizeof(uint64_t)) {
        const uint64_t word = pattern_word(i, seed);

        if (length - i >= sizeof word ? memcmp(bytes + i, &word, sizeof word) != 0
                                      : memcmp(bytes + i, &word, length - i) != 0)
            check_failed(file, line, "the word at byte %zu of %zu is not the pattern's", i, length);
    }
}

void check_filled(const char *file, int line, const void *data, size_t length, uint8_t byte)
{
    const uint8_t *bytes = data;

    for (size_t i = 0; i < length; i++)
        if (bytes[i] != byte)
            check_failed(file, line, "byte %zu of %zu is %#x, not %#x", i, length, bytes[i], byte);
}
