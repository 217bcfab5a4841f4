/* Keeps one copy of each string. A process has a handful, so a list will do. */
#include "runtime/config/intern.h"

#include <stdlib.h>
#include <string.h>

#include "ring/base/compiler.h"

struct kept {
    const struct kept *next;
    const char *origin; /* follows the text */
    char text[];
};

/* Without a lock, which a fork could leave held. Two threads that race may each keep a copy. */
static _Atomic(const struct kept *) newest;

const char *intern(const char *text, const char *origin)
{
    for (const struct kept *kept = load_acquire(&newest); kept; kept = kept->next)
        if (strcmp(kept->text, text) == 0 && strcmp(kept->origin, origin) == 0)
            return kept->text;

    const size_t size = strlen(text) + 1;
    struct kept *kept = malloc(sizeof *kept + size + strlen(origin) + 1);
    if (!kept)
        return NULL;
    memcpy(kept->text, text, size);
    kept->origin = memcpy(kept->text + size, origin, strlen(origin) + 1);
    kept->next = load_relaxed(&newest);
    while (!atomic_compare_exchange_weak(&newest, &kept->next, kept))
        continue;
    return kept->text;
}

const char *intern_origin(const char *text)
{
    for (const struct kept *kept = load_acquire(&newest); kept; kept = kept->next)
        if (kept->text == text)
            return kept->origin;
    return "";
}
