/* Sends a message and prints its echo. Give it rdma://HOST:PORT to use a NIC: nothing else changes. */
#include <peal.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int64_t result)
{
    if (result < 0) {
        fprintf(stderr, "hello: %s\n", peal_error());
        exit(1);
    }
}

/* The server. It runs on the poller, so its answer crosses no ring. */
static void echo(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)context;
    if (event->kind == PEAL_MESSAGE)
        check(peal_send_copy(local, event->channel, event->data, event->length, 0, PEAL_QUIET));
}

int main(int argc, char **argv)
{
    const char *address = argc > 1 ? argv[1] : "shm://hello";
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_channel channel;
    struct peal_completion reply;

    check(peal_open(NULL, &runtime));
    check(peal_listen(runtime, address, PEAL_CHANNEL_OPTIONS(.handler = echo), NULL));

    /* The client. Any number of threads may share the channel, with a queue each. */
    check(peal_queue_open(runtime, NULL, &queue));
    check(peal_connect(runtime, address, PEAL_CHANNEL_OPTIONS(.queue = queue), &channel));
    check(peal_send_copy(queue, channel, "hello, peal", 11, 0, PEAL_QUIET));
    if (peal_reap(queue, &reply, 1, 5 * PEAL_SECOND) != 1 || reply.kind != PEAL_MESSAGE)
        return 1;
    printf("%.*s\n", (int)reply.length, (const char *)reply.data);
    check(peal_release(queue, &reply));

    peal_close(runtime);
    return 0;
}
