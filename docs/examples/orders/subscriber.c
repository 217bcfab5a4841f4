/* A subscriber: follows the prices until their feed ends. Told to stall, it does so until SIGUSR1. */
#include <inttypes.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "../common.h"
#include "messages.h"

int main(int argc, char **argv)
{
    const bool stalls = argc == 3 && strcmp(argv[2], "stall") == 0;
    struct peal_queue *queue;
    struct peal_channel prices;
    struct peal_completion event;
    struct tick last = {0};
    uint64_t count = 0;
    sigset_t resume;

    if (argc != 2 && !stalls)
        errx(2, "usage: subscriber FEED_ADDRESS [stall]");
    setlinebuf(stdout);
    sigemptyset(&resume);
    sigaddset(&resume, SIGUSR1);
    sigprocmask(SIG_BLOCK, &resume, NULL);

    struct peal_runtime *runtime = open_runtime(NULL);
    check(peal_queue_open(runtime, NULL, &queue));
    check(peal_subscribe(runtime, argv[1], PEAL_SUBSCRIPTION_OPTIONS(.queue = queue), &prices));
    puts("subscribed");
    if (stalls) {
        sigwait(&resume, &(int){0});
        check(peal_skip(queue, prices)); /* Old prices are worth nothing. */
    }

    while (check(peal_reap(queue, &event, 1, PEAL_FOREVER)) && event.kind != PEAL_CLOSED) {
        if (event.kind == PEAL_MISSED) {
            printf("missed ticks %" PRIu64 " to %" PRIu64 "\n", event.number,
                   event.number + event.length - 1);
            continue;
        }
        if (event.length != sizeof last)
            errx(1, "message %" PRIu64 " is not a tick", event.number);
        memcpy(&last, event.data, sizeof last);
        count++;
        check(peal_release(queue, &event));
    }
    printf("got %" PRIu64 " of %" PRIu64 " ticks, the last at %" PRId64 ", then: %s\n", count, event.position,
           last.price, peal_status_text(event.status));
    peal_close(runtime);
    return 0;
}
