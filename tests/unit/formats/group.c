/*
 * What the ranks of a group tell each other is written as its sample was, and reads back to the same values.
 */
#include "tests/unit/formats/sample.h"

#include "runtime/group/digest.h"
#include "runtime/group/signals.h"

static struct wire wire;

#define KEY UINT64_C(0x3132333435363738)
#define HOST UINT64_C(0x4142434445464748)

/* One for each objection, so that their numbers are recorded too. */
Test(group, hellos)
{
    const enum objection objections[] = {OBJECTION_NONE,      OBJECTION_STRANGER,  OBJECTION_SIZE,
                                         OBJECTION_GROUP,     OBJECTION_MISDIALED, OBJECTION_TAKEN,
                                         OBJECTION_SAME_HOST, OBJECTION_NOT_YET};
    struct hello hellos[COUNT_OF(objections)];
    struct hello_bytes encoded[COUNT_OF(objections)];

    for (size_t i = 0; i < COUNT_OF(hellos); i++) {
        hellos[i] = (struct hello){.purpose = i % 2 ? PURPOSE_CONTROL : PURPOSE_APPLICATION,
                                   .objection = (uint8_t)objections[i],
                                   .ranks = 0x304,
                                   .rank = 0x203,
                                   .callee = 0x102,
                                   .key = KEY,
                                   .host = HOST};
        encoded[i] = hello_encode(&wire, hellos[i]);
    }
    check_round_trip(SAMPLES "group-hello.hex", encoded, sizeof encoded);
    for (size_t i = 0; i < COUNT_OF(hellos); i++) {
        struct hello read;

        CHECK(!hello_decode(&wire, &read, &encoded[i], sizeof encoded[i] - 1));
        CHECK(hello_decode(&wire, &read, &encoded[i], sizeof encoded[i]));
        CHECK(memcmp(&read, &hellos[i], sizeof read) == 0);
    }
}

Test(group, card)
{
    const struct card card = {
        .rank = 0x203, .ranks = 0x304, .nonce = KEY, .host = HOST, .address = "rdma://192.0.2.1:7471"};
    struct card_bytes encoded;
    struct card read;

    card_encode(&wire, card, &encoded);
    check_round_trip(SAMPLES "group-card.hex", &encoded, sizeof encoded);
    CHECK(card_decode(&wire, &read, &encoded));
    CHECK(memcmp(&read, &card, sizeof read) == 0);
}

Test(group, signals)
{
    const struct signal signals[] = {
        {.kind = SIGNAL_ROUND, .index = 9, .key = KEY | 1, .epoch = 0x5152535455565758},
        {.kind = SIGNAL_PIECE, .value = 0x1234, .key = GATHER_KEY, .epoch = 7},
        {.kind = SIGNAL_BROKEN, .index = 0x203, .value = 104, .key = KEY | 1, .epoch = 8},
    };
    uint8_t encoded[COUNT_OF(signals)][SIGNAL_BYTES];

    for (size_t i = 0; i < COUNT_OF(signals); i++)
        signal_encode(&wire, signals[i], encoded[i]);
    check_round_trip(SAMPLES "group-signals.hex", encoded, sizeof encoded);
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        struct signal read;

        CHECK(!signal_decode(&wire, &read, encoded[i], SIGNAL_BYTES - 1));
        CHECK(signal_decode(&wire, &read, encoded[i], SIGNAL_BYTES));
        CHECK(memcmp(&read, &signals[i], sizeof read) == 0);
    }
}

/* Ranks compare keys that each has worked out alone. */
Test(group, digest)
{
    const uint64_t key = htobe64(digest_number(digest_text(DIGEST_START, "a group"), KEY));

    check_frame_sample(SAMPLES "group-digest.hex", &key, sizeof key);
}
