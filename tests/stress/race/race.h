/* Threads racing on one runtime. This is a plain program, because Criterion aborts under ThreadSanitizer. */
#pragma once

#include "tests/support/concurrent.h"
#include "tests/support/pair.h"

enum {
    THREADS = 4,
    BATCH = 64,
};

/* Each runs about `count` operations, or a number of slow rounds in proportion. */
void race_threads_on_one_channel(struct variant variant, uint64_t count);
void race_one_queue_on_two_pollers(struct variant variant, uint64_t count);
void race_moves_against_submits(struct variant variant, uint64_t count);
void race_close_against_submit(struct variant variant, uint64_t count);
void race_registration_against_traffic(struct variant variant, uint64_t count);
void race_domains_and_grants_against_traffic(struct variant variant, uint64_t count);
void race_tasks_against_their_poller(struct variant variant, uint64_t count);
void race_domain_close_against_users(struct variant variant, uint64_t count);
void race_subscribers_against_their_publisher(struct variant variant, uint64_t count);

/* Reaps a batch, waiting for at least one completion. */
size_t reap_batch(struct end *end, struct peal_completion batch[BATCH]);
