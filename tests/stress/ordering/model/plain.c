/*
 * Plain memory: finds data races, and undoes an execution's writes. The compiler reports each access through
 * ThreadSanitizer's entry points, which are defined here and not taken from its library.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/stress/ordering/model/checker.h"

enum {
    LINE_BYTES = 64,
    LINES_MAX = 1 << 16,
    TOUCHES_MAX = 1 << 19,
    MAPPINGS_MAX = 64,
    WATCHED_MAX = 8,
};

/* One thread's accesses of one kind to a line, between two of its atomic operations. */
struct touch {
    struct touch *older;
    uint64_t bytes;
    const void *code;
    uint32_t time;
    uint8_t thread;
    uint8_t kind;
};

struct line {
    uintptr_t address; /* 0 if this execution has not touched it */
    struct touch *newest;
    uint64_t written;
    uint8_t before[LINE_BYTES];
};

static struct line lines[LINES_MAX];
static struct line *used_lines[LINES_MAX / 2];
static uint32_t line_count;
static struct touch touches[TOUCHES_MAX];
static uint32_t touch_count;

static struct mapping {
    uintptr_t start;
    uintptr_t end;
    uintptr_t shift; /* to the first mapping of the same file */
    unsigned long inode;
} mappings[MAPPINGS_MAX];
static uint32_t mapping_count;

static const void *watched[WATCHED_MAX];
static uint32_t watched_count;

/* Both ends of a link are in this process, and each has its own mapping of every memfd, from its start. */
void plain_find_aliases(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char text[512];

    CHECK(maps);
    for (mapping_count = 0; fgets(text, sizeof text, maps);) {
        struct mapping *mapping = &mappings[mapping_count];
        char *field = text;
        if (!strstr(text, "/memfd:"))
            continue;
        CHECK(++mapping_count < MAPPINGS_MAX);
        mapping->start = strtoul(field, &field, 16);
        mapping->end = strtoul(field + 1, &field, 16);
        for (int skipped = 0; skipped < 3; skipped++)
            field = strchr(field + 1, ' ');
        mapping->inode = strtoul(field, NULL, 10);

        const struct mapping *first = mappings;
        while (first->inode != mapping->inode)
            first++;
        mapping->shift = first->start - mapping->start;
    }
    fclose(maps);
}

uintptr_t plain_canonical(const volatile void *address)
{
    for (const struct mapping *mapping = mappings; mapping < mappings + mapping_count; mapping++)
        if ((uintptr_t)address - mapping->start < mapping->end - mapping->start)
            return (uintptr_t)address + mapping->shift;
    return (uintptr_t)address;
}

static struct line *line_at(uintptr_t address)
{
    for (size_t index = hash_address(address);; index++) {
        struct line *line = &lines[index % LINES_MAX];
        if (line->address == address)
            return line;
        if (line->address)
            continue;
        if (line_count == COUNT_OF(used_lines))
            out_of("cache lines");
        line->address = address;
        line->newest = NULL;
        line->written = 0;
        return used_lines[line_count++] = line;
    }
}

static bool is_write(uint8_t kind)
{
    return kind == ACCESS_WRITE || kind == ACCESS_ATOMIC_WRITE;
}

static bool conflict(const struct touch *a, const struct touch *b)
{
    return a->bytes & b->bytes && (is_write(a->kind) || is_write(b->kind)) &&
           (a->kind < ACCESS_ATOMIC_READ || b->kind < ACCESS_ATOMIC_READ);
}

static size_t offset_of_code(const void *code)
{
    Dl_info info;

    return code && dladdr(code, &info) ? (uintptr_t)code - (uintptr_t)info.dli_fbase - 1 : 0;
}

static _Noreturn void report_race(const struct touch *first, const struct touch *second)
{
    static const char *const kinds[ACCESS_KINDS] = {"read", "write", "atomic read", "atomic write"};

    FAIL("data race between thread %d's %s and thread %d's %s; see addr2line -ife %s %#zx %#zx",
         first->thread, kinds[first->kind], second->thread, kinds[second->kind], program_invocation_name,
         offset_of_code(first->code), offset_of_code(second->code));
}

static void touch_line(struct line *line, const struct touch *touch, const struct clock *happened)
{
    struct touch *same = NULL;

    if (is_write(touch->kind)) {
        if (!line->written)
            memcpy(line->before, (const void *)line->address, LINE_BYTES);
        line->written |= touch->bytes;
    }
    if (running == FINISHER)
        return;
    for (struct touch **link = &line->newest, *other; (other = *link);) {
        if (other->time > happened->of[other->thread] && conflict(other, touch))
            report_race(other, touch);
        /* Whatever would race with an earlier access races with its repetition too. */
        if (other->thread == touch->thread && other->kind == touch->kind) {
            if (other->time == touch->time)
                same = other;
            else
                other->bytes &= ~touch->bytes;
        }
        if (other->bytes)
            link = &other->older;
        else
            *link = other->older;
    }
    if (same) {
        same->bytes |= touch->bytes;
        return;
    }
    if (touch_count == TOUCHES_MAX)
        out_of("room for accesses");
    touches[touch_count] = *touch;
    touches[touch_count].older = line->newest;
    line->newest = &touches[touch_count++];
}

