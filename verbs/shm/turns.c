/* Shares the room in a link's ring among the QPs that wait for it, in order. Runs on the poller. */
#include "verbs/shm/shm.h"

/* A QP that has not started has no link yet, and joins when it does. */
void shm_await_turn(struct shm_qp *shm)
{
    if (shm->has_started && list_is_empty(&shm->turn))
        list_append(&load_relaxed(&shm->link)->turns, &shm->turn);
}

void shm_leave_turns(struct shm_qp *shm)
{
    list_remove(&shm->turn);
    list_init(&shm->turn);
}

/* Returns the bytes that the QP has written, or that its channel will in this pass. */
static uint32_t give_turn(struct shm_qp *shm, struct shm_link *link)
{
    const uint32_t start = link->out.next;
    const int status = shm_answer(shm, link);
    const uint32_t bytes = link->out.next - start;

    shm_leave_turns(shm);
    if (status < 0) {
        shm_fail(shm, status);
        return bytes;
    }
    if (shm_owes_answers(shm))
        shm_await_turn(shm);
    if (!shm->wants_room)
        return bytes;
    shm->wants_room = false;
    shm->has_turn = true;
    shm_report(shm, (struct event){.kind = EVENT_ROOM});
    return bytes + SHM_TURN_BYTES;
}

void shm_give_turns(struct shm_link *link)
{
    shm_send_goodbyes(link);
    /* All the room that there is now, which a peer may also claim falsely. */
    (void)ring_has_room(&link->out, SHM_RING_BYTES);

    int64_t left =
        MIN((int64_t)(int32_t)(link->out.limit - link->out.next) - SHM_HEADROOM_BYTES, SHM_BYTES_PER_POLL);
    while (left >= SHM_TURN_BYTES && !list_is_empty(&link->turns)) {
        const uint32_t bytes = give_turn(container_of(link->turns.next, struct shm_qp, turn), link);
        left -= MAX(bytes, RING_LINE_BYTES);
    }
    shm_link_publish(link);
}
