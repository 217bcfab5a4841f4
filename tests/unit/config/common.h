/* Files in memory, and configurations as text. */
#pragma once

#include "tests/support/suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK_TEXT(actual, expected) \
    (strcmp(actual, expected) == 0 ? (void)0 : FAIL("%s is \"%s\", not \"%s\"", #actual, actual, expected))
#define CHECK_SAME_CONFIG(actual, expected) check_same_config(__FILE__, __LINE__, (actual), (expected))

/* The path of a file with these bytes, which lasts until the next call. */
const char *file_of(const void *bytes, size_t length);
int load_text(struct peal_config *config, const char *text);
/* Loads text that must be valid. */
struct peal_config config_of(const char *text);

/* It lasts until the next call. */
const char *printed(const struct peal_config *config);
struct peal_config_entry entry_of(const struct peal_config *config, const char *key);
/* Fills in the entry, and is false past the last key. */
bool entry_at(const struct peal_config *config, uint32_t index, struct peal_config_entry *entry);
/* Compares the values in effect. */
void check_same_config(const char *file, int line, const struct peal_config *actual,
                       const struct peal_config *expected);
