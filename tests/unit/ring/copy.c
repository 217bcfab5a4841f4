/* The short copies. */
#include "ring/base/copy.h"

#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/suite.h"

enum {
    LONGEST = COPY_PIECE_BYTES + 44,
    GUARD_BYTES = 64,
    GUARD = 0,
};

typedef void copy_function(void *destination, const void *source, size_t length);

static void call_copy_short(void *destination, const void *source, size_t length)
{
    copy_short(destination, source, length);
}

static void call_copy_bytes(void *destination, const void *source, size_t length)
{
    copy_bytes(destination, source, length);
}

static void call_copy_from_peer(void *destination, const void *source, size_t length)
{
    copy_from_peer(destination, source, length);
}

static void check_copy(copy_function *copy, uint8_t *source, size_t length)
{
    pattern_fill(source, length, length);
    for (size_t before = GUARD_BYTES; before < GUARD_BYTES + 16; before++) {
        uint8_t target[LONGEST + 3 * GUARD_BYTES] = {GUARD};
        copy(target + before, source, length);
        CHECK_FILLED(target, before, GUARD);
        CHECK_PATTERN(target + before, length, length);
        CHECK_FILLED(target + before + length, sizeof target - before - length, GUARD);
    }
}

static void check_every_length(copy_function *copy, size_t longest)
{
    const size_t page = (size_t)getpagesize();
    uint8_t *pages = mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    /* The source touches an unreadable page, first at its start and then at its end. */
    CHECK(pages != MAP_FAILED);
    CHECK_EQ(mprotect(pages + page, page, PROT_READ | PROT_WRITE), 0);
    for (size_t length = 0; length <= longest; length++) {
        check_copy(copy, pages + page, length);
        check_copy(copy, pages + 2 * page - length, length);
    }
}

Test(copy, every_short_length_reads_and_writes_exactly_its_bytes)
{
    check_every_length(call_copy_short, COPY_SHORT_MAX);
}

Test(copy, so_does_every_length_on_both_sides_of_the_short_limit)
{
    check_every_length(call_copy_bytes, COPY_SHORT_MAX + 44);
}

Test(copy, so_does_every_length_of_one_piece_or_two)
{
    check_every_length(call_copy_from_peer, LONGEST);
}
