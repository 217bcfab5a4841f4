/* Reads, compares and rewrites samples. */
#include "tests/unit/formats/sample.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    TEXT_BYTES = 3 * WIRE_MAX_BYTES + 1
};

static FILE *open_sample(const char *path, const char *mode)
{
    FILE *file = fopen(path, mode);

    if (!file)
        FAIL("cannot open %s from this folder: %s", path, strerror(errno));
    return file;
}

static void read_text(const char *path, char text[TEXT_BYTES])
{
    FILE *file = open_sample(path, "r");

    text[fread(text, 1, TEXT_BYTES - 1, file)] = '\0';
    fclose(file);
}

void check_text_sample(const char *path, const char *text)
{
    char recorded[TEXT_BYTES];

    if (getenv("PEAL_TEST_RECORD")) {
        FILE *file = open_sample(path, "w");

        CHECK(fputs(text, file) >= 0 && fclose(file) == 0);
    }
    read_text(path, recorded);
    if (strcmp(text, recorded) != 0)
        FAIL("%s is no longer what peal writes. If that is meant: make record-formats\n%s", path, text);
}

void check_frame_sample(const char *path, const void *bytes, size_t length)
{
    char text[TEXT_BYTES] = "";

    for (size_t i = 0; i < length; i++)
        sprintf(text + 3 * i, "%02x%c", ((const uint8_t *)bytes)[i],
                i % 16 == 15 || i + 1 == length ? '\n' : ' ');
    check_text_sample(path, text);
}

struct frame read_frame_sample(const char *path)
{
    char text[TEXT_BYTES];
    struct frame frame;

    read_text(path, text);
    frame.length = strlen(text) / 3;
    for (size_t i = 0; i < frame.length; i++)
        frame.bytes[i] = (uint8_t)strtoul(text + 3 * i, NULL, 16);
    return frame;
}

void check_round_trip(const char *path, void *bytes, size_t length)
{
    check_frame_sample(path, bytes, length);

    const struct frame sample = read_frame_sample(path);
    memcpy(bytes, sample.bytes, length);
}
