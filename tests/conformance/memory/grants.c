/* A grant opens part of a region to peers, and its owner can end it alone. */
#include "tests/conformance/scene.h"

#include <signal.h>
#include <stdio.h>

PAIR_TEST(grants, one_opens_exactly_its_slice_of_a_private_region)
{
    const struct memory parent = end_alloc(b, 8 * KIB, 0);
    const struct memory local = end_alloc(a, 2000, 0);
    const struct peal_remote remote = end_import_grant(a, slice(parent, 4000, 1000), REMOTE_ALL).remote;
    struct peal_remote_info info = {.size = sizeof info};

    OK(peal_remote_info(a->runtime, remote, &info));
    CHECK(info.length == 1000 &&
          info.flags == (test_has_atomics() ? REMOTE_ALL : REMOTE_ALL & ~PEAL_REMOTE_ATOMIC));
    pattern_fill(local.bytes, 1000, 1);
    DONE(a, peal_write(a->queue, remote, 0, slice(local, 0, 1000), 0, 0));
    DONE(a, peal_read(a->queue, remote, 0, slice(local, 1000, 1000), 0, 0));
    CHECK_PATTERN(local.bytes + 1000, 1000, 1);
    CHECK_PATTERN(parent.bytes + 4000, 1000, 1);
    if (test_has_atomics())
        CHECK_EQ(DONE(a, peal_fetch_add(a->queue, remote, 992, 1, 0, 0)).value, number_at(local.bytes + 992));

    CHECK_REFUSED(peal_write(a->queue, remote, 1, slice(local, 0, 1000), 0, 0), ERANGE, "1000");
    CHECK_EQ(peal_read(a->queue, remote, 1000, slice(local, 0, 1), 0, 0), -ERANGE);
    if (test_has_atomics())
        CHECK_EQ(peal_fetch_add(a->queue, remote, 1000, 1, 0, 0), -ERANGE);
    CHECK_FILLED(parent.bytes, 4000, 0);
    CHECK_FILLED(parent.bytes + 5000, parent.length - 5000, 0);
}

PAIR_TEST(grants, one_has_its_own_rights_and_not_its_regions)
{
    const struct memory parent = end_alloc(b, 64, REMOTE_ALL);
    const struct memory local = end_alloc(a, 8, 0);

    for (uint32_t right = PEAL_REMOTE_READ;
         right <= (test_has_atomics() ? PEAL_REMOTE_ATOMIC : PEAL_REMOTE_WRITE); right *= 2) {
        const struct peal_remote remote = end_import_grant(a, slice(parent, 8, 8), right).remote;
        const int64_t results[] = {peal_read(a->queue, remote, 0, whole(local), 0, 0),
                                   peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0),
                                   peal_fetch_add(a->queue, remote, 0, 1, 0, 0)};

        for (size_t i = 0; i < COUNT_OF(results); i++) {
            if (right == 1U << i)
                DONE(a, results[i]);
            else
                CHECK_EQ(results[i], -EACCES);
        }
    }
    CHECK_EQ(parent.bytes[8], 'x' + test_has_atomics());
}

PAIR_TEST(grants, an_atomic_is_aligned_by_its_address_and_not_by_its_offset)
{
    NEEDS_ATOMICS();
    const struct memory parent = end_alloc(b, 64, 0);
    const struct peal_remote remote = end_import_grant(a, slice(parent, 3, 40), PEAL_REMOTE_ATOMIC).remote;

    CHECK_REFUSED(peal_fetch_add(a->queue, remote, 0, 1, 0, 0), EINVAL, "aligned");
    DONE(a, peal_fetch_add(a->queue, remote, 5, 7, 0, 0));
    CHECK_EQ(number_at(parent.bytes + 8), 7);
}

PAIR_TEST(grants, a_late_operation_fails_and_meets_none_of_the_reused_bytes)
{
    for (each_sharing(sharing)) {
        const struct memory pool = end_alloc(b, 128, REMOTE_ALL | sharing);
        const struct memory local = end_alloc(a, 64, 0);
        const struct peal_slice all = whole(local);

        for (uint32_t kind = PEAL_WRITE; kind <= last_kind_up_to(PEAL_FETCH_ADD); kind++) {
            struct end near;
            struct end far;

            pair_add_channel(pair, PAIR_OPTIONS(.no_events = true), &near, &far);
            const struct granted old = end_import_grant(&near, slice(pool, 64, 64), REMOTE_ALL);
            const struct peal_op op = {.kind = kind,
                                       .remote = old.remote,
                                       .slices = kind <= PEAL_READ ? &all : NULL,
                                       .slice_count = kind <= PEAL_READ,
                                       .operand = kind > PEAL_READ};
            DONE(&near, peal_submit(a->queue, &op, 1, NULL));
            end_revoke(b, old.grant);

            /* The same bytes go to the next client. */
            const struct granted next = end_import_grant(a, slice(pool, 64, 64), REMOTE_ALL);
            pattern_fill(pool.bytes + 64, 64, kind);
            memset(local.bytes, 0, local.length);
            const struct peal_completion late = WAIT(&near, peal_submit(a->queue, &op, 1, NULL));
            CHECK_EQ(late.status, -EACCES);
            CHECK(late.value != number_at(pool.bytes + 64));
            CHECK_FILLED(local.bytes, local.length, 0);
            DONE(a, peal_read(a->queue, next.remote, 0, all, 0, 0));
            CHECK_PATTERN(local.bytes, 64, kind);
        }
    }
}

