/* The responder's accesses to memory and its CQEs: each at once, or as late as the settings allow. Within a
 * pass. */
#include "tests/lab/nic/model/model.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    DETOUR_TURNS = 4 /* of a write under adaptive routing, where no seed decides */
};

/* The first part of a write that has been acknowledged already. */
struct late_write {
    uint32_t key;
    uint64_t address;
    size_t length;
    uint8_t bytes[];
};

/* A request that has been accepted but neither executed nor answered, or a CQE that has yet to be written. */
struct deferred {
    struct deferred *next;
    uint64_t due_turn;
    union {
        struct packet request;
        struct completion completion;
    };
    uint8_t payload[];
};

typedef void action(struct qp *qp, const struct deferred *deferred);

static struct deferred *insert(struct deferred **place, uint64_t due_turn, const uint8_t *payload,
                               size_t bytes)
{
    struct deferred *deferred = allocate(sizeof *deferred + bytes);
    deferred->next = *place;
    deferred->due_turn = due_turn;
    if (bytes)
        memcpy(deferred->payload, payload, bytes);
    return *place = deferred;
}

static struct deferred **end_of(struct deferred **list)
{
    while (*list)
        list = &(*list)->next;
    return list;
}

static void remove_first(struct deferred **list)
{
    struct deferred *first = *list;
    *list = first->next;
    free(first);
}

/* Stops at the first that is not due. */
static bool run_in_order(struct qp *qp, struct deferred **list, action *act, bool hurry)
{
    bool moved = false;
    for (; *list && (hurry || disorder_is_due((*list)->due_turn)); moved = true) {
        act(qp, *list);
        remove_first(list);
    }
    return moved;
}

static bool place_late_write(struct receive_queue *queue)
{
    struct late_write *write = queue->late_write;
    if (!write)
        return false;
    memory_write(write->key, write->address, write->bytes, write->length);
    queue->late_write = NULL;
    free(write);
    return true;
}

/* The split falls between aligned words, which a device writes whole. */
static void place_end_first(struct qp *qp, const struct packet *request, const uint8_t *payload)
{
    uint64_t address = request->remote_address, length = request->length;
    size_t late = MIN(length, roundup(address + (length + 1) / 2, sizeof(uint64_t)) - address);
    memory_write(request->rkey, address + late, payload + late, length - late);

    struct late_write *write = allocate(sizeof *write + late);
    write->key = request->rkey;
    write->address = address;
    write->length = late;
    memcpy(write->bytes, payload, late);
    qp->receive.late_write = write;
}

static void place_write(struct qp *qp, const struct deferred *write)
{
    (void)qp;
    memory_write(write->request.rkey, write->request.remote_address, write->payload, write->request.length);
    fabric_acknowledge(&write->request, NULL);
}

/* The list has the newest first. */
static bool place_writes(struct qp *qp, bool hurry)
{
    bool moved = place_late_write(&qp->receive);
    for (struct deferred **place = &qp->receive.writes; *place;) {
        moved |= run_in_order(qp, place, place_write, hurry);
        if (*place)
            place = &(*place)->next;
    }
    return moved;
}

/* Without a seed, a write takes a detour if none is on one, and those that follow pass it. */
static uint64_t arrival_turn(struct qp *qp)
{
    if (nic.settings.disorder)
        return disorder_draw_turn(qp);
    return disorder_turn_after(qp->receive.writes ? 0 : DETOUR_TURNS);
}

void deferral_write(struct qp *qp, const struct packet *request, const uint8_t *payload)
{
    bool is_silent = request->opcode == MLX5_OPCODE_RDMA_WRITE && request->length;
    uint64_t due_turn = is_silent && nic.settings.adaptive_routing ? arrival_turn(qp) : 0;
    if (request->length)
        COUNT(qp, payload_writes);
    if (!disorder_is_due(due_turn)) {
        struct deferred *write = insert(&qp->receive.writes, due_turn, payload, request->length);
        write->request = *request;
        return;
    }

    if (is_silent && nic.settings.late_placement)
        place_end_first(qp, request, payload);
    else
        memory_write(request->rkey, request->remote_address, payload, request->length);
    fabric_acknowledge(request, NULL);
}

