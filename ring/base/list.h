/* Intrusive lists, each used by one thread at a time. */
#pragma once

#include "ring/base/compiler.h"

/* First in, first out. A zeroed struct fifo is empty. */
struct fifo_node {
    struct fifo_node *next;
};

struct fifo {
    struct fifo_node *first;
    struct fifo_node *last;
};

INLINE void fifo_push(struct fifo *fifo, struct fifo_node *node)
{
    node->next = NULL;
    if (fifo->first)
        fifo->last->next = node;
    else
        fifo->first = node;
    fifo->last = node;
}

INLINE void fifo_push_first(struct fifo *fifo, struct fifo_node *node)
{
    node->next = fifo->first;
    if (!fifo->first)
        fifo->last = node;
    fifo->first = node;
}

INLINE struct fifo_node *fifo_pop(struct fifo *fifo)
{
    struct fifo_node *node = fifo->first;

    if (node)
        fifo->first = node->next;
    return node;
}

/* Empties the FIFO, and returns its nodes as a chain. */
INLINE struct fifo_node *fifo_take_all(struct fifo *fifo)
{
    struct fifo_node *first = fifo->first;

    fifo->first = NULL;
    return first;
}

/* `node` is in the FIFO, which is searched for it. */
static inline void fifo_remove(struct fifo *fifo, const struct fifo_node *node)
{
    for (struct fifo_node *other = fifo_take_all(fifo), *next; other; other = next) {
        next = other->next;
        if (other != node)
            fifo_push(fifo, other);
    }
}

/* Empties the FIFO if `node` is its only node, and returns whether it did. */
INLINE bool fifo_take_if_only(struct fifo *fifo, const struct fifo_node *node)
{
    return fifo->first == node && !node->next && fifo_take_all(fifo);
}

/* Circular and doubly linked. The list's head is a node that stands for both ends. */
struct list {
    struct list *next;
    struct list *previous;
};

INLINE void list_init(struct list *list)
{
    list->next = list;
    list->previous = list;
}

INLINE bool list_is_empty(const struct list *list)
{
    return list->next == list;
}

/* Puts `node` just before `position`: at the end of the list, if `position` is the head. */
INLINE void list_append(struct list *position, struct list *node)
{
    node->next = position;
    node->previous = position->previous;
    position->previous->next = node;
    position->previous = node;
}

INLINE void list_remove(struct list *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
}

/* What has `node` at `offset`; or NULL for the list's head. */
INLINE void *list_item(const struct list *head, struct list *node, size_t offset)
{
    return node == head ? NULL : (char *)node - offset;
}

/* The body may remove `node`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names being declared. */
#define list_for_each(node, head)                                                      \
    for (struct list *node = (head)->next, *node##_after = node->next; node != (head); \
         node = node##_after, node##_after = node->next)

/* The same for the structs of `type` that are listed by `member`. The body may remove or free `item`. */
#define list_for_each_of(type, item, head, member)                                           \
    for (type * item, *item##_after = list_item(head, (head)->next, offsetof(type, member)); \
         (item = item##_after) &&                                                            \
         (item##_after = list_item(head, item->member.next, offsetof(type, member)), true);)
/* NOLINTEND(bugprone-macro-parentheses) */