PAIR_TEST(grants, no_write_lands_after_revocation_returns, .no_events = true)
{
    const struct memory source = end_alloc(a, 64 * KIB, 0);
    const struct memory parent = end_alloc(b, source.length, PEAL_REMOTE_WRITE | PEAL_SHARED);
    const struct granted granted = end_import_grant(a, whole(parent), PEAL_REMOTE_WRITE);

    pattern_fill(source.bytes, source.length, 1);
    for (int i = 0; i < 40; i++)
        OK(peal_write(a->queue, granted.remote, 0, whole(source), 0, 0));
    EXPECT(a, PEAL_WRITE, 0);
    end_revoke(b, granted.grant);
    memset(parent.bytes, 0, parent.length);
    for (int i = 1; i < 40; i++)
        CHECK_EQ(NEXT(a).kind, PEAL_WRITE);
    CHECK_FILLED(parent.bytes, parent.length, 0);
}

PAIR_TEST(grants, a_region_outlives_its_grants_and_each_ends_alone)
{
    const struct memory parent = end_alloc(b, 16, PEAL_REMOTE_WRITE);
    const struct peal_remote direct = end_import(a, parent);
    const struct granted first = end_import_grant(a, whole(parent), PEAL_REMOTE_WRITE);
    const struct granted second = end_import_grant(a, slice(parent, 8, 8), PEAL_REMOTE_WRITE);

    CHECK_REFUSED(peal_deregister(b->runtime, parent.region, PEAL_FOREVER), EBUSY, "2 grants");
    end_revoke(b, first.grant);
    CHECK_REFUSED(peal_revoke(b->runtime, first.grant, 0), ESTALE, "revoked");
    CHECK_REFUSED(peal_deregister(b->runtime, parent.region, PEAL_FOREVER), EBUSY, "grant");
    DONE(a, peal_write_copy(a->queue, second.remote, 0, "g", 1, 0, 0));
    DONE(a, peal_write_copy(a->queue, direct, 0, "r", 1, 0, 0));
    CHECK(parent.bytes[0] == 'r' && parent.bytes[8] == 'g');
    DONE(b, peal_send(b->queue, b->channel, whole(parent), 0, 0));
    end_revoke(b, second.grant);
    end_deregister(b, parent.region);
}

PAIR_TEST(grants, one_is_no_region_and_a_region_is_no_grant)
{
    const struct memory parent = end_alloc(b, 16, 0);
    const struct peal_grant grant = end_import_grant(a, whole(parent), REMOTE_ALL).grant;
    const struct peal_region mistaken = {grant.id};

    CHECK_EQ(peal_revoke(b->runtime, (struct peal_grant){parent.region.id}, 0), -ESTALE);
    CHECK_EQ(peal_deregister(b->runtime, mistaken, 0), -ESTALE);
    CHECK_EQ(peal_export(b->runtime, mistaken, NULL, 0), -ESTALE);
    CHECK(peal_send(b->queue, b->channel, peal_slice_of(mistaken, 0, 8), 0, 0) < 0);
    end_revoke(b, grant);
}

