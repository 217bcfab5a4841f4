/*
 * Takes a QP to another link, because one of its ends is moving to another poller. Runs on the poller, but
 * for shm_tend(). Each end holds its requests back, and speaks only once the earlier ones are answered:
 *
 *     the end that moves                     the other end
 *     makes the new link
 *                        MOVE_ASK       ->   finds that link
 *                     <- MOVE_FOLLOW         on the old link, as its last record there; or MOVE_STAY
 *     changes pollers
 *                        MOVE_ARRIVE    ->   on the new link; both post again
 *
 * If both ends ask at once, the one that does not lead follows first, and asks again afterwards.
 */
#include <errno.h>

#include "verbs/shm/link_table.h"

static void seek(struct shm_qp *shm, struct completion_source *source, uint32_t peer_poller)
{
    shm->move.sought_source = source;
    shm->move.sought_poller = peer_poller;
    store_relaxed(&shm->move.is_sought, true);
    shm_report(shm, (struct event){.kind = EVENT_UNTENDED});
}

/* The link that the QP is on is kept. The other may be the one that it has come from, or never got to. */
void shm_tend(const struct connection *connection)
{
    struct shm_qp *shm = connection->state;
    struct shm_move *move = &shm->move;
    struct link_entry **spare = &move->entries[move->links[0] == load_relaxed(&shm->link)];
    struct link_entry *released = *spare;

    move->next = move->links[spare - move->entries] =
        link_hold_beside(shm->entry, move->sought_source, move->sought_poller, spare);
    if (released)
        link_release(released);
    /* SOUGHT: pairs with is_seeking(). */
    store_release(&move->is_sought, false);
}

/* Pairs with SOUGHT. */
static bool is_seeking(const struct shm_move *move)
{
    return load_acquire(&move->is_sought);
}

static enum link_state next_link_state(const struct shm_move *move)
{
    if (is_seeking(move))
        return LINK_HALF;
    /* Pairs with WHOLE in link_table.c. */
    return move->next ? load_acquire(&move->next->state) : LINK_ENDED;
}

static bool say(const struct shm_qp *shm, enum move_word word, uint32_t poller)
{
    struct shm_link *link = load_relaxed(&shm->link);
    struct shm_record *record = shm_claim(link, RECORD_MOVE, 0, true);

    if (!record)
        return false;
    record->address = shm->peer_address;
    record->details.immediate = word;
    record->details.size = poller;
    shm_link_publish(link);
    return true;
}

/* Holds new requests back, and returns whether the earlier ones are whole and answered. */
static bool come_to_rest(struct shm_qp *shm)
{
    shm->is_paused = true;
    shm->messages_out = NULL;
    return shm->acks_wanted == shm->acks_received && !shm->connection->is_midway;
}

static void go_on(struct shm_qp *shm)
{
    shm->move.stage = STAGE_STILL;
    shm->move.previous = NULL;
    shm->is_paused = false;
    shm->messages_out = shm->peer_has_buffers ? load_relaxed(&shm->link) : NULL;
    shm_report(shm, (struct event){.kind = EVENT_ROOM});
}

static void take_next_link(struct shm_qp *shm)
{
    struct shm_link *link = shm->move.next;

    shm_leave_turns(shm);
    store_relaxed(&shm->link, link);
    shm->hello_link = link->number;
    shm->messages_in = shm->messages_in ? link : NULL;
    if (shm_owes_answers(shm))
        shm_await_turn(shm);
}

/* The peer's HELLO shows that it has started, and has told this end where to keep its position. */
static void begin(struct shm_qp *shm, struct completion_source *destination)
{
    struct shm_move *move = &shm->move;

    if (shm->owes_hello || shm->hello_link == 0)
        return;
    move->stage = move->is_asked ? STAGE_FOLLOWING : STAGE_ASKING;
    if (move->is_asked)
        seek(shm, shm->connection->source, move->asked_poller);
    else
        seek(shm, destination, move->peer_poller);
    move->is_asked = false;
}

