/* The client's side of a handshake over a socket, for all but cm://. Runs on the control thread. */
#include <stdlib.h>
#include <sys/epoll.h>

#include "ring/base/clock.h"
#include "runtime/connect/resume/resumption.h"
#include "runtime/connect/socket/control_socket.h"
#include "runtime/connect/socket/socket.h"
#include "verbs/base/error.h"
#include "verbs/net/users.h"

enum {
    RETRY_NS = 1000000,
    REDIAL_NS = 1000000000, /* TCP itself would wait ever longer, and miss the link's return */
};

struct dial {
    struct handshake handshake;
    struct event_loop *loop;
    struct address address;
    uint32_t choice;
    struct private_data private_data;
    struct watch watch;
    struct timer retry;
    struct session session;
    struct frame_reader reader;
    struct endpoint peer;
};

static void hang_up(struct dial *dial)
{
    loop_unwatch(dial->loop, &dial->watch);
    socket_close(dial->watch.fd);
    dial->watch.fd = -1;
}

static void leave(struct handshake *handshake, int result)
{
    struct dial *dial = container_of(handshake, struct dial, handshake);

    (void)result;
    timer_cancel(&dial->retry);
    hang_up(dial);
    free(dial);
}

static void say_ready(struct timer *timer)
{
    struct dial *dial = container_of(timer, struct dial, retry);
    struct channel_control *control = dial->handshake.control;
    const bool needs_control_socket = !control->channel->connection.provider->watches_peers;
    struct control_socket *control_socket =
        needs_control_socket ? control_socket_find(control, SIDE_DIALED) : NULL;

    loop_unwatch(dial->loop, &dial->watch);
    if (control_socket && !control_socket_is_confirmed(control_socket)) {
        timer_start(dial->loop, timer, RETRY_NS, say_ready);
        return;
    }

    int result = ready_send(dial->watch.fd, control_socket != NULL);
    if (result == 0 && control_socket)
        control_socket_join(control_socket, control);
    else if (result == 0 && needs_control_socket)
        result = control_socket_open(control, &dial->watch.fd, SIDE_DIALED);
    handshake_end(&dial->handshake, result);
}

static void connected(struct handshake *handshake, int result)
{
    struct dial *dial = container_of(handshake, struct dial, handshake);

    if (result < 0) {
        handshake_end(handshake, result);
        return;
    }
    channel_agree(handshake->control, &dial->peer, true);
    if (!handshake->control->channel->connection.provider->take_socket)
        say_ready(&dial->retry);
    else if ((result = handshake_hand_over(handshake, handshake->control, &dial->peer, &dial->watch.fd,
                                           &dial->session, true)) < 0)
        handshake_end(handshake, result);
}

static void hear_welcome(struct watch *watch)
{
    struct dial *dial = container_of(watch, struct dial, watch);
    struct channel_control *control = dial->handshake.control;
    struct private_data data;
    struct resume_greeting resume;
    int result =
        greeting_read(watch->fd, &dial->session, &dial->reader, WIRE_WELCOME, &dial->peer, &data, &resume);

    if (result == -EAGAIN)
        return;
    if (!control->connected)
        private_data_keep(control, &data);
    loop_unwatch(dial->loop, watch);
    if (result == 0)
        result = resumption_agree(control, &dial->peer, &resume);
    if (result < 0 && control->connected)
        resumption_hear_refusal(control, result, &data);
    if (result == 0 && (result = channel_check_peer(control, &dial->peer)) == 0)
        result = handshake_connect(&dial->handshake, control, &dial->peer, true, connected);
    if (result != -EINPROGRESS)
        connected(&dial->handshake, result);
}

/* `sent` is how sending went. A listener that has hung up may have said why, so it is still heard. */
static int await_reply(struct dial *dial, int sent, void (*hear)(struct watch *watch))
{
    loop_unwatch(dial->loop, &dial->watch);
    dial->watch.ready = hear;
    return sent < 0 && sent != -ECONNRESET ? sent : loop_watch(dial->loop, &dial->watch, EPOLLIN);
}

/* Gives the channel a connection to greet with, if it has lost its last, and a GID on the socket's route. */
static int prepare_connection(const struct dial *dial)
{
    struct channel_control *control = dial->handshake.control;
    const int result = resumption_renew(control);
    struct in6_addr route;

    return result == 0 && socket_route(dial->watch.fd, &route) ? channel_take_route(control, &route) : result;
}

static void say_hello_again(struct handshake *handshake);

static void hear_admission(struct watch *watch)
{
    struct dial *dial = container_of(watch, struct dial, watch);
    struct channel_control *control = dial->handshake.control;
    struct private_data data;
    struct resume_greeting resume;
    int result =
        greeting_read(watch->fd, &dial->session, &dial->reader, WIRE_WELCOME, &dial->peer, &data, &resume);

    if (result == -EAGAIN)
        return;
    if (result < 0 || (result = resumption_check_admission(control, &dial->peer, &resume)) < 0)
        resumption_hear_refusal(control, result, &data);
    if (result < 0 || (result = await_reply(dial, ready_send(watch->fd, false), hear_welcome)) < 0) {
        handshake_end(&dial->handshake, result);
        return;
    }
    /* The wait is now for both pollers, which may be direct and seldom stepped. */
    timer_cancel(&dial->handshake.deadline);
    resumption_await(control, say_hello_again);
}

