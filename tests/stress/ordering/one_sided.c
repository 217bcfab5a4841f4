/*
 * Writes, reads and atomics on shm, mapped and served, against an application on the target that uses the
 * memory itself.
 */
#include <stdatomic.h>

#include "tests/stress/ordering/parties.h"

struct target {
    _Atomic uint64_t flag;
    _Atomic uint64_t other_flag;
    uint64_t data;
};

static struct target *target;
static struct peal_remote remote;
static struct memory result;
static uint64_t seen;

static void open_target(uint32_t flags)
{
    parties_open(false, NULL);

    const struct memory memory = end_alloc(&b.end, sizeof *target, REMOTE_ALL | PEAL_CPU_ATOMICS | flags);
    target = (struct target *)(void *)memory.bytes;
    remote = end_import(&a.end, memory);
    result = end_alloc(&a.end, sizeof(uint64_t), 0);
    model_watch(&target->flag);
    model_watch(&target->other_flag);
    parties_hold_still();
}

static void open_mapped(void)
{
    open_target(PEAL_SHARED);
}

static void open_served(void)
{
    open_target(0);
}

static void write_one(size_t offset)
{
    party_submitted(&a, peal_write_copy(a.end.queue, remote, offset, &(uint64_t){1}, 8, a.submitted, 0));
}

static void serve(void)
{
    party_reap(&b, 0);
    party_reap(&b, 0);
}

static void write_data_then_flag(void)
{
    write_one(offsetof(struct target, data));
    write_one(offsetof(struct target, flag));
}

static void watch_flag(void)
{
    seen = atomic_load_explicit(&target->flag, memory_order_acquire);
    CHECK(!seen || target->data == 1);
}

static void tell_what_was_seen(void)
{
    parties_finish();
    model_outcome(seen);
}

PARTY_SCENARIO(shm_mapped_writes_land_in_order, open_mapped, tell_what_was_seen, write_data_then_flag,
               watch_flag);
PARTY_SCENARIO(shm_served_writes_land_in_order, open_served, tell_what_was_seen, write_data_then_flag, serve,
               watch_flag);

static void raise_flag_then_read(void)
{
    write_one(offsetof(struct target, flag));
    party_submitted(&a, peal_read(a.end.queue, remote, offsetof(struct target, other_flag), whole(result),
                                  a.submitted, 0));
    party_reap(&a, 0);
}

static void raise_other_flag_then_look(void)
{
    atomic_store_explicit(&target->other_flag, 1, memory_order_relaxed);
    atomic_thread_fence(memory_order_seq_cst);
    seen = atomic_load_explicit(&target->flag, memory_order_relaxed);
}

static void check_one_saw_the_other(void)
{
    tell_what_was_seen();
    CHECK(seen || *(const uint64_t *)(const void *)result.bytes);
}

PARTY_SCENARIO(shm_a_mapped_read_follows_a_write, open_mapped, check_one_saw_the_other, raise_flag_then_read,
               raise_other_flag_then_look);
PARTY_SCENARIO(shm_a_served_read_follows_a_write, open_served, check_one_saw_the_other, raise_flag_then_read,
               serve, raise_other_flag_then_look);

/* The flag is a lock round the data. The peer takes it if it can, writes, and gives it back. */

static void write_if_taken(int64_t ticket)
{
    party_submitted(&a, ticket);
    party_reap(&a, 0);
    CHECK_EQ(a.completed, 1);
    if (a.value == 0)
        write_one(offsetof(struct target, data));
}

static void lock_by_adding(void)
{
    write_if_taken(peal_fetch_add(a.end.queue, remote, 0, 1, a.submitted, 0));
    party_submitted(&a, peal_fetch_add(a.end.queue, remote, 0, UINT64_MAX, a.submitted, 0));
}

static void lock_by_swapping(void)
{
    write_if_taken(peal_compare_swap(a.end.queue, remote, 0, 0, 2, a.submitted, 0));
    party_submitted(&a, peal_compare_swap(a.end.queue, remote, 0, 2, 0, a.submitted, 0));
}

static void lock_and_read(void)
{
    if (atomic_fetch_add(&target->flag, 1) == 0)
        seen = target->data;
    atomic_fetch_sub(&target->flag, 1);
}

PARTY_SCENARIO(shm_fetch_add_makes_a_lock, open_mapped, tell_what_was_seen, lock_by_adding, lock_and_read);
PARTY_SCENARIO(shm_compare_swap_makes_a_lock, open_mapped, tell_what_was_seen, lock_by_swapping,
               lock_and_read);
