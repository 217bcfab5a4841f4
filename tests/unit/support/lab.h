/* Runs tests on both NIC providers over the software NIC, and asks the NIC about a channel. */
#pragma once

#include "tests/lab/nic/nic.h"
#include "tests/support/regions.h"
#include "tests/support/suite.h"
#include "tests/unit/support/inside.h"

/*
 * Defines a test whose body runs on verbs and then on mlx5, and sees `pair`, `a` and `b`. The body sets the
 * NIC up and opens the pair. Afterwards the NIC must have seen no violation, and must hold no object.
 */
#define NIC_TEST(suite, name) LAB_TEST(suite, name, PEAL_PROVIDER_VERBS, PEAL_PROVIDER_MLX5)
#define VERBS_TEST(suite, name) LAB_TEST(suite, name, PEAL_PROVIDER_VERBS, PEAL_PROVIDER_VERBS)
#define MLX5_TEST(suite, name) LAB_TEST(suite, name, PEAL_PROVIDER_MLX5, PEAL_PROVIDER_MLX5)
#define LAB_TEST(suite, name, first, last)                                       \
    static pair_test suite##_##name##_body;                                      \
    Test(suite, name)                                                            \
    {                                                                            \
        run_on_providers(first, last, suite##_##name##_body);                    \
    }                                                                            \
    static void suite##_##name##_body(__attribute__((unused)) struct pair *pair, \
                                      __attribute__((unused)) struct end *a,     \
                                      __attribute__((unused)) struct end *b)

#define CONFIGURE(field, value)                     \
    do {                                            \
        struct nic_settings settings_;              \
        nic->get_settings(&settings_);              \
        settings_.field = (value);                  \
        CHECK_EQ(nic->set_settings(&settings_), 0); \
    } while (0)

/* NULL without the software NIC. */
extern const struct nic_control *nic;

/* Each end has a runtime of its own. */
static const struct variant DIRECT = {.direct = true, .spin = true};
static const struct variant DIRECT_ADAPTIVE = {.direct = true};
static const struct variant RING = {0};

void run_on_providers(enum peal_provider first, enum peal_provider last, pair_test *body);

/* Makes doorbell counts exact, or skips the test where the NIC cannot. Call it before opening a pair. */
void trap_doorbells(void);
/* Closes the pair if it is open, and opens it anew. */
void pair_reopen(struct pair *pair, struct variant variant, const struct pair_options *options);
/*
 * Steps two direct ends, and the NIC if there is one, until what they have flushed has gone as far as it can.
 */
void end_settle(struct end *end);
/* Opens another queue in the end's runtime. It has rings, since the end holds the only local one. */
struct end end_with_rings(const struct end *end);

uint32_t qp_of(const struct end *end);
struct nic_qp_info qp_info_of(const struct end *end);
struct nic_counters nic_counters_of(uint32_t qp_number);
bool qp_exists(uint32_t qp_number);
/* The registration of a region's first extent, in its first domain. */
struct nic_mr_info mr_info_of(const struct end *end, struct peal_region region);
