/*
 * The publisher's end of a feed on mcast://. The publishing thread multicasts each message on a QP that is
 * its alone. The feed's own thread does all else, and outlives the feed for as long as subscribers ask.
 */
#include <stdio.h>

#include "runtime/feed/feeds.h"
#include "runtime/feed/mcast.h"
#include "runtime/feed/repair.h"
#include "verbs/base/error.h"
#include "verbs/net/socket.h"
#include "verbs/os/pages.h"
#include "verbs/os/random.h"
#include "verbs/os/thread.h"

enum {
    DATA_DEPTH = 512,
};

_Static_assert((int)FEED_HISTORY_MAX == (int)PACKET_HISTORY_MAX, "subscribers take any history");

struct sender {
    /* The publishing thread's. */
    struct ud *data;
    struct broadcast_cursor unsent;
    struct packet feed;
    struct seal seal;

    CACHE_ALIGNED struct repairer repairer;
    struct peal_runtime *runtime;
    struct membership membership;
    size_t ring_bytes;
    int claim_fd; /* a socket whose name keeps this host's other publishers from the address */
    pthread_t thread;
    struct list node; /* in the runtime's `senders`, under its lock */
    struct mailbox_message finished;
};

/* A message that the send queue has no room for is as good as lost on the wire, and is asked for. */
void sender_send(struct sender *sender, uint64_t number)
{
    uint8_t *buffer = ud_send_buffer(sender->data);

    if (unlikely(!buffer))
        return;
    broadcast_seek(&sender->unsent, number);
    ud_send(sender->data, NULL,
            seal_packet(&sender->seal, buffer, message_packet_fill(buffer, &sender->feed, &sender->unsent)));
}

uint32_t sender_count_subscribers(const struct sender *sender)
{
    return load_relaxed(&sender->repairer.askers.subscriber_count);
}

static void release_parts(struct sender *sender)
{
    ud_close(sender->data);
    ud_close(sender->repairer.ud);
    membership_leave(&sender->membership);
    pages_free(sender->unsent.ring, sender->ring_bytes);
}

static void *run(void *argument)
{
    struct sender *sender = argument;

    repairer_run(&sender->repairer);
    release_parts(sender);
    mailbox_post(&sender->runtime->loop.mailbox, &sender->finished);
    return NULL;
}

static void reap(struct mailbox_message *message)
{
    struct sender *sender = container_of(message, struct sender, finished);

    pthread_join(sender->thread, NULL);
    runtime_lock(sender->runtime);
    list_remove(&sender->node);
    runtime_unlock(sender->runtime);
    pages_free(sender, sizeof *sender);
}

void sender_end(struct sender *sender)
{
    socket_close(sender->claim_fd);
    /* ENDING: the last message is in the ring. Pairs with repairer_run(). */
    store_release(&sender->repairer.is_ending, true);
}

void senders_free_all(struct peal_runtime *runtime)
{
    list_for_each (node, &runtime->senders)
        reap(&container_of(node, struct sender, node)->finished);
}

static int claim_address(struct sender *sender, const struct sockaddr_in *group)
{
    char name[sizeof "ffffffff:65535"];

    snprintf(name, sizeof name, "%08x:%u", ntohl(group->sin_addr.s_addr), ntohs(group->sin_port));

    const struct socket_address address = socket_abstract_address("peal/mcast/%s", name);
    const int fd = socket_listen(&address, SOCK_SEQPACKET);
    if (fd < 0)
        return fd == -EADDRINUSE ? refuse(EADDRINUSE, "it has a publisher already")
                                 : refuse_errno("cannot make the feed's socket");
    sender->claim_fd = fd;
    return 0;
}

static int open_parts(struct sender *sender, const struct membership_terms *terms, struct feed_shape shape)
{
    const struct peal_runtime *runtime = sender->runtime;
    const struct peal_config *config = &runtime->config;
    struct repairer *repairer = &sender->repairer;
    const uint32_t bytes =
        mcast_overhead(runtime) + MAX(shape.message_size, PACKET_CONTROL_BYTES - PACKET_HEADER_BYTES);
    const struct ud_shape repairs = {REPAIR_DEPTH, bytes, REPAIR_DEPTH, .has_events = true};
    int result;

    if ((result = claim_address(sender, &terms->group)) < 0 ||
        (result = membership_join(&sender->membership, terms)) < 0 ||
        (result = mcast_check_mtu(runtime, &sender->membership, shape.message_size)) < 0 ||
        (result = ud_open(&sender->data, &sender->membership,
                          (struct ud_shape){DATA_DEPTH, .send_bytes = bytes})) < 0 ||
        (result = ud_open(&repairer->ud, &sender->membership, repairs)) < 0 ||
        (result = seal_make(&sender->seal, runtime->secret, &sender->membership, sender->data)) < 0 ||
        (result = seal_make(&repairer->seal, runtime->secret, &sender->membership, repairer->ud)) < 0)
        return result;
    sender->ring_bytes = broadcast_bytes(shape.history, shape.message_size);

    struct broadcast *ring = pages_alloc(sender->ring_bytes, "a feed's history");
    if (!ring)
        return -ENOMEM;
    repairer->start = sender->unsent = broadcast_open(ring, shape.history, shape.message_size);
    repairer->feed = sender->feed = (struct packet){.port = ntohs(terms->group.sin_port),
                                                    .run = random_u64(),
                                                    .history = shape.history,
                                                    .message_size = shape.message_size,
                                                    .data_qp = ud_number(sender->data)};
    repairer->membership = &sender->membership;
    repairer->askers.ud = repairer->ud;
    repairer->askers.places = config->max_channels;
    repairer->askers.patience = mcast_patience(config->peer_timeout_ns);
    repairer->linger_ns = config->close_timeout_ns;
    return 0;
}

/* It shares the control thread's CPUs, and not those of the caller, which may be pinned. */
static int start_thread(struct sender *sender)
{
    cpu_set_t cpus;
    int result = -ENOSYS;

    if (pthread_getaffinity_np(sender->runtime->loop.thread, sizeof cpus, &cpus) == 0)
        result = thread_start(&sender->thread, "peal-feed", &cpus, run, sender);
    if (result == -EPERM || result == -ENOSYS || result == -EINVAL)
        result = thread_start(&sender->thread, "peal-feed", NULL, run, sender);
    return result;
}

int sender_open(struct sender **opened, struct peal_runtime *runtime, const char *text,
                struct feed_shape shape, struct broadcast_cursor *writer)
{
    struct membership_terms terms;
    int result = mcast_terms_read(&terms, runtime, text, runtime->config.connect_timeout_ns);

    if (result < 0)
        return result;

    struct sender *sender = pages_alloc(sizeof *sender, "a feed");
    if (!sender)
        return -ENOMEM;
    sender->runtime = runtime;
    sender->claim_fd = -1;
    sender->finished.run = reap;
    if ((result = open_parts(sender, &terms, shape)) < 0 || (result = start_thread(sender)) < 0) {
        socket_close(sender->claim_fd);
        release_parts(sender);
        pages_free(sender, sizeof *sender);
        return result;
    }
    runtime_lock(runtime);
    list_append(&runtime->senders, &sender->node);
    runtime_unlock(runtime);
    *writer = sender->unsent;
    *opened = sender;
    return 0;
}
