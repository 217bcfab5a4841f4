/* A fabric of one group in this process's memory, under the library's feeds. Any thread. */
#pragma once

#include "verbs/mcast/packet.h"
#include "verbs/mcast/ud.h"

enum {
    FABRIC_MTU = 1024,
};

enum fate {
    FATE_ARRIVES,
    FATE_LOST,
    FATE_DOUBLED,
    FATE_OVERTAKES, /* all that waits in the receive queue */
};

/* Called for each receiver of a packet, under the fabric's lock. */
typedef enum fate fabric_rule(const struct packet *packet, bool is_multicast);

/* With NULL, everything arrives. */
void fabric_follow(fabric_rule *rule);

struct fabric_counts {
    _Atomic uint64_t first_sends; /* of messages, to the group */
    _Atomic uint64_t repairs;
    _Atomic uint64_t answers;
    _Atomic uint64_t handles; /* attempts to make an address handle */
    _Atomic int64_t open_qps;
};

extern struct fabric_counts fabric_counts;
/* While it is set, a thread that sends a repair stands still. */
extern _Atomic bool fabric_holds_repairs;
extern _Atomic bool fabric_is_holding;
/* While it is set, every send queue is full. */
extern _Atomic bool fabric_is_congested;
/* An address handle for this QP fails, after a wait, as for a host that does not answer ARP. */
extern _Atomic uint32_t fabric_unreachable_qp;

/* For a test that plays a member of the group. These are the calls that the library makes. */
struct ud *fabric_open(bool hears_group);
void fabric_close(struct ud *ud);
bool fabric_receive(struct ud *ud, struct packet *packet, struct ud_source *source);
void fabric_send(struct ud *ud, const struct ud_source *to, const struct packet *packet);
