// The first example in C++17, which has no compound literals: options are zeroed and given their size.
#include <peal.h>

#include <cstdio>

static void echo(peal_queue *local, const peal_completion *event, void *)
{
    if (event->kind == PEAL_MESSAGE)
        peal_send_copy(local, event->channel, event->data, event->length, 0, PEAL_QUIET);
}

int main(int, char **argv)
{
    peal_runtime *runtime;
    peal_channel channel;
    peal_completion reply;

    peal_config config{};
    config.size = sizeof config;
    config.provider = PEAL_PROVIDER_SHM;
    config.connect_timeout_ns = 20 * PEAL_SECOND;

    peal_channel_options server{};
    server.size = sizeof server;
    peal_channel_options client = server;
    server.handler = echo;

    if (peal_open(&config, &runtime) < 0 || peal_listen(runtime, argv[1], &server, nullptr) < 0 ||
        peal_queue_open(runtime, nullptr, &client.queue) < 0 ||
        peal_connect(runtime, argv[1], &client, &channel) < 0 ||
        peal_send_copy(client.queue, channel, "hello, peal", 11, 0, PEAL_QUIET) < 0 ||
        peal_reap(client.queue, &reply, 1, 20 * PEAL_SECOND) != 1) {
        std::fprintf(stderr, "hello: %s\n", peal_error());
        return 1;
    }
    std::printf("%.*s\n", static_cast<int>(reply.length), static_cast<const char *>(reply.data));
    peal_close(runtime);
}
