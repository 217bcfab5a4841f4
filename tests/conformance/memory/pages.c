/* What registration does to the pages, and to the process's mappings. */
#include "tests/conformance/common.h"
#include "tests/support/process/census.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    HUGE_BYTES = 2 * MIB
};

/* Whether the mapping at an address is of reserved huge pages, or has asked for transparent ones. */
static bool wants_huge_pages(const void *address)
{
    FILE *file = fopen("/proc/self/smaps", "re");
    bool reached = false;
    char line[512] = "";

    CHECK(file);
    while (fgets(line, sizeof line, file) && !(reached && strncmp(line, "VmFlags:", 8) == 0)) {
        char *rest;

        (void)strtoull(line, &rest, 16);
        reached |= *rest == '-' && strtoull(rest + 1, NULL, 16) > (uintptr_t)address;
    }
    fclose(file);
    return strstr(line, " ht") || strstr(line, " hg");
}

PAIR_TEST(pages, all_are_faulted_in_before_the_first_operation)
{
    const size_t pages = 9;
    const size_t length = pages * sysconf(_SC_PAGESIZE);
    uint8_t *own = test_map(length);

    CHECK_EQ(test_resident_pages(own, length), 0);
    end_register(a, own + 1, length - 2, 0);
    CHECK_EQ(test_resident_pages(own, length), pages);
    CHECK_EQ(test_resident_pages(end_alloc(a, length, 0).bytes, length), pages);
    CHECK_EQ(test_resident_pages(end_alloc(a, length, REMOTE_ALL | PEAL_SHARED).bytes, length), pages);
}

PAIR_TEST(pages, a_large_allocation_asks_for_huge_ones_and_a_small_one_does_not)
{
    const struct memory large = end_alloc(b, HUGE_BYTES + 1, PEAL_REMOTE_WRITE);

    CHECK_EQ((uintptr_t)large.bytes % HUGE_BYTES, 0);
    CHECK_EQ(test_resident_pages(large.bytes, large.length), HUGE_BYTES / sysconf(_SC_PAGESIZE) + 1);
    if (access("/sys/kernel/mm/transparent_hugepage", F_OK) == 0)
        CHECK(wants_huge_pages(large.bytes));
    CHECK(!wants_huge_pages(end_alloc(b, 64 * KIB, 0).bytes));
    DONE(a, peal_write_copy(a->queue, end_import(a, large), HUGE_BYTES, "x", 1, 0, 0));
    CHECK_EQ(large.bytes[HUGE_BYTES], 'x');
}

/* Each cycle takes another part of the arena, so that any marking of pages would split its mapping. */
Test(pages, register_cycles_keep_the_number_of_mappings_flat)
{
    const size_t cycles = test_provider() == PEAL_PROVIDER_SHM ? 100000 : 1000;
    const size_t places = 500;
    const size_t stride = 2 * sysconf(_SC_PAGESIZE);
    uint8_t *arena = test_map(places * stride);
    struct pair pair;

    pair_open(&pair, (struct variant){.direct = true}, NULL);
    CHECK_DELIVERS(&pair.a);
    const int64_t before = census_take().of[MAPPINGS];
    for (size_t i = 0; i < cycles; i++) {
        const struct memory memory = i % 100
                                         ? end_register(&pair.a, arena + i % places * stride, 100, REMOTE_ALL)
                                         : end_alloc(&pair.a, 100, REMOTE_ALL | PEAL_SHARED);
        end_deregister(&pair.a, memory.region);
    }
    /* The allocator may add a few of its own. */
    CHECK(census_take().of[MAPPINGS] < before + 10);
    pair_close(&pair);
}

static void use_the_rest_of_the_page(void *argument)
{
    uint8_t *page = argument;

    CHECK_EQ(page[0], 'p');
    memset(page, 'c', 2 * KIB);
}

PAIR_TEST(pages, a_child_forked_under_traffic_has_its_own_copy_and_harms_nothing)
{
    uint8_t *page = test_map(2 * KIB);
    const struct memory source = end_alloc(a, KIB, 0);
    const struct peal_remote remote = end_import(a, end_register(b, page + KIB, KIB, PEAL_REMOTE_WRITE));

    for (uint64_t round = 0; round < 2; round++) {
        page[0] = 'p';
        pattern_fill(source.bytes, KIB, round);
        for (int i = 0; i < 50; i++)
            OK(peal_write(a->queue, remote, 0, whole(source), 0, PEAL_QUIET));
        peal_flush(a->queue);
        const pid_t child = child_start(use_the_rest_of_the_page, page);
        /* If this store moved the parent to a copy, the device would go on writing to the child's. */
        page[1]++;
        CHECK_EQ(child_join(child), 0);
        DONE(a, peal_write(a->queue, remote, 0, whole(source), 0, 0));
        CHECK_EQ(page[0], 'p');
        CHECK_PATTERN(page + KIB, KIB, round);
    }
}

PAIR_TEST(pages, an_address_mapped_anew_shows_its_new_bytes_and_only_by_its_new_key, .no_events = true)
{
    const struct memory local = end_alloc(a, KIB, 0);
    uint8_t *page = test_map(KIB);
    struct peal_remote remotes[2];

    for (size_t i = 0; i < COUNT_OF(remotes); i++) {
        /* This unmaps and maps in one step, so that no other thread can take the address between. */
        CHECK(mmap(page, KIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
              page);
        pattern_fill(page, KIB, i);
        const struct memory memory = end_register(b, page, KIB, PEAL_REMOTE_READ);
        remotes[i] = end_import(a, memory);
        DONE(a, peal_read(a->queue, remotes[i], 0, whole(local), 0, 0));
        CHECK_PATTERN(local.bytes, KIB, i);
        if (i == 0)
            end_deregister(b, memory.region);
    }
    memset(local.bytes, 0, KIB);
    CHECK_EQ(WAIT(a, peal_read(a->queue, remotes[0], 0, whole(local), 0, 0)).status, -EACCES);
    CHECK_FILLED(local.bytes, KIB, 0);
}
