/* Finds the memory that pollers write. It looks inside the library, and so cannot see the fixture. */
#include "tests/unit/pollers/spans.h"

#include <malloc.h>

#include "pollers/state/queue.h"
#include "tests/support/check.h"
#include "verbs/shm/shm.h"

#define STARTS_A_LINE(type, member)                                                                      \
    _Static_assert(offsetof(type, member) % CACHE_LINE_BYTES == 0 && _Alignof(type) == CACHE_LINE_BYTES, \
                   #member)

/* Where the part that only one thread writes begins, and where it ends. */
STARTS_A_LINE(struct poller, active);
STARTS_A_LINE(struct poller, thread);
STARTS_A_LINE(struct channel, words);
STARTS_A_LINE(struct channel, send_room);
STARTS_A_LINE(struct channel, commands);
STARTS_A_LINE(struct ring_pair, submit_writer);
STARTS_A_LINE(struct ring_pair, submit_reader);
STARTS_A_LINE(struct ring, consumed);
STARTS_A_LINE(struct ring, bytes);
STARTS_A_LINE(struct request, route);

enum {
    SPANS_MAX = 256,
};

static struct span {
    const char *name;
    uint32_t poller;
    uintptr_t first_line;
    uintptr_t last_line;
} spans[SPANS_MAX];
static size_t span_count;

static void add(const char *name, uint32_t poller, const void *start, size_t bytes)
{
    CHECK(start && bytes > 0 && span_count < SPANS_MAX);
    spans[span_count++] = (struct span){name, poller, (uintptr_t)start / CACHE_LINE_BYTES,
                                        ((uintptr_t)start + bytes - 1) / CACHE_LINE_BYTES};
}

/* What else the heap holds is unknown, so a block must have its lines to itself. */
static void add_block(const char *name, uint32_t poller, void *block)
{
    CHECK_EQ((uintptr_t)block % CACHE_LINE_BYTES, 0);
    CHECK(malloc_usable_size(block) >= CACHE_LINE_BYTES);
    add(name, poller, block, malloc_usable_size(block) / CACHE_LINE_BYTES * CACHE_LINE_BYTES);
}

void spans_add_channel(const struct peal_queue *queue, struct peal_channel handle)
{
    const struct channel *channel = channel_at(queue->set, handle.id);
    const struct poller *poller = channel->poller;
    const uint32_t index = poller->index;

    add("poller", index, poller, sizeof *poller);
    add("region counts", index, poller->holds.counts, queue->set->regions.capacity * sizeof(uint32_t));
    add("local queue", index, poller->local, poller->local->memory_bytes);
    add("ring pair", index, queue_ring_pair(queue, index), sizeof(struct ring_pair));
    add("channel", index, channel, sizeof *channel);
    add("channel's arrays", index, channel->memory, channel->memory_bytes);
    add_block("queue pair's state", index, channel->connection.state);
    if (channel->domain == DOMAIN_SHM)
        add("link", index, load_relaxed(&((struct shm_qp *)channel->connection.state)->link),
            sizeof(struct shm_link));
    else
        add_block("completion queue's state", index, channel->connection.source);
}

void spans_check_apart(void)
{
    CHECK(span_count > 0 && spans[0].poller != spans[span_count - 1].poller);
    for (const struct span *one = spans; one < spans + span_count; one++)
        for (const struct span *other = spans; other < one; other++)
            if (one->poller != other->poller && one->last_line >= other->first_line &&
                other->last_line >= one->first_line)
                FAIL("one poller's %s shares a line with another's %s", one->name, other->name);
}
