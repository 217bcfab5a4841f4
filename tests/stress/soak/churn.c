/*
 * Keeps a few streams going, and replaces each when it has had its rounds. Every one registers its own
 * memory.
 */
#include "tests/stress/soak/churn.h"

enum {
    STREAMS = 3,
    ROUNDS_MAX = 24,
};

struct life {
    struct stream stream;
    uint64_t end; /* when so many operations are complete. Its limit may be later, to leave work in flight */
};

static uint32_t pick(struct churner *churner, uint32_t count)
{
    churner->random = churner->random * UINT64_C(6364136223846793005) + 1;
    return (uint32_t)(churner->random >> 33) % count;
}

static void begin(struct churner *churner, struct flow_queue *flows, struct life *life)
{
    const char *address = churner->servers[pick(churner, SERVERS)].address;
    struct peal_channel channel;

    flows->options.flags = pick(churner, 2) ? PEAL_SHARED_POOL : 0;
    OK((pick(churner, 2) ? peal_connect : peal_connect_async)(flows->end.runtime, address, &flows->options,
                                                              &channel));
    flow_queue_adopt(flows, channel, &life->stream);
    /* With no rounds, it is given up at once, which may be in mid-handshake. */
    life->end = (uint64_t)pick(churner, ROUNDS_MAX) * ROUND;
    life->stream.limit = pick(churner, 2) ? life->end : ENDLESS;
    churner->connections++;
}

static void finish(struct churner *churner, struct flow_queue *flows, struct life *life)
{
    flow_queue_drop(flows, &life->stream);
    churner->operations += life->stream.completed;
    churner->cancelled += life->stream.worst != SUCCEEDED;
}

void churn(void *argument)
{
    struct churner *churner = argument;
    struct peal_runtime *runtime = churner->runtime ? churner->runtime : RUNTIME(SOAK_CONFIG);
    struct life lives[STREAMS];
    int64_t deadlines_ns[STREAMS];
    struct flow_queue flows;

    flow_queue_open_on(&flows, runtime, LONGEST_OPERATION, churner->poller);
    for (size_t i = 0; i < STREAMS; i++) {
        begin(churner, &flows, &lives[i]);
        deadlines_ns[i] = test_now_ns() + PATIENCE_NS;
    }
    for (int64_t now_ns; (now_ns = test_now_ns()) < churner->deadline_ns || churner->operations == 0;) {
        flow_queue_step(&flows, PEAL_MILLISECOND);
        for (size_t i = 0; i < STREAMS; i++) {
            const struct stream *stream = &lives[i].stream;

            if (stream->closed)
                FAIL("a channel ended by itself: %s", peal_status_text(stream->cause));
            if (now_ns > deadlines_ns[i])
                FAIL("a stream stands still");
            if (stream->completed >= lives[i].end) {
                finish(churner, &flows, &lives[i]);
                begin(churner, &flows, &lives[i]);
                deadlines_ns[i] = test_now_ns() + PATIENCE_NS;
            }
        }
    }
    for (size_t i = 0; i < STREAMS; i++)
        finish(churner, &flows, &lives[i]);
    flow_queue_close(&flows);
    if (!churner->runtime)
        peal_close(runtime);
}
