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
    struct ud_source from;
    size_t length;
    uint8_t bytes[];
};

struct ud {
    struct list node;
    struct ud_shape shape;
    struct ud_source self;
    int fd;
    bool is_armed;
    struct fifo arrived;
    uint32_t arrived_count;
    struct flight *taken;
    uint8_t *buffer;
};

struct fabric_counts fabric_counts;
_Atomic bool fabric_holds_repairs, fabric_is_holding, fabric_is_congested;
_Thread_local uint8_t fabric_host = 1;
_Atomic uint8_t fabric_unreachable_host;
struct ud *_Atomic fabric_wiretap;

static CACHE_ALIGNED pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list qps = {&qps, &qps};
static uint32_t last_number;
static _Atomic uint32_t members; /* that hear the group */
static fabric_rule *rule;

void fabric_follow(fabric_rule *new_rule)
{
    pthread_mutex_lock(&lock);
    rule = new_rule;
    pthread_mutex_unlock(&lock);
}

static union ibv_gid own_gid(void)
{
    return (union ibv_gid){.raw = {[10] = 0xff, 0xff, 192, 0, 2, fabric_host}};
}

int fake_membership_join(struct membership *membership, const struct membership_terms *terms)
{
    membership->group = terms->group;
    membership->gid = own_gid();
    membership->mtu = FABRIC_MTU;
    return 0;
}

int fake_ud_open(struct ud **opened, const struct membership *membership, struct ud_shape shape)
{
    struct ud *ud = *opened = malloc(sizeof *ud);

    *ud = (struct ud){.shape = shape,
                      .fd = OK(eventfd(0, EFD_NONBLOCK)),
                      .is_armed = true,
                      .buffer = malloc(shape.send_bytes)};
    pthread_mutex_lock(&lock);
    ud->self.qp_number = ++last_number;
    memcpy(ud->self.gid, membership->gid.raw, sizeof ud->self.gid);
    members += shape.hears_group;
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
    members -= ud->shape.hears_group;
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
    return ud->self.qp_number;
}

int fake_ud_peer_open(const struct ud *ud, struct ud_peer *peer)
{
    (void)ud;
    fabric_counts.handles++;
    if (peer->source.gid[15] != fabric_unreachable_host)
        return 0;
    while (peer->source.gid[15] == fabric_unreachable_host)
        test_sleep(PEAL_MILLISECOND);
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
    flight->from = from->self;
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

    if (is_message)
        ++*(is_multicast ? &fabric_counts.first_sends : &fabric_counts.repairs);
    for (; is_message && !is_multicast && fabric_holds_repairs; fabric_is_holding = true)
        test_sleep(PEAL_MILLISECOND);
}

void fake_ud_send(struct ud *ud, const struct ud_peer *to, size_t length)
{
    struct packet packet = {.kind = ud->buffer[4], .flags = ud->buffer[5]};

    CHECK(length <= MIN(ud->shape.send_bytes, FABRIC_MTU));
    CHECK(ud->buffer[PACKET_FORM_AT] == PACKET_SEALED || packet_decode(&packet, ud->buffer, length));
    count(&packet, !to);
    /* A publisher that is being measured must not share the lock. */
    if (!to && members == 0)
        return;
    pthread_mutex_lock(&lock);
    list_for_each (node, &qps) {
        struct ud *other = container_of(node, struct ud, node);
        if (other != fabric_wiretap &&
            (to ? other->self.qp_number != to->source.qp_number : !other->shape.hears_group))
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
        *datagram = (struct ud_datagram){ud->taken->from, ud->taken->bytes, ud->taken->length};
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

    fake_ud_open(&ud, &(struct membership){.gid = own_gid()},
                 (struct ud_shape){32, FABRIC_MTU, 1024, hears_group, false});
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

bool fabric_receive_raw(struct ud *ud, struct ud_datagram *datagram)
{
    return fake_ud_receive(ud, datagram);
}

void fabric_send_raw(struct ud *ud, const struct ud_source *to, const uint8_t *bytes, size_t length)
{
    memcpy(ud->buffer, bytes, length);
    fake_ud_send(ud, to ? &(struct ud_peer){.source = *to} : NULL, length);
}

void fabric_replay(const struct ud_datagram *datagram)
{
    struct ud forged = {.shape.send_bytes = FABRIC_MTU, .self = datagram->source, .buffer = datagram->bytes};

    fake_ud_send(&forged, NULL, datagram->length);
}
