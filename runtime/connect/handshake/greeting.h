/*
 * What a client and a listener say to each other:
 *
 *     client    HELLO      its endpoint and private data
 *     listener  WELCOME    its own, once it can receive; or a refusal, a reason and private data
 *     client    READY      once it can receive too; and whether this socket is to be their control socket
 *
 * A provider with `take_socket` has its own frames in place of READY.
 *
 * With a secret, the challenges of secret.h come first, and the HELLO and the WELCOME are sealed.
 * Between ends with a resume_timeout, those two also have a struct resume_greeting. To replace a
 * sound connection, the ends first exchange all three frames *early*, and again once that connection is gone.
 */
#pragma once

#include "runtime/control/channel_control.h"
#include "verbs/net/secret.h"
#include "verbs/net/socket.h"

struct rail_port {
    uint32_t speed_mbps;
    uint8_t gid[16];
};

/* All zeroes from an end with one rail. */
struct rails_greeting {
    uint32_t count;
    uint32_t domain;                   /* from a client that resumes: the listener's rail that it wants */
    uint16_t port_everywhere;          /* as in struct connect_params */
    struct rail_port ports[RAILS_MAX]; /* in the first handshake */
};

/* All zeroes from an end that cannot resume. */
struct resume_greeting {
    uint64_t token[2]; /* random, and the same in each greeting of one end; the first word is not 0 */
    uint32_t attempt;  /* counts the client's attempts to resume; 0 in the first handshake */
    uint32_t to;       /* the address of the other end's channel, once that is known */
    uint8_t is_early;  /* the client still has its connection, and another greeting will follow */
    struct tally tally;
    struct rails_greeting rails;
};

/* Encodes a frame's fields. A READY has no `endpoint` and no `data`. */
void greeting_encode(struct wire *wire, enum wire_type type, const struct endpoint *endpoint,
                     const struct private_data *data);
/* A WELCOME that passes on as much of this thread's error text as a frame of `capacity` holds. */
void greeting_encode_refusal(struct wire *wire, int cause, const struct private_data *data, size_t capacity);
/* Returns 0 or a negative errno. A refusal sets `data`, and is -ECONNREFUSED, -EACCES, -EPROTONOSUPPORT or
 * -ESTALE. */
int greeting_decode(struct wire *wire, struct endpoint *endpoint, struct private_data *data);

/* Takes a WELCOME that should have been sealed, and so can only be a refusal. Returns a negative errno. */
int greeting_take_open_refusal(struct wire *wire);
/* As session_check_answer(), for whatever frame a listener has answered with. */
int greeting_check_answer(struct session *session, const struct secret *secret, struct binding binding,
                          struct wire *wire);

/* A greeting on a socket, sealed if there is an open `session`. Reading gives -EAGAIN until it is whole. */
int greeting_send(int fd, struct session *session, enum wire_type type, const struct endpoint *endpoint,
                  const struct private_data *data, const struct resume_greeting *resume);
int greeting_read(int fd, const struct session *session, struct frame_reader *reader, enum wire_type type,
                  struct endpoint *endpoint, struct private_data *data, struct resume_greeting *resume);
/* As greeting_read(), for a frame that has been read. */
int greeting_take(struct wire *wire, const struct session *session, enum wire_type type,
                  struct endpoint *endpoint, struct private_data *data, struct resume_greeting *resume);

/* A socket can be forwarded, so its two ends have no address in common. What is relayed stays sealed. */
#define SOCKET_BINDING ((struct binding){"socket", sizeof "socket"})

/* A READY is an empty greeting, and one more field. */
int ready_send(int fd, bool has_control_socket);
int ready_read(int fd, struct frame_reader *reader, bool *has_control_socket);
