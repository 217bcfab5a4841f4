/*
 * The gateway: journals each order, answers it, and publishes the trade. All of that runs in handlers on one
 * pinned poller, so it needs no lock and crosses no ring.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../common.h"
#include "messages.h"

enum {
    JOURNAL_ORDERS = 16384,
    MAX_TRADERS = 8, /* That may all lag at once, and leave room for the rest. */
    MAX_LAG = 512,   /* Messages that may wait here for one client. */
};

struct gateway {
    struct peal_runtime *runtime;
    struct order *journal;
    uint64_t crash_at;
    uint64_t order_count;
    struct peal_feed *prices;
};

static void on_order(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct gateway *gateway = context;
    const struct order *order = event->data;

    if (event->kind != PEAL_MESSAGE)
        return;
    if (!order || event->length != sizeof *order || gateway->order_count == JOURNAL_ORDERS) {
        peal_disconnect(gateway->runtime, event->channel, PEAL_SECOND);
        return;
    }

    /* The answer leaves once this call has returned. If there is no room for it, the order waits too. */
    const struct answer answer = {order->id};
    if (peal_send_copy(local, event->channel, &answer, sizeof answer, 0, PEAL_QUIET) == -EAGAIN) {
        peal_postpone(local, event);
        return;
    }

    gateway->journal[gateway->order_count++] = *order;
    if (gateway->order_count == gateway->crash_at)
        raise(SIGKILL); /* At the worst moment: the order stands, and its trader does not know. */

    /* One write, however many subscribe, and none of them can hold it up. */
    const struct tick tick = {order->price, order->quantity};
    check(peal_publish(gateway->prices, &tick, sizeof tick));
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
                                               .queue_depth = 2 * MAX_TRADERS * MAX_LAG));
    check(peal_feed_open(gateway.runtime, argv[2], PEAL_FEED_OPTIONS(.message_size = sizeof(struct tick)),
                         &gateway.prices));
    check(peal_listen(gateway.runtime, argv[1],
                      PEAL_CHANNEL_OPTIONS(.handler = on_order, .context = &gateway), NULL));
    puts("listening");
    pause();
}
