/*
 * The control thread's half of replacing a channel's connection. The poller's half, and the order of the
 * steps, are in pollers/resume/outage.c.
 *
 * The end that dialed the first time dials again, and makes the usual handshake. Each end destroys its old
 * connection before it greets, so both tallies are final, and nothing of the old connection can land later.
 *
 * To replace a sound connection, the dialer first sends an *early* HELLO. The listener admits that with an
 * early WELCOME, and the dialer confirms with a READY. Both ends then know of a handshake that needs the
 * listener no more, and only then do they finish what is in flight, cut, and go on with it.
 */
#include "runtime/connect/resume/resumption.h"

#include <sodium.h>
#include <stdlib.h>

#include "ring/base/clock.h"
#include "runtime/connect/rails/rails.h"
#include "runtime/connect/resume/farewell.h"
#include "verbs/base/error.h"
#include "verbs/os/random.h"

enum {
    SHORTEST_PAUSE_BETWEEN_NS = 1000000,
    LONGEST_PAUSE_BETWEEN_NS = 100000000,
};

enum resumption_state {
    RESUMPTION_UP,      /* the poller has the connection */
    RESUMPTION_LEAVING, /* waiting for CONTROL_DETACHED */
    RESUMPTION_IDLE,    /* there is no connection */
    RESUMPTION_TRYING,  /* a handshake has a new one */
    RESUMPTION_ENDED,
};

struct resumption {
    struct resumer resumer; /* first, since the channel's control frees it */
    struct channel_control *control;
    enum resumption_state state;
    uint64_t token[2];
    uint64_t peer_token[2];
    uint32_t attempt; /* the latest that was dialed, or admitted */
    struct timer deadline;
    bool has_run_out;
    struct timer step; /* the limit on a flush, the wait for a fence, or the pause before dialing */
    int64_t pause_ns;
    void (*go_on)(struct handshake *handshake); /* of a client that waits */
    dialer *dial;
    struct connect_params params;
    char listener_address[ADDRESS_TEXT_MAX];
};

static struct resumption *resumption_of(const struct channel_control *control)
{
    return container_of(control->resumer, struct resumption, resumer);
}

static void run_out(struct timer *timer)
{
    struct resumption *resumption = container_of(timer, struct resumption, deadline);
    struct channel_control *control = resumption->control;

    resumption->has_run_out = true;
    channel_control_lock_and_fail(control, load_relaxed(&control->channel->outage->cause));
}

static void give_up_flush(struct timer *timer)
{
    channel_control_lock_and_command(container_of(timer, struct resumption, step)->control, COMMAND_GIVE_UP);
}

static void dial_again(struct timer *timer);

static void pause_and_dial(struct resumption *resumption)
{
    timer_start(&resumption->control->runtime->loop, &resumption->step, resumption->pause_ns, dial_again);
    resumption->pause_ns =
        MIN(MAX(2 * resumption->pause_ns, SHORTEST_PAUSE_BETWEEN_NS), LONGEST_PAUSE_BETWEEN_NS);
}

static void dial_again(struct timer *timer)
{
    struct resumption *resumption = container_of(timer, struct resumption, step);

    resumption->attempt++;
    if (resumption->dial(&resumption->params, resumption->control, NULL) < 0)
        pause_and_dial(resumption);
}

static void replace(struct channel_control *control, int64_t limit_ns)
{
    struct resumption *resumption = resumption_of(control);
    struct connect_params params = resumption->params;

    if (resumption->state != RESUMPTION_UP || control->handshake || control->is_interrupted)
        return;
    resumption->attempt++;
    params.options.timeout_ns = MIN(params.options.timeout_ns, limit_ns);
    (void)resumption->dial(&params, control, NULL);
}

/* A connection that is not the poller's yet shows its failure once it is. */
static void interrupt(struct channel_control *control, int cause)
{
    if (resumption_of(control)->state != RESUMPTION_UP)
        return;
    store_relaxed(&control->channel->outage->commanded_cause, cause);
    channel_control_command(control, COMMAND_INTERRUPT);
}

/* Whether a dialer's admitted handshake was waiting for this cut. Only a NIC's ends pause before they cut. */
static bool expects_cut(const struct resumption *resumption)
{
    return resumption->go_on && (resumption->resumer.peer_has_paused ||
                                 resumption->control->channel->connection.provider->cpu_moves_bytes);
}

