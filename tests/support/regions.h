/* The test's own memory as regions and grants, so that it can still be examined when they have ended. */
#pragma once

#include "tests/support/end.h"

/* Zeroed pages that nothing has touched. They last until they are unmapped. */
uint8_t *test_map(size_t length);
size_t test_resident_pages(void *address, size_t length);

struct memory end_register(struct end *end, void *bytes, size_t length, uint32_t flags);
/* `bytes` is the first extent's. */
struct memory end_open_region(struct end *end, const struct peal_region_options *options);
struct peal_region_info end_region_info(const struct end *end, struct peal_region region);
/* These two step both ends for as long as they have to wait. */
void end_deregister(struct end *end, struct peal_region region);
void end_revoke(struct end *end, struct peal_grant grant);

struct granted {
    struct peal_grant grant;
    struct peal_remote remote;
};

/* Has the peer grant a slice of its own, and imports that. */
struct granted end_import_grant(struct end *end, struct peal_slice slice, uint32_t rights);

/* A region of equal extents, which lie in memory backwards and with gaps between them. */
struct scattered {
    struct memory memory; /* with no `bytes` */
    uint32_t count;
    struct peal_extent extents[PEAL_EXTENTS_MAX];
};

struct scattered end_scatter(struct end *end, uint32_t count, size_t extent_length, uint32_t flags);
uint8_t *scattered_at(const struct scattered *scattered, size_t offset);
void scattered_fill(const struct scattered *scattered, size_t offset, size_t length, uint64_t seed);

/* Those bytes must hold the pattern, and all else must be zero, the gaps included. */
#define CHECK_SCATTERED(scattered, offset, length, seed) \
    check_scattered(__FILE__, __LINE__, (scattered), (offset), (length), (seed))
void check_scattered(const char *file, int line, const struct scattered *scattered, size_t offset,
                     size_t length, uint64_t seed);
