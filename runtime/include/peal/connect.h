/*
 * Listening and connecting. Include <peal.h>.
 *
 *     shm://NAME         between processes on one host; each user has names of its own
 *     rdma://HOST:PORT   on a NIC, set up over TCP
 *     cm://HOST:PORT     on a NIC, set up by rdma_cm
 *     tcp://HOST:PORT    over sockets, on any network
 *
 * HOST is a name, an IPv4 address, or an IPv6 address in brackets. No kind falls back to another.
 */
#ifndef PEAL_CONNECT_H
#define PEAL_CONNECT_H

#include <peal/channel.h>

/** The size of a request's `peer`, with the terminator. */
#define PEAL_PEER_BYTES 64
/** A request's `uid` and `gid` on a network, where no user is known. */
#define PEAL_NO_ID UINT32_MAX
/** With PEAL_PLAIN_PEER, these take the place of PEAL_PRIVATE_MAX: they are all that rdma_cm carries. */
#define PEAL_PLAIN_REQUEST_MAX 56
#define PEAL_PLAIN_ACCEPT_MAX 196
#define PEAL_PLAIN_REJECT_MAX 148

/** An address at which a runtime takes clients. */
struct peal_listener;

/**
 * Connects to a listener, within the options' `timeout_ns`. On return both ends can receive.
 *
 * Returns 0, or a negative errno. After -ECONNREFUSED, `channel` is good only for peal_private_data(), which
 * has what the listener gave to peal_reject(), and no bytes if nobody listens. -EPROTONOSUPPORT means that
 * the listener's release of peal cannot talk to this one. -EACCES means that the two do not have the same
 * `secret_file`, or on shm that one does not accept the other's user.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_connect(struct peal_runtime *runtime, const char *address,
                          const struct peal_channel_options *options, struct peal_channel *channel);

/**
 * Resolves the address, makes the channel, and returns while the handshake goes on. The channel's first event
 * is PEAL_CONNECTED, or else PEAL_CLOSED with the cause. Operations submitted meanwhile wait, and
 * peal_disconnect() gives the attempt up.
 *
 * Returns 0, or a negative errno and no event.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_connect_async(struct peal_runtime *runtime, const char *address,
                                const struct peal_channel_options *options, struct peal_channel *channel);

/**
 * Copies what the peer sent with its request, its acceptance or its rejection. That of a channel that has
 * ended can be read until its slot is reused, which is done oldest first.
 *
 * rdma_cm pads a plain peer's with zeroes to the most that it carries. A buffer of PEAL_PRIVATE_MAX bytes or
 * more will do if only zeroes are left over.
 *
 * Returns the length, also for no buffer of no capacity; or -ENOSPC or -ENOTCONN.
 *
 * Threads: any.
 */
PEAL_API int peal_private_data(struct peal_runtime *runtime, struct peal_channel channel, void *buffer,
                               size_t capacity);

/**
 * Listens. If `options` name a queue or a handler, every client is accepted in the background, with those
 * options, and announced by PEAL_ACCEPTED; `listener` may then be NULL, to listen until peal_close().
 * Otherwise the listener holds requests for peal_next_request().
 *
 * Returns 0, or a negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_listen(struct peal_runtime *runtime, const char *address,
                         const struct peal_channel_options *options, struct peal_listener **listener);

/**
 * The address that a listener is bound to, with the port filled in if 0 was asked for. The text is the
 * listener's.
 *
 * Threads: any.
 */
PEAL_API const char *peal_listener_address(const struct peal_listener *listener);

/**
 * Returns 0 while a listener takes clients, or why it has stopped: -ENODEV if the device of its cm:// address
 * was removed, or -ESHUTDOWN if its queue was closed. It must still be closed.
 *
 * Threads: any.
 */
PEAL_API int peal_listener_status(const struct peal_listener *listener);

/**
 * Refuses the requests that it holds, and frees the address. The channels already accepted go on. In a
 * handler it does nothing, and peal_error() says so.
 *
 * Threads: any but a handler, while no other call is using the listener.
 */
PEAL_API void peal_listener_close(struct peal_listener *listener);

/** A client that waits for an answer. It knows nothing of this end yet, and has cost no queue pair. */
struct peal_request {
    uint32_t size;
    uint32_t private_length;
    uint64_t id;
    char peer[PEAL_PEER_BYTES]; /**< Its address; on shm, "shm://pid/PID". */
    uint8_t private_data[PEAL_PRIVATE_MAX];
    /** On shm, the kernel's word for the client's effective IDs when it connected. Else PEAL_NO_ID. */
    uint32_t uid;
    uint32_t gid;
    int32_t pid; /**< 0 on a network, or if the client is outside this PID namespace. */
    /** With PEAL_PLAIN_PEER, all that the client sent; `private_data` has only its start. Else no bytes. */
    uint32_t plain_length;
    uint8_t plain_data[PEAL_PLAIN_REQUEST_MAX];
};

/**
 * Takes the oldest request that no call has taken yet. Set its `size` first. It lapses if it has no answer
 * within the listener's `timeout_ns`, or if its client gives up.
 *
 * Returns 0, -ETIME if none came in time, -EINVAL, or the failure in peal_listener_status().
 *
 * Threads: any; a handler only with a timeout of 0.
 */
PEAL_API int peal_next_request(struct peal_listener *listener, struct peal_request *request,
                               int64_t timeout_ns);

/**
 * A descriptor that is readable while there is a request to take, and once the listener has failed; or
 * -EINVAL. Do not read or close it.
 *
 * Threads: any.
 */
PEAL_API int peal_listener_fd(const struct peal_listener *listener);

/**
 * Makes a channel for a request, and returns without waiting for the client. NULL `options` are the
 * listener's. The channel's first event is PEAL_ACCEPTED, or else PEAL_CLOSED with the cause. Operations
 * submitted meanwhile wait.
 *
 * Returns 0, or a negative errno and no event: -ECONNABORTED if the request has lapsed or had its answer.
 * If the channel could not be made, the request can still be answered.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_accept(struct peal_listener *listener, const struct peal_request *request,
                         const struct peal_channel_options *options, struct peal_channel *channel);

/**
 * Refuses a request. Its client gets -ECONNREFUSED, and up to PEAL_PRIVATE_MAX bytes of `data`; a plain
 * one, PEAL_PLAIN_REJECT_MAX.
 *
 * Returns 0, -EINVAL or -ECONNABORTED.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_reject(struct peal_listener *listener, const struct peal_request *request, const void *data,
                         size_t length);

#endif