void plain_access(const volatile void *address, size_t length, enum access kind, const void *code)
{
    if (running == NO_THREAD || is_on_a_stack((const void *)address) ||
        (running == FINISHER && !is_write(kind)))
        return;

    const struct clock *happened = weak_happened();
    struct touch touch = {.code = code, .time = happened->of[running], .thread = running, .kind = kind};
    for (uintptr_t at = plain_canonical(address), end = at + length; at < end;) {
        const size_t offset = at % LINE_BYTES;
        const size_t count = end - at < LINE_BYTES - offset ? end - at : LINE_BYTES - offset;
        touch.bytes = UINT64_MAX >> (LINE_BYTES - count) << offset;
        touch_line(line_at(at - offset), &touch, happened);
        at += count;
    }
}

/* Byte by byte, since the rest of a line may be the checker's own. */
static void restore(const struct line *line)
{
    uint8_t *bytes = (uint8_t *)line->address;

    if (line->written == UINT64_MAX) {
        memcpy(bytes, line->before, LINE_BYTES);
        return;
    }
    for (uint64_t left = line->written; left; left &= left - 1)
        bytes[__builtin_ctzll(left)] = line->before[__builtin_ctzll(left)];
}

void plain_undo(void)
{
    for (uint32_t i = 0; i < line_count; i++) {
        restore(used_lines[i]);
        used_lines[i]->address = 0;
    }
    line_count = touch_count = 0;
}

void model_wrote(const void *address, size_t length)
{
    plain_access(address, length, ACCESS_WRITE, __builtin_return_address(0));
}

void model_watch(const void *word)
{
    CHECK(watched_count < WATCHED_MAX);
    watched[watched_count++] = word;
}

static bool is_watched(const void *address)
{
    for (uint32_t i = 0; i < watched_count; i++)
        if (plain_canonical(watched[i]) == plain_canonical(address))
            return true;
    return false;
}

/* The build renames instrumented code's memcpy(), memmove() and memset() to these. */

void *model_memcpy(void *to, const void *from, size_t length);
void *model_memmove(void *to, const void *from, size_t length) __attribute__((alias("model_memcpy")));
void *model_memset(void *to, int byte, size_t length);

void *model_memcpy(void *to, const void *from, size_t length)
{
    static struct site load = {__FILE__, "memcpy", __LINE__, .operation = OPERATION_LOAD};
    static struct site store = {__FILE__, "memcpy", __LINE__, .operation = OPERATION_STORE};
    const bool is_word = length == sizeof(uint64_t) && running != NO_THREAD;
    uint64_t word;

    if (is_word && is_watched(from)) {
        word = model_atomic(&load, from, length, 0);
        from = &word;
    }
    plain_access(from, length, ACCESS_READ, __builtin_return_address(0));
    if (is_word && is_watched(to)) {
        memmove(&word, from, length);
        model_atomic(&store, to, length, word);
        return to;
    }
    plain_access(to, length, ACCESS_WRITE, __builtin_return_address(0));
    return memmove(to, from, length);
}

void *model_memset(void *to, int byte, size_t length)
{
    plain_access(to, length, ACCESS_WRITE, __builtin_return_address(0));
    return memset(to, byte, length);
}

#define ENTRY(name, parameters, length, kind)                             \
    void __tsan_##name parameters;                                        \
    void __tsan_##name parameters                                         \
    {                                                                     \
        plain_access(address, length, kind, __builtin_return_address(0)); \
    }
#define ENTRIES(size)                                               \
    ENTRY(read##size, (void *address), size, ACCESS_READ)           \
    ENTRY(write##size, (void *address), size, ACCESS_WRITE)         \
    ENTRY(unaligned_read##size, (void *address), size, ACCESS_READ) \
    ENTRY(unaligned_write##size, (void *address), size, ACCESS_WRITE)
#define IGNORED(name)         \
    void __tsan_##name(void); \
    void __tsan_##name(void)  \
    {                         \
    }

ENTRIES(1)
ENTRIES(2)
ENTRIES(4)
ENTRIES(8)
ENTRIES(16)
ENTRY(read_range, (void *address, size_t length), length, ACCESS_READ)
ENTRY(write_range, (void *address, size_t length), length, ACCESS_WRITE)
IGNORED(init)
IGNORED(func_entry)
IGNORED(func_exit)
/* These describe liburcu's grace periods, and no scenario has one. */
IGNORED(acquire)
IGNORED(release)
