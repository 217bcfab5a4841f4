/* The recorded samples in tests/release/package/samples. With PEAL_TEST_RECORD set, a check rewrites its
 * sample. */
#pragma once

#include <criterion/criterion.h>

#include "tests/support/check.h"
#include "verbs/net/wire.h"

#define SAMPLES "tests/release/package/samples/"

struct frame {
    uint8_t bytes[WIRE_MAX_BYTES];
    size_t length;
};

void check_text_sample(const char *path, const char *text);

/* Frames are kept in hexadecimal, so that a change shows in a diff. */
void check_frame_sample(const char *path, const void *bytes, size_t length);
struct frame read_frame_sample(const char *path);
/* Checks the bytes, and then replaces them with the sample's, for the caller to decode. */
void check_round_trip(const char *path, void *bytes, size_t length);
