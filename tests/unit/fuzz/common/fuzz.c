/* libFuzzer's entry points. Seeds go to the folder that PEAL_TEST_CORPUS names, if it is set. */
#include "tests/unit/fuzz/common/fuzz.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

int LLVMFuzzerInitialize(int *count, char ***arguments)
{
    (void)count, (void)arguments;
    fuzz_start();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    fuzz_one(bytes, length);
    return 0;
}

void fuzz_fail(const char *file, int line, const char *text)
{
    fprintf(stderr, "[FAIL] %s:%d: %s is false\n", file, line, text);
    abort();
}

void fuzz_seed(const void *bytes, size_t length)
{
    static int count;
    const char *corpus = getenv("PEAL_TEST_CORPUS");
    char path[PATH_MAX];

    if (!corpus)
        return;
    snprintf(path, sizeof path, "%s/seed-%d", corpus, count++);

    FILE *file = fopen(path, "we");
    REQUIRE(file && fwrite(bytes, 1, length, file) == length && fclose(file) == 0);
}

char *fuzz_text(const uint8_t *bytes, size_t length)
{
    char *text = strndup((const char *)bytes, length);

    REQUIRE(text);
    return text;
}

const char *fuzz_file(const void *bytes, size_t length)
{
    static char path[32];
    static int fd = -1;

    if (fd < 0) {
        fd = memfd_create("input", MFD_CLOEXEC);
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    }
    REQUIRE(pwrite(fd, bytes, length, 0) == (ssize_t)length && ftruncate(fd, (off_t)length) == 0);
    return path;
}
