/* Sends to every rank, gathers from all, and writes into each one's region. */
#include "tests/conformance/groups/tour.h"

#include <stdlib.h>
#include <string.h>

enum peal_provider provider_to(struct peal_runtime *runtime, const struct peal_group *group, uint32_t rank)
{
    struct peal_channel_info info = {.size = sizeof info};

    OK(peal_channel_info(runtime, peal_group_channel(group, rank), &info));
    return info.provider;
}

/* The queue gets exactly an opening and a message from each rank, and the completion of each send. */
static void greet_all(struct peal_queue *queue, struct peal_group *group, uint64_t tag_base)
{
    const uint32_t own = peal_group_rank(group), ranks = peal_group_ranks(group);
    uint8_t *events = calloc(ranks, 1);
    struct peal_completion event;

    for (uint32_t rank = 0; rank < ranks; rank++)
        if (rank != own)
            OK(peal_send_copy(queue, peal_group_channel(group, rank), &own, sizeof own, 0, 0));
    for (uint32_t i = 0; i < 3 * (ranks - 1); i++) {
        CHECK_EQ(peal_reap(queue, &event, 1, PATIENCE_NS), 1);
        CHECK_EQ(event.status, 0);
        if (event.kind == PEAL_SEND)
            continue;

        const uint32_t rank = (uint32_t)(event.tag - tag_base);
        CHECK_EQ(event.channel.id, peal_group_channel(group, rank).id);
        CHECK_EQ(event.kind, events[rank]++ ? PEAL_MESSAGE : rank < own ? PEAL_CONNECTED : PEAL_ACCEPTED);
        if (event.kind == PEAL_MESSAGE) {
            CHECK(event.length == sizeof rank && memcmp(event.data, &rank, sizeof rank) == 0);
            OK(peal_release(queue, &event));
        }
    }
    CHECK_EQ(peal_reap(queue, &event, 1, 0), 0);
    free(events);
}

static void gather_squares(struct peal_group *group)
{
    const uint32_t own = peal_group_rank(group), ranks = peal_group_ranks(group);
    uint32_t *squares = calloc(ranks, sizeof *squares);

    OK(peal_group_allgather(group, &(uint32_t){own * own + 1}, squares, sizeof *squares, PATIENCE_NS));
    for (uint32_t rank = 0; rank < ranks; rank++)
        CHECK_EQ(squares[rank], rank * rank + 1);
    free(squares);
}

static void write_to_all(struct peal_runtime *runtime, struct peal_queue *queue, struct peal_group *group)
{
    const uint32_t own = peal_group_rank(group), ranks = peal_group_ranks(group);
    struct peal_remote *remotes = calloc(ranks, sizeof *remotes);
    struct peal_region region;
    void *memory;

    OK(peal_alloc(runtime, ranks * sizeof(uint32_t), PEAL_REMOTE_WRITE | (own % 3 ? 0 : PEAL_SHARED), &memory,
                  &region));
    OK(peal_group_share(group, region, remotes, PATIENCE_NS));
    CHECK_EQ(remotes[own].id, 0);
    for (uint32_t step = 1; step < ranks; step++) {
        const uint32_t rank = (own + step) % ranks, word = own << 16 | rank;
        const int64_t ticket =
            OK(peal_write_copy(queue, remotes[rank], own * sizeof word, &word, sizeof word, 0, 0));
        OK(peal_wait(queue, ticket, NULL, PATIENCE_NS));
    }
    OK(peal_group_barrier(group, NULL, 0, PATIENCE_NS));
    for (uint32_t rank = 0; rank < ranks; rank++)
        CHECK_EQ(((const uint32_t *)memory)[rank], rank == own ? 0 : rank << 16 | own);
    free(remotes);
}

void tour(struct peal_runtime *runtime, struct peal_queue *queue, struct peal_group *group, uint64_t tag_base)
{
    CHECK_EQ(peal_group_channel(group, peal_group_rank(group)).id, 0);
    CHECK_EQ(peal_group_channel(group, peal_group_ranks(group)).id, 0);
    greet_all(queue, group, tag_base);
    gather_squares(group);
    write_to_all(runtime, queue, group);
}
