/* Finds who holds the most places. Runs on the control thread. */
#include "runtime/feed/places.h"

/* Places that follow each other in the list, and are of one user or of one process. */
struct holding {
    struct list *first;
    struct list *end;
    uint32_t count;
};

struct survey {
    struct holding largest;
    struct holding own; /* the newcomer's */
    uint32_t total;
};

static struct place *place_in(struct list *node)
{
    return container_of(node, struct place, node);
}

static uint64_t user_of(const struct place *place)
{
    return place->user;
}

static uint64_t process_of(const struct place *place)
{
    return (uint64_t)place->user << 32 | (uint32_t)place->process;
}

static struct survey survey(struct holding all, uint64_t (*holder_of)(const struct place *),
                            const struct place *newcomer)
{
    struct survey found = {0};

    for (struct list *node = all.first; node != all.end;) {
        const uint64_t holder = holder_of(place_in(node));
        struct holding holding = {.first = node};

        for (; node != all.end && holder_of(place_in(node)) == holder; node = node->next)
            holding.count++;
        holding.end = node;
        found.total += holding.count;
        if (holding.count > found.largest.count)
            found.largest = holding;
        if (holder == holder_of(newcomer))
            found.own = holding;
    }
    return found;
}

bool places_make_room(struct list *places, uint32_t most, const struct place *newcomer,
                      struct place **given_up)
{
    const struct survey users = survey((struct holding){places->next, .end = places}, user_of, newcomer);

    *given_up = NULL;
    if (users.total < most)
        return true;

    const bool is_another_user = users.largest.count >= users.own.count + 2;
    const struct survey processes = survey(is_another_user ? users.largest : users.own, process_of, newcomer);
    if (processes.largest.end && (is_another_user || processes.largest.count >= processes.own.count + 2))
        *given_up = place_in(processes.largest.end->previous); /* its newest */
    return *given_up;
}

void places_take(struct list *places, struct place *place)
{
    struct list *before = places->previous;

    while (before != places && process_of(place_in(before)) > process_of(place))
        before = before->previous;
    list_append(before->next, &place->node);
}
