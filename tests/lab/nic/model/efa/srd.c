/*
 * The software EFA's data path, within a pass. Each request starts, and is reported, in its own time: nothing
 * orders it with the others of its QP.
 */
#include <errno.h>
#include <rdma/ib_user_verbs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "tests/lab/nic/model/efa/efa.h"

#define ARM_BIT (UINT32_C(1) << 31)

enum {
    SEND_QUEUE = 1,
    RECEIVE_QUEUE = 2,
    SEQUENCE_SHIFT = 29,
    DOORBELL_TAKEN = 1 << 16, /* no store has this bit, so the same store twice shows */
    RNR_ENDLESS = 7,
    RNR_PAUSE_NS = 100000,
    SHORT_DELAY_TURNS = 4,
};

static uint64_t serials;

static uint32_t load(const void *doorbell)
{
    return __atomic_load_n((const uint32_t *)doorbell, __ATOMIC_ACQUIRE);
}

static bool is_dead(const struct efa_mapped *mapped)
{
    return mapped->object.context->dead;
}

static void fire(struct efa_cq *cq)
{
    cq->armed = false;
    cq->events++;
    nic.counters.completion_events++;
    event_queue_push(cq->channel, &(struct ib_uverbs_comp_event_desc){.cq_handle = cq->user_handle});
}

/* An arm counts only once software has read the event before it, and so stepped the sequence number. */
static bool watch_doorbell(struct efa_cq *cq)
{
    uint32_t *doorbell = cq->mapped.pages[EFA_DOORBELL];

    if (!doorbell || load(doorbell) == DOORBELL_TAKEN)
        return false;

    const uint32_t value = __atomic_exchange_n(doorbell, DOORBELL_TAKEN, __ATOMIC_ACQ_REL);
    if (value & ARM_BIT && cq->channel && (value >> SEQUENCE_SHIFT & 3) == (cq->events & 3)) {
        nic.counters.arms++;
        cq->armed = true;
        if ((uint16_t)(cq->produced[0] + cq->produced[1] - value) != 0)
            fire(cq);
    }
    return true;
}

static void complete(const struct efa_qp *qp, struct efa_cqe cqe)
{
    const bool is_send = cqe.queue == SEND_QUEUE;
    struct efa_cq *cq = is_send ? qp->send_cq : qp->receive_cq;

    watch_doorbell(cq);
    *(is_send ? &nic.counters.send_cqes : &nic.counters.receive_cqes) += 1;
    nic.counters.error_cqes += cqe.status != 0;

    const uint32_t count = cq->produced[!is_send]++;
    uint8_t *entry = (uint8_t *)cq->mapped.pages[EFA_RING] +
                     ((size_t)!is_send * cq->entry_count + count % cq->entry_count) * cq->entry_bytes;
    uint32_t head;
    cqe.qp_number = qp->number;
    cqe.phase = !(count / cq->entry_count & 1);
    memcpy(&head, &cqe, sizeof head);
    memcpy(entry + sizeof head, (uint8_t *)&cqe + sizeof head,
           MIN(sizeof cqe, cq->entry_bytes) - sizeof head);
    /* Pairs with the barrier that libefa puts after its check of the phase. */
    __atomic_store_n((uint32_t *)(void *)entry, head, __ATOMIC_RELEASE);
    if (cq->armed)
        fire(cq);
}

/* As disorder_draw_turn(): half are due at once, and one in eight may be very late. */
static uint64_t draw_turn(struct efa_qp *qp)
{
    const uint64_t bits = disorder_draw(qp->number, &qp->draws);

    if (!nic.settings.disorder || bits % 2)
        return disorder_turn_after(0);
    return disorder_turn_after(1 +
                               (bits >> 8) % (bits / 2 % 4 ? SHORT_DELAY_TURNS : NIC_LONGEST_DELAY_STEPS));
}

static void finish(struct efa_qp *qp, struct efa_work *work, enum nic_efa_status status)
{
    work->stage = EFA_OVER;
    work->status = (uint8_t)status;
    work->due_turn = draw_turn(qp);
}

