/* Giving a remote up costs neither an accepted operation nor a later import. */
#include "tests/conformance/common.h"
#include "tests/support/process/census.h"

#include <stdio.h>

static void import_write_and_unimport(struct end *end, struct memory target, uint64_t offset, uint64_t rounds)
{
    for (uint64_t round = 1; round <= rounds; round++) {
        const struct peal_remote remote = end_import(end, target);

        DONE(end, peal_write_copy(end->queue, remote, offset, &round, sizeof round, 0, 0));
        OK(peal_unimport(end->runtime, remote));
    }
    CHECK_EQ(number_at(target.bytes + offset), rounds);
}

PAIR_TEST(unimports, a_loop_needs_only_one_slot, .config.max_regions = 1)
{
    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, 8, PEAL_REMOTE_WRITE | sharing);

        import_write_and_unimport(a, target, 0, 30);
        end_deregister(b, target.region);
    }
}

PAIR_TEST(unimports, a_write_that_is_flushed_afterwards_lands)
{
    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, 8, PEAL_REMOTE_WRITE | sharing);
        const struct peal_remote remote = end_import(a, target);
        const int64_t ticket = OK(peal_write_copy(a->queue, remote, 0, "late", 4, 0, 0));

        OK(peal_unimport(a->runtime, remote));
        CHECK_EQ(peal_write_copy(a->queue, remote, 4, "no", 2, 0, 0), -ESTALE);
        test_sleep(GLANCE_NS);
        DONE(a, ticket);
        CHECK_EQ(memcmp(target.bytes, "late\0\0\0", 8), 0);
        CHECK_DELIVERS(a);
    }
}

PAIR_TEST(unimports, a_queue_that_is_not_flushed_holds_its_own_remote_and_no_other, .config.max_regions = 2)
{
    NEEDS_ATOMICS();
    const struct memory target = end_alloc(b, 24, REMOTE_ALL | PEAL_SHARED);
    const struct memory source = end_alloc(a, 8, 0);
    const struct peal_remote held = end_import(a, target);
    struct end stalled = with_new_queue(a);

    pattern_fill(source.bytes, 8, 1);
    OK(peal_write(stalled.queue, held, 0, whole(source), 0, 0));
    OK(peal_fetch_add(stalled.queue, held, 8, 5, 0, 0));
    OK(peal_unimport(a->runtime, held));
    import_write_and_unimport(a, target, 16, 10);

    EXPECT(&stalled, PEAL_WRITE, 0);
    EXPECT(&stalled, PEAL_FETCH_ADD, 0);
    CHECK_PATTERN(target.bytes, 8, 1);
    CHECK_EQ(number_at(target.bytes + 8), 5);
    end_import(a, target);
    end_import(a, target);
}

PAIR_TEST(unimports, an_import_says_when_it_has_waited_for_a_flush_in_vain, .config.max_regions = 1,
          .config.connect_timeout_ns = GLANCE_NS, .no_events = true)
{
    const struct memory target = end_alloc(b, 8, PEAL_REMOTE_WRITE);
    struct peal_remote remote = end_import(a, target);
    struct end stalled = with_new_queue(a);
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    const size_t length = OK(peal_export(b->runtime, target.region, descriptor, sizeof descriptor));
    const int64_t ticket = OK(peal_write_copy(stalled.queue, remote, 0, "x", 1, 0, 0));

    OK(peal_unimport(a->runtime, remote));
    CHECK_REFUSED(peal_import(a->runtime, a->channel, descriptor, length, &remote), ENOSPC,
                  "1 of those for a flush");
    DONE(&stalled, ticket);
}

PAIR_TEST(unimports, the_mapping_goes_after_the_flush_with_no_further_call)
{
    const struct memory target = end_alloc(b, 8, PEAL_REMOTE_WRITE | PEAL_SHARED);

    /* By then both ends have mapped their link. */
    CHECK_DELIVERS(a);
    CHECK_DELIVERS(b);
    const int64_t before = census_peal_mappings();
    const struct peal_remote remote = end_import(a, target);
    struct end other = with_new_queue(a);
    const int64_t ticket = OK(peal_write_copy(other.queue, remote, 0, "x", 1, 0, 0));

    OK(peal_unimport(a->runtime, remote));
    end_idle(a, GLANCE_NS);
    DONE(&other, ticket);
    AWAIT(census_peal_mappings() <= before, end_step(a));
}
