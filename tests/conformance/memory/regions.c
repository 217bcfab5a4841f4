/* Regions and remotes: remote access is opt-in, and memory is free once it is deregistered. */
#include "tests/conformance/common.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

PAIR_TEST(regions, they_describe_themselves)
{
    const bool on_shm = test_provider() == PEAL_PROVIDER_SHM;

    for (uint32_t sharing = 0; sharing <= PEAL_SHARED; sharing += PEAL_SHARED) {
        const struct memory memory = end_alloc(b, 5000, PEAL_REMOTE_READ | sharing);
        struct peal_region_info region = {.size = sizeof region};
        struct peal_remote_info remote = {.size = sizeof remote};

        CHECK_EQ((uintptr_t)memory.bytes % sysconf(_SC_PAGESIZE), 0);
        CHECK_FILLED(memory.bytes, memory.length, 0);
        OK(peal_region_info(b->runtime, memory.region, &region));
        CHECK(region.address == memory.bytes);
        CHECK_EQ(region.length, 5000);
        CHECK_EQ(region.flags & ~PEAL_CPU_ATOMICS, PEAL_REMOTE_READ | sharing);
        CHECK_EQ(region.lkey == 0, !test_on_nic());

        OK(peal_remote_info(a->runtime, end_import(a, memory), &remote));
        CHECK_EQ(remote.flags, PEAL_REMOTE_READ | (on_shm ? sharing : 0));
        CHECK_EQ(remote.length, 5000);
        CHECK_EQ(remote.channel.id, a->channel.id);
    }
}

