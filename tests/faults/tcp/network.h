/*
 * Two hosts, which are network namespaces with nothing in them but loopback and one TUN device. The cable is
 * a thread that carries IP packets between the two devices, so its faults need no queueing discipline.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define NEAR_IP "192.0.2.1"
#define FAR_IP "192.0.2.2"

enum host {
    NEAR,
    FAR,
    HOSTS
};

enum mishap {
    LOSS,
    REPETITION,
    OVERTAKING,
    DAMAGE,
    MISHAPS
};

/* What happens to the packets that each host sends. Any thread may use it. */
extern struct cable {
    _Atomic uint32_t percent[HOSTS][MISHAPS];
    _Atomic uint64_t suffered[MISHAPS];
    _Atomic uint64_t packets;
} cable;

/* Moves to a user namespace if it has to, so call it before any thread starts. False, with errno, if not. */
bool network_is_allowed(void);
/* Makes the hosts, and enters the near one. */
void network_open(void);
/* For this thread, and the threads and processes that it starts from now on. */
void network_enter(enum host host);
/* Starts the cable's thread. Fork first. */
void cable_plug(void);
void cable_set(enum mishap mishap, uint32_t near_percent, uint32_t far_percent);