static void ask(struct shm_qp *shm)
{
    struct shm_move *move = &shm->move;
    const enum link_state state = next_link_state(move);

    if (move->is_asked && !is_seeking(move))
        move->stage = STAGE_STILL;
    else if (state == LINK_ENDED)
        move->stage = STAGE_REFUSED;
    else if (state == LINK_WHOLE && come_to_rest(shm) &&
             say(shm, MOVE_ASK, move->sought_source->poller_index))
        move->stage = STAGE_ASKED;
}

static void follow(struct shm_qp *shm)
{
    struct shm_move *move = &shm->move;
    const enum link_state state = next_link_state(move);

    if (state == LINK_ENDED && say(shm, MOVE_STAY, 0))
        go_on(shm);
    if (state != LINK_WHOLE || !shm_link_is_read(move->next) || !come_to_rest(shm) ||
        !say(shm, MOVE_FOLLOW, 0))
        return;
    move->stage = STAGE_FOLLOWED;
    move->previous = load_relaxed(&shm->link);
    move->peer_poller = move->sought_poller;
    take_next_link(shm);
}

/* The peer may have closed, or died, while no poller had the QP. */
static void announce_arrival(struct shm_qp *shm)
{
    const struct shm_link *link = load_relaxed(&shm->link);
    struct early_goodbye *early =
        &shm_source_of(shm->connection->source)->early_goodbyes[shm->address & ADDRESS_SLOT_MASK];

    if (early->link == link && early->goodbye.address == shm->address) {
        early->link = NULL;
        shm_take_goodbye(shm, early->goodbye);
    } else if (!shm_link_is_read(link)) {
        shm_fail(shm, load_relaxed(&link->broken) ? -EPROTO : -ECONNRESET);
    } else if (say(shm, MOVE_ARRIVE, 0)) {
        go_on(shm);
    }
}

enum move_progress shm_prepare_move(struct connection *connection, struct completion_source *destination)
{
    struct shm_qp *shm = connection->state;
    struct shm_move *move = &shm->move;

    if (shm->ended)
        return MOVE_IDLE;
    if (move->stage == STAGE_ASKING)
        ask(shm);
    else if (move->stage == STAGE_FOLLOWING)
        follow(shm);
    else if (move->stage == STAGE_ARRIVING)
        announce_arrival(shm);
    else if (move->stage == STAGE_STILL && (destination || move->is_asked))
        begin(shm, destination);

    if (move->stage == STAGE_REFUSED) {
        go_on(shm);
        return MOVE_REFUSED;
    }
    if (move->stage == STAGE_LEAVING)
        return MOVE_AT_REST;
    return destination || move->is_asked || move->stage == STAGE_FOLLOWING || move->stage == STAGE_ARRIVING
               ? MOVE_WAITING
               : MOVE_IDLE;
}

int shm_take_move(struct shm_qp *shm, const struct shm_link *link, const struct shm_record *record)
{
    struct shm_move *move = &shm->move;
    const uint64_t word = record->details.immediate;

    if (link != load_relaxed(&shm->link))
        return -EPROTO;
    if (word == MOVE_ASK && (move->stage <= STAGE_ASKED || move->stage == STAGE_REFUSED) && !move->is_asked) {
        if (move->stage == STAGE_ASKED && move->leads)
            return 0;
        move->stage = move->stage == STAGE_ASKED ? STAGE_STILL : move->stage;
        move->is_asked = true;
        move->asked_poller = (uint32_t)record->details.size;
        shm_report(shm, (struct event){.kind = EVENT_PEER_MOVES});
    } else if ((word == MOVE_FOLLOW || word == MOVE_STAY) && move->stage == STAGE_ASKED) {
        move->stage = word == MOVE_FOLLOW ? STAGE_LEAVING : STAGE_REFUSED;
    } else if (word == MOVE_ARRIVE && move->stage == STAGE_FOLLOWED) {
        go_on(shm);
    } else {
        return -EPROTO;
    }
    return 0;
}

void shm_leave(struct connection *connection)
{
    shm_leave_turns(connection->state);
    store_relaxed(shm_qp_entry(connection), NULL);
}

void shm_arrive(struct connection *connection)
{
    struct shm_qp *shm = connection->state;

    shm->responder.holds = shm_source_of(connection->source)->holds;
    shm->move.stage = STAGE_ARRIVING;
    take_next_link(shm);
    store_relaxed(shm_qp_entry(connection), shm);
}
