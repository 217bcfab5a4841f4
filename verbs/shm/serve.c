/* Passes a shm peer's one-sided requests to the responder, and writes the answers. Runs on the poller. */
#include <errno.h>

#include "verbs/shm/shm.h"

static int serve_read(struct shm_qp *shm, const struct shm_record *record, const uint8_t *payload)
{
    const enum op_kind kind = OP_READ + (record->type - (uint32_t)RECORD_READ);

    if (!(record->flags & RECORD_WANTS_ACK) ||
        (op_is_masked(kind) && record->length != sizeof(struct masked_operands)))
        return -EPROTO;
    return responder_read(&shm->responder, kind, shm->acks_owed, &record->details, payload);
}

int shm_serve(struct shm_qp *shm, const struct shm_record *record, const uint8_t *payload)
{
    const int status = record->type == RECORD_WRITE
                           ? responder_write(&shm->responder, record->details.key, record->details.offset,
                                             payload, record->length, record->details.size)
                           : serve_read(shm, record, payload);

    if (status == -EACCES)
        shm->reason = CLOSE_ACCESS;
    return status;
}

/* Answers are written in a turn, or as a channel starts or ends. */
static struct shm_record *claim_answer(struct shm_link *link, uint32_t address, uint32_t type,
                                       uint32_t length, uint32_t acks)
{
    struct shm_record *record = shm_claim(link, type, length, true);

    if (record) {
        record->address = address;
        record->count = acks;
    }
    return record;
}

bool shm_send_hello(struct shm_qp *shm, struct shm_link *link)
{
    struct shm_record *record = claim_answer(link, shm->peer_address, RECORD_HELLO, 0, 0);

    if (!record)
        return false;
    record->details.immediate = shm->address;
    shm->owes_hello = false;
    return true;
}

/* Sends the next chunk of the oldest reply. Returns its length, -EAGAIN if there is no room, or -EACCES. */
static int send_chunk(struct shm_qp *shm, struct shm_link *link)
{
    const struct reply *reply = responder_oldest(&shm->responder);
    const uint32_t acks_before = reply->sequence;
    const uint32_t length = (uint32_t)MIN(reply->left, SHM_CHUNK_BYTES);
    const uint8_t *from = responder_hold_chunk(&shm->responder, length);

    if (!from)
        return -EACCES;

    struct shm_record *record = claim_answer(link, shm->peer_address, RECORD_DATA, length, acks_before);
    if (record)
        copy_bytes(shm_payload(record, RECORD_DATA), from, length);
    if (responder_drop_chunk(&shm->responder, length, record != NULL))
        shm->acks_sent = acks_before + 1;
    else if (record)
        record->flags = RECORD_MORE;
    else
        return -EAGAIN;
    /* Let the peer copy this chunk out while we copy the next one in. */
    if (length > SHM_SHORT_BYTES)
        shm_link_publish(link);
    return (int)length;
}

int shm_answer(struct shm_qp *shm, struct shm_link *link)
{
    if (shm->owes_hello && !shm_send_hello(shm, link))
        return 0;
    for (int sent = 0; shm->responder.reply_count > 0;) {
        const int result = sent < SHM_SHORT_BYTES ? send_chunk(shm, link) : -EAGAIN;
        if (result == -EAGAIN)
            return 0;
        if (result < 0) {
            /* The oldest read's region has gone meanwhile. That read is at fault, whatever came later. */
            shm->acks_owed = responder_oldest(&shm->responder)->sequence;
            shm->responder.reply_count = 0;
            shm->reason = CLOSE_ACCESS;
            return -EACCES;
        }
        sent += result;
    }
    if (shm->acks_sent != shm->acks_owed &&
        claim_answer(link, shm->peer_address, RECORD_ACK, 0, shm->acks_owed))
        shm->acks_sent = shm->acks_owed;
    return 0;
}

void shm_send_goodbyes(struct shm_link *link)
{
    for (; link->goodbye_count > 0; link->goodbye_count--) {
        const struct goodbye *goodbye = &link->goodbyes[link->first_goodbye];
        struct shm_record *record = claim_answer(link, goodbye->address, RECORD_CLOSE, 0, goodbye->acks);
        if (!record)
            break;
        record->flags = (uint8_t)goodbye->flags;
        record->details.immediate = goodbye->reason;
        record->details.size = goodbye->messages;
        link->first_goodbye =
            link->goodbye_count > 1 ? (link->first_goodbye + 1) % link->goodbye_capacity : 0;
    }
}

void shm_say_goodbye(struct shm_link *link, struct goodbye goodbye)
{
    if (link->goodbye_count == link->goodbye_capacity) {
        shm_link_break(link);
        return;
    }
    link->goodbyes[(link->first_goodbye + link->goodbye_count++) % link->goodbye_capacity] = goodbye;
    shm_send_goodbyes(link);
    shm_link_publish(link);
}
