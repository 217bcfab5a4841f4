/* Small steps that the conformance tests share. */
#pragma once

#include "tests/support/concurrent.h"
#include "tests/support/device.h"
#include "tests/support/regions.h"
#include "tests/support/suite.h"

#include <string.h>

enum {
    KIB = 1024,
    MIB = 1024 * KIB,
    DEFAULT_RECEIVE_SIZE = 4 * KIB,
};

/* Each power of two up to `limit`, with its neighbours: where lines, segments, packets and slices end. */
#define each_boundary(size, limit) \
    size_t size = 1;               \
    (size) <= (limit) + 1;         \
    (size) = ((size)-1) & ((size)-2) || (size) < 5 ? (size) + 1 : ((size)-1) * 2 - 1

/* On shm the peer maps a shared region and its owner's poller serves any other. A NIC treats them alike. */
#define each_sharing(sharing)                                          \
    uint32_t sharing = 0;                                              \
    (sharing) <= (test_provider() == PEAL_PROVIDER_SHM) * PEAL_SHARED; \
    (sharing) += PEAL_SHARED

/* The last kind of one-sided operation, up to `kind`, that the device has. */
static inline uint32_t last_kind_up_to(enum peal_kind kind)
{
    return test_has_atomics() ? kind : PEAL_READ;
}

/* Sends a number, which is also its tag. Gives what peal_send_copy() gives. */
static inline int64_t send_number(struct end *end, uint64_t number, uint32_t flags)
{
    return peal_send_copy(end->queue, end->channel, &number, sizeof number, number, flags);
}

static inline uint64_t number_at(const void *bytes)
{
    uint64_t number;

    memcpy(&number, bytes, sizeof number);
    return number;
}

/* The next completion must be a message on the end's channel that holds `number`. It is released. */
#define EXPECT_NUMBER(end, number)                                            \
    do {                                                                      \
        const struct peal_completion numbered = EXPECT(end, PEAL_MESSAGE, 0); \
        CHECK_EQ(numbered.channel.id, (end)->channel.id);                     \
        CHECK_EQ(numbered.length, sizeof(uint64_t));                          \
        CHECK_EQ(number_at(numbered.data), number);                           \
        OK(peal_release((end)->queue, &numbered));                            \
    } while (0)

/* A remote ends with its channel, so a one-sided operation may be refused for either. */
#define CHECK_ENDED(call)                                  \
    do {                                                   \
        const int64_t refusal = (call);                    \
        CHECK(refusal == -ENOTCONN || refusal == -ESTALE); \
    } while (0)

/* Posts `count` receives, each for one number, side by side in new memory. Their tags count from 0. */
static inline struct memory post_number_receives(struct end *end, size_t count)
{
    const struct memory inbox = end_alloc(end, count * sizeof(uint64_t), 0);

    for (size_t i = 0; i < count; i++)
        OK(peal_receive(end->queue, end->channel, slice(inbox, i * sizeof(uint64_t), sizeof(uint64_t)), i,
                        0));
    return inbox;
}

/* The same end on a further queue, which has rings. */
static inline struct end with_new_queue(const struct end *end)
{
    struct end copy = *end;

    OK(peal_queue_open(end->runtime, NULL, &copy.queue));
    return copy;
}

/* The same end, for waits that must not flush or step its peer. */
static inline struct end alone(const struct end *end)
{
    struct end copy = *end;

    copy.peer = NULL;
    return copy;
}

/* Closing the runtime would give them a second to drain. */
static inline void drop_stuck_sends(const struct end *end)
{
    OK(peal_disconnect(end->runtime, end->channel, 0));
}