static void respond(struct qp *qp, const struct packet *request)
{
    uint8_t *response = allocate(MAX(request->length, MAX_ATOMIC_BYTES));
    if (request->length)
        COUNT(qp, payload_reads);
    if (is_atomic(request->opcode)) {
        uint64_t bytes = request->length;
        atomic_execute(request, memory_at(request->rkey, request->remote_address, &bytes), response);
        COUNT(qp, payload_writes);
    } else {
        memory_read(request->rkey, request->remote_address, response, request->length);
    }
    fabric_acknowledge(request, response);
    free(response);
}

/* An invalidation waits for no read or atomic, so the key may have ended meanwhile. */
static void respond_late(struct qp *qp, const struct deferred *deferred)
{
    if (memory_admits(qp, &deferred->request))
        respond(qp, &deferred->request);
    else
        responder_fail(qp, &deferred->request, SYNDROME(REMOTE_ACCESS_ERR));
}

/* A read never passes an earlier read or atomic. An atomic that is not put off passes all that are. */
void deferral_respond(struct qp *qp, const struct packet *request)
{
    bool waits = is_atomic(request->opcode)
                     ? !nic.settings.prompt_atomics && disorder_tosses_heads(qp)
                     : nic.settings.overtake_reads || nic.settings.disorder || qp->receive.responses;
    if (!waits) {
        respond(qp, request);
        return;
    }
    struct deferred *response = insert(end_of(&qp->receive.responses), disorder_draw_turn(qp), NULL, 0);
    response->request = *request;
}

static void write_cqe(struct qp *qp, const struct deferred *cqe)
{
    cq_complete(qp, &cqe->completion);
}

void deferral_complete(struct qp *qp, const struct completion *completion)
{
    uint64_t due_turn = disorder_draw_turn(qp);
    if (disorder_is_due(due_turn) && !qp->receive.cqes) {
        cq_complete(qp, completion);
        return;
    }
    struct deferred *cqe = insert(end_of(&qp->receive.cqes), due_turn, completion->scattered,
                                  completion->scattered ? completion->length : 0);
    cqe->completion = *completion;
    cqe->completion.scattered = completion->scattered ? cqe->payload : NULL;
}

/* Only a write without immediate data may pass an earlier write. */
void deferral_make_way(struct qp *qp, const struct packet *request)
{
    if (request->opcode == MLX5_OPCODE_RDMA_WRITE)
        place_late_write(&qp->receive);
    else
        place_writes(qp, true);
}

/* For when a key is about to end: a write that has been admitted through it must not land afterwards. */
void deferral_place_writes(const struct object *pd)
{
    for (struct qp *qp = TAILQ_FIRST(&nic.qps); qp; qp = TAILQ_NEXT(qp, link))
        if (qp->pd == pd)
            place_writes(qp, true);
}

static bool run(struct qp *qp, bool hurry)
{
    bool moved = place_writes(qp, hurry);
    moved |= run_in_order(qp, &qp->receive.responses, respond_late, hurry);
    moved |= run_in_order(qp, &qp->receive.cqes, write_cqe, hurry);
    return moved;
}

bool deferral_run(struct qp *qp)
{
    return run(qp, false);
}

bool deferral_catch_up(struct qp *qp)
{
    return run(qp, true);
}

bool deferral_is_pending(const struct qp *qp)
{
    return qp->receive.responses || qp->receive.writes || qp->receive.cqes;
}

void deferral_discard(struct qp *qp)
{
    struct receive_queue *queue = &qp->receive;
    struct deferred **lists[] = {&queue->responses, &queue->writes, &queue->cqes};
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++)
        while (*lists[i])
            remove_first(lists[i]);
    free(queue->late_write);
    queue->late_write = NULL;
}
