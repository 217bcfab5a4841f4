/*
 * Sends and takes in signals, on the calling thread. Each signal updates its series on arrival, whichever
 * collective is running, so no buffer is held and no series waits behind another.
 */
#include "runtime/group/signals.h"

#include <stdlib.h>
#include <string.h>

#include "ring/base/clock.h"
#include "verbs/base/error.h"

enum {
    REAP_BATCH = 16,
};

struct series *series_find(struct peal_group *group, uint64_t key)
{
    struct series *series = NULL;

    for (struct list *node = group->series.previous; !series && node != &group->series; node = node->previous)
        if (container_of(node, struct series, node)->key == key)
            series = container_of(node, struct series, node);
    if (series) {
        list_remove(&series->node);
    } else if ((series = calloc(1, sizeof *series))) {
        series->key = key;
    } else {
        error_set("no memory for the state of a collective");
        return NULL;
    }
    list_append(&group->series, &series->node);
    return series;
}

void series_break(struct series *series, uint64_t epoch, uint32_t culprit, int cause)
{
    if (series->cause != 0 && series->broken_epoch <= epoch)
        return;
    series->broken_epoch = epoch;
    series->culprit = culprit;
    series->cause = cause;
}

int contribution_start(struct contribution *contribution, uint64_t epoch, uint32_t length)
{
    uint8_t *bytes = malloc(MAX(length, 1));

    if (!bytes)
        return refuse(ENOMEM, "no memory for a rank's %u bytes in an all-gather", length);
    contribution_free(contribution);
    *contribution = (struct contribution){epoch, bytes, length, 0};
    return 0;
}

void contribution_free(struct contribution *contribution)
{
    free(contribution->bytes);
    *contribution = (struct contribution){0};
}

bool signal_send(struct peal_group *group, struct series *series, uint32_t rank, struct signal signal,
                 const void *piece, size_t length)
{
    uint8_t bytes[PEAL_COPY_MAX];

    signal.key = series->key;
    signal.epoch = series->epoch;
    signal_encode(&group->wire, signal, bytes);
    if (length > 0)
        memcpy(bytes + SIGNAL_BYTES, piece, length);

    const int64_t ticket = peal_send_copy(group->queue, group->members[rank].control, bytes,
                                          SIGNAL_BYTES + length, (uintptr_t)series, 0);
    series->unfinished_sends += ticket > 0;
    return ticket != -EAGAIN;
}

static int take_piece(struct member *member, struct signal signal, const uint8_t *piece, size_t length)
{
    struct contribution *contribution = &member->contributions[signal.epoch % 2];

    if (signal.value > PEAL_ALLGATHER_MAX)
        return -EPROTO;
    if (contribution->epoch != signal.epoch &&
        contribution_start(contribution, signal.epoch, signal.value) < 0)
        return -ENOMEM;
    if (length > contribution->length - contribution->filled)
        return -EPROTO;
    memcpy(contribution->bytes + contribution->filled, piece, length);
    contribution->filled += (uint32_t)length;
    return 0;
}

static int take_signal(struct peal_group *group, struct member *member, const uint8_t *bytes, size_t length)
{
    struct signal signal;

    if (!signal_decode(&group->wire, &signal, bytes, length) || signal.epoch == 0)
        return -EPROTO;
    if (signal.kind == SIGNAL_PIECE)
        return take_piece(member, signal, bytes + SIGNAL_BYTES, length - SIGNAL_BYTES);

    struct series *series = series_find(group, signal.key);
    if (!series)
        return -ENOMEM;
    if (signal.kind == SIGNAL_ROUND && signal.index < ROUNDS_MAX)
        series->heard[signal.index] = signal.epoch;
    else if (signal.kind == SIGNAL_BROKEN && signal.index < group->ranks && signal.value - 1 < ERRNO_MAX)
        series_break(series, signal.epoch, signal.index, -(int)signal.value);
    else
        return -EPROTO;
    return 0;
}

static void lose(struct peal_group *group, struct member *member, int cause)
{
    if (member->status != 0)
        return;
    member->status = cause == -EPIPE ? -ESHUTDOWN : cause;
    member->lost_ns = clock_now_ns();
    group->lost++;
}

void signals_take(struct peal_group *group, const struct peal_completion *completion)
{
    if (completion->kind == PEAL_SEND) {
        ((struct series *)(uintptr_t)completion->tag)->unfinished_sends--;
        return;
    }

    struct member *member = &group->members[completion->tag];
    if (completion->kind == PEAL_CLOSED)
        lose(group, member, completion->status < 0 ? completion->status : -ECANCELED);
    if (completion->kind != PEAL_MESSAGE)
        return;

    const int result = take_signal(group, member, completion->data, completion->length);
    (void)peal_release(group->queue, completion);
    if (result < 0) {
        lose(group, member, result);
        (void)peal_disconnect(group->runtime, member->control, 0);
    }
}

void signals_take_all(struct peal_group *group, int64_t timeout_ns)
{
    struct peal_completion completions[REAP_BATCH];
    int count;

    /* The last, empty reap flushes the releases, which a direct poller would otherwise not see. */
    for (; (count = peal_reap(group->queue, completions, REAP_BATCH, timeout_ns)) > 0; timeout_ns = 0)
        for (int i = 0; i < count; i++)
            signals_take(group, &completions[i]);
}
