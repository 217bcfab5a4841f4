/* Makes and checks patterned data. */
#include "tests/support/pattern.h"

#include "tests/support/check.h"

static uint8_t pattern_byte(size_t offset, uint64_t seed)
{
    const uint64_t mixed = (offset + (seed << 32) + seed + 1) * UINT64_C(0x9e3779b97f4a7c15);
    const uint8_t byte = (uint8_t)(mixed >> 56 ^ mixed >> 29);

    return byte ? byte : 1;
}

void pattern_fill(void *data, size_t length, uint64_t seed)
{
    uint8_t *bytes = data;

    for (size_t i = 0; i < length; i++)
        bytes[i] = pattern_byte(i, seed);
}

void check_pattern(const char *file, int line, const void *data, size_t length, uint64_t seed)
{
    const uint8_t *bytes = data;

    for (size_t i = 0; i < length; i++)
        if (bytes[i] != pattern_byte(i, seed))
            check_failed(file, line, "byte %zu of %zu is %#x, not %#x", i, length, bytes[i],
                         pattern_byte(i, seed));
}

void check_filled(const char *file, int line, const void *data, size_t length, uint8_t byte)
{
    const uint8_t *bytes = data;

    for (size_t i = 0; i < length; i++)
        if (bytes[i] != byte)
            check_failed(file, line, "byte %zu of %zu is %#x, not %#x", i, length, bytes[i], byte);
}
