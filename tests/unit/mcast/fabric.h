/* A fabric of one group in this process's memory, under the library's feeds. Any thread. */
#pragma once

#include "verbs/mcast/packet.h"
#include "verbs/mcast/seal.h"

enum {
    FABRIC_MTU = 1024,
};

enum fate {
    FATE_ARRIVES,
    FATE_LOST,
    FATE_DOUBLED,
    FATE_OVERTAKES, /* all that waits in the receive queue */
};

/* Called for each receiver of a packet, under the fabric's lock. Of a sealed one it gets the clear fields. */
typedef enum fate fabric_rule(const struct packet *packet, bool is_multicast);

/* With NULL, everything arrives. */
void fabric_follow(fabric_rule *rule);

struct fabric_counts {
    _Atomic uint64_t first_sends; /* of messages, to the group */
    CACHE_ALIGNED _Atomic uint64_t repairs;
    _Atomic uint64_t handles; /* attempts to make an address handle */
    _Atomic int64_t open_qps;
};

extern struct fabric_counts fabric_counts;
/* While it is set, a thread that sends a repair stands still. */
extern _Atomic bool fabric_holds_repairs;
extern _Atomic bool fabric_is_holding;
/* While it is set, every send queue is full. */
extern _Atomic bool fabric_is_congested;
/* The host of whatever this thread opens or joins next. Host N has the address 192.0.2.N, and the default
 * is 1. */
extern _Thread_local uint8_t fabric_host;
/* An address handle for this host is not made for as long as it is named here, and then fails. */
extern _Atomic uint8_t fabric_unreachable_host;
/* While it is set, this QP also gets every packet that is sent to another. */
extern struct ud *_Atomic fabric_wiretap;

/* For a test that plays a member of the group. These are the calls that the library makes. */
struct ud *fabric_open(bool hears_group);
void fabric_close(struct ud *ud);
bool fabric_receive(struct ud *ud, struct packet *packet, struct ud_source *source);
void fabric_send(struct ud *ud, const struct ud_source *to, const struct packet *packet);
/* The same, for bytes as they cross the fabric. */
bool fabric_receive_raw(struct ud *ud, struct ud_datagram *datagram);
void fabric_send_raw(struct ud *ud, const struct ud_source *to, const uint8_t *bytes, size_t length);
/* Sends a recording to the group from its first source, as a host that can send raw packets could. */
void fabric_replay(const struct ud_datagram *datagram);
