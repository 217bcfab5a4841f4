/* Two runtimes whose channels can move between two pollers each. */
#pragma once

#include "tests/conformance/listening.h"
#include "tests/support/secret.h"

enum {
    POOL_BUFFERS = 8,
    FLOOD = 4096,
    QUEUE_DEPTH = 1024,
};

/* Two runtimes of two pollers. Poller 2 is direct, and so is 1 in a direct variant. Channels start on 1. */
struct stage {
    struct end a, b;                 /* whose queues have rings, and step the direct pollers */
    struct peal_queue *locals[2][3]; /* of a's and b's direct pollers, by number */
    struct peal_listener *listener;
};

static const char *stage_secret; /* of the stages that are opened next; or NULL */

/* Where every channel is on a pool, some tests need more than one there. */
static inline uint32_t pool_channels(void)
{
    return test_has_own_buffers() ? 1 : POOL_BUFFERS / 2;
}

/*
 * One channel has a pool to itself, so that a reservation or a buffer that is not given back shows. No
 * heartbeat comes in time to make up for a step that is missing.
 */
static inline void open_end(struct end *end, struct peal_queue **locals, const struct variant *variant)
{
    const bool is_direct = !variant || variant->direct;

    *end = (struct end){RUNTIME(.ring_pollers = !is_direct, .direct_pollers = 1 + is_direct,
                                .pool_buffers = POOL_BUFFERS, .pool_channels = pool_channels(),
                                .peer_timeout_ns = 100 * PATIENCE_NS,
                                .secret_file = secret_file_with(stage_secret),
                                .idle = variant && variant->spin ? PEAL_IDLE_SPIN : PEAL_IDLE_ADAPTIVE,
                                .transport.resume_timeout_ns = PATIENCE_NS),
                        .poller = 2};
    for (uint32_t poller = 2 - is_direct; poller <= 2; poller++)
        OK(peal_queue_open(end->runtime, PEAL_QUEUE_OPTIONS(.poller = poller), &locals[poller]));
    OK(peal_queue_open(end->runtime, PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS), &end->queue));
}

/* Without a variant, all pollers are direct. */
static inline void stage_open(struct stage *stage, const struct variant *variant)
{
    *stage = (struct stage){0};
    open_end(&stage->a, stage->locals[0], variant);
    open_end(&stage->b, stage->locals[1], variant);
    stage->a.peer = &stage->b;
    stage->b.peer = &stage->a;
}

/* The further arguments are for the channel of `b`. */
#define STAGE_OPEN(stage, variant, ...)                                                               \
    do {                                                                                              \
        stage_open((stage), (variant));                                                               \
        (stage)->listener = LISTEN(&(stage)->b, .queue = (stage)->b.queue, .poller = 1, __VA_ARGS__); \
        DIAL(&(stage)->a, (stage)->listener, .poller = 1);                                            \
        EXPECT(&(stage)->a, PEAL_CONNECTED, 0);                                                       \
        (stage)->b.channel = EXPECT(&(stage)->b, PEAL_ACCEPTED, 0).channel;                           \
        AWAIT(end_info(&(stage)->b).state == PEAL_CHANNEL_CONNECTED, end_step(&(stage)->b));          \
    } while (0)

/* Closing one runtime steps no direct poller of the other. */
static inline void stage_close(struct stage *stage)
{
    (void)peal_shutdown(stage->a.runtime, 0);
    (void)peal_shutdown(stage->b.runtime, 0);
}

static inline void await_move(struct end *end, uint32_t poller)
{
    AWAIT(end_info(end).moving_to == 0, end_step(end));
    CHECK_EQ(end_info(end).poller, poller);
}

static inline void move(struct end *end, uint32_t poller)
{
    OK(peal_move(end->runtime, end->channel, poller));
    await_move(end, poller);
}

static inline void expect_number(struct end *end, uint64_t number)
{
    const struct peal_completion message = next_but_outages(end);

    CHECK_EQ(message.kind, PEAL_MESSAGE);
    CHECK_EQ(number_at(message.data), number);
    OK(peal_release(end->queue, &message));
}
