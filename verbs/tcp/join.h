/* How the two ends of a tcp channel come to be on one link. join.c has the steps. */
#pragma once

#include "verbs/net/secret.h"
#include "verbs/tcp/tcp.h"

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

/* Any thread, up to tcp_joins_listen(). */
void tcp_request_fields(struct wire *wire, struct tcp_request *request);
void tcp_answer_fields(struct wire *wire, struct tcp_answer *answer);
void tcp_make_key(uint8_t key[TCP_KEY_BYTES]);
/* What a peer must show in order to join this channel. */
void tcp_ticket(const struct tcp_domain *tcp, uint32_t poller, uint32_t address,
                uint8_t ticket[TCP_KEY_BYTES]);
/* Has the control thread join a prepared channel to its peer. */
int tcp_join_prepared(struct connection *connection, const struct connection_ends *ends);
/* Listens for the peers of prepared channels. Takes `fd`, even on failure. */
int tcp_joins_listen(struct tcp_domain *tcp, int fd);

/* On the control thread. The first is the provider's `take_socket`. */
int tcp_take_socket(struct connection *connection, const struct endpoint *peer, struct taken_socket *taken);
void tcp_joins_close(struct tcp_domain *tcp);
