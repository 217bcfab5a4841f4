/* A subscriber: follows the market data until its channel ends. Told to stall, it gives no buffer back. */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "../common.h"
#include "messages.h"

int main(int argc, char **argv)
{
    const bool stalls = argc == 3 && strcmp(argv[2], "stall") == 0;
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_channel feed;
    struct peal_completion event;
    uint64_t first = 0;
    uint64_t count = 0;

    if (argc != 2 && !stalls)
        errx(2, "usage: subscriber FEED_ADDRESS [stall]");
    setlinebuf(stdout);
    /* Buffers absorb a burst. One that is to stall has few, so that it shows soon. */
    runtime = open_runtime(PEAL_CONFIG(.receive_size = MESSAGE_BYTES, .receive_depth = stalls ? 16 : 2048));
    check(peal_queue_open(runtime, NULL, &queue));
    check(peal_connect(runtime, argv[1], PEAL_CHANNEL_OPTIONS(.queue = queue), &feed));

    while (check(peal_reap(queue, &event, 1, PEAL_FOREVER)) && event.kind == PEAL_MESSAGE) {
        const struct tick *tick = event.data;

        if (count == 0) {
            first = tick->sequence;
            printf("subscribed at tick %" PRIu64 "\n", first);
        }
        if (tick->sequence != first + count++)
            errx(1, "tick %" PRIu64 " is out of order", tick->sequence);
        if (!stalls)
            check(peal_release(queue, &event));
    }
    printf("%" PRIu64 " ticks without a gap, then: %s\n", count, peal_status_text(event.status));
    peal_close(runtime);
    return 0;
}
