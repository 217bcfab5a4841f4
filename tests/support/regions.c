/* Makes, ends and examines regions over the test's own memory. */
#include "tests/support/regions.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    GAP_BYTES = 32 /* keeps the alignment that atomics need */
};

uint8_t *test_map(size_t length)
{
    void *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(pages != MAP_FAILED);
    return pages;
}

size_t test_resident_pages(void *address, size_t length)
{
    const size_t page_bytes = sysconf(_SC_PAGESIZE);
    size_t count = 0;

    for (size_t offset = 0; offset < length; offset += page_bytes) {
        unsigned char state;
        CHECK_EQ(mincore((uint8_t *)address + offset, 1, &state), 0);
        count += state & 1;
    }
    return count;
}

struct memory end_register(struct end *end, void *bytes, size_t length, uint32_t flags)
{
    struct memory memory = {.bytes = bytes, .length = length};

    OK(peal_register(end->runtime, bytes, length, flags, &memory.region));
    return memory;
}

struct memory end_open_region(struct end *end, const struct peal_region_options *options)
{
    struct peal_region_info info = {.size = offsetof(struct peal_region_info, lkey)};
    struct peal_region region;

    OK(peal_region_open(end->runtime, options, &region));
    OK(peal_region_info(end->runtime, region, &info));
    return (struct memory){info.address, region, info.length};
}

struct peal_region_info end_region_info(const struct end *end, struct peal_region region)
{
    struct peal_region_info info = {.size = sizeof info};

    OK(peal_region_info(end->runtime, region, &info));
    return info;
}

void end_deregister(struct end *end, struct peal_region region)
{
    int result;

    AWAIT((result = peal_deregister(end->runtime, region, PEAL_MILLISECOND)) != -ETIME, end_step(end));
    OK(result);
}

void end_revoke(struct end *end, struct peal_grant grant)
{
    int result;

    AWAIT((result = peal_revoke(end->runtime, grant, PEAL_MILLISECOND)) != -ETIME, end_step(end));
    OK(result);
}

struct granted end_import_grant(struct end *end, struct peal_slice slice, uint32_t rights)
{
    uint8_t descriptor[LONG_DESCRIPTOR_BYTES];
    struct granted granted;
    const size_t length =
        OK(peal_grant(end->peer->runtime, slice, rights, descriptor, sizeof descriptor, &granted.grant));

    OK(peal_import(end->runtime, end->channel, descriptor, length, &granted.remote));
    return granted;
}

struct scattered end_scatter(struct end *end, uint32_t count, size_t extent_length, uint32_t flags)
{
    const size_t stride = extent_length + GAP_BYTES;
    uint8_t *pages = test_map(count * stride);
    struct scattered scattered = {.count = count};

    for (uint32_t i = 0; i < count; i++)
        scattered.extents[i] =
            (struct peal_extent){.address = pages + (count - 1 - i) * stride, .length = extent_length};
    scattered.memory = end_open_region(
        end, PEAL_REGION_OPTIONS(.flags = flags, .extents = scattered.extents, .extent_count = count));
    scattered.memory.bytes = NULL;
    CHECK_EQ(scattered.memory.length, count * extent_length);
    return scattered;
}

uint8_t *scattered_at(const struct scattered *scattered, size_t offset)
{
    const size_t extent_length = scattered->extents->length;

    return (uint8_t *)scattered->extents[offset / extent_length].address + offset % extent_length;
}

void scattered_fill(const struct scattered *scattered, size_t offset, size_t length, uint64_t seed)
{
    uint8_t *flat = calloc(1, scattered->memory.length);

    pattern_fill(flat + offset, length, seed);
    for (size_t i = 0; i < scattered->memory.length; i++)
        *scattered_at(scattered, i) = flat[i];
    free(flat);
}

void check_scattered(const char *file, int line, const struct scattered *scattered, size_t offset,
                     size_t length, uint64_t seed)
{
    const size_t total = scattered->memory.length;
    uint8_t *flat = calloc(1, total);

    for (size_t i = 0; i < total; i++)
        flat[i] = *scattered_at(scattered, i);
    check_filled(file, line, flat, offset, 0);
    check_pattern(file, line, flat + offset, length, seed);
    check_filled(file, line, flat + offset + length, total - offset - length, 0);
    for (const struct peal_extent *extent = scattered->extents;
         extent < scattered->extents + scattered->count; extent++)
        check_filled(file, line, (uint8_t *)extent->address + extent->length, GAP_BYTES, 0);
    free(flat);
}
