/* The control side of a channel's rails, which rails.c and lanes.c share. The control thread's. */
#pragma once

#include "runtime/connect/handshake/greeting.h"
#include "runtime/connect/handshake/handshake.h"

enum {
    LANE_FRAME_BYTES = PEAL_ENDPOINT_MAX + 32,
};

/* A lane's life, from its offer until it is destroyed at both ends. */
struct lane {
    struct rail_keeper keeper;
    struct railing *railing;
    struct channel_control *control; /* NULL once it is freed here */
    struct handshake handshake;
    struct endpoint peer;
    uint32_t peer_domain; /* 0 while the rail is free */
    bool has_peers_endpoint;
    bool is_proven;
    bool is_stopped_there;
};

/* The arrays are by domain, less 1. Only the end that dialed pairs and chooses. */
struct railing {
    struct rail_keeper keeper;
    struct channel_control *control;
    struct connect_params *params;
    bool dials;
    uint32_t count;
    uint32_t next_domain; /* of the listener's next connection */
    uint32_t peer_speeds_mbps[RAILS_MAX];
    uint8_t partners[RAILS_MAX];
    uint32_t proven_pairs;        /* a bit for each rail that has ever reached its partner */
    uint32_t failed_pairs;        /* and for each that has failed since partners last changed */
    int64_t failed_ns[RAILS_MAX]; /* when it last failed; 0 once it has worked again */

    /* While the channel has a connection. */
    bool is_open;
    bool pins_channel; /* until its lanes are gone */
    struct session session;
    uint32_t frames_said;
    uint32_t frames_heard;
    uint8_t heard[LANE_FRAME_BYTES];
    size_t heard_bytes;
    struct timer patience; /* of operations that wait for lanes */
    struct timer retry;
    int64_t pause_ns;
    struct timer change; /* to a faster rail, should the last try have failed */
    int64_t change_pause_ns;
    struct lane lanes[RAILS_MAX];
};

static inline const struct domain *railing_domain(const struct railing *railing, uint32_t index)
{
    return &railing->control->runtime->set.domains.all[index + 1];
}

static inline uint32_t railing_speed_mbps(const struct railing *railing, uint32_t index)
{
    return MIN(domain_speed_mbps(railing_domain(railing, index)),
               railing->peer_speeds_mbps[railing->partners[index]]);
}

/* In lanes.c. The channel has a new connection, so the peer has destroyed its earlier lanes. */
void lanes_open(struct railing *railing, enum joining joining);
/* Ends the lanes, and pins the channel until they are freed. */
void lanes_close(struct railing *railing);
/* As the `hear` of struct rail_keeper. */
void lanes_hear(struct channel_control *control, uint32_t word);
/* A rail has reached its partner, or has not. Once all the unproven have failed, they change partners. */
void lanes_note_proof(struct railing *railing, uint32_t index);
void lanes_note_failure(struct railing *railing, uint32_t index);
