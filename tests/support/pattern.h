/* Test data in which a byte that is lost, stale or misplaced shows. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CHECK_PATTERN(data, length, seed) check_pattern(__FILE__, __LINE__, (data), (length), (seed))
#define CHECK_FILLED(data, length, byte) check_filled(__FILE__, __LINE__, (data), (length), (byte))

/* No byte of a pattern is zero, so untouched memory never passes for one. */
void pattern_fill(void *data, size_t length, uint64_t seed);
void check_pattern(const char *file, int line, const void *data, size_t length, uint64_t seed);
void check_filled(const char *file, int line, const void *data, size_t length, uint8_t byte);
