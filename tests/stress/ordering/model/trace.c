/* The atomic operations of the current execution, to print if it fails. */
#include <inttypes.h>
#include <stdio.h>

#include "tests/stress/ordering/model/checker.h"

enum {
    TRACE_MAX = 256,
};

static struct traced {
    const struct site *site;
    int thread;
    uint64_t bits;
    bool is_stale;
} trace[TRACE_MAX];
static uint32_t count;

void trace_clear(void)
{
    count = 0;
}

void trace_add(const struct site *site, uint64_t bits, bool is_stale)
{
    if (running != FINISHER)
        trace[count++ % TRACE_MAX] = (struct traced){site, running, bits, is_stale};
}

void trace_print(void)
{
    static const char *const verbs[] = {"loads", "stores", "fences"};

    for (uint32_t i = count > TRACE_MAX ? count - TRACE_MAX : 0; i < count; i++) {
        const struct traced *step = &trace[i % TRACE_MAX];
        const struct site *site = step->site;

        printf("    thread %d %s %#" PRIx64 "%s in %s(), %s:%d\n", step->thread,
               site->operation <= OPERATION_FENCE ? verbs[site->operation] : "updates", step->bits,
               step->is_stale ? ", not the newest," : "", site->function, site->file, site->line);
    }
}
