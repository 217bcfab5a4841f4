/* Runs test bodies in each variant, and hands failed checks to Criterion. */
#include "tests/support/suite.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    TEST_LIMIT_SECONDS = 300
};

/* A spinning ring variant has one poller, so that it and the test fit on two cores. */
static const struct variant variants[] = {
    {.name = "ring"},
    {.name = "ring-spin", .spin = true, .one_runtime = true},
    {.name = "direct", .direct = true, .one_runtime = true},
    {.name = "direct-spin", .direct = true, .spin = true},
};

static pid_t test_thread;

/* Criterion's assertions work only on the thread, and in the process, that it started. */
static void report_to_criterion(const char *text)
{
    if (gettid() == test_thread)
        cr_assert_fail("%s", text);
}

__attribute__((constructor)) static void join_criterion(void)
{
    test_thread = gettid();
    check_reporter = report_to_criterion;
    /* Criterion's sandbox sets this in each test's process. Its own --timeout spares tests that set none. */
    if (getenv("BXFI_MAP"))
        alarm(TEST_LIMIT_SECONDS);
}

static bool is_selected(const char *name)
{
    const char *list = getenv("PEAL_TEST_VARIANTS");

    if (!list)
        return true;
    while (*list) {
        const size_t length = strcspn(list, ",");
        if (length == strlen(name) && strncmp(list, name, length) == 0)
            return true;
        list += length + (list[length] == ',');
    }
    return false;
}

const struct variant *next_variant(const struct variant *previous)
{
    for (const struct variant *next = previous ? previous + 1 : variants;
         next < variants + COUNT_OF(variants); next++) {
        if (is_selected(next->name)) {
            check_context = next->name;
            return next;
        }
    }
    if (!previous)
        FAIL("PEAL_TEST_VARIANTS names none of ring, ring-spin, direct and direct-spin");
    check_context = NULL;
    return NULL;
}

void run_on_each_variant(pair_test *body, const struct pair_options *options)
{
    for (each_variant(variant)) {
        struct pair pair;

        pair_open(&pair, *variant, options);
        body(&pair, &pair.a, &pair.b);
        pair_close(&pair);
    }
}
