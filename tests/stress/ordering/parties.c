/* Drives queues through the public API. */
#include "tests/stress/ordering/parties.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "tests/stress/ordering/inside.h"

enum {
    COMPLETIONS_PER_REAP = 512,
    LAST_ROUNDS = 64,
    CHECKED_BYTES_MAX = 1024, /* longer messages only fill rings */
};

struct party a, b, ringed;

static struct party *const parties[] = {&a, &b, &ringed};
static struct pair pair;

void parties_open(bool may_sleep, const struct pair_options *options)
{
    unsetenv("PEAL_TEST_PROVIDER");
    pair_open(&pair, (struct variant){.direct = true, .spin = !may_sleep}, options);
    a.end = pair.a;
    b.end = pair.b;
}

void parties_add_ringed(uint32_t depth)
{
    const struct peal_queue_options options = {.size = sizeof options, .depth = depth, .channel_cap = depth};
    struct peal_queue *queue;

    OK(peal_queue_open(a.end.runtime, &options, &queue));
    pair_add_channel(&pair, PAIR_OPTIONS(.a.queue = queue), &ringed.end, &b.end);
    ringed.end.queue = queue;
}

struct peal_channel parties_add_channel(const struct pair_options *options)
{
    struct end from, to;

    pair_add_channel(&pair, options, &from, &to);
    return from.channel;
}

static bool is_signalled(const struct party *party)
{
    return poll(&(struct pollfd){.fd = peal_queue_fd(party->end.queue), .events = POLLIN}, 1, 0) == 1;
}

void parties_hold_still(void)
{
    /* Each end's control thread has its part in making the link, and a first operation waits for both. */
    for (int i = 0; i < 2; i++)
        AWAIT(inside_is_linked(parties[i]->end.queue, parties[i]->end.channel), end_step(&pair.a));
    inside_hold_still(a.end.runtime);
    inside_hold_still(b.end.runtime);
    parties_finish();
    parties_clear_signals();
}

void party_submitted(struct party *party, int64_t ticket)
{
    OK(ticket);
    party->submitted++;
    peal_flush(party->end.queue);
}

void party_send(struct party *party, size_t length)
{
    uint8_t bytes[PEAL_COPY_MAX];

    pattern_fill(bytes, length, party->submitted);
    party_submitted(party,
                    peal_send_copy(party->end.queue, party->end.channel, bytes, length, party->submitted, 0));
}

void party_send_slice(struct party *party, struct memory source)
{
    pattern_fill(source.bytes, source.length, party->submitted);
    party_submitted(party,
                    peal_send(party->end.queue, party->end.channel, whole(source), party->submitted, 0));
}

static void take(struct party *party, const struct peal_completion *completion)
{
    uint8_t bytes[CHECKED_BYTES_MAX];

    CHECK_EQ(completion->status, 0);
    if (completion->kind == PEAL_RECEIVE) {
        party->received++;
    } else if (completion->kind == PEAL_MESSAGE) {
        /* Through a copy, so that the checker sees the buffer being read. */
        if (completion->length <= sizeof bytes)
            CHECK_PATTERN(memcpy(bytes, completion->data, completion->length), completion->length,
                          party->received);
        party->received++;
        OK(peal_release(party->end.queue, completion));
    } else {
        CHECK_EQ(completion->tag, party->completed++);
        party->value = completion->value;
    }
}

void party_reap(struct party *party, int64_t timeout_ns)
{
    struct peal_completion completions[COMPLETIONS_PER_REAP];
    const int count = OK(peal_reap(party->end.queue, completions, COMPLETIONS_PER_REAP, timeout_ns));

    for (int i = 0; i < count; i++)
        take(party, &completions[i]);
    peal_flush(party->end.queue);
}

void party_sleep(struct party *party)
{
    while (OK(peal_queue_arm(party->end.queue)) != 0)
        party_reap(party, 0);
    party->sleeps = true;
}

static bool is_complete(void)
{
    return a.completed == a.submitted && b.completed == b.submitted && ringed.completed == ringed.submitted;
}

void parties_finish(void)
{
    /* A few rounds more, for what no completion waits for. */
    for (int round = 0, spare = 4; spare > 0; round++, spare -= is_complete()) {
        if (round == LAST_ROUNDS)
            FAIL("an operation never completes: a wake-up, a credit or an acknowledgement is lost");
        for (size_t i = 0; i < COUNT_OF(parties) && parties[i]->end.queue; i++) {
            parties[i]->sleeps = parties[i]->sleeps && !is_signalled(parties[i]);
            if (!parties[i]->sleeps)
                party_reap(parties[i], 0);
        }
    }
}

void parties_clear_signals(void)
{
    for (size_t i = 0; i < COUNT_OF(parties) && parties[i]->end.queue; i++)
        inside_clear_signals(parties[i]->end.queue);
}
