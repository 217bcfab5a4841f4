/* Threads start and stop every kind of task, while the poller calls them. Contexts are plain heap memory. */
#include "tests/stress/race/race.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    CALLS_PER_ROUND = 8,
};

struct starter {
    struct peal_runtime *runtime;
    uint64_t rounds;
    uint64_t next_number; /* the poller's */
    _Atomic uint64_t numbers_seen;
    struct worker worker;
};

struct letter {
    struct starter *starter;
    uint64_t number;
};

struct subject {
    struct peal_runtime *runtime;
    struct peal_task task;
    uint64_t calls;
    bool stops_itself;
    bool has_stopped_itself;
};

static int read_letter(struct peal_queue *local, void *context)
{
    struct letter *letter = context;
    struct starter *starter = letter->starter;

    (void)local;
    CHECK_EQ(letter->number, starter->next_number++);
    free(letter);
    starter->numbers_seen++;
    return 0;
}

static int touch(struct peal_queue *local, void *context)
{
    struct subject *subject = context;

    (void)local;
    CHECK(!subject->has_stopped_itself);
    subject->calls++;
    if (subject->stops_itself)
        subject->has_stopped_itself = peal_task_stop(subject->runtime, subject->task, 0) == 0;
    return 0;
}

/* The slots are few, so each is reused at once, and by any thread. */
static void start(const struct starter *starter, const struct peal_task_options *options,
                  struct peal_task *task)
{
    int result;

    AWAIT((result = peal_task_start(starter->runtime, options, task)) != -EAGAIN, continue);
    OK(result);
}

static void start_and_stop(const struct starter *starter, uint64_t round, int readable_fd)
{
    const struct peal_task_options kinds[] = {{.flags = 0},
                                              {.delay_ns = 1},
                                              {.flags = PEAL_EVERY_PASS},
                                              {.period_ns = PEAL_MICROSECOND},
                                              {.flags = PEAL_WHEN_READABLE, .fd = readable_fd}};
    struct peal_task_options options = kinds[round % COUNT_OF(kinds)];
    const bool is_once = !options.flags && !options.period_ns;
    struct subject *subject = calloc(1, sizeof *subject);

    *subject = (struct subject){starter->runtime, .stops_itself = round % 3 == 0};
    options.size = sizeof options;
    options.function = touch;
    options.context = subject;
    start(starter, &options, &subject->task);
    for (uint64_t yields = round % 4; yields > 0; yields--)
        sched_yield();

    const int result = peal_task_stop(starter->runtime, subject->task, PATIENCE_NS);
    CHECK(result == 0 || result == -ESTALE);
    CHECK_EQ(is_once ? subject->calls : subject->has_stopped_itself, result == -ESTALE);
    free(subject);
}

static void run_rounds(void *argument)
{
    struct starter *starter = argument;
    const int readable_fd = eventfd(1, 0);
    uint64_t number = 0;

    for (uint64_t round = 0; round < starter->rounds; round++) {
        for (int i = 0; i < CALLS_PER_ROUND; i++) {
            struct letter *letter = malloc(sizeof *letter);
            *letter = (struct letter){starter, number++};
            start(starter, PEAL_TASK_OPTIONS(.function = read_letter, .context = letter), NULL);
        }
        start_and_stop(starter, round, readable_fd);
    }
    AWAIT(starter->numbers_seen == number, continue);
    close(readable_fd);
}

void race_tasks_against_their_poller(struct variant variant, uint64_t count)
{
    struct end end = END(.direct_pollers = variant.direct, .max_tasks = 4 * CALLS_PER_ROUND);
    struct starter starters[THREADS];

    for (size_t i = 0; i < THREADS; i++) {
        starters[i] = (struct starter){end.runtime, .rounds = 15 + (count < 400000 ? count : 400000) / 200};
        worker_start(&starters[i].worker, run_rounds, &starters[i]);
    }
    for (size_t i = 0; i < THREADS; i++)
        worker_join(&starters[i].worker, &end);
    peal_close(end.runtime);
}