static void halt(struct resumption *resumption)
{
    struct channel_control *control = resumption->control;
    struct peal_runtime *runtime = control->runtime;
    struct connection *connection = &control->channel->connection;

    resumption->state = RESUMPTION_LEAVING;
    control->interrupted_ns = clock_now_ns();
    timer_cancel(&control->settle_timer);
    if (connection->provider->connection_halt)
        connection->provider->connection_halt(connection);
    timer_start(&runtime->loop, &resumption->step,
                load_relaxed(&connection->source->cause) == -ENODEV ? 0 : runtime->config.close_timeout_ns,
                give_up_flush);
    if (!resumption->deadline.expire)
        timer_start(&runtime->loop, &resumption->deadline,
                    resumption->params.options.transport.resume_timeout_ns, run_out);
    if (!resumption->dial && !resumption->go_on && control->carrier)
        control->carrier->call_back(control);
    if (resumption->dial && control->handshake && !expects_cut(resumption))
        handshake_end(control->handshake, refuse(ECONNABORTED, "the connection has failed meanwhile"));
}

static void detach_if_fenced(struct timer *timer)
{
    struct channel_control *control = container_of(timer, struct resumption, step)->control;

    if (channel_control_is_fenced(control, timer, detach_if_fenced))
        channel_control_lock_and_command(control, COMMAND_DETACH);
}

static void destroy(struct resumption *resumption)
{
    timer_cancel(&resumption->step);
    channel_control_destroy_connection(resumption->control);
    detach_if_fenced(&resumption->step);
}

static void let_client_go_on(struct resumption *resumption)
{
    void (*go_on)(struct handshake * handshake) = resumption->go_on;

    resumption->go_on = NULL;
    if (go_on)
        go_on(resumption->control->handshake);
}

static void take_detached(struct resumption *resumption)
{
    struct channel_control *control = resumption->control;

    if (!channel_close_connection(control->channel)) {
        channel_control_lock_and_fail(control, -EIO);
        return;
    }
    if (resumption->state == RESUMPTION_ENDED)
        return;
    runtime_lock(control->runtime);
    const struct mover *mover = control->mover;
    runtime_unlock(control->runtime);
    if (mover) {
        mover->hand_over(control);
        return;
    }
    resumption->state = RESUMPTION_IDLE;
    if (resumption->dial && !control->handshake)
        pause_and_dial(resumption);
    else
        let_client_go_on(resumption);
}

/* A goodbye can also be lost to a cut that comes just after it, so a listener's end keeps its farewell
 * anyway. */
static void bid_farewell(const struct resumption *resumption)
{
    const struct channel_control *control = resumption->control;
    const int cause = load_relaxed(&control->channel->cause);

    if (!control->connected || control->told_cause || cause == -ESHUTDOWN || cause == -EPIPE)
        return;
    if (!resumption->dial)
        farewell_keep(control, resumption->token, resumption->peer_token);
    else if (control->is_interrupted && !resumption->has_run_out)
        farewell_take_to_listener(control, resumption->token, &resumption->params);
}

/* The events of one batch can have come only in this order, but for CONTROL_STOPPED. */
static void take_events(struct channel_control *control, uint32_t events)
{
    struct resumption *resumption = resumption_of(control);

    runtime_lock(control->runtime);
    if (events & (CONTROL_RESUMED | CONTROL_INTERRUPTED))
        control->is_interrupted = events & CONTROL_INTERRUPTED;
    runtime_unlock(control->runtime);
    if (events & (CONTROL_RESUMED | CONTROL_STOPPED)) {
        timer_cancel(&resumption->deadline);
        resumption->pause_ns = 0;
    }
    if (events & CONTROL_STOPPED) {
        timer_cancel(&resumption->step);
        resumption->state = RESUMPTION_ENDED;
        bid_farewell(resumption);
    }
    if ((events & (CONTROL_AT_REST | CONTROL_INTERRUPTED | CONTROL_STOPPED)) == CONTROL_AT_REST &&
        control->carrier)
        control->carrier->ask_to_pause(control);
    if (events & CONTROL_INTERRUPTED && resumption->state != RESUMPTION_ENDED)
        halt(resumption);
    if (events & CONTROL_FLUSHED && resumption->state != RESUMPTION_ENDED)
        destroy(resumption);
    if (events & CONTROL_DETACHED)
        take_detached(resumption);
}

