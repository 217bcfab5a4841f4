/*
 * Sends a message and prints its echo. Give it rdma://HOST:PORT to use a NIC: nothing else changes.
 * It is both server and client, unless a second argument names one.
 */
#include <errno.h>
#include <peal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
    if (event->kind == PEAL_MESSAGE &&
        peal_send_copy(local, event->channel, event->data, event->length, 0, PEAL_QUIET) == -EAGAIN)
        peal_postpone(local, event); /* Its client lags: the message comes again when there is room. */
}

/* The client. Any number of threads may share the channel, with a queue each. */
static void greet(struct peal_runtime *runtime, const char *address)
{
    struct peal_queue *queue;
    struct peal_channel channel;
    struct peal_completion reply;

    check(peal_queue_open(runtime, NULL, &queue));
    check(peal_connect(runtime, address, PEAL_CHANNEL_OPTIONS(.queue = queue), &channel));
    check(peal_send_copy(queue, channel, "hello, peal", 11, 0, PEAL_QUIET));
    if (peal_reap(queue, &reply, 1, 60 * PEAL_SECOND) != 1 || reply.kind != PEAL_MESSAGE) {
        fprintf(stderr, "hello: no echo from %s\n", address);
        exit(1);
    }
    printf("%.*s\n", (int)reply.length, (const char *)reply.data);
    check(peal_release(queue, &reply));
}

int main(int argc, char **argv)
{
    const char *address = argc > 1 ? argv[1] : "shm://hello";
    const char *role = argc > 2 ? argv[2] : "both";
    struct peal_config config = PEAL_CONFIG_INIT;
    struct peal_runtime *runtime;

    if (argc > 2 && strcmp(role, "server") != 0 && strcmp(role, "client") != 0) {
        fputs("usage: hello [ADDRESS [server|client]]\n", stderr);
        return 2;
    }
    check(peal_config_load_env(&config)); /* Optional: lets PEAL_DEVICE and the like override the defaults. */
    check(peal_open(&config, &runtime));
    /* A client is refused at once if it tries to send more than the echo can copy. */
    if (strcmp(role, "client") != 0)
        check(peal_listen(runtime, address,
                          PEAL_CHANNEL_OPTIONS(.handler = echo, .receive_size = PEAL_COPY_MAX), NULL));
    if (strcmp(role, "server") == 0) {
        fprintf(stderr, "listening on %s\n", address);
        pause();
    } else {
        greet(runtime, address);
    }
    peal_close(runtime);
    return 0;
}