static int say_hello(struct dial *dial)
{
    struct channel_control *control = dial->handshake.control;
    const int result = resumption_is_early(control) ? 0 : prepare_connection(dial);
    struct resume_greeting resume;

    if (result < 0)
        return result;
    resumption_describe(control, &resume);

    const int sent = greeting_send(dial->watch.fd, &dial->session, WIRE_HELLO, &control->local,
                                   &dial->private_data, &resume);
    return await_reply(dial, sent, resume.is_early ? hear_admission : hear_welcome);
}

static void say_hello_again(struct handshake *handshake)
{
    handshake_begin(handshake, handshake->control, handshake->control->timeout_ns);

    const int result = say_hello(container_of(handshake, struct dial, handshake));
    if (result < 0)
        handshake_end(handshake, result);
}

static void hear_proof(struct watch *watch)
{
    struct dial *dial = container_of(watch, struct dial, watch);
    const struct secret *secret = dial->handshake.control->runtime->secret;
    struct wire wire;
    int result = frame_read(watch->fd, &dial->reader, WIRE_ANY, &wire);

    if (result == -EAGAIN)
        return;
    if (result < 0 || (result = greeting_check_answer(&dial->session, secret, SOCKET_BINDING, &wire)) < 0 ||
        (result = say_hello(dial)) < 0)
        handshake_end(&dial->handshake, result);
}

static int challenge(struct dial *dial)
{
    struct wire wire;
    const int result = session_challenge(&dial->session, &wire);

    return result < 0 ? result : await_reply(dial, frame_send(dial->watch.fd, &wire, -1), hear_proof);
}

static int begin_greeting(struct dial *dial)
{
    const int result =
        dial->address.scheme == SCHEME_SHM ? peer_check_user(dial->watch.fd, dial->address.user) : 0;

    if (result < 0)
        return result;
    return dial->handshake.control->runtime->secret ? challenge(dial) : say_hello(dial);
}

static void try_choices(struct dial *dial, int cause);

static void try_next(struct dial *dial, int cause)
{
    hang_up(dial);
    dial->choice++;
    try_choices(dial, cause);
}

static void answered(struct watch *watch)
{
    struct dial *dial = container_of(watch, struct dial, watch);
    int cause = 0;
    socklen_t length = sizeof cause;

    timer_cancel(&dial->retry);
    if (getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &cause, &length) == 0 && cause != 0) {
        try_next(dial, cause);
        return;
    }

    const int result = begin_greeting(dial);
    if (result < 0)
        handshake_end(&dial->handshake, result);
}

static void try_again(struct timer *timer)
{
    try_choices(container_of(timer, struct dial, retry), EAGAIN);
}

static void pass_over(struct timer *timer)
{
    try_next(container_of(timer, struct dial, retry), ETIMEDOUT);
}

/* An address that swallows packets, as a host's IPv6 one may, gets only its share of the time. */
static void limit_choice(struct dial *dial)
{
    const uint32_t choices_left = dial->address.choice_count - dial->choice;
    const int64_t left_ns = MAX(dial->handshake.deadline.deadline_ns - clock_now_ns(), 0);

    if (dial->handshake.control->connected)
        timer_start(dial->loop, &dial->retry, REDIAL_NS, pass_over);
    else if (choices_left > 1)
        timer_start(dial->loop, &dial->retry, left_ns / choices_left, pass_over);
}

static int refuse_unreached(const struct address *address, int cause)
{
    errno = cause;
    if (cause != ECONNREFUSED)
        return refuse_errno("cannot reach the listener");
    return address->scheme == SCHEME_SHM ? refuse(ECONNREFUSED,
                                                  "nobody is listening there as user %u, unless it is "
                                                  "release 0.1, whose shm links are of another format",
                                                  address->user)
                                         : refuse(ECONNREFUSED, "nobody is listening there");
}

/* Dials the next of the host's addresses. `cause` is why the last one failed. */
static void try_choices(struct dial *dial, int cause)
{
    for (; dial->choice < dial->address.choice_count; dial->choice++) {
        const int fd = socket_dial(&dial->address.choices[dial->choice], SOCK_STREAM);

        /* A local listener with a full backlog refuses at once, where TCP would keep trying. */
        if (fd == -EAGAIN) {
            timer_start(dial->loop, &dial->retry, RETRY_NS, try_again);
            return;
        }
        if (fd >= 0) {
            dial->watch = (struct watch){fd, answered};
            const int result = loop_watch(dial->loop, &dial->watch, EPOLLOUT);
            if (result < 0)
                handshake_end(&dial->handshake, result);
            else
                limit_choice(dial);
            return;
        }
        cause = -fd;
    }
    handshake_end(&dial->handshake, refuse_unreached(&dial->address, cause));
}

int dial_socket(const struct connect_params *params, struct channel_control *control,
                struct async_result *outcome)
{
    const int result = resumption_open(control, params, dial_socket, NULL);

    if (result < 0)
        return result;

    struct dial *dial = malloc(sizeof *dial);
    if (!dial)
        return refuse(ENOMEM, "no memory for a handshake");
    *dial = (struct dial){.handshake = {.leave = leave, .outcome = outcome},
                          .loop = &params->runtime->loop,
                          .address = params->address,
                          .private_data = params->private_data,
                          .watch.fd = -1};
    if (!control->connected)
        control->channel->connection.peer_user = params->address.user;
    handshake_begin(&dial->handshake, control, params->options.timeout_ns);
    try_choices(dial, EHOSTUNREACH);
    return 0;
}
