/* One thread publishes into a short history, while others subscribe, fall behind, skip and leave. */
#include "tests/stress/race/race.h"

#include <stdio.h>
#include <unistd.h>

enum {
    HISTORY = 32,
    LONGEST_BYTES = 200,
    EVENTS_PER_ROUND = 200,
    HANDLER_ROUND = 3, /* of every four */
};

struct subscriber {
    struct peal_runtime *runtime;
    const char *address;
    uint64_t rounds;
    struct worker worker;

    /* Of one round. */
    uint64_t expected;
    uint64_t events;
    atomic_bool is_closed;
};

static size_t length_of(uint64_t number)
{
    return 1 + number * 37 % LONGEST_BYTES;
}

/* Every number is accounted for once, in order, and no message is torn. */
static void follow(struct peal_queue *queue, const struct peal_completion *event, void *context)
{
    struct subscriber *subscriber = context;

    if (event->kind == PEAL_CLOSED) {
        CHECK(event->status == 0 && event->position + 1 == subscriber->expected);
        subscriber->is_closed = true;
        return;
    }
    CHECK(subscriber->events == 0 || event->number == subscriber->expected);
    subscriber->expected = event->number + (event->kind == PEAL_MISSED ? event->length : 1);
    CHECK(subscriber->expected > event->number);
    if (event->kind == PEAL_MESSAGE) {
        CHECK_EQ(event->length, length_of(event->number));
        CHECK_PATTERN(event->data, event->length, event->number);
        OK(peal_release(queue, event));
    }
    if (++subscriber->events % 50 == 25)
        OK(peal_skip(queue, event->channel));
    if (subscriber->events == EVENTS_PER_ROUND)
        OK(peal_unsubscribe(subscriber->runtime, event->channel));
}

static void run_round(struct subscriber *subscriber, uint64_t round)
{
    struct end end = {.runtime = subscriber->runtime};
    struct peal_subscription_options options = {.size = sizeof options,
                                                .flags = round % 2 ? PEAL_FROM_OLDEST : 0,
                                                .context = subscriber,
                                                .receive_depth = 1 + round % 7};

    subscriber->events = 0;
    subscriber->is_closed = false;
    OK(peal_queue_open(end.runtime, PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS, .depth = 4), &end.queue));
    if (round % 4 == HANDLER_ROUND)
        options.handler = follow;
    else
        options.queue = end.queue;
    OK(peal_subscribe(end.runtime, subscriber->address, &options, &end.channel));
    if (options.handler)
        AWAIT(subscriber->is_closed, continue);
    /* Some rounds close the queue under the poller's deliveries. */
    while (!subscriber->is_closed && !(round % 4 == 1 && subscriber->events == EVENTS_PER_ROUND / 2)) {
        struct peal_completion event;
        CHECK_EQ(peal_reap(end.queue, &event, 1, PATIENCE_NS), 1);
        follow(end.queue, &event, subscriber);
    }
    peal_queue_close(end.queue);
}

static void run_rounds(void *argument)
{
    struct subscriber *subscriber = argument;

    for (uint64_t round = 0; round < subscriber->rounds; round++)
        run_round(subscriber, round);
}

void race_subscribers_against_their_publisher(struct variant variant, uint64_t count)
{
    struct end end = END(.direct_pollers = variant.direct);
    struct subscriber subscribers[THREADS];
    uint8_t bytes[LONGEST_BYTES];
    struct peal_feed *feed;
    uint64_t number = 0;
    char address[32];

    snprintf(address, sizeof address, "shm://race-%d", getpid());
    OK(peal_feed_open(end.runtime, address, PEAL_FEED_OPTIONS(.history = HISTORY), &feed));
    for (size_t i = 0; i < THREADS; i++) {
        subscribers[i] = (struct subscriber){end.runtime, address,
                                             .rounds = 4 + (count < 400000 ? count : 400000) / 20000};
        worker_start(&subscribers[i].worker, run_rounds, &subscribers[i]);
    }
    for (size_t i = 0; i < THREADS; i++) {
        /* The bursts are shorter and longer than the history, and some pauses let the feed go quiet. */
        for (uint64_t burst = 1; !subscribers[i].worker.finished; burst++) {
            for (uint64_t left = burst * 11 % (3 * HISTORY); left > 0; left--) {
                number++;
                pattern_fill(bytes, length_of(number), number);
                CHECK_EQ(peal_publish(feed, bytes, length_of(number)), number);
            }
            end_step(&end);
            test_sleep(burst % 128 ? PEAL_MICROSECOND : 3 * PEAL_MILLISECOND);
        }
        worker_join(&subscribers[i].worker, &end);
    }
    AWAIT(peal_feed_subscribers(feed) == 0, end_step(&end));
    peal_close(end.runtime);
}
