/* Where a scene is played: our runtime, and a peer's that echoes every message. */
#pragma once

#include "tests/faults/resources/inject.h"
#include "tests/support/pair.h"

struct stage {
    struct peal_runtime *runtime, *peer;
    struct peal_queue *queue;
    struct peal_listener *listener; /* the peer's */
    struct peal_channel channel;
    uint32_t channel_flags;                /* of both ends */
    uint32_t ring_pollers, direct_pollers; /* of our runtime; by default one ring poller */
};

extern struct stage stage;

/* Small, so that it opens quickly. */
struct peal_config stage_config(void);
struct peal_channel_options stage_our_options(void);
struct peal_channel_options stage_peer_options(void);

/* Each of these does the one before it too. */
void stage_open(void);
void stage_open_peer(enum side side);
void stage_listen(void);
void stage_connect(void);

/* Closes whatever is open. */
void stage_close(void);

/* peal_error(), kept across calls that clean up. */
struct message {
    char text[512];
};

struct message message_save(void);

/*
 * Sends a message on the channel, and checks its echo. Returns 0, or else the status with which the channel
 * closed, whose text becomes the thread's message.
 */
int stage_echo(void);
/* Writes a pattern to the remote and reads it back, through `local`. */
void stage_write_and_read(struct peal_remote remote, struct memory local);