static bool fetch(struct efa_qp *qp)
{
    const struct efa_wqe *ring = qp->mapped.pages[EFA_RING];
    const uint16_t posted = ring ? (uint16_t)load(qp->mapped.pages[EFA_DOORBELL]) : qp->fetched;

    if (posted == qp->fetched)
        return false;
    nic.counters.doorbells++;
    for (; qp->fetched != posted; qp->fetched++) {
        struct efa_work *work = allocate(sizeof *work);
        const struct efa_wqe *wqe = memcpy(&work->wqe, &ring[qp->fetched % qp->send_entries], sizeof *wqe);
        if (++qp->unreported > qp->send_entries)
            violation("QP %u: the send queue has overflowed", qp->number);
        if (wqe->phase != (qp->fetched / qp->send_entries & 1) || !wqe->is_meta || !wqe->is_first ||
            !wqe->is_last || !wqe->is_signalled || wqe->is_extended || wqe->reserved || wqe->spare)
            violation("QP %u: WQE %u has a wrong phase or flags", qp->number, qp->fetched);
        work->due_turn = draw_turn(qp);
        TAILQ_INSERT_TAIL(&qp->works, work, link);
        nic.counters.work_requests++;
    }
    return true;
}

static struct efa_ah *find_ah(const struct object *pd, uint16_t number, const union ibv_gid *gid)
{
    for (struct efa_ah *ah = LIST_FIRST(&efa.ahs); ah; ah = LIST_NEXT(ah, link))
        if (ah->ah.pd == pd && (gid ? memcmp(&ah->gid, gid, sizeof *gid) == 0 : ah->number == number))
            return ah;
    return NULL;
}

static enum nic_efa_status silence(const struct efa_qp *qp, const struct efa_work *work)
{
    const struct efa_ah *ah = find_ah(qp->pd, work->wqe.ah, NULL);

    nic.counters.timeouts++;
    return qp->type == IBV_QPT_UD   ? NIC_EFA_OK
           : ah && ah->has_answered ? NIC_EFA_UNRESPONSIVE
                                    : NIC_EFA_UNREACHABLE;
}

static bool allows(const struct efa_qp *qp, struct efa_buffer buffer, unsigned access)
{
    return memory_allows(qp->pd, buffer.key, buffer.address, buffer.length, (struct use){.access = access});
}

static bool is_supported(const struct efa_qp *qp, const struct efa_wqe *wqe)
{
    if (wqe->opcode == EFA_SEND)
        return wqe->length <= (wqe->is_inline ? qp->cap.max_inline_data : qp->cap.max_send_sge);
    return qp->type != IBV_QPT_UD && !wqe->is_inline && wqe->length == 1 &&
           (wqe->opcode == EFA_READ ? nic.settings.efa_reads
                                    : wqe->opcode == EFA_WRITE && nic.settings.efa_writes);
}

/* Checks the local end of a request, and gathers what it carries. The caller frees that. */
static enum nic_efa_status gather(const struct efa_qp *qp, const struct efa_wqe *wqe, struct packet *request,
                                  uint8_t **payload)
{
    const struct efa_buffer *list = wqe->list + (wqe->opcode != EFA_SEND);
    const unsigned count = wqe->is_inline ? 0 : wqe->length;
    uint64_t bytes = wqe->is_inline ? wqe->length : 0;

    if (!is_supported(qp, wqe))
        return NIC_EFA_UNSUPPORTED;
    for (unsigned i = 0; i < count; bytes += list[i++].length)
        if (!allows(qp, list[i], wqe->opcode == EFA_READ ? IBV_ACCESS_LOCAL_WRITE : 0))
            return NIC_EFA_BAD_LKEY;
    if (bytes > (wqe->opcode == EFA_SEND ? efa_mtu_bytes() : nic.settings.efa_rdma_bytes))
        return NIC_EFA_TOO_LONG;
    request->length = (uint32_t)bytes;
    nic.counters.largest_message = MAX(nic.counters.largest_message, bytes);
    if (wqe->opcode == EFA_READ)
        return NIC_EFA_OK;

    uint8_t *next = *payload = reallocate(NULL, bytes + 1);
    request->payload_bytes = request->length;
    if (wqe->is_inline)
        memcpy(next, wqe->bytes, bytes);
    for (unsigned i = 0; i < count; next += list[i++].length)
        memory_read(list[i].key, list[i].address, next, list[i].length);
    nic.counters.payload_reads += count;
    return NIC_EFA_OK;
}