static void end_attempt(struct channel_control *control, int result)
{
    struct resumption *resumption = resumption_of(control);

    resumption->go_on = NULL;
    if (resumption->state == RESUMPTION_ENDED)
        return;
    if (!control->connected) {
        if (resumption->state == RESUMPTION_UP)
            rails_start(control, resumption->token, resumption->peer_token, 0);
    } else if (result == 0) {
        resumption->state = RESUMPTION_UP;
        control->resumer->peer_has_paused = false;
        rails_start(control, resumption->token, resumption->peer_token, resumption->attempt);
        channel_control_lock_and_command(control, COMMAND_RESUME);
    } else if (resumption->state == RESUMPTION_TRYING) {
        /* By mail, which waits for any job that is still connecting the QP. */
        resumption->state = RESUMPTION_LEAVING;
        rails_note_failure(control);
        mailbox_flags_send(&control->runtime->loop.mailbox, &control->channel->control_events,
                           CONTROL_FLUSHED);
    } else if (resumption->dial && resumption->state == RESUMPTION_IDLE) {
        pause_and_dial(resumption);
    }
}

int resumption_open(struct channel_control *control, const struct connect_params *params, dialer *dial,
                    const char *listener_address)
{
    if (!control->channel->outage || control->resumer)
        return 0;

    struct resumption *resumption = malloc(sizeof *resumption);
    if (!resumption)
        return refuse(ENOMEM, "no memory for a channel's resume_timeout");
    *resumption = (struct resumption){{take_events, interrupt, end_attempt, replace, .dials = dial != NULL},
                                      control,
                                      .token = {random_u64() | 1, random_u64()},
                                      .dial = dial,
                                      .params = *params};
    resumption->params.private_data.length = 0;
    if (!dial)
        resumption->resumer.listener_address =
            memcpy(resumption->listener_address, listener_address, ADDRESS_TEXT_MAX);
    control->resumer = &resumption->resumer;
    return rails_open(control, &resumption->params, dial);
}

bool resumption_is_early(const struct channel_control *control)
{
    return control->connected && (resumption_of(control)->state == RESUMPTION_UP ||
                                  resumption_of(control)->state == RESUMPTION_LEAVING);
}

void resumption_describe(const struct channel_control *control, struct resume_greeting *greeting)
{
    *greeting = (struct resume_greeting){0};
    if (!control->resumer)
        return;

    const struct resumption *resumption = resumption_of(control);
    memcpy(greeting->token, resumption->token, sizeof greeting->token);
    greeting->attempt = resumption->attempt;
    greeting->to = control->peer_address;
    rails_describe(control, &greeting->rails);
    greeting->is_early = resumption_is_early(control);
    if (resumption->attempt > 0 && !greeting->is_early)
        greeting->tally = control->channel->outage->own;
}

static bool is_same_peer(const struct channel_control *control, const struct endpoint *peer,
                         const struct resume_greeting *greeting)
{
    return sodium_memcmp(greeting->token, resumption_of(control)->peer_token, sizeof greeting->token) == 0 &&
           runtime_id_equal(&peer->runtime, &control->peer) && peer->address == control->peer_address;
}

static int refuse_stranger(void)
{
    return refuse(ESTALE, "the channel to resume has ended, or was another process's");
}

static bool is_of_attempt(const struct channel_control *control, const struct endpoint *peer,
                          const struct resume_greeting *greeting, bool is_early)
{
    return is_same_peer(control, peer, greeting) && greeting->attempt == resumption_of(control)->attempt &&
           (greeting->is_early != 0) == is_early;
}

int resumption_check_admission(const struct channel_control *control, const struct endpoint *peer,
                               const struct resume_greeting *greeting)
{
    return is_of_attempt(control, peer, greeting, true) ? 0 : refuse_stranger();
}

int resumption_agree(struct channel_control *control, const struct endpoint *peer,
                     const struct resume_greeting *greeting)
{
    if (control->connected) {
        if (!is_of_attempt(control, peer, greeting, false) || resumption_is_early(control))
            return refuse_stranger();
        control->channel->outage->peers = greeting->tally;
        return rails_agree(control, peer, &greeting->rails);
    }

    const int result = rails_agree(control, peer, &greeting->rails);
    if (result < 0)
        return result;
    if (!control->resumer == (greeting->token[0] != 0))
        return refuse(EPROTONOSUPPORT, "only one end has a resume_timeout: %s",
                      control->resumer ? "the other has none, or is release 0.1, which cannot resume"
                                       : "give both one, or neither");
    if (control->resumer)
        memcpy(resumption_of(control)->peer_token, greeting->token, sizeof greeting->token);
    return 0;
}

