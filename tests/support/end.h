/*
 * One end of a channel: a runtime and a queue, with memory and patient waits, on the calling thread.
 *
 * PEAL_TEST_PROVIDER (shm by default) and PEAL_TEST_DEVICE choose what carries it.
 */
#pragma once

#include "tests/support/check.h"
#include "tests/support/pattern.h"

#include <errno.h>

#define REMOTE_ALL (PEAL_REMOTE_READ | PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC)

enum {
    LONG_DESCRIPTOR_BYTES = 8192
};

struct end {
    struct peal_runtime *runtime;
    struct peal_queue *queue; /* a test that closes it sets this to NULL */
    struct peal_channel channel;
    uint32_t poller; /* its direct poller, or 0 */
    struct end *peer;
};

struct memory {
    uint8_t *bytes;
    struct peal_region region;
    size_t length;
};

enum peal_provider test_provider(void);
/* Whether the runtime has a device, and so domains, MRs and rdma:// addresses. */
bool test_on_nic(void);
/* Whether PEAL_TEST_QP_TYPE is dc. Every runtime then has that qp_type. */
bool test_is_dc(void);
/* Whether each channel is a reliable connection of the device's, which carries out all of its operations. */
bool test_on_rc(void);
/* Adds the size, and the provider and device under test. */
struct peal_config test_config(struct peal_config config);
/* To listen on: PEAL_TEST_ADDRESS, a shm name that no other process has, or any free port on loopback. */
const char *test_address(void);

/* These open a runtime on the provider under test. The arguments are fields of struct peal_config. */
#define RUNTIME(...) test_runtime((struct peal_config){__VA_ARGS__})
struct peal_runtime *test_runtime(struct peal_config config);
/* With a default queue, and no channel yet. */
#define END(...) end_open((struct peal_config){__VA_ARGS__})
struct end end_open(struct peal_config config);

/* Connects two prepared channels. */
void end_handshake(struct end *a, struct end *b);

/* Flushes the queues of an end and its peer, and steps their pollers once if they are direct. */
void end_step(struct end *end);
/* Keeps stepping for a while. */
void end_idle(struct end *end, int64_t duration_ns);

/* These waits flush and step both ends, and fail after PATIENCE_NS. */

/* Reaps the next completion, whatever it is. */
#define NEXT(end) end_next(__FILE__, __LINE__, (end))
/* Reaps the next completion, which must have this kind and status. */
#define EXPECT(end, kind, status) end_expect(__FILE__, __LINE__, (end), (kind), (status))
/* Waits for the ticket that a submitting call gave, whatever its status. */
#define WAIT(end, call) end_wait(__FILE__, __LINE__, (end), OK(call))
/* The same, and the operation must succeed. */
#define DONE(end, call) end_done(__FILE__, __LINE__, (end), OK(call))
/* Nothing may come for GLANCE_NS. */
#define EXPECT_NOTHING(end) end_expect_nothing(__FILE__, __LINE__, (end))
/*
 * Takes PEAL_CLOSED from a peer that closed with messages unreaped. With DC, one whose CQE the NIC had yet to
 * write is missing from the goodbye.
 */
#define EXPECT_HASTY_CLOSE(end) \
    EXPECT(end, PEAL_CLOSED, test_is_dc() && AWAIT_CLOSED(end) == -EPIPE ? -EPIPE : -ESHUTDOWN)
/* Waits until the channel is closed, reaping nothing, and gives the first cause. */
#define AWAIT_CLOSED(end) end_await_closed(__FILE__, __LINE__, (end))
/* Sends a message, which must be the peer's next completion, as a PEAL_MESSAGE. */
#define CHECK_DELIVERS(end) end_check_delivers(__FILE__, __LINE__, (end))

struct peal_completion end_next(const char *file, int line, struct end *end);
struct peal_completion end_expect(const char *file, int line, struct end *end, enum peal_kind kind,
                                  int status);
struct peal_completion end_wait(const char *file, int line, struct end *end, int64_t ticket);
struct peal_completion end_done(const char *file, int line, struct end *end, int64_t ticket);
void end_expect_nothing(const char *file, int line, struct end *end);
int end_await_closed(const char *file, int line, struct end *end);
void end_check_delivers(const char *file, int line, struct end *end);
/* Reaps, and releases every message, until `count` channels have closed. */
void end_drop_until_closed(struct end *end, size_t count);

struct peal_channel_info end_info(const struct end *end);
/* Describes the poller of the end's channel. */
struct peal_poller_info end_poller_info(const struct end *end);

/* Zeroed memory, which lasts until it is deregistered or the pair is closed. */
struct memory end_alloc(struct end *end, size_t length, uint32_t flags);
/* Imports memory of the peer's. */
struct peal_remote end_import(struct end *end, struct memory memory);

static inline struct peal_slice slice(struct memory memory, uint64_t offset, uint64_t length)
{
    return peal_slice_of(memory.region, offset, length);
}

static inline struct peal_slice whole(struct memory memory)
{
    return slice(memory, 0, memory.length);
}
