/* The process that must come to no harm, and the neighbour that it goes on serving. */
#pragma once

#include "tests/faults/shm/victim.h"
#include "tests/support/process/census.h"

struct survivor {
    struct flow_queue flows; /* it listens, and has a stream to the neighbour */
    struct peal_listener *listener;
    struct flow_queue neighbour; /* on a runtime of its own, with a direct poller */
    struct stream to_neighbour;
    struct census at_start;
};

void survivor_open(struct survivor *survivor, struct peal_config config, uint32_t longest);
/* Fails unless it holds what it did before the first victim. */
void survivor_close(struct survivor *survivor);
/* Plays a round with the neighbour, and so takes whatever a victim has sent. */
void survivor_serve(struct survivor *survivor);
/* Starts a victim that suits the survivor. */
struct victim survivor_victim(struct survivor *survivor, struct plan plan);
/* After a victim's end: waits until its channels have gone, and judges the stream if it was the target. */
struct verdict survivor_mourn(struct survivor *survivor, struct victim victim, struct stream *stream);

/* The tests. Each prints its own line. */
void stop_after_each_instruction(enum role role);
void kill_after_each_store(enum role role);
void strike_at_each_system_call(enum role role);
void strike_under_traffic(enum role role);
