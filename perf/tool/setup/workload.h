/*
 * A test in exact numbers, which both ends work out alike from the settings.
 *
 * A flow is one thread's use of one channel, and so the unit within which operations keep their order.
 * Flow i is on thread i % threads and on channel i % channels.
 */
#pragma once

#include "perf/tool/setup/mix.h"
#include "perf/tool/setup/settings.h"

/* A fence is an empty send with this immediate data. Its reply shows that all earlier sends were consumed. */
#define WORKLOAD_FENCE UINT32_MAX
/* Where each atomic word starts. Its bytes all differ, so that a swapped order shows. */
#define WORKLOAD_FIRST_VALUE UINT64_C(0x0102030405060708)

enum {
    WORKLOAD_LINE_BYTES = 64,
    /* The timeout of a wait in the library, after which a thread checks whether the run has ended. */
    WORKLOAD_WAIT_NS = 10 * PEAL_MILLISECOND,
};

struct workload {
    enum op op;
    bool verify;
    bool served;
    bool traced;
    bool echoes;           /* the target answers each message */
    bool announces_writes; /* an empty send follows each write, and has the target check it */
    struct mix mix;
    uint64_t size;   /* the largest */
    uint64_t stride; /* the size, rounded up to whole cache lines */
    uint64_t batch;
    uint64_t threads;
    uint64_t channels;
    uint64_t flows;
    uint64_t sharers;      /* the most flows on one channel */
    uint64_t window;       /* the most operations outstanding on one flow */
    uint64_t local_slots;  /* buffers for each flow at the client, for reads and posted receives */
    uint64_t remote_slots; /* buffers for each flow at the target, for writes and atomics */
    uint64_t subscribers;  /* 0 unless it publishes */
    uint32_t send_depth;
    uint32_t receive_depth;
    uint32_t queue_depth;
};

/* Refuses a test that would not fit in this machine's memory. */
enum status workload_make(const struct settings *settings, struct workload *workload);

static inline bool workload_is_shared(const struct workload *workload)
{
    return workload->sharers > 1;
}

/*
 * A test that publishes has a feed each way, beside its one channel. On a feed, a fence is a message that is
 * longer than any other. Its reply holds the count of messages that the subscribers have lost since the last
 * fence.
 */
struct text workload_feed_address(struct peal_runtime *runtime, uint64_t test_id, bool is_reply);
enum status workload_open_feed(const struct workload *workload, struct peal_runtime *runtime,
                               uint64_t test_id, bool is_reply, struct peal_feed **feed);

/* Where an operation lands in the target's region. Reads take the pattern instead. */
uint64_t workload_remote_offset(const struct workload *workload, uint64_t flow, uint64_t sequence);

/*
 * Every payload is a slice of one fixed run of random bytes. With --verify its offset moves with each
 * operation. So either end can check any byte, and no buffer is ever refilled while a device might still read
 * it.
 */
struct pattern {
    const uint8_t *bytes;
    struct peal_region region;
};

enum status pattern_make(struct peal_runtime *runtime, const struct workload *workload, uint32_t region_flags,
                         struct pattern *pattern);

/* Picks an operation's size from the mix, and with --verify is the offset of its payload too. */
static inline uint32_t workload_draw(uint64_t flow, uint64_t sequence)
{
    return (uint32_t)((1 + flow * 521 + sequence * 67) % MIX_PERIOD);
}

/* Gives an operation a payload, which is copied if it is small. The slice must outlast the submit. */
void pattern_attach(const struct pattern *pattern, const struct peal_slice *payload, struct peal_op *op);

/* Fails, naming the first wrong byte, unless `data` is the payload that starts at `offset`. */
enum status pattern_check(const struct pattern *pattern, const struct workload *workload, uint64_t offset,
                          const void *data, uint64_t length);
