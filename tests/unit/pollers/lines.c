/* Pollers scale with cores only if no cache line that one of them writes is used by another. */
#include "tests/support/suite.h"
#include "tests/unit/pollers/spans.h"

Test(lines, no_two_pollers_share_a_cache_line)
{
    struct pair pair;

    pair_open(&pair, (struct variant){.name = "ring"}, PAIR_OPTIONS(.config.ring_pollers = 2));
    /* In turn, so that what the two allocate would lie side by side. */
    for (uint32_t i = 0; i < 8; i++) {
        struct end a, b;

        pair_add_channel(&pair, PAIR_OPTIONS(.a.poller = 1 + i % 2), &a, &b);
        CHECK_DELIVERS(&a);
        spans_add_channel(a.queue, a.channel);
    }
    spans_check_apart();
    pair_close(&pair);
}
