/*
 * The gateway: journals each order, answers it, and publishes the trade. All of that runs in handlers on one
 * pinned poller, so it needs no lock and crosses no ring.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../common.h"
#include "messages.h"

enum {
    JOURNAL_ORDERS = 16384,
    MAX_SUBSCRIBERS = 8,
    MAX_TRADERS = 8, /* That may all lag at once, and leave room for the rest. */
    MAX_LAG = 512,   /* Messages that may wait here for one client. */
};

struct gateway {
    struct peal_runtime *runtime;
    struct order *journal;
    uint64_t crash_at;
    struct tick last; /* Its sequence counts the orders. */
    struct peal_channel subscribers[MAX_SUBSCRIBERS];
    size_t subscriber_count;
};

static void unsubscribe(struct gateway *gateway, struct peal_channel channel)
{
    for (size_t i = 0; i < gateway->subscriber_count; i++)
        if (gateway->subscribers[i].id == channel.id)
            gateway->subscribers[i] = gateway->subscribers[--gateway->subscriber_count];
}

/* A subscriber that has stalled is refused with -EAGAIN, and delays nobody. This gateway drops it. */
static void publish(struct gateway *gateway, struct peal_queue *local)
{
    const struct peal_op send = {
        .kind = PEAL_SEND, .flags = PEAL_QUIET, .data = &gateway->last, .length = sizeof gateway->last};
    int64_t results[MAX_SUBSCRIBERS];

    check(peal_multicast(local, &send, gateway->subscribers, gateway->subscriber_count, results));
    for (size_t i = gateway->subscriber_count; i-- > 0;) {
        if (results[i] == -EAGAIN) {
            printf("dropped a stalled subscriber at tick %" PRIu64 "\n", gateway->last.sequence);
            peal_disconnect(gateway->runtime, gateway->subscribers[i], 0);
            unsubscribe(gateway, gateway->subscribers[i]);
        }
    }
}

static void on_order(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct gateway *gateway = context;
    const struct order *order = event->data;

    if (event->kind != PEAL_MESSAGE)
        return;
    if (!order || event->length != sizeof *order || gateway->last.sequence == JOURNAL_ORDERS) {
        peal_disconnect(gateway->runtime, event->channel, PEAL_SECOND);
        return;
    }

    /* The answer leaves once this call has returned. If there is no room for it, the order waits too. */
    const struct answer answer = {order->id};
    if (peal_send_copy(local, event->channel, &answer, sizeof answer, 0, PEAL_QUIET) == -EAGAIN) {
        peal_postpone(local, event);
        return;
    }

    gateway->journal[gateway->last.sequence++] = *order;
    gateway->last.price = order->price;
    if (gateway->last.sequence == gateway->crash_at)
        raise(SIGKILL); /* At the worst moment: the order stands, and its trader does not know. */
    publish(gateway, local);
}

static void on_subscriber(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct gateway *gateway = context;

    if (event->kind == PEAL_CLOSED) {
        unsubscribe(gateway, event->channel);
    } else if (event->kind == PEAL_ACCEPTED) {
        if (gateway->subscriber_count < MAX_SUBSCRIBERS &&
            peal_send_copy(local, event->channel, &gateway->last, sizeof gateway->last, 0, PEAL_QUIET) > 0)
            gateway->subscribers[gateway->subscriber_count++] = event->channel;
        else
            peal_disconnect(gateway->runtime, event->channel, 0);
    }
}

/* A mapped file outlives its process, and takes no system call to write. */
static struct order *create_journal(const char *path)
{
    const size_t bytes = JOURNAL_ORDERS * sizeof(struct order);
    const int fd = open(path, O_RDWR | O_CREAT | O_EXCL, 0600);

    if (fd < 0 || ftruncate(fd, (off_t)bytes) < 0)
        err(1, "%s", path);
    struct order *journal = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (journal == MAP_FAILED)
        err(1, "%s", path);
    close(fd);
    return journal;
}

int main(int argc, char **argv)
{
    if (argc < 4 || argc > 5)
        errx(2, "usage: gateway ORDER_ADDRESS FEED_ADDRESS NEW_JOURNAL [CRASH_AT_ORDER]");
    struct gateway gateway = {.journal = create_journal(argv[3]),
                              .crash_at = argc > 4 ? strtoull(argv[4], NULL, 10) : 0};

    setlinebuf(stdout);
    /* peal pins the poller near the NIC; PEAL_CPUS=3 would choose the core. */
    gateway.runtime = open_runtime(PEAL_CONFIG(.receive_size = MESSAGE_BYTES, .channel_cap = MAX_LAG,
                                               .queue_depth = (MAX_SUBSCRIBERS + MAX_TRADERS) * MAX_LAG));
    check(peal_listen(gateway.runtime, argv[1],
                      PEAL_CHANNEL_OPTIONS(.handler = on_order, .context = &gateway), NULL));
    check(peal_listen(gateway.runtime, argv[2],
                      PEAL_CHANNEL_OPTIONS(.handler = on_subscriber, .context = &gateway), NULL));
    puts("listening");
    pause();
}
