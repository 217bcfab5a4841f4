/* Endpoints and descriptors that are damaged, or meant for something else, are refused without harm. */
#include "tests/unit/runtime/common.h"

#include <stdlib.h>

typedef int decoder(struct end *end, const void *bytes, size_t length);

static int handshake(struct end *end, const void *bytes, size_t length)
{
    return peal_handshake(end->runtime, end->channel, bytes, length);
}

static int import(struct end *end, const void *bytes, size_t length)
{
    struct peal_remote remote;

    return peal_import(end->runtime, end->channel, bytes, length, &remote);
}

/* Each prefix gets a block of its own size, so that AddressSanitizer sees a read past it. */
static void check_damage_is_refused(struct end *end, decoder *decode, uint8_t *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        uint8_t *prefix = memcpy(malloc(i + !i), bytes, i);
        const int result = decode(end, prefix, i);

        free(prefix);
        if (result >= 0)
            FAIL("the first %zu of %zu bytes were accepted", i, length);
        bytes[i] ^= 1U << i % 8;
        if (decode(end, bytes, length) >= 0)
            FAIL("a flipped bit in byte %zu of %zu was accepted", i, length);
        bytes[i] ^= 1U << i % 8;
    }
    CHECK(decode(end, NULL, length) < 0);
}

PAIR_TEST(encodings, a_bad_endpoint_leaves_the_channel_prepared, .prepared = true)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];
    size_t length = OK(peal_endpoint(b->runtime, b->channel, bytes, sizeof bytes));

    check_damage_is_refused(a, handshake, bytes, length);
    CHECK_EQ(peal_endpoint(b->runtime, b->channel, bytes, length - 1), -ENOSPC);

    length = OK(peal_export(b->runtime, end_alloc(b, 8, REMOTE_ALL).region, bytes, sizeof bytes));
    CHECK(handshake(a, bytes, length) < 0 && strstr(peal_error(), "endpoint"));
    CHECK_EQ(end_info(a).state, PEAL_CHANNEL_PREPARED);
    end_handshake(a, b);
    CHECK_DELIVERS(a);
}

PAIR_TEST(encodings, an_endpoint_suits_only_a_channel_on_the_same_fabric, .prepared = true,
          .b.flags = PEAL_SAME_HOST)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];
    const size_t length = OK(peal_endpoint(b->runtime, b->channel, bytes, sizeof bytes));
    const bool suits = test_provider() == PEAL_PROVIDER_SHM;

    CHECK_EQ(handshake(a, bytes, length) == 0, suits);
    CHECK_EQ(end_info(a).state, suits ? PEAL_CHANNEL_CONNECTED : PEAL_CHANNEL_PREPARED);
}

PAIR_TEST(encodings, a_bad_descriptor_is_refused)
{
    const struct memory memory = end_alloc(b, 8, REMOTE_ALL | PEAL_SHARED);
    uint8_t bytes[PEAL_DESCRIPTOR_MAX];
    size_t length = OK(peal_export(b->runtime, memory.region, bytes, sizeof bytes));

    check_damage_is_refused(a, import, bytes, length);
    OK(import(a, bytes, length));
    CHECK_EQ(peal_export(b->runtime, memory.region, bytes, length - 1), -ENOSPC);

    struct end stranger = {.runtime = RUNTIME()};
    length =
        OK(peal_export(stranger.runtime, end_alloc(&stranger, 8, REMOTE_ALL).region, bytes, sizeof bytes));
    CHECK_REFUSED(import(a, bytes, length), EINVAL, "peer");
    peal_close(stranger.runtime);
    CHECK_DELIVERS(a);
}
