/*
 * The fixture: two runtimes with a secret, whose channels resume, and a way to cut their connections. With
 * PEAL_TEST_RAILS the channels have rails, and a cut also takes down the rail of their own QPs.
 */
#pragma once

#include "tests/conformance/common.h"

struct flaky {
    struct end a, b; /* `a` dials `b` */
    struct peal_listener *listener;
    uint32_t cuts;
};

/* Defines a test whose body sees `flaky`, `a` and `b`, with no channel yet. The rest is a peal_config. */
#define FLAKY_TEST(suite, name, ...)                                        \
    static void suite##_##name(struct flaky *, struct end *, struct end *); \
    Test(suite, name)                                                       \
    {                                                                       \
        flaky_run(suite##_##name, (struct peal_config){__VA_ARGS__});       \
    }                                                                       \
    static void suite##_##name(struct flaky *flaky, struct end *a, __attribute__((unused)) struct end *b)

void flaky_run(void (*body)(struct flaky *flaky, struct end *a, struct end *b), struct peal_config config);

/*
 * Makes a channel, by a request that is accepted with these options. Either end's events go to its queue
 * unless the options name a handler.
 */
#define CONNECT(flaky, a, b, ...) flaky_connect((flaky), (a), (b), (struct peal_channel_options){__VA_ARGS__})
void flaky_connect(struct flaky *flaky, struct end *a, struct end *b, struct peal_channel_options accepting);

/* Returns once the first channel has noticed, or has resumed. */
void flaky_cut(struct flaky *flaky);
/* Waits until the first channel has resumed at both ends, and has all its rails. */
void flaky_heal(struct flaky *flaky);

static inline void flaky_cut_and_heal(struct flaky *flaky)
{
    flaky_cut(flaky);
    flaky_heal(flaky);
}

static inline bool tells_of_outage(const struct peal_completion *event)
{
    return event->kind == PEAL_INTERRUPTED || event->kind == PEAL_RESUMED;
}

/* As EXPECT(), past any events that tell of an outage. */
#define EXPECT_AMID_OUTAGES(end, kind, status) flaky_expect(__FILE__, __LINE__, (end), (kind), (status))
struct peal_completion flaky_expect(const char *file, int line, struct end *end, enum peal_kind kind,
                                    int status);
