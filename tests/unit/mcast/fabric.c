/* Stands in for verbs/mcast/ud.c and membership.c. Like a NIC, it drops what finds no receive posted. */
#include "tests/unit/mcast/fabric.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "ring/base/list.h"
#include "tests/support/check.h"

#define STANDS_IN(name) __typeof__(name) fake_##name __asm__("__wrap_" #name)

STANDS_IN(membership_join);
STANDS_IN(ud_open);
STANDS_IN(ud_close);
STANDS_IN(ud_number);
STANDS_IN(ud_peer_open);
STANDS_IN(ud_send_buffer);
STANDS_IN(ud_send);
STANDS_IN(ud_receive);
STANDS_IN(ud_fd);
STANDS_IN(ud_rearm);

struct flight {
    struct fifo_node node;
    uint32_t from;
    size_t length;
    uint8_t bytes[];
};

struct ud {
    struct list node;
    struct ud_shape shape;
    uint32_t number;
    int fd;
    bool is_armed;
    struct fifo arrived;
    uint32_t arrived_count;
    struct flight *taken;
    uint8_t *buffer;
};

struct fabric_counts fabric_counts;
_Atomic bool fabric_holds_repairs, fabric_is_holding, fabric_is_congested;
_Atomic uint32_t fabric_unreachable_qp;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list qps = {&qps, &qps};
static uint32_t last_number;
static fabric_rule *rule;

void fabric_follow(fabric_rule *new_rule)
{
    pthread_mutex_lock(&lock);
    rule = new_rule;
    pthread_mutex_unlock(&lock);
}

int fake_membership_join(struct membership *membership, const struct membership_terms *terms)
{
    (void)terms;
    membership->mtu = FABRIC_MTU;
    return 0;
}

int fake_ud_open(struct ud **opened, const struct membership *membership, struct ud_shape shape)
{
    struct ud *ud = *opened = malloc(sizeof *ud);

    (void)membership;
    *ud = (struct ud){.shape = shape,
                      .fd = OK(eventfd(0, EFD_NONBLOCK)),
                      .is_armed = true,
                      .buffer = malloc(shape.send_bytes)};
    pthread_mutex_lock(&lock);
    ud->number = ++last_number;
    list_append(&qps, &ud->node);
    pthread_mutex_unlock(&lock);
    fabric_counts.open_qps++;
    return 0;
}

void fake_ud_close(struct ud *ud)
{
    if (!ud)
        return;
    pthread_mutex_lock(&lock);
    list_remove(&ud->node);
    pthread_mutex_unlock(&lock);
    for (struct fifo_node *node; (node = fifo_pop(&ud->arrived));)
        free(node);
    close(ud->fd);
    free(ud->taken);
    free(ud->buffer);
    free(ud);
    fabric_counts.open_qps--;
}

uint32_t fake_ud_number(const struct ud *ud)
{
    return ud->number;
}

int fake_ud_peer_open(const struct ud *ud, struct ud_peer *peer)
{
    (void)ud;
    fabric_counts.handles++;
    if (peer->source.qp_number != fabric_unreachable_qp)
        return 0;
    test_sleep(20 * PEAL_MILLISECOND);
    return -ETIMEDOUT;
}

uint8_t *fake_ud_send_buffer(struct ud *ud)
{
    return fabric_is_congested ? NULL : ud->buffer;
}

static void land(struct ud *to, const struct ud *from, size_t length, bool overtakes)
{
    if (to->arrived_count == to->shape.receive_depth)
        return;

    struct flight *flight = malloc(sizeof *flight + length);
    flight->from = from->number;
    flight->length = length;
    memcpy(flight->bytes, from->buffer, length);
    (overtakes ? fifo_push_first : fifo_push)(&to->arrived, &flight->node);
    to->arrived_count++;
    if (to->is_armed)
        OK(eventfd_write(to->fd, 1));
    to->is_armed = false;
}

static void count(const struct packet *packet, bool is_multicast)
{
    const bool is_message = packet->kind == PACKET_MESSAGE;

    fabric_counts.first_sends += is_message && is_multicast;
    fabric_counts.repairs += is_message && !is_multicast;
    fabric_counts.answers += packet->kind == PACKET_ANSWER;
    for (; is_message && !is_multicast && fabric_holds_repairs; fabric_is_holding = true)
        test_sleep(PEAL_MILLISECOND);
}

void fake_ud_send(struct ud *ud, const struct ud_peer *to, size_t length)
{
    struct packet packet;

    CHECK(length <= MIN(ud->shape.send_bytes, FABRIC_MTU) && packet_decode(&packet, ud->buffer, length));
    count(&packet, !to);
    pthread_mutex_lock(&lock);
    list_for_each (node, &qps) {
        struct ud *other = container_of(node, struct ud, node);
        if (to ? other->number != to->source.qp_number : !other->shape.hears_group)
            continue;

        const enum fate fate = rule ? rule(&packet, !to) : FATE_ARRIVES;
        if (fate != FATE_LOST)
            land(other, ud, length, fate == FATE_OVERTAKES);
        if (fate == FATE_DOUBLED)
            land(other, ud, length, false);
    }
    pthread_mutex_unlock(&lock);
}

bool fake_ud_receive(struct ud *ud, struct ud_datagram *datagram)
{
    free(ud->taken);
    pthread_mutex_lock(&lock);
    ud->taken = (struct flight *)(void *)fifo_pop(&ud->arrived);
    ud->arrived_count -= ud->taken != NULL;
    pthread_mutex_unlock(&lock);
    if (ud->taken)
        *datagram = (struct ud_datagram){{.qp_number = ud->taken->from}, ud->taken->bytes, ud->taken->length};
    return ud->taken;
}

int fake_ud_fd(const struct ud *ud)
{
    return ud->fd;
}

void fake_ud_rearm(struct ud *ud)
{
    eventfd_t events;

    pthread_mutex_lock(&lock);
    ud->is_armed |= eventfd_read(ud->fd, &events) == 0;
    pthread_mutex_unlock(&lock);
}

struct ud *fabric_open(bool hears_group)
{
    struct ud *ud;

    fake_ud_open(&ud, NULL, (struct ud_shape){32, FABRIC_MTU, 32, hears_group, false});
    return ud;
}

void fabric_close(struct ud *ud)
{
    fake_ud_close(ud);
}

bool fabric_receive(struct ud *ud, struct packet *packet, struct ud_source *source)
{
    struct ud_datagram datagram;

    if (!fake_ud_receive(ud, &datagram))
        return false;
    *source = datagram.source;
    return packet_decode(packet, datagram.bytes, datagram.length);
}

void fabric_send(struct ud *ud, const struct ud_source *to, const struct packet *packet)
{
    memset(ud->buffer, 0xee, FABRIC_MTU);
    fake_ud_send(ud, to ? &(struct ud_peer){.source = *to} : NULL, packet_encode(packet, ud->buffer));
}
