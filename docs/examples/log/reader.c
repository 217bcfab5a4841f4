/*
 * A reader: prints a replica's log, committed or not. The read is one-sided, so it can race with a leader's
 * write: the checksums say where the sound entries end.
 */
#include <stdio.h>

#include "../common.h"
#include "log.h"

int main(int argc, char **argv)
{
    static struct log copy;
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_region region;
    struct peal_channel replica;
    struct peal_completion descriptor;
    struct peal_remote remote;

    if (argc != 2)
        errx(2, "usage: reader ADDRESS");
    runtime = open_runtime(NULL);
    check(peal_queue_open(runtime, NULL, &queue));
    check(peal_register(runtime, &copy, sizeof copy, 0, &region));
    check(peal_connect(runtime, argv[1], PEAL_CHANNEL_OPTIONS(.queue = queue), &replica));

    if (peal_reap(queue, &descriptor, 1, 60 * PEAL_SECOND) != 1 || descriptor.kind != PEAL_MESSAGE)
        errx(1, "%s sent no descriptor", argv[1]);
    check(peal_import(runtime, replica, descriptor.data, descriptor.length, &remote));
    const struct peal_slice all = peal_slice_of(region, 0, sizeof copy);
    check(peal_wait(queue, peal_read(queue, remote, 0, all, 0, 0), NULL, PEAL_FOREVER));

    for (uint32_t i = 0, length = length_of(&copy); i < length; i++) {
        const struct entry *entry = &copy.entries[i];
        printf("%u (term %u) %.*s\n", i + 1, entry->header.term, (int)entry->header.length, entry->text);
    }
    peal_close(runtime);
    return 0;
}