PAIR_TEST(regions, unaligned_and_read_only_memory_can_be_registered)
{
    uint8_t *constant = mmap(NULL, 8 * KIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint8_t on_stack[5003] = {0};

    CHECK(constant != MAP_FAILED);
    pattern_fill(constant + 1, 5000, 1);
    CHECK_EQ(mprotect(constant, 8 * KIB, PROT_READ), 0);
    const struct memory source = end_register(b, constant + 1, 5000, PEAL_READ_ONLY | PEAL_REMOTE_READ);
    const struct memory local = end_register(a, on_stack + 3, 5000, 0);

    DONE(a, peal_read(a->queue, end_import(a, source), 0, whole(local), 0, 0));
    CHECK_PATTERN(local.bytes, 5000, 1);
    DONE(b, peal_send(b->queue, b->channel, slice(source, 0, 4000), 0, 0));
    CHECK_PATTERN(EXPECT(a, PEAL_MESSAGE, 0).data, 4000, 1);
    end_deregister(a, local.region);
    end_deregister(b, source.region);
    munmap(constant, 8 * KIB);
}

PAIR_TEST(regions, one_without_remote_rights_is_closed_to_peers)
{
    const struct memory secret = end_alloc(b, 64, 0);
    const struct memory local = end_alloc(a, 64, 0);
    struct peal_region_info info = {.size = sizeof info};
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    struct peal_remote remote;

    CHECK_REFUSED(peal_export(b->runtime, secret.region, descriptor, sizeof descriptor), EACCES,
                  "PEAL_REMOTE");

    /* Knowing its address and key does not help: the NIC refuses, and shm has no such import. */
    memset(secret.bytes, 0x77, secret.length);
    OK(peal_region_info(b->runtime, secret.region, &info));
    const int imported =
        peal_import_verbs(a->runtime, a->channel, (uintptr_t)info.address, 64, info.rkey, &remote);
    CHECK_EQ(imported < 0, !test_on_rc());
    if (imported == 0)
        CHECK_EQ(WAIT(a, peal_read(a->queue, remote, 0, whole(local), 0, 0)).status, -EACCES);
    CHECK_FILLED(local.bytes, local.length, 0);
}

PAIR_TEST(regions, access_after_deregistration_fails_and_ends_only_that_channel)
{
    for (uint32_t kind = PEAL_WRITE; kind <= last_kind_up_to(PEAL_COMPARE_SWAP); kind++) {
        uint64_t word = 0;
        const struct memory target = end_register(b, &word, sizeof word, REMOTE_ALL);
        const struct memory local = end_alloc(a, 8, 0);
        const struct peal_slice all = whole(local);
        struct end near;
        struct end far;

        pair_add_channel(pair, PAIR_OPTIONS(.no_events = true), &near, &far);
        const struct peal_remote good = end_import(&near, end_alloc(b, 8, REMOTE_ALL));
        const struct peal_op op = {.kind = kind,
                                   .remote = end_import(&near, target),
                                   .slices = kind <= PEAL_READ ? &all : NULL,
                                   .slice_count = kind <= PEAL_READ,
                                   .operand = kind > PEAL_READ};

        memset(local.bytes, 0x11, local.length);
        end_deregister(b, target.region);
        const int64_t before = peal_write_copy(a->queue, good, 0, "x", 1, 0, 0);
        const int64_t refused = peal_submit(a->queue, &op, 1, NULL);
        const int64_t after = peal_write_copy(a->queue, good, 0, "y", 1, 0, 0);

        CHECK_EQ(WAIT(&near, before).status, 0);
        CHECK_EQ(WAIT(&near, refused).status, -EACCES);
        CHECK_EQ(WAIT(&near, after).status, -ECANCELED);
        CHECK_EQ(AWAIT_CLOSED(&near), -EACCES);
        CHECK_EQ(word, 0);
        CHECK_FILLED(local.bytes, local.length, 0x11);
    }
    CHECK_DELIVERS(a);
}

PAIR_TEST(regions, an_old_descriptor_never_reaches_a_newer_region, .no_events = true, .config.max_regions = 4)
{
    for (each_sharing(sharing)) {
        struct end near;
        struct end far;

        pair_add_channel(pair, PAIR_OPTIONS(.no_events = true), &near, &far);
        struct memory memory = end_alloc(b, 64, REMOTE_ALL | sharing);
        const struct peal_remote old = end_import(&near, memory);

        /* Enough rounds to come back to the same slot. */
        for (int i = 0; i < 8; i++) {
            end_deregister(b, memory.region);
            memory = end_alloc(b, 64, REMOTE_ALL | sharing);
        }
        const int status = WAIT(&near, peal_write_copy(a->queue, old, 0, "stale", 5, 0, 0)).status;
        /* A mapping keeps its own pages, which are never reused. */
        CHECK(status == -EACCES || (sharing && status == 0));
        CHECK_FILLED(memory.bytes, memory.length, 0);
    }
}

PAIR_TEST(regions, stale_handles_give_errors_when_their_slots_are_reused, .config.max_regions = 4)
{
    const struct memory old = end_alloc(a, 8, PEAL_REMOTE_READ);
    const struct memory target = end_alloc(b, 8, PEAL_REMOTE_WRITE);
    const struct peal_remote old_remote = end_import(a, target);
    struct peal_region_info region_info = {.size = sizeof region_info};
    struct peal_remote_info remote_info = {.size = sizeof remote_info};
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX], exported[PEAL_DESCRIPTOR_MAX];
    const size_t length = OK(peal_export(b->runtime, target.region, exported, sizeof exported));

    end_deregister(a, old.region);
    OK(peal_unimport(a->runtime, old_remote));
    for (int i = 0; i < 10; i++) {
        const struct memory local = end_alloc(a, 8, 0);
        struct peal_remote remote;

        OK(peal_import(a->runtime, a->channel, exported, length, &remote));
        CHECK_REFUSED(peal_write(a->queue, remote, 0, whole(old), 0, 0), ESTALE, "region");
        CHECK_REFUSED(peal_write(a->queue, old_remote, 0, whole(local), 0, 0), ESTALE, "remote");
        CHECK_EQ(peal_region_info(a->runtime, old.region, &region_info), -ESTALE);
        CHECK_EQ(peal_export(a->runtime, old.region, descriptor, sizeof descriptor), -ESTALE);
        CHECK_EQ(peal_deregister(a->runtime, old.region, 0), -ESTALE);
        CHECK_EQ(peal_remote_info(a->runtime, old_remote, &remote_info), -ESTALE);
        CHECK_EQ(peal_unimport(a->runtime, old_remote), -ESTALE);

        DONE(a, peal_write(a->queue, remote, 0, whole(local), 0, 0));
        OK(peal_unimport(a->runtime, remote));
        end_deregister(a, local.region);
    }
}

PAIR_TEST(regions, deregistration_waits_for_flushed_sends_even_if_abandoned, .no_events = true)
{
    const struct memory source = end_alloc(a, 8, 0);

    pattern_fill(source.bytes, 8, 1);
    OK(peal_abandon(a->queue, OK(peal_send(a->queue, a->channel, whole(source), 0, 0))));
    peal_flush(a->queue);
    CHECK_EQ(peal_deregister(a->runtime, source.region, 0), -ETIME);
    CHECK_REFUSED(peal_deregister(a->runtime, source.region, GLANCE_NS), ETIME, "region");
    CHECK_EQ(peal_send(a->queue, a->channel, whole(source), 0, 0), -ESTALE);

    const struct memory inbox = post_number_receives(b, 1);
    end_deregister(a, source.region);
    EXPECT(b, PEAL_RECEIVE, 0);
    CHECK_PATTERN(inbox.bytes, 8, 1);
}

PAIR_TEST(regions, deregistration_waits_for_posted_receives_but_not_for_reaping, .no_events = true)
{
    const struct memory inbox = post_number_receives(b, 2);

    peal_flush(b->queue);
    DONE(a, send_number(a, 1, 0));
    CHECK_EQ(peal_deregister(b->runtime, inbox.region, GLANCE_NS), -ETIME);
    CHECK_EQ(number_at(inbox.bytes), 1);

    OK(peal_disconnect(b->runtime, b->channel, 0));
    OK(peal_deregister(b->runtime, inbox.region, PATIENCE_NS));
    EXPECT(b, PEAL_RECEIVE, 0);
    EXPECT(b, PEAL_RECEIVE, -ECANCELED);
}

