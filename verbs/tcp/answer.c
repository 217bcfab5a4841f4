/* Answers a JOIN: on a handshake's socket, or at the listener for prepared channels. On the control thread.
 */
#include "verbs/tcp/join.h"

#include <stdlib.h>

#include "verbs/base/error.h"

/* A client of the listener for prepared channels. */
struct caller {
    struct pending_socket pending;
    struct session session;
    struct frame_reader reader;
};

int tcp_read_request(int fd, const struct session *session, struct frame_reader *reader,
                     const struct tcp_domain *tcp, struct tcp_request *request)
{
    uint8_t ticket[TCP_KEY_BYTES];
    struct wire wire;
    int result = frame_read(fd, reader, WIRE_ANY, &wire);

    *request = (struct tcp_request){0};
    if (result == 0 && (result = session_take(session, WIRE_JOIN, &wire)) == 0)
        tcp_request_fields(&wire, request);
    if (result < 0 || (result = wire_finish_decoding(&wire)) < 0)
        return result;
    tcp_ticket(tcp, request->to_poller, request->to_address, ticket);
    if (!secret_proofs_equal(ticket, request->ticket))
        return refuse(EACCES, "the peer has no ticket for the channel that it names");
    return socket_has_hung_up(fd) ? refuse(ECONNRESET, "the peer hung up during the handshake") : 0;
}

int tcp_answer_request(struct completion_source *source, int fd, struct session *session,
                       const struct tcp_request *request, bool is_private)
{
    struct tcp_binding *binding = tcp_binding_make(source, request->to_address);
    const struct tcp_verdict joined = {.is_joined = true};
    struct tcp_answer answer = {0};
    struct tcp_link *link = NULL;
    struct wire wire;
    int result = binding ? 0 : refuse(ENOMEM, "no memory for a handshake");

    while (!is_private && (link = tcp_link_next(source, &request->from, link)) &&
           !tcp_is_proved(link, PROOF_OF_JOIN, request, request->proof))
        continue;
    answer.has_link = link != NULL;
    if (result < 0 ||
        (!link && (result = tcp_link_open(source, &request->from, fd, request->key, false, &link)) < 0)) {
        free(binding);
        socket_close(fd);
        return result;
    }
    link->is_private = is_private;
    source->domain->services->keep_up_with(source->domain, request->peer_timeout_ns);
    if (answer.has_link) {
        tcp_prove(link, PROOF_OF_JOINED, link->was_dialed, request, answer.proof);
        tcp_binding_send(binding, link, &request->from.channel, joined);
    }
    wire_start_encoding(&wire, WIRE_JOINED);
    tcp_answer_fields(&wire, &answer);
    result = session_send(fd, session, &wire, -1);
    /* The poller begins to use a new link's socket with its first binding. */
    if (answer.has_link)
        socket_close(fd);
    else
        tcp_binding_send(binding, link, &request->from.channel, joined);
    return result;
}

static int answer_challenge(struct caller *caller, const struct secret *secret)
{
    const int fd = caller->pending.watch.fd;
    struct wire wire;
    const int result = frame_read(fd, &caller->reader, WIRE_ANY, &wire);
    return result < 0 ? result : session_send_answer(fd, &caller->session, secret, JOIN_BINDING, &wire);
}

static void hear_caller(struct pending_socket *pending)
{
    struct caller *caller = container_of(pending, struct caller, pending);
    const struct tcp_domain *tcp = container_of(pending->acceptor, struct tcp_domain, acceptor);
    const struct runtime_services *services = tcp->domain->services;
    struct session session = caller->session;
    struct completion_source *source = NULL;
    struct tcp_request request = {0};
    const int result = services->secret && !session.is_open
                           ? answer_challenge(caller, services->secret)
                           : tcp_read_request(pending->watch.fd, &session, &caller->reader, tcp, &request);

    if (result == -EAGAIN)
        return;
    if (result < 0 || services->find_source(tcp->domain, request.to_poller, &source) < 0) {
        pending_socket_close(pending);
        return;
    }
    if (tcp_answer_request(source, pending_socket_take(pending), &session, &request, false) == 0)
        tcp_joins_stop_waiting(tcp, request.to_address);
}

static bool admits(struct acceptor *acceptor, int fd)
{
    (void)acceptor;
    (void)fd;
    return true;
}

int tcp_joins_listen(struct tcp_domain *tcp, int fd)
{
    const struct runtime_services *services = tcp->domain->services;

    tcp->acceptor = (struct acceptor){services->loop, services->connect_timeout_ns, sizeof(struct caller),
                                      .hear = hear_caller, .admits = admits};
    return acceptor_open(&tcp->acceptor, fd);
}
