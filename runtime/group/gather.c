/*
 * All-gathers of bytes and of regions, on the calling thread. Each rank sends its contribution straight to
 * every other, in pieces small enough to be copied.
 */
#include <stdlib.h>
#include <string.h>

#include "ring/base/cancel.h"
#include "runtime/group/collective.h"
#include "verbs/base/error.h"
#include "verbs/net/wire.h"

static struct contribution *contribution_of(const struct collective *gather, uint32_t rank)
{
    return &gather->group->members[rank].contributions[gather->series->epoch % 2];
}

/* Returns whether this rank's whole contribution has been sent. An empty one is sent as one piece. */
static bool send_own(const struct collective *gather, uint32_t rank)
{
    const struct contribution *own = contribution_of(gather, gather->group->rank);
    const struct signal signal = {.kind = SIGNAL_PIECE, .value = own->length};
    uint32_t *sent = &gather->group->members[rank].pieces_sent;

    for (uint32_t offset; (offset = *sent * PIECE_BYTES) < MAX(own->length, 1); ++*sent)
        if (!signal_send(gather->group, gather->series, rank, signal, own->bytes + offset,
                         MIN(own->length - offset, PIECE_BYTES)))
            return false;
    return true;
}

static uint32_t advance(const struct collective *gather)
{
    const struct peal_group *group = gather->group;
    uint32_t awaited = NO_RANK;

    for (uint32_t step = 1; step < group->ranks; step++) {
        const uint32_t rank = (group->rank + step) % group->ranks;
        const struct contribution *theirs = contribution_of(gather, rank);
        const bool has_come = theirs->epoch == gather->series->epoch && theirs->filled == theirs->length;
        const bool is_lost = group->members[rank].status != 0;
        const bool has_gone = is_lost || send_own(gather, rank);

        if (!(has_come && has_gone) && (awaited == NO_RANK || is_lost))
            awaited = rank;
    }
    return awaited;
}

static int contribute(const struct collective *gather, const void *mine, uint32_t length)
{
    struct peal_group *group = gather->group;
    const struct series *series = gather->series;
    const uint64_t epoch = series->epoch + !series->inside;
    struct contribution *own = &group->members[group->rank].contributions[epoch % 2];

    if (series->inside) {
        const bool is_same = own->length == length && (length == 0 || memcmp(own->bytes, mine, length) == 0);
        return is_same || series_is_broken(series)
                   ? 0
                   : refuse(EBUSY, "an earlier all-gather timed out: finish it first, by the same call");
    }
    if (contribution_start(own, epoch, length) < 0)
        return -ENOMEM;
    if (length > 0)
        memcpy(own->bytes, mine, length);
    for (uint32_t rank = 0; rank < group->ranks; rank++)
        group->members[rank].pieces_sent = 0;
    return 0;
}

/* After success, the caller reads the contributions and calls gather_finish(). */
static int gather_run(struct collective *gather, struct peal_group *group, const void *mine, uint32_t length,
                      int64_t timeout_ns)
{
    *gather = (struct collective){"all-gather",    group,        series_find(group, GATHER_KEY),
                                  group->everyone, group->ranks, advance};

    const int result = gather->series ? contribute(gather, mine, length) : -ENOMEM;
    return result < 0 ? result : collective_run(gather, timeout_ns);
}

static int gather_finish(const struct collective *gather, int result)
{
    for (uint32_t rank = 0; rank < gather->count; rank++)
        contribution_free(contribution_of(gather, rank));
    return result;
}

static int copy_out(const struct collective *gather, uint8_t *all, size_t length)
{
    for (uint32_t rank = 0; rank < gather->count; rank++) {
        const uint32_t theirs = contribution_of(gather, rank)->length;
        if (theirs != length) {
            gather->group->culprit = rank;
            return refuse(EMSGSIZE, "rank %u gave the all-gather %u bytes, and this rank %zu", rank, theirs,
                          length);
        }
    }
    for (uint32_t rank = 0; length > 0 && rank < gather->count; rank++)
        memcpy(all + rank * length, contribution_of(gather, rank)->bytes, length);
    return 0;
}

int peal_group_allgather(struct peal_group *group, const void *mine, void *all, size_t length,
                         int64_t timeout_ns)
{
    PUT_OFF_CANCELLATION();
    struct collective gather;
    int result = group_enter(group);

    if (result < 0)
        return result;
    if (length > PEAL_ALLGATHER_MAX)
        return refuse(EINVAL, "an all-gather takes at most %d bytes from a rank, not %zu; share a region",
                      PEAL_ALLGATHER_MAX, length);
    if (length > 0 && (!mine || !all))
        return refuse(EINVAL, "a buffer of the all-gather is NULL");
    result = gather_run(&gather, group, mine, (uint32_t)length, timeout_ns);
    return result < 0 ? result : gather_finish(&gather, copy_out(&gather, all, length));
}

static int import_all(const struct collective *gather, struct peal_remote *remotes)
{
    struct peal_group *group = gather->group;

    memset(remotes, 0, group->ranks * sizeof *remotes);
    for (uint32_t rank = 0; rank < group->ranks; rank++) {
        const struct contribution *descriptor = contribution_of(gather, rank);
        if (rank == group->rank || descriptor->length == 0)
            continue;

        const int result = peal_import(group->runtime, group->members[rank].channel, descriptor->bytes,
                                       descriptor->length, &remotes[rank]);
        if (result == 0)
            continue;
        for (uint32_t earlier = 0; earlier < rank; earlier++)
            if (remotes[earlier].id != 0)
                (void)peal_unimport(group->runtime, remotes[earlier]);
        memset(remotes, 0, group->ranks * sizeof *remotes);
        group->culprit = rank;
        return refuse(-result, "cannot import the region of rank %u: %s", rank, peal_error());
    }
    return 0;
}

int peal_group_share(struct peal_group *group, struct peal_region region, struct peal_remote *remotes,
                     int64_t timeout_ns)
{
    PUT_OFF_CANCELLATION();
    struct collective gather;
    int result = group_enter(group);

    if (result < 0)
        return result;
    if (!remotes)
        return refuse(EINVAL, "the array for the remotes is NULL");

    /* A descriptor is too large for a fibre's stack. */
    uint8_t *descriptor = malloc(WIRE_MAX_BYTES);
    if (!descriptor)
        return refuse(ENOMEM, "no memory for a region's descriptor");
    if (region.id != 0)
        result = peal_export(group->runtime, region, descriptor, WIRE_MAX_BYTES);
    if (result >= 0 && (result = gather_run(&gather, group, descriptor, (uint32_t)result, timeout_ns)) >= 0)
        result = gather_finish(&gather, import_all(&gather, remotes));
    free(descriptor);
    return result;
}
