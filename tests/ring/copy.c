/* The short copies. */
#include "ring/copy.h"

#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/suite.h"

enum {
    LONGEST = 300,
    GUARD_BYTES = 64,
    GUARD = 0,
};

static void check_copy(uint8_t *source, size_t length)
{
    pattern_fill(source, length, length);
    for (size_t before = GUARD_BYTES; before < GUARD_BYTES + 16; before++) {
        uint8_t target[LONGEST + 3 * GUARD_BYTES] = {GUARD};
        copy_bytes(target + before, source, length);
        CHECK_FILLED(target, before, GUARD);
        CHECK_PATTERN(target + before, length, length);
        CHECK_FILLED(target + before + length, sizeof target - before - length, GUARD);
    }
}

Test(copy, every_length_reads_and_writes_exactly_its_bytes)
{
    const size_t page = (size_t)getpagesize();
    uint8_t *pages = mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    /* The source touches an unreadable page, first at its start and then at its end. */
    CHECK(pages != MAP_FAILED);
    CHECK_EQ(mprotect(pages + page, page, PROT_READ | PROT_WRITE), 0);
    for (size_t length = 0; length <= LONGEST; length++) {
        check_copy(pages + page, length);
        check_copy(pages + 2 * page - length, length);
    }
}