PAIR_TEST(regions, an_unflushed_operation_holds_its_regions_and_no_other)
{
    const struct memory first = end_alloc(a, 8, 0), second = end_alloc(a, 8, 0), unused = end_alloc(a, 8, 0);
    const struct memory target = end_alloc(b, 16, PEAL_REMOTE_WRITE);
    const struct peal_slice slices[] = {whole(first), whole(second)};
    const struct peal_op write = {PEAL_WRITE, .remote = end_import(a, target), .slices = slices,
                                  .slice_count = 2};
    struct end other = with_new_queue(a);

    pattern_fill(first.bytes, 8, 1);
    pattern_fill(second.bytes, 8, 2);
    const int64_t ticket = OK(peal_submit(other.queue, &write, 1, NULL));
    OK(peal_deregister(a->runtime, unused.region, PATIENCE_NS));
    CHECK_REFUSED(peal_deregister(a->runtime, first.region, 0), ETIME, "flush");
    CHECK_REFUSED(peal_deregister(a->runtime, second.region, GLANCE_NS), ETIME, "flush");
    CHECK_EQ(peal_submit(other.queue, &write, 1, NULL), -ESTALE);

    peal_flush(other.queue);
    end_deregister(a, second.region);
    end_deregister(a, first.region);
    DONE(&other, ticket);
    CHECK_DELIVERS(a);
    CHECK_PATTERN(target.bytes, 8, 1);
    CHECK_PATTERN(target.bytes + 8, 8, 2);
}

Test(regions, deregistration_does_not_wait_for_ever_for_the_callers_own_flush)
{
    struct pair pair;
    struct end *a = &pair.a, *b = &pair.b;

    pair_open(&pair, (struct variant){0}, PAIR_OPTIONS(.no_events = true));
    const struct memory inbox = post_number_receives(b, 1);
    CHECK_REFUSED(peal_deregister(b->runtime, inbox.region, PEAL_FOREVER), EBUSY, "flush");
    DONE(a, send_number(a, 7, 0));
    EXPECT(b, PEAL_RECEIVE, 0);
    CHECK_EQ(number_at(inbox.bytes), 7);
    OK(peal_deregister(b->runtime, inbox.region, PATIENCE_NS));
    pair_close(&pair);
}

PAIR_TEST(regions, no_write_lands_after_deregistration_returns, .no_events = true)
{
    const struct memory source = end_alloc(a, 64 * KIB, 0);
    const struct memory target = end_register(b, malloc(source.length), source.length, PEAL_REMOTE_WRITE);
    const struct peal_remote remote = end_import(a, target);

    pattern_fill(source.bytes, source.length, 1);
    for (int i = 0; i < 40; i++)
        OK(peal_write(a->queue, remote, 0, whole(source), 0, 0));
    EXPECT(a, PEAL_WRITE, 0);
    end_deregister(b, target.region);
    memset(target.bytes, 0, target.length);
    for (int i = 1; i < 40; i++)
        CHECK_EQ(NEXT(a).kind, PEAL_WRITE);
    CHECK_FILLED(target.bytes, target.length, 0);
    free(target.bytes);
}

PAIR_TEST(regions, flushed_operations_outlast_their_remote, .no_events = true)
{
    NEEDS_ATOMICS();
    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, 8, PEAL_REMOTE_ATOMIC | sharing);
        const struct peal_remote remote = end_import(a, target);

        OK(send_number(a, 0, PEAL_QUIET));
        const int64_t ticket = peal_fetch_add(a->queue, remote, 0, 3, 0, 0);
        peal_flush(a->queue);
        OK(peal_unimport(a->runtime, remote));
        CHECK_EQ(peal_fetch_add(a->queue, remote, 0, 3, 0, 0), -ESTALE);

        end_idle(a, GLANCE_NS);
        post_number_receives(b, 1);
        DONE(a, ticket);
        CHECK_EQ(number_at(target.bytes), 3);
    }
}

/* The second poller has once had work from the first one's queue, and then loses its thread. */
Test(regions, a_direct_poller_that_nobody_steps_does_not_hold_deregistration_up)
{
    struct pair pair;
    struct end *a = &pair.a;

    pair_open(&pair, (struct variant){.direct = true, .one_runtime = true}, NULL);
    DONE(a, peal_send_copy(a->queue, pair.b.channel, "x", 1, 0, 0));
    peal_queue_close(pair.b.queue);
    pair.b.queue = NULL;
    OK(peal_deregister(a->runtime, end_alloc(a, 8, REMOTE_ALL).region, PATIENCE_NS));
    pair_close(&pair);
}
