/* The host's side of an NVMe over Fabrics controller, with a window for each command's data. One thread. */
#pragma once

#include "docs/examples/nvme/nvme.h"
#include "tests/support/end.h"

enum {
    NAMESPACE = 1,
    ADMIN_QUEUE = 0,
    QUEUES = 3, /* the admin queue, and then those for I/O */
    SLOTS = 17, /* the last is for the host's own commands */
    SLOT_BYTES = 32768,
};

/* One command at a time, with its buffer. Its place in `slots` is the command's identifier. */
struct slot {
    struct nvme_command command;
    struct nvme_completion answer;
    uint8_t *bytes;
    uint16_t queue;
    bool is_busy; /* until the answer is in, and the window is closed. It stays set if the queue is lost */
};

struct host {
    struct end end; /* with no channel */
    const char *address;
    const char *subsystem;
    struct memory buffers;
    struct peal_channel channels[QUEUES]; /* 0 once closed */
    struct peal_window windows[QUEUES][SLOTS];
    struct slot slots[SLOTS];
    uint32_t block_shift;
    uint64_t blocks;
    uint64_t closed_by_target; /* windows */
    uint64_t closed_by_host;
};

void host_open(struct host *host, const char *address, const char *subsystem);
/* Makes a new controller, enables it and connects its I/O queues. */
void host_connect(struct host *host);
bool host_is_connected(const struct host *host);
/* Drops the I/O queues with their commands, and disables the controller unless that is lost already. */
void host_disconnect(struct host *host);

/*
 * Opens a window on the first `length` bytes of the slot's buffer, and sends its command. `sgl_type` says
 * whether the target is to close the window.
 */
void host_start(struct host *host, struct slot *slot, uint32_t length, enum nvme_sgl_type sgl_type);
/* Sends the slot's command again as it is, so with the key of a window that has been closed. */
void host_repeat(struct host *host, struct slot *slot);
/* Waits for one completion. Returns the slot whose command that has finished, or NULL. */
struct slot *host_step(struct host *host);
