/* The intrusive lists. */
#include "ring/base/list.h"

#include "tests/support/suite.h"

Test(list, a_fifo_keeps_its_order_and_can_be_refilled_once_empty)
{
    struct fifo fifo = {0};
    struct fifo_node nodes[3];

    for (size_t count = 3; count > 0; count--) {
        for (size_t i = 0; i < count; i++)
            fifo_push(&fifo, &nodes[i]);
        for (size_t i = 0; i < count; i++)
            CHECK(fifo_pop(&fifo) == &nodes[i]);
        CHECK(!fifo_pop(&fifo));
    }
}

Test(list, a_node_pushed_first_overtakes_the_rest_and_keeps_the_end_right)
{
    struct fifo fifo = {0};
    struct fifo_node nodes[4];

    /* The second time round, the empty fifo's `last` and every node's `next` are left over. */
    for (int round = 0; round < 2; round++) {
        fifo_push_first(&fifo, &nodes[1]);
        fifo_push(&fifo, &nodes[2]);
        fifo_push_first(&fifo, &nodes[0]);
        fifo_push(&fifo, &nodes[3]);
        for (size_t i = 0; i < COUNT_OF(nodes); i++)
            CHECK(fifo_pop(&fifo) == &nodes[i]);
        CHECK(!fifo_pop(&fifo));
    }
}

Test(list, a_chain_taken_from_a_fifo_is_not_joined_by_later_nodes)
{
    struct fifo fifo = {0};
    struct fifo_node nodes[3];

    fifo_push(&fifo, &nodes[0]);
    fifo_push(&fifo, &nodes[1]);
    const struct fifo_node *chain = fifo_take_all(&fifo);
    fifo_push(&fifo, &nodes[2]);
    CHECK(chain == &nodes[0] && chain->next == &nodes[1] && !nodes[1].next);
    CHECK(fifo_pop(&fifo) == &nodes[2]);
    CHECK(!fifo_take_all(&fifo));
}

Test(list, any_nodes_can_be_removed_during_a_walk)
{
    struct list nodes[4];

    for (unsigned removed = 0; removed < 16; removed++) {
        struct list list;
        list_init(&list);
        for (size_t i = 0; i < COUNT_OF(nodes); i++)
            list_append(&list, &nodes[i]);
        list_for_each (node, &list) {
            if (removed >> (node - nodes) & 1) {
                list_remove(node);
                list_init(node);
            }
        }

        const struct list *last = &list;
        for (size_t i = 0; i < COUNT_OF(nodes); i++) {
            if (removed >> i & 1)
                continue;
            CHECK(last->next == &nodes[i] && nodes[i].previous == last);
            last = &nodes[i];
        }
        CHECK(last->next == &list && list.previous == last);
        CHECK_EQ(list_is_empty(&list), removed == 15);
    }
}