int resumption_admit_rest(struct channel_control *control, const struct endpoint *peer,
                          const struct resume_greeting *greeting)
{
    if (!is_of_attempt(control, peer, greeting, false))
        return refuse(EPROTO, "the client's second HELLO does not follow from its first");
    rails_admit(control, &greeting->rails);
    channel_control_lose_carrier(control, -ECONNABORTED);
    return 0;
}

int resumption_admit(struct peal_runtime *runtime, const struct endpoint *peer,
                     const struct resume_greeting *greeting, struct channel_control **admitted)
{
    struct channel_control *control = channel_control_at(runtime, greeting->to);
    struct resumption *resumption = control && control->resumer ? resumption_of(control) : NULL;

    if (!resumption || resumption->dial || resumption->state == RESUMPTION_ENDED ||
        !is_same_peer(control, peer, greeting))
        return refuse_stranger();
    if (!control->connected || greeting->attempt <= resumption->attempt)
        return refuse(EBUSY, "the attempt to resume is out of turn");
    if (control->handshake)
        handshake_end(control->handshake, refuse(ECONNABORTED, "the client has made a later attempt"));
    resumption->attempt = greeting->attempt;
    *admitted = control;
    return greeting->is_early ? 0 : resumption_admit_rest(control, peer, greeting);
}

void resumption_rest(struct channel_control *control)
{
    if (resumption_of(control)->state == RESUMPTION_UP)
        channel_control_lock_and_command(control, COMMAND_REST);
}

void resumption_await(struct channel_control *control, void (*go_on)(struct handshake *handshake))
{
    struct resumption *resumption = resumption_of(control);

    resumption->go_on = go_on;
    if (resumption->state == RESUMPTION_IDLE)
        let_client_go_on(resumption);
}

static bool take_farewell(struct channel_control *control, const struct farewell *farewell)
{
    const bool is_proven = control && control->resumer && control->joined &&
                           farewell_is_proven(farewell, resumption_of(control)->peer_token);

    if (is_proven)
        channel_control_lose_peer(control, farewell->is_orderly ? -ESHUTDOWN : -ECONNRESET);
    return is_proven;
}

int resumption_hear_farewell(struct peal_runtime *runtime, struct wire *wire)
{
    struct farewell farewell = {0};

    farewell_fields(wire, &farewell);
    (void)take_farewell(channel_control_at(runtime, farewell.to), &farewell);
    return refuse_stranger();
}

/*
 * Without a farewell, the listener is another process. That is taken for the peer's successor only if it has
 * proved the secret, when there is one, and if no control socket shows the peer to be alive. With a secret,
 * only a sealed frame gives -ESTALE.
 */
void resumption_hear_refusal(struct channel_control *control, int result, const struct private_data *data)
{
    const bool lacks_channel =
        result == -ESTALE || (!control->runtime->secret && (result == -EACCES || result == -EPROTONOSUPPORT));
    struct farewell farewell = {0};
    struct wire wire;

    wire_start_decoding_bare(&wire, data->bytes, data->length);
    farewell_fields(&wire, &farewell);
    if (!take_farewell(control, &farewell) && lacks_channel && !control->carrier)
        channel_control_lose_peer(control, -ECONNRESET);
}

uint32_t resumption_attempt(const struct channel_control *control)
{
    return control->resumer ? resumption_of(control)->attempt : 0;
}

int resumption_renew(struct channel_control *control)
{
    struct connection *connection = &control->channel->connection;

    if (!control->connected)
        return 0;

    int result = rails_move(control);
    if (result == 0)
        result = channel_reopen_connection(control->channel);
    if (connection->state) {
        resumption_of(control)->state = RESUMPTION_TRYING;
        control->lacks_connection = false;
    }

    struct endpoint local = control->local;
    local.credits = 0;
    if (result == 0 && (result = connection->provider->describe(connection, &local)) == 0 &&
        connection->provider->connection_publish)
        connection->provider->connection_publish(connection);
    runtime_lock(control->runtime);
    control->handshaking = false;
    if (result == 0)
        control->local = local;
    runtime_unlock(control->runtime);
    /* A connection that is half made cannot be halted. */
    if (result < 0)
        channel_control_destroy_connection(control);
    return result;
}
