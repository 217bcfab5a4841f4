/*
 * Keeps idle queue pairs out of the passes. Any thread.
 *
 * A post shows only as a change of a doorbell record, so the records of those that rest are read in a roll
 * call. The more there are, the rarer it is, and so it takes a bounded share of the NIC's time.
 */
#include "tests/lab/nic/model/model.h"

enum {
    FEW = 64, /* so few stay awake, and a pass visits them in the order of their creation */
    PERIOD_NS_PER_QP = 50,
};

/* Apart from the queue pairs, so that a roll call touches little memory. */
static struct bed {
    const uint32_t *record;
    uint64_t seen;
    struct qp *qp;
} beds[QPS_PER_NODE];
static uint64_t next_call_ns;

static uint64_t read_both(const uint32_t *record)
{
    return (uint64_t)read_record(&record[MLX5_RCV_DBR]) << 32 | read_record(&record[MLX5_SND_DBR]);
}

void rest_admit(struct qp *qp)
{
    qp->resting = false;
    qp->stirred = true;
    TAILQ_INSERT_TAIL(&nic.awake, qp, awake_link);
}

void rest_dismiss(struct qp *qp)
{
    rest_wake(qp);
    TAILQ_REMOVE(&nic.awake, qp, awake_link);
}

void rest_wake(struct qp *qp)
{
    qp->stirred = true;
    if (!qp->resting)
        return;
    beds[qp->bed] = beds[--nic.counters.resting_qps];
    beds[qp->bed].qp->bed = qp->bed;
    rest_admit(qp);
}

void rest_wake_all(void)
{
    for (struct qp *qp = TAILQ_FIRST(&nic.qps); qp; qp = TAILQ_NEXT(qp, link))
        rest_wake(qp);
}

/*
 * If nothing has changed since the previous roll call, a whole pass has seen these records and found no work.
 */
static void rest_if_idle(struct qp *qp)
{
    uint64_t records = read_both(qp->record);
    bool busy = qp->stirred || records != qp->records_seen || qp->send.oldest || qp->receive.stalled ||
                deferral_is_pending(qp);
    qp->records_seen = records;
    qp->stirred = qp->send.oldest;
    if (busy)
        return;

    TAILQ_REMOVE(&nic.awake, qp, awake_link);
    qp->resting = true;
    qp->bed = (uint32_t)nic.counters.resting_qps++;
    beds[qp->bed] = (struct bed){qp->record, records, qp};
}

void rest_call_roll(const struct pass *pass)
{
    if (!pass->expires_timers && pass->now_ns < next_call_ns)
        return;
    next_call_ns = pass->now_ns + PERIOD_NS_PER_QP * nic.counters.resting_qps;

    for (uint64_t bed = nic.counters.resting_qps; bed-- > 0;)
        if (read_both(beds[bed].record) != beds[bed].seen)
            rest_wake(beds[bed].qp);
    if (nic.live[OBJECT_QP] <= FEW)
        return;

    for (struct qp *qp = TAILQ_FIRST(&nic.awake), *next; qp; qp = next) {
        next = TAILQ_NEXT(qp, awake_link);
        if (!qp->object.context->dead)
            rest_if_idle(qp);
    }
}
