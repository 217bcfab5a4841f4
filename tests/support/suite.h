/*
 * Joins the fixture to Criterion. Criterion starts a process for each test, which is slow in a guest, so one
 * test runs all its variants. PEAL_TEST_VARIANTS may name fewer: ring, ring-spin, direct, direct-spin.
 */
#pragma once

#include "tests/support/pair.h"

#include <criterion/criterion.h>

typedef void pair_test(struct pair *pair, struct end *a, struct end *b);

/*
 * Defines a test whose body runs on a new pair in each variant, and sees `pair`, `a` and `b`. Any further
 * arguments are fields of struct pair_options.
 */
#define PAIR_TEST(suite, name, ...)                                              \
    static pair_test suite##_##name##_body;                                      \
    Test(suite, name)                                                            \
    {                                                                            \
        run_on_each_variant(suite##_##name##_body, PAIR_OPTIONS(__VA_ARGS__));   \
    }                                                                            \
    static void suite##_##name##_body(__attribute__((unused)) struct pair *pair, \
                                      __attribute__((unused)) struct end *a,     \
                                      __attribute__((unused)) struct end *b)

void run_on_each_variant(pair_test *body, const struct pair_options *options);

/* For a test that opens its own runtimes: for (each_variant(variant)) { ... } */
#define each_variant(variant)                           \
    const struct variant *variant = next_variant(NULL); \
    variant;                                            \
    (variant) = next_variant(variant)

const struct variant *next_variant(const struct variant *previous);