static void transmit(struct efa_qp *qp, struct efa_work *work, uint64_t now_ns)
{
    const struct efa_wqe *wqe = &work->wqe;
    const struct efa_ah *ah = find_ah(qp->pd, wqe->ah, NULL);
    uint8_t *payload = NULL;
    struct packet request = {.serial = ++serials,
                             .source_qp = nic.node << NODE_SHIFT | qp->number,
                             .type = (uint8_t)qp->type,
                             .opcode = wqe->opcode,
                             .solicited = wqe->has_immediate,
                             .immediate = wqe->immediate,
                             .qkey = wqe->qkey,
                             .rkey = wqe->list->key,
                             .remote_address = wqe->list->address,
                             .source_gid.gid = efa_gid(nic.node, qp->mapped.object.context->device)};
    const enum nic_efa_status status = nic.fault.countdown && --nic.fault.countdown == 0 ? nic.fault.syndrome
                                       : ah ? gather(qp, wqe, &request, &payload)
                                            : NIC_EFA_BAD_AH;

    if (status != NIC_EFA_OK || !ah) {
        finish(qp, work, status);
        return;
    }
    work->stage = EFA_SENT;
    work->serial = request.serial;
    work->node = efa_node_of(&ah->gid);
    work->due_ns = now_ns + nic.settings.efa_timeout_ms * UINT64_C(1000000);
    request.destination_qp = work->node << NODE_SHIFT | wqe->qp_number;
    request.destination_gid = ah->gid;
    if (nic.settings.port_down || !fabric_send(&request, payload))
        finish(qp, work, silence(qp, work));
    else if (qp->type == IBV_QPT_UD)
        finish(qp, work, NIC_EFA_OK);
    free(payload);
}

/* Takes the next receive, and returns its number of buffers: 0 if none is posted. */
static unsigned take_receive(struct efa_qp *qp, struct efa_buffer list[EFA_SGES], uint16_t *id)
{
    const struct efa_receive *ring = qp->mapped.pages[EFA_RECEIVE_RING];
    const uint16_t posted = ring ? (uint16_t)load(qp->mapped.pages[EFA_RECEIVE_DOORBELL]) : qp->received;
    unsigned count = 0;

    for (bool is_last = false; !is_last && qp->received != posted && count < EFA_SGES; count++) {
        const struct efa_receive *entry = &ring[qp->received++ % qp->receive_entries];
        if (entry->is_first != (count == 0) || entry->reserved)
            violation("QP %u: a receive has wrong flags", qp->number);
        list[count] = (struct efa_buffer){entry->length, entry->key, entry->address};
        *id = entry->id;
        is_last = entry->is_last;
    }
    return count;
}

static enum nic_efa_status scatter(const struct efa_qp *qp, const struct efa_buffer *list, unsigned count,
                                   const uint8_t *payload, uint32_t bytes)
{
    uint32_t skip = qp->type == IBV_QPT_UD ? GRH_BYTES : 0, room = 0;

    for (unsigned i = 0; i < count; room += list[i++].length)
        if (!allows(qp, list[i], IBV_ACCESS_LOCAL_WRITE))
            return NIC_EFA_BAD_LKEY;
    if (room < skip + bytes)
        return NIC_EFA_TOO_LONG;
    for (; bytes; list++) {
        const uint32_t skipped = MIN(skip, list->length), part = MIN(bytes, list->length - skipped);
        memory_write(list->key, list->address + skipped, payload, part);
        nic.counters.payload_writes++;
        skip -= skipped;
        payload += part;
        bytes -= part;
    }
    return NIC_EFA_OK;
}

