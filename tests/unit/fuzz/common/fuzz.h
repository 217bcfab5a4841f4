/* What the fuzz targets share. Each C file in tests/unit/fuzz is one target for libFuzzer. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A property of every input. libFuzzer saves one that breaks it. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

_Noreturn void fuzz_fail(const char *file, int line, const char *text);

/* A target defines these two. The first calls fuzz_seed() with some good inputs. */
void fuzz_start(void);
void fuzz_one(const uint8_t *bytes, size_t length);

void fuzz_seed(const void *bytes, size_t length);

/* A terminated copy of exactly that size, for the caller to free. */
char *fuzz_text(const uint8_t *bytes, size_t length);
/* The path of a file that holds the bytes, until the next call. */
const char *fuzz_file(const void *bytes, size_t length);
