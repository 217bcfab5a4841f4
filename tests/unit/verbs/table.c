/* The tables behind handles. */
#include "verbs/memory/table.h"

#include "tests/support/suite.h"

static struct table table;

static struct slot *slot_of(uint64_t id)
{
    return table_at(&table, id, sizeof(struct slot));
}

static bool is_usable(uint64_t id)
{
    return slot_is_open(slot_of(id), id) || slot_is_live(slot_of(id), id);
}

static uint64_t take(void)
{
    struct slot *slot = table_take(&table);

    CHECK(slot);
    const uint64_t id = load_relaxed(&slot->id);
    CHECK(slot_of(id) == slot && !is_usable(id));
    slot_publish(slot);
    CHECK(slot_is_open(slot, id) && slot_is_live(slot, id));
    return id;
}

Test(table, an_id_that_was_never_handed_out_matches_nothing)
{
    OK(table_open(&table, 4, sizeof(struct slot)));
    const uint64_t id = take();
    const uint64_t invented[] = {
        0, 5, UINT32_MAX, UINT64_MAX, UINT64_C(1) << 32, id + 1, id ^ UINT64_C(1) << 32};

    for (size_t i = 0; i < COUNT_OF(invented); i++)
        CHECK(!is_usable(invented[i]));
    table_close(&table);
}

Test(table, a_full_table_reuses_its_oldest_free_slot_under_a_new_id)
{
    const size_t order[] = {2, 0, 3};
    uint64_t ids[4];

    OK(table_open(&table, COUNT_OF(ids), sizeof(struct slot)));
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        ids[i] = take();
    CHECK(!table_take(&table));
    for (size_t i = 0; i < COUNT_OF(order); i++)
        table_return(&table, slot_of(ids[order[i]]));
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        CHECK_EQ(id_index(take()), id_index(ids[order[i]]));
        CHECK(!is_usable(ids[order[i]]));
    }
    CHECK(!table_take(&table));
    CHECK(is_usable(ids[1]));
    table_close(&table);
}

Test(table, churn_rests_each_slot_for_a_while_and_yet_touches_few)
{
    uint64_t last = 0;

    OK(table_open(&table, 10000, sizeof(struct slot)));
    for (int i = 0; i < 5000; i++) {
        const uint64_t id = take();
        CHECK(id_index(id) < 100);
        CHECK(last == 0 || load_relaxed(&slot_of(last)->id) == last);
        table_return(&table, slot_of(id));
        last = id;
    }
    table_close(&table);
}

Test(table, a_generation_that_wraps_gives_neither_the_id_0_nor_the_last_id)
{
    uint64_t last = 0;

    OK(table_open(&table, 1, sizeof(struct slot)));
    table.generation = UINT32_MAX - 1;
    for (int i = 0; i < 4; i++) {
        const uint64_t id = take();
        CHECK(id != 0 && !is_usable(last));
        table_return(&table, slot_of(id));
        last = id;
    }
    table_close(&table);
}
