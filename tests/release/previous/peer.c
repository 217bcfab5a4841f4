/*
 * One end of a channel on a NIC, in the API of the previous release. It runs on either release's library, and
 * has its peer on standard input and output. A KEY is set only on the present library, and the two ends must
 * then refuse each other.
 *
 * usage: peer previous|present first|second ADDRESS|prepared|group
 *        peer previous|present first|second ADDRESS KEY VALUE
 *        peer previous|present config FILE
 */
#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <peal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PATIENCE_NS (60 * PEAL_SECOND)
#define PEER_TIMEOUT_NS (4 * PEAL_SECOND)

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define OK(call) succeeded(__LINE__, #call, (call))

enum {
    DEPTH = 8,
    MESSAGES = 300, /* the counters wrap within these */
    EXTENT_BYTES = 8192,
    REGION_BYTES = 2 * EXTENT_BYTES,
    NOTE_BYTES = 512,
    RIGHTS = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC,
};

static char **arguments;
static bool is_first;
static struct peal_runtime *runtime;
static struct peal_queue *queue;
static struct peal_channel channel;

static _Noreturn void fail(int line, const char *text)
{
    errx(1, "%s, %s, line %d: %s; the last error: %s", arguments[1], arguments[2], line, text, peal_error());
}

static int64_t succeeded(int line, const char *text, int64_t result)
{
    if (result < 0)
        fail(line, text);
    return result;
}

struct note {
    size_t length;
    char bytes[NOTE_BYTES];
};

/* A note is shorter than PIPE_BUF, and so arrives in one piece. */
static struct note swap(struct note own)
{
    struct note other;

    CHECK(write(STDOUT_FILENO, &own, sizeof own) == sizeof own);
    CHECK(read(STDIN_FILENO, &other, sizeof other) == sizeof other);
    return other;
}

static void meet(void)
{
    swap((struct note){0});
}

static struct peal_completion expect(enum peal_kind kind, int status)
{
    struct peal_completion event;

    CHECK(peal_reap(queue, &event, 1, PATIENCE_NS) == 1);
    if (event.kind != kind || event.status != status)
        errx(1, "%s, %s: got kind %d with status %d, not kind %d with %d", arguments[1], arguments[2],
             event.kind, event.status, kind, status);
    return event;
}

/* Gives the second end the listener's address. */
static struct note listen_if_first(const char *address, const struct peal_channel_options *options)
{
    struct peal_listener *listener;
    struct note bound = {0};

    if (is_first) {
        OK(peal_listen(runtime, address, options, &listener));
        snprintf(bound.bytes, sizeof bound.bytes, "%s", peal_listener_address(listener));
    }
    return swap(bound);
}

static void connect_by_address(const char *address, struct peal_channel_options options)
{
    char heard[PEAL_PRIVATE_MAX];

    options.private_data = is_first ? "listener" : "a client";
    options.private_length = sizeof "listener";

    const struct note bound = listen_if_first(address, &options);
    if (is_first)
        channel = expect(PEAL_ACCEPTED, 0).channel;
    else
        OK(peal_connect(runtime, bound.bytes, &options, &channel));
    CHECK(peal_private_data(runtime, channel, heard, sizeof heard) == sizeof "listener");
    CHECK(strcmp(heard, is_first ? "a client" : "listener") == 0);
}

static void fail_to_connect(const char *address)
{
    const struct peal_channel_options *options = PEAL_CHANNEL_OPTIONS(.queue = queue);
    const struct note bound = listen_if_first(address, options);
    struct peal_completion event;

    if (!is_first) {
        const int result = peal_connect(runtime, bound.bytes, options, &channel);
        CHECK(result == -ECONNREFUSED || result == -EPROTONOSUPPORT || result == -EOPNOTSUPP);
    }
    meet();
    CHECK(peal_reap(queue, &event, 1, 20 * PEAL_MILLISECOND) == 0);
}

static void connect_prepared(struct peal_channel_options options)
{
    struct note endpoint = {0};

    OK(peal_prepare(runtime, &options, &channel));
    endpoint.length = (size_t)OK(peal_endpoint(runtime, channel, endpoint.bytes, PEAL_ENDPOINT_MAX));
    endpoint = swap(endpoint);
    OK(peal_handshake(runtime, channel, endpoint.bytes, endpoint.length));
    meet();
}

static int gather(const void *mine, void *all, size_t length, int64_t timeout_ns, void *context)
{
    struct note card = {length, {0}};

    (void)timeout_ns;
    (void)context;
    CHECK(length <= sizeof card.bytes);
    memcpy(card.bytes, mine, length);
    memcpy((char *)all + !is_first * length, mine, length);
    card = swap(card);
    memcpy((char *)all + is_first * length, card.bytes, length);
    return 0;
}

static void connect_in_group(struct peal_channel_options options)
{
    struct peal_group *group;
    char letters[2];

    OK(peal_group_open(runtime,
                       PEAL_GROUP_OPTIONS(.rank = !is_first, .ranks = 2, .allgather = gather,
                                          .address = "127.0.0.1:0", .channel = &options),
                       &group));
    OK(peal_group_barrier(group, NULL, 0, PATIENCE_NS));
    OK(peal_group_allgather(group, is_first ? "a" : "b", letters, 1, PATIENCE_NS));
    CHECK(memcmp(letters, "ab", 2) == 0);
    channel = expect(is_first ? PEAL_ACCEPTED : PEAL_CONNECTED, 0).channel;
    meet();
}

/* Both ends send more than they have credit for. */
static void exchange_messages(uint64_t count)
{
    for (uint64_t number = 0; number < count; number++)
        OK(peal_send_copy(queue, channel, &number, sizeof number, 0, PEAL_QUIET));
    for (uint64_t number = 0; number < count; number++) {
        const struct peal_completion message = expect(PEAL_MESSAGE, 0);

        CHECK(message.length == sizeof number && memcmp(message.data, &number, sizeof number) == 0);
        OK(peal_release(queue, &message));
    }
    peal_flush(queue);
    meet();
}

static struct peal_remote import_peers(struct note descriptor)
{
    struct peal_remote remote;

    descriptor = swap(descriptor);
    OK(peal_import(runtime, channel, descriptor.bytes, descriptor.length, &remote));
    return remote;
}

static uint8_t pattern_at(size_t offset, bool of_first)
{
    return (uint8_t)(offset % 251 + of_first);
}

/* Each end writes and reads the other's region of two extents, and then adds to it through a grant. */
static void use_the_peers_memory(void)
{
    static _Alignas(4096) uint8_t own[3][EXTENT_BYTES];
    const struct peal_extent extents[] = {{.address = own[2], .length = EXTENT_BYTES},
                                          {.address = own[0], .length = EXTENT_BYTES}};
    struct peal_region target, local, counter;
    struct peal_completion done;
    struct peal_grant grant;
    struct note descriptor = {0};
    void *address, *word;

    OK(peal_region_open(runtime, PEAL_REGION_OPTIONS(.flags = RIGHTS, .extents = extents, .extent_count = 2),
                        &target));
    OK(peal_alloc(runtime, 2 * REGION_BYTES, 0, &address, &local));
    descriptor.length = (size_t)OK(peal_export(runtime, target, descriptor.bytes, sizeof descriptor.bytes));

    const struct peal_remote remote = import_peers(descriptor);
    const struct peal_slice source = peal_slice_of(local, 0, REGION_BYTES);
    const struct peal_op write = {PEAL_WRITE, PEAL_QUIET, .remote = remote, .slices = &source,
                                  .slice_count = 1};
    const struct peal_op notify = {PEAL_WRITE, PEAL_IMMEDIATE, .remote = remote, .immediate = 7};
    uint8_t *bytes = address;
    for (size_t i = 0; i < REGION_BYTES; i++)
        bytes[i] = pattern_at(i, is_first);
    OK(peal_submit(queue, &write, 1, NULL));
    OK(peal_wait(queue, peal_submit(queue, &notify, 1, NULL), NULL, PATIENCE_NS));
    done = expect(PEAL_MESSAGE, 0);
    CHECK(done.flags & PEAL_WRITTEN && done.immediate == 7);
    OK(peal_release(queue, &done));
    for (size_t i = 0; i < REGION_BYTES; i++)
        CHECK(own[i < EXTENT_BYTES ? 2 : 0][i % EXTENT_BYTES] == pattern_at(i, !is_first));
    OK(peal_wait(queue, peal_read(queue, remote, 0, peal_slice_of(local, REGION_BYTES, REGION_BYTES), 0, 0),
                 NULL, PATIENCE_NS));
    CHECK(memcmp(bytes, bytes + REGION_BYTES, REGION_BYTES) == 0);

    OK(peal_alloc(runtime, sizeof(uint64_t), 0, &word, &counter));
    *(uint64_t *)word = 40;
    descriptor.length = (size_t)OK(peal_grant(runtime, peal_slice_of(counter, 0, sizeof(uint64_t)), RIGHTS,
                                              descriptor.bytes, sizeof descriptor.bytes, &grant));
    OK(peal_wait(queue, peal_fetch_add(queue, import_peers(descriptor), 0, 2, 0, 0), &done, PATIENCE_NS));
    meet();
    CHECK(done.value == 40 && *(uint64_t *)word == 42);
}

static int print_config(const char *path)
{
    static char text[PEAL_CONFIG_FILE_MAX];
    struct peal_config config = PEAL_CONFIG_INIT;

    OK(peal_config_load(&config, path));
    OK(peal_config_print(&config, text, sizeof text));
    return fputs(text, stdout) < 0;
}

int main(int count, char **given)
{
    struct peal_config config = {sizeof config, .peer_timeout_ns = PEER_TIMEOUT_NS,
                                 .connect_timeout_ns = PATIENCE_NS, .channel_cap = MESSAGES,
                                 .pool_buffers = 32};

    if (count != 4 && count != 6)
        errx(2, "the usage is at the top of peer.c");
    arguments = given;
    CHECK((dlsym(RTLD_DEFAULT, "peal_shutdown") != NULL) == (strcmp(given[1], "present") == 0));
    if (strcmp(given[2], "config") == 0)
        return print_config(given[3]);

    const bool is_prepared = strcmp(given[3], "prepared") == 0;
    is_first = strcmp(given[2], "first") == 0;
    OK(peal_config_set(&config, "provider", getenv("PEAL_TEST_PROVIDER")));
    OK(peal_config_set(&config, "ack_timeout", "1s"));
    if (count == 6 && strcmp(given[1], "present") == 0)
        OK(peal_config_set(&config, given[4], given[5]));
    OK(peal_open(&config, &runtime));
    OK(peal_queue_open(runtime, NULL, &queue));

    const struct peal_channel_options options = {sizeof options, is_first ? PEAL_SHARED_POOL : 0, queue,
                                                 .receive_depth = DEPTH};
    if (count == 6) {
        fail_to_connect(given[3]);
        peal_close(runtime);
        return 0;
    }
    if (is_prepared)
        connect_prepared(options);
    else if (strcmp(given[3], "group") == 0)
        connect_in_group(options);
    else
        connect_by_address(given[3], options);
    exchange_messages(MESSAGES);
    use_the_peers_memory();

    /* Each end must take the other's heartbeats, and its probes, for signs of life. */
    CHECK(peal_reap(queue, &(struct peal_completion){0}, 1, PEER_TIMEOUT_NS * 5 / 4) == 0);
    meet();
    exchange_messages(2 * DEPTH);

    if (!is_first)
        OK(peal_disconnect(runtime, channel, PATIENCE_NS));
    if (!is_first || !is_prepared)
        expect(PEAL_CLOSED, is_first ? -ESHUTDOWN : 0);
    meet();
    peal_close(runtime);
    return 0;
}
