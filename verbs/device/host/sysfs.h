/* Reads the kernel's one-line files. Each path is a format and its arguments. */
#pragma once

#include "ring/base/compiler.h"

#define sysfs_exists(...) sysfs_read(NULL, 0, __VA_ARGS__)
/* The first line, without its end. */
bool sysfs_read(char *text, size_t capacity, const char *path, ...) __attribute__((format(printf, 3, 4)));
/* The number that the file begins with, or else `fallback`. */
int32_t sysfs_number(int32_t fallback, const char *path, ...) __attribute__((format(printf, 2, 3)));