PAIR_TEST(grants, a_refused_one_leaves_nothing_behind, .config.max_regions = 2)
{
    const struct memory parent = end_register(b, test_map(64), 64, PEAL_READ_ONLY);
    uint8_t bytes[PEAL_DESCRIPTOR_MAX];
    struct peal_grant grant;

#define GRANT(offset, length, rights, capacity) \
    peal_grant(b->runtime, slice(parent, offset, length), rights, bytes, capacity, &grant)
    CHECK_REFUSED(GRANT(1, 64, PEAL_REMOTE_READ, sizeof bytes), ERANGE, "64");
    CHECK_REFUSED(GRANT(0, 0, PEAL_REMOTE_READ, sizeof bytes), EINVAL, "one byte");
    CHECK_REFUSED(GRANT(0, 64, 0, sizeof bytes), EINVAL, "rights");
    CHECK_REFUSED(GRANT(0, 64, PEAL_REMOTE_READ | PEAL_SHARED, sizeof bytes), EINVAL, "rights");
    CHECK_REFUSED(GRANT(0, 64, PEAL_REMOTE_WRITE, sizeof bytes), EINVAL, "PEAL_READ_ONLY");
    CHECK_REFUSED(GRANT(0, 64, PEAL_REMOTE_READ, 8), ENOSPC, "bytes");
    OK(GRANT(0, 64, PEAL_REMOTE_READ, sizeof bytes));
    CHECK_REFUSED(GRANT(0, 64, PEAL_REMOTE_READ, sizeof bytes), ENOSPC, "max_regions");
    end_revoke(b, grant);
    end_deregister(b, parent.region);
    CHECK_REFUSED(GRANT(0, 64, PEAL_REMOTE_READ, sizeof bytes), ESTALE, "deregistered");
#undef GRANT
}

PAIR_TEST(grants, one_may_run_across_extents)
{
    const struct scattered parent = end_scatter(b, 6, 100, 0);
    const struct memory local = end_alloc(a, 600, 0);
    const struct granted granted =
        end_import_grant(a, slice(parent.memory, 150, 300), PEAL_REMOTE_READ | PEAL_REMOTE_WRITE);

    pattern_fill(local.bytes, 300, 1);
    DONE(a, peal_write(a->queue, granted.remote, 0, slice(local, 0, 300), 0, 0));
    CHECK_SCATTERED(&parent, 150, 300, 1);
    DONE(a, peal_read(a->queue, granted.remote, 0, slice(local, 300, 300), 0, 0));
    CHECK_PATTERN(local.bytes + 300, 300, 1);
    end_revoke(b, granted.grant);
    CHECK_EQ(WAIT(a, peal_write_copy(a->queue, granted.remote, 299, "", 1, 0, 0)).status, -EACCES);
    CHECK_SCATTERED(&parent, 150, 300, 1);
}

enum {
    GRANT_BYTES = 2 * MIB, /* more than a shm ring holds, so that the stop can fall within a read */
    REUSED = 0xee,
};

/* Reads the grant over and over, and says so after the first time. */
static void read_the_grant(struct end *end)
{
    const struct peal_completion offer = EXPECT(end, PEAL_MESSAGE, 0);
    const struct memory local = end_alloc(end, GRANT_BYTES, 0);
    const int64_t deadline_ns = test_now_ns() + PATIENCE_NS;
    struct peal_remote remote;
    int64_t ticket;

    OK(peal_import(end->runtime, end->channel, offer.data, offer.length, &remote));
    DONE(end, peal_read(end->queue, remote, 0, whole(local), 0, 0));
    OK(send_number(end, 0, PEAL_QUIET));
    while ((ticket = peal_read(end->queue, remote, 0, whole(local), 0, 0)) > 0 &&
           WAIT(end, ticket).status == 0)
        CHECK(test_now_ns() < deadline_ns);
    CHECK(AWAIT_CLOSED(end) < 0);
    CHECK(!memchr(local.bytes, REUSED, local.length));
}

static bool is_stopped(pid_t process)
{
    char path[32];
    char state = 0;

    snprintf(path, sizeof path, "/proc/%d/stat", (int)process);
    FILE *file = fopen(path, "re");
    CHECK(file && fscanf(file, "%*s (%*[^)]) %c", &state) == 1);
    fclose(file);
    return state == 'T';
}

static void revoke_from_a_stopped_borrower(struct end *end, const pid_t *borrower)
{
    const struct memory pool = end_alloc(end, GRANT_BYTES, PEAL_REMOTE_READ | PEAL_SHARED);
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    struct peal_grant grant;
    const size_t length =
        OK(peal_grant(end->runtime, whole(pool), PEAL_REMOTE_READ, descriptor, sizeof descriptor, &grant));

    OK(peal_send_copy(end->queue, end->channel, descriptor, length, 0, PEAL_QUIET));
    EXPECT_NUMBER(end, 0);
    CHECK_EQ(kill(*borrower, SIGSTOP), 0);
    AWAIT(is_stopped(*borrower), end_step(end));
    OK(peal_revoke(end->runtime, grant, PATIENCE_NS));
    memset(pool.bytes, REUSED, pool.length);
    CHECK_EQ(kill(*borrower, SIGCONT), 0);
    CHECK(AWAIT_CLOSED(end) < 0);
}

Test(grants, revocation_needs_nothing_of_a_stopped_peer)
{
    scene_play((struct scene){.server = read_the_grant, .client = revoke_from_a_stopped_borrower});
}
