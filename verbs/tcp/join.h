/* How the two ends of a tcp channel come to be on one link. join.c has the steps. */
#pragma once

#include "verbs/net/secret.h"
#include "verbs/net/socket.h"
#include "verbs/tcp/tcp.h"

#define JOIN_BINDING ((struct binding){"tcp join", sizeof "tcp join"})

enum proof_kind {
    PROOF_TICKET = 1,
    PROOF_OF_JOIN,
    PROOF_OF_JOINED,
};

struct tcp_request {
    uint8_t ticket[TCP_KEY_BYTES]; /* from the acceptor's endpoint */
    uint32_t to_poller;
    uint32_t to_address;
    struct tcp_end from;
    uint64_t peer_timeout_ns;     /* as in struct endpoint */
    uint8_t key[TCP_KEY_BYTES];   /* for a new link */
    uint8_t proof[TCP_KEY_BYTES]; /* of a link that there is already; or zeroes */
};

struct tcp_answer {
    uint8_t has_link; /* the one that the request proves */
    uint8_t proof[TCP_KEY_BYTES];
};

/* In proof.c. */
void tcp_request_fields(struct wire *wire, struct tcp_request *request);
void tcp_answer_fields(struct wire *wire, struct tcp_answer *answer);
void tcp_make_key(uint8_t key[TCP_KEY_BYTES]);
/* What a peer must show in order to join this channel. */
void tcp_ticket(const struct tcp_domain *tcp, uint32_t poller, uint32_t address,
                uint8_t ticket[TCP_KEY_BYTES]);
void tcp_prove(const struct tcp_link *link, enum proof_kind kind, bool by_its_dialer,
               const struct tcp_request *request, uint8_t proof[TCP_KEY_BYTES]);
bool tcp_is_proved(const struct tcp_link *link, enum proof_kind kind, const struct tcp_request *request,
                   const uint8_t proof[TCP_KEY_BYTES]);

/* In answer.c. Any thread. Listens for the peers of prepared channels. Takes `fd`, even on failure. */
int tcp_joins_listen(struct tcp_domain *tcp, int fd);
/* Reads a JOIN, and checks its ticket. */
int tcp_read_request(int fd, const struct session *session, struct frame_reader *reader,
                     const struct tcp_domain *tcp, struct tcp_request *request);
/* Takes `fd`, even on failure. */
int tcp_answer_request(struct completion_source *source, int fd, struct session *session,
                       const struct tcp_request *request, bool is_private);

/* In join.c. Any thread. Has the control thread join a prepared channel to its peer. */
int tcp_join_prepared(struct connection *connection, const struct connection_ends *ends);
/* On the control thread. The first is the provider's `take_socket`. */
int tcp_take_socket(struct connection *connection, const struct endpoint *peer, struct taken_socket *taken);
/* The peer of the prepared channel at `address` has dialed, and has had its answer. */
void tcp_joins_stop_waiting(const struct tcp_domain *tcp, uint32_t address);
void tcp_joins_close(struct tcp_domain *tcp);
