/* What a channel's poller and other threads tell each other, as bits in each other's mailboxes. */
#pragma once

#include "ring/base/compiler.h"

/* From other threads to the poller. channel_take_commands() sets the order of those that arrive together. */
enum command {
    COMMAND_START = 1 << 0,    /* `terms` are filled in */
    COMMAND_SETTLED = 1 << 1,  /* the delay before the first transmission is over */
    COMMAND_UNIMPORT = 1 << 2, /* see `unimports` */
    COMMAND_DRAIN = 1 << 3,
    COMMAND_FAIL = 1 << 4, /* with `commanded_cause`, once what the peer has sent is delivered */
    COMMAND_STOP = 1 << 5,
    COMMAND_GIVE_UP = 1 << 6,   /* wait no longer for the device to flush */
    COMMAND_LAST_WQE = 1 << 7,  /* the failed QP will take no more from the SRQ */
    COMMAND_TELL = 1 << 8,      /* send a credit update now, for the position that goes with it */
    COMMAND_FORFEIT = 1 << 9,   /* give all credits but one back to the peer's pool */
    COMMAND_RECLAIM = 1 << 10,  /* the peer has written that it forfeits credits */
    COMMAND_PROBE = 1 << 11,    /* find out whether the peer's QP is still there */
    COMMAND_SEARCH = 1 << 12,   /* search the SRQ for lost buffers */
    COMMAND_SIGNAL = 1 << 13,   /* get a CQE for the requests that asked for none */
    COMMAND_RESOLVED = 1 << 14, /* the address that was sought is back */
    COMMAND_DETACH = 1 << 15,   /* the lost connection is destroyed: see pollers/resume/outage.c */
    COMMAND_RESUME = 1 << 16,
    COMMAND_INTERRUPT = 1 << 17,
    COMMAND_RAILS = 1 << 18,   /* a lane has stopped at both ends, or none is worth waiting for any more */
    COMMAND_MOVE = 1 << 19,    /* to `commanded_destination`: see pollers/move/pause.c */
    COMMAND_PAUSE = 1 << 20,   /* the peer is moving: finish what is in flight, and then cut the connection */
    COMMAND_REST = 1 << 21,    /* finish what is in flight, so that the peer can cut the connection */
    COMMAND_FENCING = 1 << 22, /* the connection is destroyed, and the provider's fence() has yet to hold */
    COMMAND_FINISH = 1 << 23,  /* the connection is destroyed. No command may follow this */
};

/* From the poller to the control thread, in channel_control_take_events(). */
enum control_event {
    CONTROL_UNIMPORTED = 1 << 0, /* see `unimported` */
    CONTROL_DRAINING = 1 << 1,
    CONTROL_STOPPED = 1 << 2,
    CONTROL_DRAINED = 1 << 3,
    CONTROL_RELEASED = 1 << 4, /* no poller or queue will touch the channel again */
    CONTROL_SETTLING = 1 << 5,
    CONTROL_CONFIRMING = 1 << 6, /* told to stop, the channel drains briefly for want of a CQE */
    CONTROL_RESOLVE = 1 << 7,    /* make an address handle: see destinations.h */
    CONTROL_RESUMED = 1 << 8,
    CONTROL_INTERRUPTED = 1 << 9,
    CONTROL_FLUSHED = 1 << 10,
    CONTROL_DETACHED = 1 << 11,
    CONTROL_AGAIN = 1 << 12,     /* from the runtime to itself: handle the events that were put off */
    CONTROL_TEND = 1 << 13,      /* call the provider's tend() */
    CONTROL_AT_REST = 1 << 14,   /* it is to move or to rest, and has nothing in flight */
    CONTROL_STAYING = 1 << 15,   /* its connection cannot get to the new poller */
    CONTROL_INTRODUCE = 1 << 16, /* from the runtime to itself: call the provider's introduce() */
};