/* For a send, or a write with immediate data. Returns the status for the requester. */
static enum nic_efa_status receive(struct efa_qp *qp, const struct packet *request, const uint8_t *payload)
{
    const struct efa_ah *ah = find_ah(qp->pd, 0, &request->source_gid.gid);
    const uint32_t length = request->length + (qp->type == IBV_QPT_UD ? GRH_BYTES : 0);
    struct efa_buffer list[EFA_SGES];
    struct efa_cqe cqe = {.queue = RECEIVE_QUEUE,
                          .opcode = request->opcode & 3,
                          .has_immediate = request->solicited,
                          .immediate = request->immediate,
                          .length = (uint16_t)length,
                          .length_high = (uint16_t)(length >> 16),
                          .ah = ah ? ah->number : EFA_UNKNOWN_AH,
                          .source_qp = (uint16_t)request->source_qp};
    const unsigned count = take_receive(qp, list, &cqe.id);

    if (!count)
        return NIC_EFA_RNR;
    if (request->opcode == EFA_SEND)
        cqe.status = (uint8_t)scatter(qp, list, count, payload, request->length);
    else
        memory_write(request->rkey, request->remote_address, payload, request->length);
    complete(qp, cqe);
    return cqe.status == NIC_EFA_TOO_LONG ? NIC_EFA_RECEIVE_TOO_SHORT
           : cqe.status                   ? NIC_EFA_BAD_RESPONSE
                                          : NIC_EFA_OK;
}

static enum nic_efa_status serve(const struct packet *request, const uint8_t *payload, uint8_t **response)
{
    const uint16_t number = (uint16_t)request->destination_qp;
    struct efa_qp *qp = number < EFA_QPS ? efa.qps[number] : NULL;
    const struct efa_buffer target = {request->length, request->rkey, request->remote_address};

    if (!qp || is_dead(&qp->mapped) || (qp->state != IBV_QPS_RTR && qp->state != IBV_QPS_RTS) ||
        qp->type != request->type || qp->qkey != request->qkey ||
        request->destination_gid.raw[15] != qp->mapped.object.context->device + 1)
        return NIC_EFA_BAD_QP;
    if (request->opcode == EFA_SEND)
        return receive(qp, request, payload);
    if (!find_ah(qp->pd, 0, &request->source_gid.gid))
        return NIC_EFA_UNKNOWN_PEER;
    if (!allows(qp, target, request->opcode == EFA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE))
        return NIC_EFA_BAD_RKEY;
    if (request->opcode == EFA_READ) {
        nic.counters.efa_reads++;
        memory_read(target.key, target.address, *response = reallocate(NULL, target.length + 1U),
                    target.length);
        return NIC_EFA_OK;
    }
    nic.counters.efa_writes++;
    if (request->solicited)
        return receive(qp, request, payload);
    memory_write(target.key, target.address, payload, target.length);
    return NIC_EFA_OK;
}

static void take_answer(const struct packet *answer, const uint8_t *payload)
{
    struct efa_qp *qp = efa.qps[answer->destination_qp % EFA_QPS];
    struct efa_work *work = qp && !is_dead(&qp->mapped) ? TAILQ_FIRST(&qp->works) : NULL;

    while (work && (work->stage != EFA_SENT || work->serial != answer->serial))
        work = TAILQ_NEXT(work, link);
    if (!work)
        return;

    struct efa_ah *ah = find_ah(qp->pd, work->wqe.ah, NULL);
    const struct efa_buffer local = work->wqe.list[1];
    if (ah)
        ah->has_answered = true;
    nic.counters.rnr_events += answer->syndrome == NIC_EFA_RNR;
    if (answer->syndrome == NIC_EFA_RNR &&
        (qp->rnr_retry == RNR_ENDLESS || work->rnr_retries++ < qp->rnr_retry)) {
        work->stage = EFA_WAITING;
        work->due_ns = clock_now_ns() + RNR_PAUSE_NS;
    } else if (answer->payload_bytes && !allows(qp, local, IBV_ACCESS_LOCAL_WRITE)) {
        finish(qp, work, NIC_EFA_BAD_LKEY);
    } else {
        memory_write(local.key, local.address, payload, answer->payload_bytes);
        finish(qp, work, answer->syndrome);
    }
}

