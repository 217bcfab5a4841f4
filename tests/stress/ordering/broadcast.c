/* The broadcast ring, with so short a history that its readers are lapped. Each word says whose it is. */
#include "ring/broadcast.h"
#include "tests/stress/ordering/model/model.h"

enum {
    WORDS = 2,
    LONGEST_BYTES = WORDS * sizeof(uint64_t),
};

/* The bits of an outcome. */
enum {
    TOOK_ONE = 1 << 0,
    MISSED_ONE = 1 << 1,
};

static _Alignas(struct broadcast) uint8_t memory[sizeof(struct broadcast) + 3 * BROADCAST_LINE_BYTES];
static struct broadcast_cursor writer, reader;
static uint64_t message_count, last_taken;
static unsigned outcome;

/* Messages that share a slot differ in length, with a history of one or of two. */
static uint32_t length_of(uint64_t number)
{
    return number <= 2 ? LONGEST_BYTES : LONGEST_BYTES - 3;
}

static void write_all(void)
{
    while (writer.next <= message_count) {
        const uint64_t words[WORDS] = {writer.next, writer.next << 8};
        CHECK_EQ(broadcast_write(&writer, words, length_of(writer.next)), words[0]);
    }
}

static bool take(void)
{
    uint64_t words[WORDS] = {0};
    uint32_t length = 0;
    const enum broadcast_result result = broadcast_take(&reader, words, &length);
    const uint64_t number = reader.next - 1;

    CHECK(result != BROADCAST_DAMAGED);
    if (result != BROADCAST_TAKEN)
        return false;
    CHECK(number > last_taken && number <= message_count);
    CHECK_EQ(length, length_of(number));
    CHECK_EQ(words[0], number);
    CHECK_EQ(words[1], number << 8);
    /* A message is missed only if the writer has gone a whole history beyond it. */
    CHECK(number == last_taken + 1 || last_taken + 1 + reader.history <= message_count);
    outcome |= number > last_taken + 1 ? MISSED_ONE : 0;
    last_taken = number;
    return true;
}

static void take_one(void)
{
    outcome |= take() ? TOOK_ONE : 0;
}

static void take_all(void)
{
    while (take())
        outcome |= TOOK_ONE;
}

/* However the race went, a reader ends on the newest message. */
static void take_the_rest(void)
{
    while (take())
        continue;
    CHECK_EQ(last_taken, message_count);
    model_outcome(outcome);
}

#define BROADCAST(name, history, count, read, expected)                                               \
    static void open_##name(void)                                                                     \
    {                                                                                                 \
        CHECK(broadcast_bytes(history, LONGEST_BYTES) <= sizeof memory);                              \
        writer = reader = broadcast_open((struct broadcast *)(void *)memory, history, LONGEST_BYTES); \
        message_count = count;                                                                        \
    }                                                                                                 \
    SCENARIO(name, .set_up = open_##name, .threads = {write_all, read}, .finish = take_the_rest,      \
             .outcomes = (expected))

BROADCAST(broadcast_within_the_history_nothing_is_missed, 2, 2, take_all, OUTCOMES(0, TOOK_ONE));
BROADCAST(broadcast_a_lapped_reader_sees_no_torn_message, 1, 3, take_all, OUTCOMES(1, 3));
BROADCAST(broadcast_a_lapped_reader_finds_the_oldest, 2, 4, take_one, OUTCOMES(MISSED_ONE, 3));