void efa_deliver(const struct packet *packet, const uint8_t *payload)
{
    uint8_t *response = NULL;

    if (packet->is_answer) {
        take_answer(packet, payload);
        return;
    }

    const enum nic_efa_status status = serve(packet, payload, &response);
    fabric_answer(
        packet, (struct packet){.syndrome = (uint8_t)status, .payload_bytes = response ? packet->length : 0},
        response);
    free(response);
}

int efa_fail_qp(uint32_t number)
{
    struct efa_qp *qp = efa.qps[number % EFA_QPS];

    if (!qp || number != (NIC_EFA_QP | qp->number))
        return -ENOENT;
    qp->state = IBV_QPS_ERR;
    return 0;
}

void efa_lose_node(uint32_t node)
{
    for (struct efa_qp **qp = efa.qps; qp < efa.qps + efa.qp_limit; qp++)
        for (struct efa_work *work = *qp ? TAILQ_FIRST(&(*qp)->works) : NULL; work;
             work = TAILQ_NEXT(work, link))
            if (work->stage == EFA_SENT && work->node == node)
                finish(*qp, work, silence(*qp, work));
}

static void discard(struct efa_qp *qp, struct efa_work *work)
{
    TAILQ_REMOVE(&qp->works, work, link);
    qp->unreported--;
    free(work);
}

void efa_forget_requests(struct efa_qp *qp)
{
    for (struct efa_work *work = TAILQ_FIRST(&qp->works), *next; work; work = next) {
        next = TAILQ_NEXT(work, link);
        discard(qp, work);
    }
}

static bool may_start(const struct efa_work *work, const struct pass *pass)
{
    return pass->budget && !(nic.holds & NIC_HOLD_WORK) &&
           !(nic.holds & NIC_HOLD_READS && work->wqe.opcode != EFA_SEND) && disorder_is_due(work->due_turn) &&
           (pass->expires_timers || pass->now_ns >= work->due_ns);
}

static bool run(struct efa_qp *qp, struct pass *pass)
{
    bool moved = fetch(qp), is_behind = false;
    struct efa_buffer list[EFA_SGES];

    for (struct efa_work *work = TAILQ_FIRST(&qp->works), *next; work; work = next) {
        next = TAILQ_NEXT(work, link);
        if (qp->state == IBV_QPS_ERR && work->stage != EFA_OVER) {
            finish(qp, work, NIC_EFA_FLUSHED);
        } else if (work->stage == EFA_WAITING && may_start(work, pass)) {
            const bool is_retry = work->serial != 0;
            pass->budget--;
            nic.counters.efa_overtakes += is_behind;
            transmit(qp, work, pass->expires_timers ? clock_now_ns() : pass->now_ns);
            moved |= !is_retry || work->stage != EFA_WAITING;
        } else if (work->stage == EFA_SENT && pass->now_ns >= work->due_ns) {
            finish(qp, work, silence(qp, work));
        }
        is_behind |= work->stage == EFA_WAITING;
        if (work->stage == EFA_OVER && !(nic.holds & NIC_HOLD_SEND_CQES) && disorder_is_due(work->due_turn)) {
            complete(qp, (struct efa_cqe){.id = work->wqe.id,
                                          .status = work->status,
                                          .queue = SEND_QUEUE,
                                          .opcode = work->wqe.opcode & 3});
            discard(qp, work);
            moved = true;
        }
    }
    for (uint16_t id; qp->state == IBV_QPS_ERR && take_receive(qp, list, &id); moved = true)
        complete(qp, (struct efa_cqe){.id = id, .status = NIC_EFA_FLUSHED, .queue = RECEIVE_QUEUE});
    return moved;
}

bool efa_pass(struct pass *pass)
{
    bool moved = false;

    for (struct efa_cq *cq = LIST_FIRST(&efa.cqs); cq; cq = LIST_NEXT(cq, link))
        moved |= !is_dead(&cq->mapped) && watch_doorbell(cq);
    for (struct efa_qp **qp = efa.qps; qp < efa.qps + efa.qp_limit; qp++)
        if (*qp && !is_dead(&(*qp)->mapped) && ((*qp)->state == IBV_QPS_RTS || (*qp)->state == IBV_QPS_ERR))
            moved |= run(*qp, pass);
    return moved;
}
